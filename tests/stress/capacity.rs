//! A table holds its capacity, and past it forgets a limited client last.

use std::ops::Range;

use spile::{Limiter, WhenFull};

use crate::{MS, SECOND, THREADS, alone, grants, limit, manual, on_threads};

/// Shares `keys` out among the threads, and counts the grants.
fn grants_on_threads(limiter: &Limiter, keys: Range<u64>) -> u64 {
    on_threads(|number| {
        grants(
            limiter,
            keys.clone().skip(number as usize).step_by(THREADS as usize),
        )
    })
}

#[test]
fn tables_from_one_to_a_million_hold_their_capacity() {
    let _alone = alone();
    // At 64, 192, 448, 960 and 1984 a table has the fewest slots to spare for its size.
    for capacity in [
        1, 2, 10, 64, 192, 448, 960, 1984, 10_000, 100_000, 1_000_000,
    ] {
        let limiter = manual(limit("1/s", 1), capacity).build().unwrap();
        assert_eq!(grants_on_threads(&limiter, 0..capacity), capacity);
        assert_eq!(
            grants_on_threads(&limiter, 0..capacity),
            0,
            "capacity {capacity}"
        );
        let stats = limiter.stats();
        assert_eq!((stats.live, stats.evicted), (capacity, 0));
    }
}

/// The tightest fit of whole shards: 8192 groups.
const CAPACITY: u64 = 32_704;

/// Repeats `round` until it has made three million new buckets at `CAPACITY`. It is given the
/// limiter, a time from which the table is its own, and keys that nobody has used.
fn assert_under_one_in_a_million(round: impl Fn(&Limiter, u64, Range<u64>)) {
    let _alone = alone();
    const NEW_BUCKETS: u64 = 3_000_000;
    let limiter = manual(limit("1/s", 1), CAPACITY).build().unwrap();
    for number in 0..NEW_BUCKETS.div_ceil(CAPACITY) {
        let keys = number * CAPACITY..(number + 1) * CAPACITY;
        round(&limiter, number, keys);
    }
    let stats = limiter.stats();
    assert!(
        stats.live > CAPACITY * 9 / 10 && stats.live <= CAPACITY,
        "{stats:?}"
    );
    assert!(stats.evicted < NEW_BUCKETS / 1_000_000, "{stats:?}");
}

#[test]
fn few_are_displaced_when_everyone_arrives_at_once() {
    assert_under_one_in_a_million(|limiter, round, keys| {
        // Slots that have been free for long are chosen differently from those just freed.
        limiter
            .set_time((round / 2 * 1000 + round % 2) * SECOND)
            .unwrap();
        grants(limiter, keys);
    });
}

#[test]
fn few_are_displaced_in_a_steady_turnover() {
    assert_under_one_in_a_million(|limiter, _, keys| {
        for key in keys {
            limiter.set_time(key * 1000 / CAPACITY * MS).unwrap();
            grants(limiter, [key]);
        }
    });
}

/// Each is alone in the table when it arrives, so it is placed with no regard for the others.
fn arrive_singly_and_return_together(gap_ns: u64) {
    assert_under_one_in_a_million(|limiter, round, keys| {
        for key in keys.clone() {
            let now_ns = key * gap_ns + 2 * round * SECOND;
            limiter.set_time(now_ns).unwrap();
            grants(limiter, [key]);
            limiter.refund(key.to_le_bytes(), 1);
        }
        grants(limiter, keys);
    });
}

#[test]
fn few_are_displaced_when_clients_arrive_singly_and_return_together() {
    for gap_ns in [MS / 10, 4 * MS, 100 * SECOND] {
        arrive_singly_and_return_together(gap_ns);
    }
}

#[test]
fn a_drained_client_stays_limited_through_a_flood() {
    let _alone = alone();
    for capacity in [1, 100, 50_000] {
        let limiter = manual(limit("1/min", 5), capacity).build().unwrap();
        let drained = 0..capacity.div_ceil(10);
        for key in drained.clone() {
            assert!(limiter.check(key.to_le_bytes(), 5).allowed());
        }
        let flood = (10 * capacity).max(10_000);
        assert_eq!(
            grants_on_threads(&limiter, capacity..capacity + flood),
            flood
        );
        assert!(limiter.stats().evicted > flood / 2);
        assert_eq!(grants(&limiter, drained), 0, "capacity {capacity}");
    }
}

#[test]
fn a_table_that_denies_newcomers_forgets_nobody() {
    let _alone = alone();
    let builder = manual(limit("1/min", 1), 1000).when_full(WhenFull::Deny);
    let limiter = builder.build().unwrap();
    assert_eq!(grants(&limiter, 0..1000), 1000);
    let admitted = grants_on_threads(&limiter, 1000..100_000);
    assert_eq!(grants(&limiter, 0..1000), 0);
    let stats = limiter.stats();
    assert_eq!((stats.live, stats.evicted), (1000 + admitted, 0));
}
