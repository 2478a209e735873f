//! Which limits a limiter may have made buckets under.
//!
//! After a change to a limit that has none, the limiter makes each bucket with its carried debt in
//! it, so a check that finds one need not look up the old one.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A bit for each, by its tag. Two that share a bit only make checks slower for a while.
#[derive(Default)]
pub(super) struct UsedLimits(AtomicU64);

impl UsedLimits {
    /// Comes before any call that can make a bucket. It writes at most once for each bit.
    #[inline(always)]
    pub(super) fn note(&self, tag: u64) {
        if !self.may_have(tag) {
            self.0.fetch_or(1 << (tag % 64), Relaxed);
        }
    }

    #[inline(always)]
    pub(super) fn may_have(&self, tag: u64) -> bool {
        self.0.load(Relaxed) >> (tag % 64) & 1 != 0
    }
}
