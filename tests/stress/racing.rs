//! No more than the limit, and no denial while tokens are there.

use std::sync::Barrier;
use std::sync::atomic::Ordering::Relaxed;

use spile::{Bucket, Clock, Limiter, WhenFull};

use crate::witness::Witness;
use crate::{SECOND, THREADS, alone, grants, limit, manual, on_threads};

#[test]
fn burst_one_admits_exactly_one_for_each_new_key() {
    let _alone = alone();
    for (capacity, rounds) in [(1, 300), (16, 300), (1000, 50), (100_000, 3)] {
        let limiter = manual(limit("1/s", 1), capacity).build().unwrap();
        let round_ends = Barrier::new(THREADS as usize);
        // A thread that is behind finds buckets and so catches up with the one that places them.
        let granted = on_threads(|_| {
            let round = |round| {
                limiter.set_time(round * SECOND).unwrap();
                let granted = grants(&limiter, round * capacity..(round + 1) * capacity);
                round_ends.wait();
                granted
            };
            (0..rounds).map(round).sum()
        });
        assert_eq!(granted, rounds * capacity, "capacity {capacity}");
        assert_eq!(limiter.stats().live, capacity);
    }
}

#[test]
fn no_key_is_granted_too_soon_while_slots_change_hands() {
    let _alone = alone();
    for capacity in [1, 5000] {
        let builder = Limiter::builder(Witness::limit()).capacity(capacity);
        let limiter = builder.when_full(WhenFull::Deny).build().unwrap();
        let witness = Witness::new();
        on_threads(|number| {
            let mut rng = fastrand::Rng::with_seed(number);
            while witness.grants.load(Relaxed) < 8000 {
                witness.churn(&limiter, &mut rng);
            }
            0
        });
        assert_eq!(witness.too_soon.load(Relaxed), 0, "capacity {capacity}");
    }
}

#[test]
fn the_witness_notices_a_limit_that_is_too_generous() {
    let limiter = manual(limit("1/s", 1000), 1).build().unwrap();
    let witness = Witness::new();
    (0..1000).for_each(|_| witness.check(&limiter, 0));
    assert!(witness.too_soon.load(Relaxed) > 0);
}

#[test]
fn threads_share_exactly_the_burst() {
    let _alone = alone();
    const BURST: u64 = 400_000;
    let limit = limit("1/s", BURST as u32);
    let limiter = manual(limit, 1).build().unwrap();
    let bucket = Bucket::with_clock(limit, Clock::Manual);
    let ways: [&(dyn Fn() -> u64 + Sync); 4] = [
        &|| limiter.allow("singly").into(),
        &|| limiter.take_up_to("in parts", 3),
        &|| {
            limiter
                .check_many(&["in a batch"; 3])
                .iter()
                .map(|it| it.taken())
                .sum()
        },
        &|| bucket.allow().into(),
    ];
    for take in ways {
        let until_denied = |_| {
            std::iter::repeat_with(take)
                .take_while(|&taken| taken > 0)
                .sum()
        };
        assert_eq!(on_threads(until_denied), BURST);
    }
}

/// The burst refills in a microsecond, so any thread that is descheduled holds a stale reading.
#[test]
fn a_client_far_below_its_limit_is_never_denied() {
    let _alone = alone();
    let limit = limit("1000000000/s", 1000);
    let limiter = Limiter::builder(limit).capacity(1).build().unwrap();
    let bucket = Bucket::new(limit);
    let ways: [&(dyn Fn() -> bool + Sync); 6] = [
        &|| limiter.allow("key"),
        &|| limiter.peek("key", 1).allowed() && limiter.take_up_to("key", 1) == 1,
        &|| {
            limiter
                .check_many(&["key", "other"])
                .iter()
                .all(|it| it.allowed())
        },
        &|| {
            limiter
                .check_all(&[("key", limit, 1), ("other", limit, 1)])
                .allowed()
        },
        &|| limiter.reset("key").allowed() && limiter.allow("key"),
        &|| bucket.allow(),
    ];
    for (way, is_granted) in ways.iter().enumerate() {
        let denials = on_threads(|_| (0..150_000).filter(|_| !is_granted()).count() as u64);
        assert_eq!(denials, 0, "way {way}");
    }
}

/// The bucket keeps becoming full, so new keys keep taking its slot.
#[test]
fn a_token_that_is_refunded_is_there_for_the_next() {
    let _alone = alone();
    let limiter = manual(limit("1/s", 2), 1).build().unwrap();
    let denials = on_threads(|number| {
        let is_denied = |turn: &u64| {
            let key = (turn * THREADS + number / 2).to_le_bytes();
            !(limiter.allow(key) && limiter.refund(key, 1).allowed())
        };
        (0..100_000).filter(is_denied).count() as u64
    });
    let stats = limiter.stats();
    assert_eq!((denials, stats.live, stats.evicted), (0, 0, 0));
}

#[test]
fn check_all_loses_no_token_and_mints_none() {
    let _alone = alone();
    const PAIRS: u64 = 50_000;
    let (narrow, wide) = (limit("1/s", 3), limit("1/s", 100));
    let limiter = manual(wide, 2 * PAIRS).build().unwrap();
    let granted = on_threads(|number| {
        let is_granted = |key: &u64| {
            let mut pair = [narrow, wide].map(|limit| (key.to_le_bytes(), limit, 1));
            pair.rotate_left(number as usize % 2);
            limiter.check_all(&pair).allowed()
        };
        (0..PAIRS).filter(is_granted).count() as u64
    });
    assert_eq!(granted, 3 * PAIRS);
    for key in 0..PAIRS {
        assert_eq!(limiter.peek(key.to_le_bytes(), 0).remaining(), 97);
    }
}

#[test]
fn a_drained_client_stays_drained_while_the_limit_changes() {
    let _alone = alone();
    const CLIENTS: u64 = 2000;
    let limits = [limit("1/s", 1), limit("2/s", 1), limit("3/s", 1)];
    for _ in 0..10 {
        let limiter = manual(limits[0], 10 * CLIENTS).build().unwrap();
        assert_eq!(grants(&limiter, 0..CLIENTS), CLIENTS);
        let granted = on_threads(|number| {
            if number > 0 {
                limiter.set_limit(limits[number as usize % 3]);
            }
            grants(&limiter, 0..CLIENTS)
        });
        assert_eq!(granted, 0);
    }
}
