//! The lock-free code that is not the table: the published limit and the keyless bucket.

use std::sync::Arc;

use ::loom::thread;

use super::atomic::stopping_after;
use super::explore::explore;
use super::world::{SECOND_NS, one_a_second};
use crate::limiter::published::Published;
use crate::lineage::{Era, MAX_ERAS, Sharing};
use crate::{Bucket, Clock, Lineage};

/// Two changes, so that the second overwrites the copy that a reader may still be in.
fn read_during_changes(preemptions: usize, writes: usize) {
    let mut lineages = vec![Lineage::new(one_a_second(1))];
    for burst in [2, 3] {
        let since_ns = u64::from(burst) * SECOND_NS;
        lineages.push(lineages[lineages.len() - 1].then(
            one_a_second(burst),
            since_ns,
            Sharing::None,
        ));
    }
    explore([preemptions; 2], move || {
        let published = Arc::new(Published::new(&lineages[0]));
        let shared = published.clone();
        let reader = thread::spawn(move || shared.current());
        stopping_after(writes, || {
            for lineage in &lineages[1..] {
                published.update(|_| lineage.clone());
            }
        });
        let seen = reader.join().unwrap();
        let is_whole = lineages.iter().any(|lineage| *lineage.current() == seen);
        assert!(is_whole, "a reader saw parts of two limits: {seen:?}");
        assert!(lineages.contains(&published.lineage()));
    });
}

#[test]
fn published_limit_is_never_torn() {
    read_during_changes(2, usize::MAX);
}

#[test]
fn stop_in_set_limit() {
    let one_change = MAX_ERAS * Era::WORDS + 1;
    let in_each = [1, Era::WORDS - 1, one_change - 1];
    for writes in in_each
        .into_iter()
        .flat_map(|part| [part, one_change + part])
    {
        read_during_changes(1, writes);
    }
}

#[test]
fn keyless_bucket_with_a_stale_clock() {
    explore([4; 2], || {
        let bucket = Arc::new(Bucket::with_clock(one_a_second(2), Clock::Manual));
        let shared = bucket.clone();
        let late = thread::spawn(move || {
            shared.set_time(5 * SECOND_NS).unwrap();
            shared.allow()
        });
        assert!(bucket.allow(), "denied with tokens there");
        assert!(late.join().unwrap(), "denied with tokens there");
    });
}

#[test]
fn keyless_bucket_with_racing_debits() {
    explore([4; 2], || {
        let bucket = Arc::new(Bucket::with_clock(one_a_second(2), Clock::Manual));
        let others = [bucket.clone(), bucket.clone()].map(|own| thread::spawn(move || own.allow()));
        let own = usize::from(bucket.allow());
        let others = others.map(|other| usize::from(other.join().unwrap()));
        assert_eq!(own + others[0] + others[1], 2);
    });
}
