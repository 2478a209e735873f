//! The policy as C sees it.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each is a call that the header allows"
)]

use std::ffi::{CStr, CString};
use std::mem::zeroed;
use std::ptr::{null, null_mut};

use spile::ffi::decision::{SPILE_NEVER, spile_decision};
use spile::ffi::limit::{spile_limit, spile_limit_parse};
use spile::ffi::policy::{decide::*, handle::*, request::*, respond::*, steps::*, verdict::*};
use spile::ffi::status::*;

use crate::c_support::*;

const BY_KEY: &str = "[default]\nrate = '2/s'\nburst = 2\nkey = 'header:X-API-Key'";

#[test]
fn both_forms_of_request_reach_one_bucket() {
    let policy = open(BY_KEY);
    let lines = [spile_header {
        name: bytes("X-Api-Key"),
        value: bytes("k"),
    }];
    let request = spile_request {
        headers: lines.as_ptr(),
        header_count: 1,
        ..request()
    };
    let packed = pack(
        0,
        0,
        0,
        &["GET", "/", "", "198.51.100.2", "", "", "x-api-key", "k"],
    );

    let (status, verdict) = decide(&policy, &request);
    assert_eq!(
        (status, verdict.allowed, verdict.status, verdict.remaining),
        (SPILE_OK, true, 200, 1)
    );
    assert_eq!(
        (verdict.body.len, verdict.rule.len, verdict.retry_after_ns),
        (0, 0, 0)
    );
    let taken = decide_packed(&policy, &packed).1.taken;

    let (status, verdict) = decide_packed(&policy, &packed);
    assert_eq!(
        (status, verdict.allowed, verdict.status, verdict.taken),
        (SPILE_OK, false, 429, 0)
    );
    assert_eq!(verdict.retry_after_ns, 500_000_000);
    assert_eq!(
        headers(&verdict),
        "Content-Type application/json Retry-After 1 X-RateLimit-Remaining 0 X-RateLimit-Burst-Capacity 2 \
         X-RateLimit-Replenish-Rate 2 X-RateLimit-Requested-Tokens 1 "
    );
    assert_eq!(
        text(&verdict, verdict.body),
        r#"{"error":"rate limit exceeded","retryAfter":1}"#
    );
    assert_eq!(text(&verdict, verdict.rule), "default");

    assert_eq!(
        unsafe { spile_policy_refund(policy.0, &request, 0) },
        SPILE_OK
    );
    assert!(!decide(&policy, &request).1.allowed);
    assert_eq!(
        unsafe {
            spile_policy_refund_packed(policy.0, packed.as_ptr().cast(), packed.len(), taken)
        },
        SPILE_OK
    );
    assert!(decide(&policy, &request).1.allowed);
    assert_eq!(
        unsafe { spile_policy_charge(policy.0, &request, 4) },
        SPILE_OK
    );
    assert_eq!(decide(&policy, &request).1.retry_after_ns, 2_500_000_000);
}

#[test]
fn a_cost_of_zero_needs_its_flag() {
    let policy = open(BY_KEY);
    assert_eq!(
        decide(
            &policy,
            &spile_request {
                flags: SPILE_REQUEST_HAS_COST,
                ..request()
            }
        )
        .1
        .remaining,
        2
    );
    assert_eq!(
        decide(
            &policy,
            &spile_request {
                cost: 2,
                ..request()
            }
        )
        .1
        .remaining,
        0
    );
    assert_eq!(
        decide(
            &policy,
            &spile_request {
                cost: u64::MAX,
                ..request()
            }
        )
        .1
        .retry_after_ns,
        SPILE_NEVER
    );
}

#[test]
fn a_reload_that_changes_the_needs_makes_a_request_stale() {
    let policy = open(BY_KEY);
    let needs = || {
        let mut needs: spile_needs = unsafe { zeroed() };
        assert_eq!(
            unsafe { spile_policy_needs(policy.0, &mut needs) },
            SPILE_OK
        );
        let names = needs.headers[..needs.header_count as usize].iter();
        let names: Vec<String> = names
            .map(|name| {
                unsafe { CStr::from_ptr(name.as_ptr()) }
                    .to_string_lossy()
                    .into()
            })
            .collect();
        (
            spile_request {
                needs_version: needs.version,
                ..request()
            },
            names.join(" "),
        )
    };
    let update = |toml: &str| unsafe {
        spile_policy_update(
            policy.0,
            toml.as_ptr().cast(),
            toml.len(),
            SPILE_FORMAT_TOML,
            null_mut(),
        )
    };
    let (old, names) = needs();
    assert_eq!(names, "x-api-key x-forwarded-for");

    assert_eq!(update(&BY_KEY.replace("burst = 2", "burst = 9")), SPILE_OK);
    assert_eq!(decide(&policy, &old).1.remaining, 8);

    assert_eq!(
        update(
            &BY_KEY
                .replace("burst = 2", "burst = 9")
                .replace("header:X-API-Key", "cookie:id")
        ),
        SPILE_OK
    );
    let (status, verdict) = decide(&policy, &old);
    assert_eq!((status, verdict.allowed), (SPILE_ERROR_STALE, false));
    let (new, names) = needs();
    assert_eq!(names, "cookie x-forwarded-for");
    assert_eq!(decide(&policy, &new).1.remaining, 7);

    assert_eq!(
        unsafe { spile_policy_restrict(policy.0, SPILE_RESTRICT_NO_USER, null_mut()) },
        SPILE_OK
    );
    assert_eq!(
        update(&BY_KEY.replace("header:X-API-Key", "user")),
        SPILE_ERROR_POLICY
    );
}

#[test]
fn a_new_policy_inherits_from_one_that_is_then_freed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("spile.toml");
    let load = |burst: u32, inherit: *const spile_policy| {
        std::fs::write(&path, format!("[default]\nrate = '1/min'\nburst = {burst}")).unwrap();
        let (path, mut policy) = (CString::new(path.to_str().unwrap()).unwrap(), null_mut());
        let options = spile_policy_options {
            inherit,
            ..options()
        };
        assert_eq!(
            unsafe { spile_policy_load(path.as_ptr(), &options, &mut policy, null_mut()) },
            SPILE_OK
        );
        Handle(policy)
    };
    let old = load(2, null());
    decide(
        &old,
        &spile_request {
            cost: 2,
            ..request()
        },
    );
    let new = load(5, old.0);
    drop(old);
    assert_eq!(decide(&new, &request()).1.remaining, 2);
}

#[test]
fn a_policy_built_in_code_comes_as_json_and_names_its_store() {
    let json = r#"{"store": "memory", "capacity": 100, "default": {"rate": 0.5, "burst": 3}}"#;
    assert_eq!(
        decide(&parse(json, SPILE_FORMAT_JSON, null()).unwrap(), &request())
            .1
            .remaining,
        2
    );
    for (json, expected) in [
        (r#"{"default": {"rate": "1/s"}}"#, "must name its `store`"),
        (
            r#"{"route": [{"path": "/", "rate": "x"}]}"#,
            "route[0].rate: ",
        ),
        (r#"{"default": {"brust": 1}}"#, "did you mean `burst`?"),
    ] {
        let (status, message) = parse(json, SPILE_FORMAT_JSON, null()).err().unwrap();
        assert!(
            status == SPILE_ERROR_POLICY && message.contains(expected),
            "{message}"
        );
    }
}

#[test]
fn a_bad_call_fails_and_reads_as_a_denial() {
    let policy = open(BY_KEY);
    let packed = pack(0, 0, 0, &["GET", "/", "", "192.0.2.1", "", "", "a", "b"]);
    let mut calls = vec![
        decide(&Handle(null_mut()), &request()),
        call(|verdict| unsafe { spile_policy_decide(policy.0, null(), verdict) }),
        call(|verdict| unsafe { spile_policy_decide_packed(policy.0, null(), 9, verdict) }),
        decide(
            &policy,
            &spile_request {
                header_count: 1,
                ..request()
            },
        ),
        decide(
            &policy,
            &spile_request {
                path: spile_bytes {
                    data: null(),
                    len: 1,
                },
                ..request()
            },
        ),
        decide(
            &policy,
            &spile_request {
                path: spile_bytes {
                    len: usize::MAX,
                    ..bytes("/")
                },
                ..request()
            },
        ),
        decide(
            &policy,
            &spile_request {
                flags: 8,
                ..request()
            },
        ),
        decide(
            &policy,
            &spile_request {
                reserved: [0, 1],
                ..request()
            },
        ),
        decide_packed(&policy, &[&packed[..], b"x"].concat()),
        decide_packed(&policy, &pack(0, 0, 0, &["GET", "/"])),
        decide_packed(
            &policy,
            &pack(0, 0, 0, &["GET", "/", "", "", "", "", "name"]),
        ),
        decide_packed(&policy, &[0xff; 64]),
        call(|verdict| unsafe { spile_policy_respond(policy.0, null_mut(), null(), 0, verdict) }),
        call(|verdict| unsafe { spile_respond(null(), null(), 0, verdict, null_mut()) }),
    ];
    calls.extend((0..packed.len()).map(|len| decide_packed(&policy, &packed[..len])));
    for (index, (status, verdict)) in calls.iter().enumerate() {
        assert!(
            matches!(*status, SPILE_ERROR_NULL | SPILE_ERROR_ARGUMENT),
            "call {index}: {status}"
        );
        assert_eq!(
            (
                verdict.allowed,
                verdict.status,
                verdict.header_count,
                verdict.body.len
            ),
            (false, 500, 0, 0)
        );
    }
    assert_eq!(
        unsafe { spile_policy_decide(policy.0, &request(), null_mut()) },
        SPILE_ERROR_NULL
    );
    assert_eq!(
        unsafe { spile_policy_restrict(policy.0, 3, null_mut()) },
        SPILE_ERROR_ARGUMENT
    );
    assert_eq!(
        parse("", 2, &options()).err().unwrap().0,
        SPILE_ERROR_ARGUMENT
    );
    assert_eq!(
        parse(
            "",
            0,
            &spile_policy_options {
                enabled: 3,
                ..options()
            }
        )
        .err()
        .unwrap()
        .0,
        SPILE_ERROR_ARGUMENT
    );
    assert_eq!(
        decide(&policy, &request()).1.remaining,
        1,
        "none of them took a token"
    );
}

#[test]
fn a_warning_is_flagged_until_it_is_taken() {
    let policy = open(BY_KEY);
    let nameless = spile_request {
        peer: bytes(""),
        ..request()
    };
    let mut warning = unsafe { zeroed() };
    assert!(!decide(&policy, &request()).1.has_warning);
    assert!(decide(&policy, &nameless).1.has_warning);
    assert!(unsafe { spile_policy_take_warning(policy.0, &mut warning) });
    assert!(message(&warning).contains("no client address"));
    assert!(!decide(&policy, &nameless).1.has_warning);
    assert!(!unsafe { spile_policy_take_warning(policy.0, &mut warning) });
}

#[test]
fn the_largest_response_fits() {
    let (name, body, content_type) = ("é".repeat(64), "b".repeat(4096), "t".repeat(128));
    let policy = open(&format!(
        "headers = 'ietf'\nbody = '{body}'\ncontent_type = '{content_type}'\n\
         [default]\nname = '{name}'\nrate = '500000000/year'\nburst = 4294967295\ncost = 2294967295"
    ));
    assert!(decide(&policy, &request()).1.allowed);
    let (status, verdict) = decide(&policy, &request());
    assert_eq!(
        (status, verdict.status, verdict.header_count),
        (SPILE_OK, 429, 4)
    );
    assert_eq!(
        (text(&verdict, verdict.body), text(&verdict, verdict.rule)),
        (body, name)
    );
}

#[test]
fn a_store_that_says_only_yes_or_no() {
    let policy = open("[default]\nrate = '1/10s'\nburst = 3");
    let answer = |answers: &[u8]| {
        let mut checks: [spile_check; SPILE_MAX_CHECKS] = unsafe { zeroed() };
        let (mut prepared, mut count) = (null_mut(), 0);
        assert_eq!(
            unsafe {
                spile_policy_prepare(
                    policy.0,
                    &request(),
                    &mut prepared,
                    checks.as_mut_ptr(),
                    &mut count,
                )
            },
            SPILE_OK
        );
        assert_eq!(
            (count, checks[0].per_second, checks[0].burst, checks[0].cost),
            (1, 0.1, 3, 1)
        );
        assert_eq!(
            unsafe { CStr::from_ptr(checks[0].key.as_ptr()) }.count_bytes(),
            32
        );
        call(|verdict| unsafe {
            spile_policy_respond_to_answers(
                policy.0,
                prepared,
                answers.as_ptr(),
                answers.len(),
                verdict,
            )
        })
        .1
    };
    let limit = "X-RateLimit-Burst-Capacity 3 X-RateLimit-Replenish-Rate 0.1 X-RateLimit-Requested-Tokens 1 ";
    assert_eq!(
        (
            answer(&[1]).allowed,
            answer(&[1]).remaining,
            headers(&answer(&[1]))
        ),
        (true, SPILE_UNKNOWN, limit.into())
    );
    assert_eq!(
        headers(&answer(&[0])),
        format!("Content-Type application/json Retry-After 10 {limit}")
    );
    assert!(!answer(&[]).allowed);
}

#[test]
fn a_host_without_a_policy_gets_the_same_responses() {
    let mut limit: spile_limit = unsafe { zeroed() };
    assert_eq!(
        unsafe { spile_limit_parse(c"30/min".as_ptr(), 5, &mut limit, null_mut()) },
        SPILE_OK
    );
    let outcome = |name, remaining, retry_after_ns| spile_outcome {
        name: bytes(name),
        limit: &limit,
        cost: 1,
        decision: spile_decision {
            allowed: retry_after_ns == 0,
            remaining,
            retry_after_ns,
            ..unsafe { zeroed() }
        },
    };
    let respond = |style: spile_response_style, outcomes: &[spile_outcome]| {
        call(|verdict| unsafe {
            spile_respond(
                &style,
                outcomes.as_ptr(),
                outcomes.len(),
                verdict,
                null_mut(),
            )
        })
    };
    let style = || unsafe { zeroed::<spile_response_style>() };

    assert_eq!(
        headers(&respond(style(), &[outcome("a", 4, 0), outcome("b", 2, 0)]).1),
        "X-RateLimit-Remaining 2 X-RateLimit-Burst-Capacity 5 X-RateLimit-Replenish-Rate 0.5 X-RateLimit-Requested-Tokens 1 "
    );
    let custom = spile_response_style {
        headers: SPILE_HEADERS_NONE,
        status: 503,
        body: bytes("{}"),
        ..style()
    };
    let (_, verdict) = respond(
        custom,
        &[
            outcome("a", 0, 1),
            outcome("b", 0, 1_000_000_001),
            outcome("c", 1, 0),
        ],
    );
    assert_eq!(
        (verdict.status, headers(&verdict)),
        (503, "Content-Type application/json Retry-After 2 ".into())
    );
    assert_eq!(
        (text(&verdict, verdict.body), text(&verdict, verdict.rule)),
        ("{}".into(), "b".into())
    );
    assert!(respond(style(), &[]).1.allowed);
    assert_eq!(
        respond(
            spile_response_style {
                status: 200,
                ..style()
            },
            &[]
        )
        .0,
        SPILE_ERROR_ARGUMENT
    );
}

#[test]
fn an_address_becomes_printable_text() {
    let longest = "ffff:ffff:ffff:ffff:ffff:ffff:ffff:fffe/127";
    for (address, prefix, expected) in [
        ("192.0.2.1", 0, "192.0.2.1"),
        ("192.0.2.1:80", 0, "192.0.2.1"),
        ("::ffff:192.0.2.1", 0, "192.0.2.1"),
        ("[2001:db8::1]:80", 0, "2001:db8::/64"),
        (&longest[..39], 127, longest),
        ("unix:", 0, ""),
    ] {
        let (mut key, mut len) = ([1; SPILE_ADDRESS_KEY_SIZE], 99);
        assert_eq!(
            unsafe {
                spile_address_key(
                    address.as_ptr().cast(),
                    address.len(),
                    prefix,
                    key.as_mut_ptr(),
                    &mut len,
                )
            },
            SPILE_OK
        );
        assert_eq!(
            (
                unsafe { CStr::from_ptr(key.as_ptr()) }.to_str().unwrap(),
                len
            ),
            (expected, expected.len())
        );
    }
}
