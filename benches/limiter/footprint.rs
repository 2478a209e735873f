//! Memory and pauses while a million clients arrive.

use std::time::Instant;

use spile::Limiter;

use crate::harness::{Harness, PASS, print_row};
use crate::traffic::addresses;
use crate::{peer, strict};

fn resident_bytes() -> f64 {
    let figures = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let kilobytes = figures
        .lines()
        .find_map(|line| line.strip_prefix("Rss:"))
        .unwrap();
    kilobytes
        .trim_end_matches("kB")
        .trim()
        .parse::<f64>()
        .unwrap()
        * 1024.0
}

/// Bytes a client, the 99.9th percentile of a check in nanoseconds, and the slowest in microseconds.
fn arrive<F: Fn(&String) -> bool>(keys: &[String], open: impl FnOnce() -> F) -> [f64; 3] {
    let mut times_ns = vec![u64::MAX; keys.len()];
    let before = resident_bytes();
    let allow = open();
    for (key, time_ns) in keys.iter().zip(&mut times_ns) {
        let start = Instant::now();
        assert!(allow(key));
        *time_ns = start.elapsed().as_nanos() as u64;
    }
    let bytes = (resident_bytes() - before) / keys.len() as f64;
    times_ns.sort_unstable();
    [
        bytes,
        times_ns[keys.len() / 1000 * 999] as f64,
        times_ns[keys.len() - 1] as f64 / 1000.0,
    ]
}

/// Memory from the first of five runs. The times are medians, since one stall of the machine would
/// otherwise be the slowest check.
fn summary(mut runs: [[f64; 3]; 5]) -> [f64; 3] {
    let bytes = runs[0][0];
    let [percentile, slowest] = [1, 2].map(|index| {
        runs.sort_by(|one, other| one[index].total_cmp(&other[index]));
        runs[runs.len() / 2][index]
    });
    [bytes, percentile, slowest]
}

/// Must run first, while the allocator has no freed memory for governor to reuse unseen.
pub fn rows(harness: &Harness) {
    let rows = [
        ("Memory per client, at capacity", "B"),
        (
            "99.9th percentile of a check, as 1,000,000 keys arrive",
            "ns",
        ),
        ("Slowest check, as 1,000,000 keys arrive", "µs"),
    ];
    if !rows.iter().any(|(work, _)| harness.wants(work)) {
        return;
    }
    let keys = addresses(PASS);
    let runs = [(); 5].map(|()| {
        let ours = arrive(&keys, || {
            let limiter = Limiter::new(strict()).unwrap();
            move |key| limiter.allow(key)
        });
        let theirs = arrive(&keys, || {
            let governor = peer::keyed::<ahash::RandomState>(strict());
            move |key| governor.check_key(key).is_ok()
        });
        [ours, theirs]
    });
    let [ours, theirs] = [0, 1].map(|contender| summary(runs.map(|run| run[contender])));
    for (index, (work, unit)) in rows.into_iter().enumerate() {
        print_row(
            work,
            ours[index],
            Some(("governor", theirs[index])),
            unit,
            "-",
        );
    }
}
