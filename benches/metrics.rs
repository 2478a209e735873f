//! What metrics cost: the sample in a flood of denials, and a scrape. An argument selects the rows
//! whose names contain it.

mod common;

use std::hint::black_box;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;
use std::{ptr, thread};

use common::{RUNS, is_wanted, medians, print_row};
use spile::ffi::metrics::*;
use spile::ffi::status::SPILE_OK;
use spile::metrics::{Metrics, respond};
use spile::{Limit, Limiter};

const THREADS: usize = 2;
/// A run takes this many turns with and without the sample, so that both meet the same noise.
const TURNS: usize = 20;
const DENIALS_PER_THREAD: usize = 200_000;
const SCRAPES: u32 = 20;
const TIMED_CHECKS: usize = 500_000;

fn main() {
    for (row, clients) in [("metrics-flood-one", 1), ("metrics-flood-many", 100_000)] {
        if is_wanted(row) {
            let [with, without, floor] = flood(clients);
            let work =
                format!("A sampled flood of denials on {THREADS} threads, clients: {clients}");
            let peer = Some(("spile without the sample", without));
            print_row(row, &work, with, peer, "ns", "0.91");
            print_row(row, &format!("Floor: {work}"), floor, peer, "ns", "-");
        }
    }
    for (row, capacity, clients, rules) in [
        ("metrics-scrape-full", 1_000_000, 1_000_000, 100),
        ("metrics-scrape-ten-times", 10_000_000, 10_000_000, 1000),
        ("metrics-scrape-sparse", 1_000_000, 1000, 100),
    ] {
        if is_wanted(row) {
            let work = format!("A scrape: {clients} buckets, capacity {capacity}, {rules} rules");
            print_row(
                row,
                &work,
                scrape(capacity, clients, rules) / 1000.0,
                None,
                "µs",
                "-",
            );
        }
    }
    let row = "metrics-check-during-scrape";
    if is_wanted(row) {
        let [during, alone] = check_during_scrapes(1_000_000);
        let work = "A check's 99.9th percentile while a thread scrapes the full table nonstop";
        print_row(
            row,
            work,
            during,
            Some(("spile with no scrape", alone)),
            "ns",
            "-",
        );
    }
}

/// A table file, as a server's workers share, in which each client has spent its only token.
fn drained(capacity: u64, clients: u32) -> Limiter {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let builder = Limiter::builder(Limit::from_rate("1/day".parse().unwrap()).unwrap());
    let limiter = builder
        .store(folder.path().join("table"))
        .capacity(capacity)
        .build()
        .unwrap();
    assert!((0..clients).all(|client| limiter.allow(address(client))));
    limiter
}

fn address(client: u32) -> String {
    Ipv4Addr::from(client.wrapping_mul(0x9e37_79b1)).to_string()
}

/// Nanoseconds for a denial and its record: with the sample, without, and with only the reading of
/// the clock that any sample of recent clients needs. This is the least work that any host does for
/// a denial, so the sample's share is at its largest.
fn flood(clients: u32) -> [f64; 3] {
    let limiter = drained(1_000_000, clients);
    fastrand::seed(1);
    // Drawn beforehand and read in order, since a server has each request's key at hand.
    let draw =
        |_| Vec::from_iter((0..DENIALS_PER_THREAD).map(|_| address(fastrand::u32(..clients))));
    let keys_by_thread: [_; THREADS] = std::array::from_fn(draw);
    let handle = || ptr::from_ref(&limiter).cast();
    let mut rule = 0;
    // SAFETY: the limiter is alive, and the name has that length.
    let status = unsafe { spile_limiter_rule(handle(), c"api".as_ptr(), 3, &mut rule) };
    assert_eq!(status, SPILE_OK);
    let deny = |keys: &[String], kind, reads_clock| {
        for key in keys {
            assert!(!limiter.allow(key));
            if reads_clock {
                // SAFETY: given NULL, the call only returns the time.
                black_box(unsafe { libc::time(ptr::null_mut()) });
            }
            let (client, len) = (key.as_ptr().cast(), key.len());
            // SAFETY: as above.
            unsafe {
                spile_limiter_record(handle(), rule, SPILE_RECORD_LIMITED, kind, client, len)
            };
        }
    };
    let time = |(kind, reads_clock)| {
        let start = Instant::now();
        thread::scope(|scope| {
            for keys in &keys_by_thread {
                scope.spawn(move || deny(keys, kind, reads_clock));
            }
        });
        start.elapsed().as_nanos() as f64 / DENIALS_PER_THREAD as f64
    };
    let figures = medians(|| {
        let contenders = [
            (SPILE_CLIENT_ADDRESS, false),
            (SPILE_CLIENT_NONE, false),
            (SPILE_CLIENT_NONE, true),
        ];
        let turns = [(); TURNS].map(|()| contenders.map(time));
        [0, 1, 2].map(|each| turns.iter().map(|turn| turn[each]).sum::<f64>() / TURNS as f64)
    });
    let metrics = Metrics::of(&[&limiter]);
    assert_eq!(
        metrics.limited as usize,
        3 * RUNS * TURNS * THREADS * DENIALS_PER_THREAD
    );
    assert!(!metrics.clients.is_empty());
    figures
}

/// Nanoseconds for which a scrape holds the thread that serves it. It holds no other.
fn scrape(capacity: u64, clients: u32, rules: u32) -> f64 {
    let limiter = drained(capacity, clients);
    for client in 0..10_000 {
        let rule = limiter.rule(&format!("GET /api/route-{}/**", client % rules));
        limiter.record_limited(rule, |label| label.show(address(client).as_bytes()));
    }
    let metrics = Metrics::of(&[&limiter]);
    assert_eq!(metrics.rules.len(), rules as usize);
    assert!(metrics.tracked.abs_diff(clients.into()) <= u64::from(clients) / 10);
    let [time] = medians(|| {
        let start = Instant::now();
        for _ in 0..SCRAPES {
            assert!(
                respond(&[&limiter], b"", b"")
                    .body
                    .contains("spile_buckets_tracked")
            );
        }
        [(start.elapsed() / SCRAPES).as_nanos() as f64]
    });
    time
}

/// The 99.9th percentile of a recorded check in nanoseconds, beside a thread that scrapes and
/// beside one that only spins.
fn check_during_scrapes(clients: u32) -> [f64; 2] {
    let limiter = drained(clients.into(), clients);
    let rule = limiter.rule("api");
    let mut random = fastrand::Rng::with_seed(1);
    let keys = Vec::from_iter((0..TIMED_CHECKS).map(|_| address(random.u32(..clients))));
    let time_check = |key: &String| {
        let start = Instant::now();
        assert!(!limiter.allow(key));
        limiter.record_limited(rule, |label| label.show(key.as_bytes()));
        start.elapsed()
    };
    let percentile = |scrapes: bool| {
        let is_done = AtomicBool::new(false);
        let mut times: Vec<_> = thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    if scrapes {
                        assert!(!respond(&[&limiter], b"", b"").body.is_empty());
                    }
                }
            });
            let times = scope.spawn(|| keys.iter().map(time_check).collect()).join();
            is_done.store(true, Relaxed);
            times.unwrap()
        });
        times.sort();
        times[TIMED_CHECKS * 999 / 1000].as_nanos() as f64
    };
    medians(|| [percentile(true), percentile(false)])
}
