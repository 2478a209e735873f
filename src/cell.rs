//! The compare-and-swap loop that every change to a bucket goes through.

use crate::Limit;
use crate::bucket::Step;
use crate::clock::Timer;

/// A place that holds one bucket.
pub(crate) trait Cell {
    /// The raw word and the `full_at` that it means, or `None` if the bucket has lost its place.
    fn load(&self, limit: &Limit) -> Option<(u64, u64)>;

    /// Stores `full_at` if the word is still `seen`.
    fn replace(&self, limit: &Limit, seen: u64, full_at: u64) -> bool;
}

/// Applies `judge(full_at, now)` atomically, or returns `None` if the bucket has lost its place.
///
/// `now_ns` may have been read long before the word, which another thread may since have written
/// at a later time. That only makes the bucket look emptier, so a plain grant stands. Any other
/// answer is worked out again from a reading taken after the word was loaded.
#[inline(always)]
pub(crate) fn update(
    cell: &impl Cell,
    limit: &Limit,
    timer: &Timer,
    now_ns: u64,
    judge: impl Fn(u64, u64) -> Step,
) -> Option<Step> {
    let mut now = limit.tick_at(now_ns);
    loop {
        let (seen, full_at) = cell.load(limit)?;
        let mut step = judge(full_at, now);
        if !step.is_final {
            now = limit.tick_at(timer.now_ns());
            step = judge(full_at, now);
        }
        if step
            .write
            .is_none_or(|full_at| cell.replace(limit, seen, full_at))
        {
            return Some(step);
        }
    }
}
