//! Counters by rule and by store.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use spile::metrics::{Metrics, OTHER_RULES, respond};
use spile::{Access, Clock, Limiter};

use crate::{builder, request, small_limiter};

const HEADER_BYTES: u64 = 4096;
const BOARD_BYTES: usize = 753_664;

fn open(path: &Path) -> Limiter {
    builder().store(path).capacity(1000).build().unwrap()
}

fn by_rule(metrics: &Metrics) -> Vec<(&str, u64, u64, u64)> {
    let rules = metrics.rules.iter();
    rules
        .map(|rule| (&*rule.name, rule.allowed, rule.limited, rule.dry_run))
        .collect()
}

/// The body of the processes that the tests below start.
#[test]
#[ignore = "run by other tests"]
fn worker() {
    let (Some(store), Ok(requests)) = (env::var_os("STORE"), env::var("REQUESTS")) else {
        return;
    };
    let limiter = open(store.as_ref());
    for number in 0..requests.parse::<u64>().unwrap() {
        request(
            &limiter,
            &format!("rule {}", number % 2),
            &format!("client {}", number % 10),
        );
    }
}

fn start_worker(store: &Path, requests: u64) -> Child {
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args(["--exact", "counters::worker", "--ignored"])
        .stdout(Stdio::null());
    command
        .env("STORE", store)
        .env("REQUESTS", requests.to_string())
        .spawn()
        .unwrap()
}

#[test]
fn counts_add_up_over_processes_and_outlive_them() {
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path().join("table");
    let workers: Vec<Child> = (0..4).map(|_| start_worker(&store, 50_000)).collect();
    for mut worker in workers {
        assert!(worker.wait().unwrap().success());
    }
    let looker = builder()
        .store(&store)
        .access(Access::Look)
        .build()
        .unwrap();
    let metrics = Metrics::of(&[&looker]);
    assert_eq!(
        by_rule(&metrics),
        [("rule 0", 10, 99_990, 0), ("rule 1", 10, 99_990, 0)]
    );
    assert_eq!((metrics.allowed, metrics.limited), (Some(20), 199_980));
    assert_eq!(
        (metrics.tracked, metrics.capacity, metrics.clients.len()),
        (10, 1000, 10)
    );
}

#[test]
fn killed_processes_leave_nothing_torn_in_view() {
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path().join("table");
    let limiter = open(&store);
    let deadline = Instant::now() + Duration::from_secs(120);
    for _ in 0..30 {
        let before = Metrics::of(&[&limiter]).limited;
        let mut worker = start_worker(&store, u64::MAX);
        while Metrics::of(&[&limiter]).limited < before + 20 && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        worker.kill().unwrap();
        worker.wait().unwrap();
        let metrics = Metrics::of(&[&limiter]);
        assert!(metrics.limited > before);
        assert_eq!(metrics.rules.len(), 2);
        for client in metrics.clients {
            let number: u8 = client
                .client
                .strip_prefix("client ")
                .unwrap()
                .parse()
                .unwrap();
            assert_eq!(client.rule, format!("rule {}", number % 2));
        }
    }
}

#[test]
fn random_bytes_in_the_counters_harm_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path().join("table");
    let limiter = open(&store);
    let file = File::options().write(true).open(&store).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise = vec![0; BOARD_BYTES];
    for round in 0..40 {
        match round % 4 {
            0 => noise.fill(0xff),
            1 => noise.fill_with(|| random.u8(..2)),
            _ => random.fill(&mut noise),
        }
        file.write_all_at(&noise, HEADER_BYTES).unwrap();
        let client = format!("client {round}");
        let answers = [(); 3].map(|()| request(&limiter, "api", &client));
        assert_eq!(answers, [true, true, false]);
        let json = respond(&[&limiter], b"format=json", b"").body;
        let json: serde_json::Value = serde_json::from_str(&json).unwrap();
        for rule in json["rules"].as_array().unwrap() {
            assert!(
                rule["name"] == "api" || rule["name"] == OTHER_RULES,
                "{rule}"
            );
        }
        for shown in json["clients"].as_array().unwrap() {
            assert_eq!(shown["client"], client);
        }
        assert!(
            respond(&[&limiter], b"", b"")
                .body
                .contains("capacity{store=\"\"} 1000\n")
        );
    }
}

#[test]
fn a_name_that_was_left_half_written_is_mended() {
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path().join("table");
    let limiter = open(&store);
    request(&limiter, "the rule's name", "alice");
    let bytes = std::fs::read(&store).unwrap();
    let at = memchr::memmem::find(&bytes, b"'s name").unwrap();
    let file = File::options().write(true).open(&store).unwrap();
    file.write_all_at(&[0; 7], at as u64).unwrap();
    assert_eq!(by_rule(&Metrics::of(&[&limiter])), []);
    open(&store).rule("the rule's name");
    assert_eq!(
        by_rule(&Metrics::of(&[&limiter])),
        [("the rule's name", 1, 0, 0)]
    );
}

#[test]
fn limiters_that_share_a_table_count_it_once() {
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path().join("table");
    let limiters = [open(&store), open(&store), small_limiter()];
    for limiter in &limiters {
        request(limiter, "api", "alice");
        request(limiter, "api", "alice");
    }
    limiters[2].record_dry_run(limiters[2].rule("trial"), |_| {});
    let metrics = Metrics::of(&limiters.each_ref());
    assert_eq!(by_rule(&metrics), [("api", 4, 2, 0), ("trial", 0, 0, 1)]);
    assert_eq!(
        (metrics.tracked, metrics.capacity, metrics.dry_run),
        (2, 2000, 1)
    );
    let stores = metrics
        .stores
        .iter()
        .map(|store| (&*store.name, store.denied));
    assert_eq!(Vec::from_iter(stores), [("", 2), ("#2", 0)]);
}

#[test]
fn a_store_without_rules_reports_its_denials() {
    let limiter = small_limiter();
    assert_eq!((0..5).filter(|_| limiter.allow("alice")).count(), 2);
    let metrics = Metrics::of(&[&limiter]);
    assert_eq!((metrics.allowed, metrics.limited), (None, 3));
    assert!(
        metrics
            .to_prometheus()
            .contains("gateway_rate_limited_total{rule=\"(no rule)\"} 3\n")
    );
}

#[test]
fn rules_past_the_room_for_them_are_counted_together() {
    let limiter = small_limiter();
    let long = "é".repeat(200);
    for number in 0..3000 {
        limiter.record_allowed(limiter.rule(&format!("{long}{number}")));
    }
    let metrics = Metrics::of(&[&limiter]);
    assert_eq!((metrics.rules.len(), metrics.allowed), (2048, Some(3000)));
    assert_eq!(by_rule(&metrics)[0], (OTHER_RULES, 3000 - 2047, 0, 0));
}

#[test]
fn a_table_warns_as_it_fills_and_overflows() {
    let limiter = builder().capacity(1000).name("api").build().unwrap();
    let warnings_at = |clients: u32| {
        (0..clients).for_each(|client| _ = limiter.allow(client.to_le_bytes()));
        Metrics::of(&[&limiter]).warnings.join("\n")
    };
    assert_eq!(warnings_at(799), "");
    assert!(warnings_at(800).starts_with("The table of \"api\" is nearly full: 800 buckets"));
    assert!(warnings_at(20_000).contains("ran out of room"));
    assert!(Metrics::of(&[&limiter]).evicted > 10_000);
}

#[test]
fn few_buckets_are_counted_and_many_estimated() {
    let limiter = builder().clock(Clock::Manual).build().unwrap();
    for (clients, tolerance) in [(7_u64, 0), (500, 0), (20_000, 4000), (400_000, 40_000)] {
        (0..clients).for_each(|client| _ = limiter.allow(client.to_le_bytes()));
        let estimate = Metrics::of(&[&limiter]).tracked;
        assert!(
            estimate.abs_diff(clients) <= tolerance,
            "{estimate} for {clients}"
        );
        assert_eq!(Metrics::exact(&[&limiter]).tracked, clients);
    }
}
