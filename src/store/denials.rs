//! Buckets that the store has lately found short, so that a flood is answered here.
//!
//! Other hosts can only make a bucket shorter, unless they refund or reset it. So what was seen is
//! enough to deny on, for as long as such a refund may go unnoticed.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::process::lock;

const REMEMBERED_FOR: Duration = Duration::from_millis(100);
const SHARDS: usize = 64;
const BUCKETS_PER_SHARD: usize = 896;

pub(super) struct Denials {
    shards: Box<[CachePadded<Mutex<Shard>>]>,
}

#[derive(Default)]
struct Shard {
    buckets: HashMap<u64, Denial, ahash::RandomState>,
    /// When this process last gave tokens back to one of the shard's buckets.
    last_refund: Option<Instant>,
}

#[derive(Clone, Copy)]
pub(super) struct Denial {
    /// On the limiter's clock.
    pub(super) full_at: u64,
    /// When its limit came into force. One that comes back has the same buckets, with other debts.
    pub(super) since_ns: u64,
    /// When the call that was denied began.
    pub(super) asked: Instant,
}

impl Denials {
    pub(super) fn new() -> Self {
        Self {
            shards: (0..SHARDS).map(|_| CachePadded::default()).collect(),
        }
    }

    pub(super) fn recall(&self, id: u64) -> Option<Denial> {
        let denial = self.shard(id).buckets.get(&id).copied();
        denial.filter(|denial| denial.asked.elapsed() < REMEMBERED_FOR)
    }

    pub(super) fn remember(&self, id: u64, denial: Denial) {
        let mut shard = self.shard(id);
        if shard
            .last_refund
            .is_some_and(|refund| refund >= denial.asked)
        {
            return;
        }
        // Any that still matter cost one round trip each to learn again.
        if shard.buckets.len() == BUCKETS_PER_SHARD {
            shard.buckets.clear();
        }
        shard.buckets.insert(id, denial);
    }

    pub(super) fn forget(&self, id: u64) {
        self.shard(id).buckets.remove(&id);
    }

    /// Also ignores the denials that are on their way.
    pub(super) fn forget_for_refund(&self, id: u64) {
        let mut shard = self.shard(id);
        shard.buckets.remove(&id);
        shard.last_refund = Some(Instant::now());
    }

    fn shard(&self, id: u64) -> MutexGuard<'_, Shard> {
        lock(&self.shards[id as usize % SHARDS])
    }
}
