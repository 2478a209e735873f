//! Memory is fixed when a table is opened.

use std::time::Duration;

use spile::{Bucket, Decision, Limiter, memory_size};

use crate::allocator::ALLOCATIONS;
use crate::common::forgo_huge_pages;
use crate::{alone, grants, limit, manual};

#[test]
fn no_operation_allocates() {
    let _alone = alone();
    let folder = tempfile::tempdir().unwrap();
    let (first, second) = (limit("1/min", 3), limit("2/min", 4));
    for store in ["memory".into(), folder.path().join("table")] {
        let limiter = Limiter::builder(first)
            .store(store)
            .capacity(1)
            .build()
            .unwrap();
        let bucket = Bucket::new(first);
        let before = ALLOCATIONS.get();
        assert!(before > 0);
        for key in (0..2000_u32).map(u32::to_le_bytes) {
            limiter.allow(key);
            limiter.peek(key, 1);
            limiter.check_with(key, 1, &second);
            limiter.check_all(&[(key, first, 1), (key, second, 1)]);
            limiter.check_many_into(&[key; 40], 1, &mut [Decision::default(); 40]);
            limiter.reserve(key, 1, Duration::MAX);
            limiter.refund(key, 2);
            limiter.take_up_to(key, 2);
            limiter.reset(key);
            limiter.charge(key, 9);
            bucket.allow();
            if key == 1000_u32.to_le_bytes() {
                limiter.set_limit(second);
            }
        }
        let stats = limiter.stats();
        assert_eq!(ALLOCATIONS.get(), before);
        assert!(stats.evicted > 0 && stats.limited > 0);
    }
}

fn bytes_of(figure: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(figure));
    1024 * line
        .unwrap()
        .trim_end_matches("kB")
        .trim()
        .parse::<u64>()
        .unwrap()
}

#[test]
fn memory_stays_flat_through_a_flood() {
    let _alone = alone();
    forgo_huge_pages();
    const CAPACITY: u64 = 200_000;
    let limiter = manual(limit("1/min", 5), CAPACITY).build().unwrap();
    grants(&limiter, 0..2 * CAPACITY);
    let when_full = bytes_of("VmRSS:");
    grants(&limiter, 2 * CAPACITY..12 * CAPACITY);
    // One byte for each key of the flood would show.
    assert!(bytes_of("VmRSS:") < when_full + 10 * CAPACITY);
}

#[test]
fn a_closed_table_gives_all_its_memory_back() {
    let _alone = alone();
    let folder = tempfile::tempdir().unwrap();
    let before = bytes_of("VmSize:");
    for store in ["memory".into(), folder.path().join("table")] {
        let builder = manual(limit("1/s", 1), 1).store(store);
        (0..1000).for_each(|_| drop(builder.clone().build().unwrap()));
    }
    // Less than either kind would leak, with room for the stacks of the harness's threads.
    assert!(bytes_of("VmSize:") < before + (500 << 20));
}

#[test]
fn a_bucket_takes_thirty_two_bytes() {
    for capacity in [1, 1000, 1_000_000, spile::MAX_CAPACITY] {
        assert!(memory_size(capacity).unwrap() as u64 <= 32 * capacity + (800 << 10));
    }
}
