//! Changing a policy while it is in use.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};
use std::{fs, thread};

use spile::ffi::policy::decide::{spile_policy_charge_packed, spile_policy_refund_packed};
use spile::ffi::status::{SPILE_ERROR_STALE, SPILE_OK};
use spile::http::{Options, Policy, Request, Restriction, Rules};

use crate::c_support::{self, decide_packed, pack};
use crate::support::{PEER, PolicyFile, admitted, get, policy, set_ms, test_options};

fn update(policy: &Policy, toml: &str) {
    policy.update(|| Rules::from_toml(toml)).unwrap();
}

fn remaining(policy: &Policy) -> Vec<u32> {
    policy
        .buckets(&["192.0.2.1"])
        .unwrap()
        .iter()
        .map(|bucket| policy.peek(bucket).remaining())
        .collect()
}

#[test]
fn rules_keep_their_buckets_when_reordered() {
    let rules = [
        "[[route]]\npath = '/a'\nrate = '10/day'\n",
        "[[route]]\npath = '/b'\nrate = '20/day'\n",
        "[[always]]\nrate = '30/day'\n",
        "[[always]]\nrate = '40/h'\n",
    ];
    let policy = policy(&rules.concat());
    for path in ["/a", "/b", "/b"] {
        policy.decide(&get(path));
    }
    update(
        &policy,
        &[
            rules[3],
            rules[2],
            rules[1],
            "[[route]]\npath = '/new'\nrate = '10/day'\n",
            rules[0],
        ]
        .concat(),
    );
    assert_eq!(remaining(&policy), [18, 10, 9, 37, 27]);
}

#[test]
fn spent_tokens_follow_each_changed_limit() {
    let policy = policy(
        "[default]\nrate = '10/s'\nalso = [{ rate = '100/h' }, { rate = '1000/day', cost = 2 }]",
    );
    assert_eq!(admitted(&policy, &get("/")), 10);
    set_ms(&policy, 500);
    update(
        &policy,
        "[default]\nrate = '20/s'\nalso = [{ rate = '2000/day' }, { rate = '200/h' }]",
    );
    assert_eq!(remaining(&policy), [15, 1980, 190]);
    update(
        &policy,
        "[default]\nrate = '3/s'\nalso = [{ rate = '2000/day' }, { rate = '200/h' }, { rate = '7/min' }]",
    );
    assert_eq!(remaining(&policy), [0, 1980, 190, 7]);
}

#[test]
fn a_plan_keeps_its_own_spent_tokens() {
    let policy = policy("[default]\nrate = '1/day'\nplans.pro.rate = '5/day'");
    let pro = Request {
        plan: b"pro",
        ..get("/")
    };
    assert_eq!(admitted(&policy, &pro), 5);
    update(
        &policy,
        "[default]\nrate = '1/day'\nplans.pro.rate = '7/day'",
    );
    assert_eq!(
        (admitted(&policy, &pro), admitted(&policy, &get("/"))),
        (2, 1)
    );
}

#[test]
fn a_refused_file_leaves_the_old_policy() {
    let file = PolicyFile::new("[default]\nrate = '2/day'");
    let policy = test_options().load(&file.path).unwrap();
    policy.restrict(Restriction::NoUser).unwrap();
    for (toml, cause) in [
        ("[default]\nrate = 'x'", "line 2"),
        ("name = 'other'", "`name` takes a restart"),
        ("[default]\nrate = '9/day'\nkey = 'user'", "keyed by `user`"),
    ] {
        file.write(toml);
        let message = policy.reload().unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    assert_eq!(admitted(&policy, &get("/")), 2);
}

#[test]
fn a_verdict_outlives_the_version_that_gave_it() {
    let policy = policy("[default]\nname = 'old'\nrate = '2/day'");
    let verdict = policy.decide(&get("/"));
    update(&policy, "");
    drop(policy);
    assert_eq!(verdict.rule().unwrap().name, "old");
}

#[test]
fn a_refund_after_a_reload_gives_back_no_more_than_was_taken() {
    let route = "[[route]]\npath = '/'\nrate = '10/day'\n";
    // The fields added to the route, before and after, and the tokens left in each bucket.
    let cases: [(_, _, &[u32]); 6] = [
        ("", "burst = 20", &[15]),
        ("", "[default]\nrate = '9/day'", &[9, 5]),
        ("", "cost = 4", &[4]),
        ("", "name = 'new'", &[5]),
        ("", "also = [{ rate = '30/day' }]", &[4, 25]),
        ("dry_run = true", "", &[4]),
    ];
    for (before, after, left) in cases {
        let policy = policy(&format!("{route}{before}"));
        let verdict = policy.decide(&get("/"));
        update(&policy, &format!("{route}{after}"));
        policy.charge(&get("/"), 5);
        policy.refund(&get("/"), verdict);
        assert_eq!(remaining(&policy), left, "{after}");
    }
}

#[test]
fn a_refund_tells_each_of_many_reloads_from_the_others() {
    let costing = |cost| format!("[default]\nrate = '1000000/day'\ncost = {cost}");
    let handle = c_support::open(&costing(1));
    // SAFETY: a handle points to a policy.
    let policy = unsafe { &*handle.0.cast::<Policy>() };
    let packed = pack(0, 0, 0, &["GET", "/", "", PEER, "", ""]);
    let mut receipts = Vec::new();
    for cost in 1..=300 {
        update(policy, &costing(cost));
        let verdict = decide_packed(&handle, &packed).1;
        let refund = |taken| {
            // SAFETY: the header allows this call.
            unsafe {
                spile_policy_refund_packed(handle.0, packed.as_ptr().cast(), packed.len(), taken)
            };
            u64::from(
                policy
                    .peek(&policy.buckets(&["192.0.2.1"]).unwrap()[0])
                    .remaining(),
            )
        };
        for &earlier in &receipts {
            assert_eq!(refund(earlier), verdict.remaining, "cost {cost}");
        }
        assert_eq!(refund(verdict.taken), verdict.remaining + cost);
        receipts.push(verdict.taken);
    }
}

#[test]
fn a_request_gathered_before_a_reload_reaches_no_other_bucket() {
    let keyed_by = |name| format!("[default]\nrate = '10/day'\nkey = 'header:{name}'\n");
    let with_route = keyed_by("A") + "[[route]]\npath = '/b'\nrate = 1\nkey = 'header:B'";
    // The new policy, the charge's status, and the tokens left to the key and to the address.
    for (toml, status, left) in [
        (with_route, SPILE_OK, [7, 5]),
        (keyed_by("B"), SPILE_ERROR_STALE, [10, 5]),
    ] {
        let handle = c_support::open(&keyed_by("A"));
        // SAFETY: a handle points to a policy.
        let policy = unsafe { &*handle.0.cast::<Policy>() };
        policy.charge(&get("/"), 5);
        let version = policy.with_rules(|rules| rules.needs.version);
        let packed = pack(0, 0, version, &["GET", "/", "", PEER, "", "", "A", "k"]);
        let taken = decide_packed(&handle, &packed).1.taken;

        update(policy, &toml);
        let (request, len) = (packed.as_ptr().cast(), packed.len());
        // SAFETY: the header allows these calls.
        let statuses = unsafe {
            [
                spile_policy_refund_packed(handle.0, request, len, taken),
                spile_policy_charge_packed(handle.0, request, len, 3),
            ]
        };
        let left_to = |client| policy.peek(&policy.buckets(&[client]).unwrap()[0]);
        let found = ["k", "192.0.2.1"].map(|client| left_to(client).remaining());
        assert_eq!((found, statuses), (left, [SPILE_OK, status]), "{toml}");
    }
}

#[test]
fn reloads_under_load_neither_lose_nor_mint_tokens() {
    let versions = [
        "[[route]]\npath = '/a'\nrate = '50000/day'\n[[route]]\npath = '/b'\nrate = '1/day'",
        "[[route]]\npath = '/c'\nrate = '1/day'\n[[route]]\npath = '/a'\nrate = '50000/day'\n[[always]]\nrate = '9000000/day'",
    ];
    let policy = policy(versions[0]);
    let (granted, reloads, done) = (
        AtomicUsize::new(0),
        AtomicUsize::new(0),
        AtomicBool::new(false),
    );
    thread::scope(|scope| {
        for first in 0..2 {
            let (policy, reloads, done) = (&policy, &reloads, &done);
            scope.spawn(move || {
                for version in versions
                    .iter()
                    .cycle()
                    .skip(first)
                    .take_while(|_| !done.load(Relaxed))
                {
                    update(policy, version);
                    reloads.fetch_add(1, Relaxed);
                }
            });
        }
        let client = || {
            for _ in 0..200 {
                granted.fetch_add(
                    (0..100)
                        .filter(|_| policy.decide(&get("/a")).allowed())
                        .count(),
                    Relaxed,
                );
                let seen = reloads.load(Relaxed);
                while reloads.load(Relaxed) == seen {
                    thread::yield_now();
                }
            }
        };
        let results = [(); 4]
            .map(|()| scope.spawn(client))
            .map(|client| client.join());
        done.store(true, Relaxed);
        assert!(results.iter().all(Result::is_ok));
    });
    assert_eq!(granted.into_inner(), 50_000);
}

fn burst(policy: &Policy) -> Option<String> {
    crate::support::header(&policy.decide(&get("/")), "X-RateLimit-Burst-Capacity")
}

fn next_warning(policy: &Policy) -> String {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        policy.decide(&get("/"));
        if let Some(warning) = policy.take_warning() {
            return warning;
        }
        assert!(Instant::now() < deadline);
        thread::sleep(Duration::from_millis(20));
    }
}

fn watch(file: &PolicyFile) -> Policy {
    Options {
        watch: true,
        ..test_options()
    }
    .load(&file.path)
    .unwrap()
}

#[test]
fn the_first_request_two_seconds_after_a_change_sees_it() {
    let (edited, linked) = (
        PolicyFile::new("[default]\nrate = '2/day'"),
        PolicyFile::new("[default]\nrate = '2/day'"),
    );
    let policies = [
        watch(&edited),
        watch(&linked),
        test_options().load(&edited.path).unwrap(),
    ];
    assert_eq!(
        policies.each_ref().map(|policy| burst(policy).unwrap()),
        ["2", "2", "2"]
    );
    edited.write("[default]\nrate = '3/day'");
    let link = linked.path.with_extension("new");
    std::os::unix::fs::symlink(&edited.path, &link).unwrap();
    fs::rename(link, &linked.path).unwrap();
    thread::sleep(Duration::from_secs(2));
    assert_eq!(
        policies.each_ref().map(|policy| burst(policy).unwrap()),
        ["3", "3", "2"]
    );
    assert_eq!(admitted(&policies[0], &get("/")), 1);
}

#[test]
fn a_watched_file_that_is_bad_empty_or_gone_is_reported_once() {
    let file = PolicyFile::new("[default]\nrate = '2/day'");
    let policy = watch(&file);
    file.write("[default]\nbrust = 1");
    assert!(
        next_warning(&policy).ends_with("line 2: unknown field `brust`; did you mean `burst`?")
    );
    file.write("");
    assert!(next_warning(&policy).contains("is empty"));
    fs::remove_file(&file.path).unwrap();
    assert!(next_warning(&policy).contains("No such file"));
    thread::sleep(Duration::from_secs(1));
    assert_eq!(
        (burst(&policy).unwrap().as_str(), policy.take_warning()),
        ("2", None)
    );
}

#[test]
fn watching_survives_a_fork() {
    let file = PolicyFile::new("[default]\nrate = '2/day'");
    let policy = watch(&file);
    burst(&policy);
    // SAFETY: the child uses only the policy and the allocator, and leaves without unwinding.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let has_changed = (0..1500).any(|_| {
            thread::sleep(Duration::from_millis(20));
            burst(&policy).as_deref() == Some("3")
        });
        // SAFETY: the call takes a number and does not return.
        unsafe { libc::_exit(i32::from(!has_changed)) };
    }
    file.write("[default]\nrate = '3/day'");
    let mut status = -1;
    // SAFETY: `status` is valid for the call.
    let waited = unsafe { libc::waitpid(child, &mut status, 0) };
    assert_eq!((waited, status), (child, 0));
}
