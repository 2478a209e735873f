//! The compare-and-swap loop that every change to a bucket goes through.

use crate::bucket::{Step, step};
use crate::clock::Timer;
use crate::limit::NS_PER_MS;
use crate::{Action, Limit};

/// A place that holds one bucket.
pub(crate) trait Cell {
    /// The raw word and the `full_at` that it means, or `None` if the bucket has lost its place.
    fn load(&self, limit: &Limit) -> Option<(u64, u64)>;

    /// Stores `full_at` if the word is still `seen`.
    fn replace(&self, limit: &Limit, seen: u64, full_at: u64) -> bool;
}

/// [`update`] with one try, which is all that most calls need and is small enough to inline.
/// `None` means that nothing was changed, as it always does before `from_ns`.
///
/// The clock is read after the word, so one reading serves a denial too. The processor need not
/// wait for the word to do so.
#[inline(always)]
pub(crate) fn try_apply(
    cell: &impl Cell,
    limit: &Limit,
    action: Action,
    timer: &Timer,
    from_ns: u64,
) -> Option<Step> {
    if action.gives_back() {
        // That always takes the exact time.
        return None;
    }
    let ((seen, full_at), time) = (cell.load(limit)?, timer.recent());
    if time.ms * NS_PER_MS < from_ns {
        return None;
    }
    let step = step(limit, action, full_at, limit.tick_of(time));
    if step.is_final {
        return store(cell, limit, seen, &step).then_some(step);
    }
    (!step.allowed && step.wait > timer.slack_ticks()).then_some(step)
}

/// One try with a reading that was taken earlier, which can settle nothing but a plain grant.
#[inline(always)]
pub(crate) fn try_grant(
    cell: &impl Cell,
    limit: &Limit,
    action: Action,
    now_ns: u64,
) -> Option<Step> {
    let now = limit.tick_at(now_ns);
    let (seen, full_at) = cell.load(limit)?;
    let step = step(limit, action, full_at, now);
    (step.is_final && store(cell, limit, seen, &step)).then_some(step)
}

/// Applies `judge(full_at, now)` atomically, or returns `None` if the bucket has lost its place.
///
/// `now_ns` may have been read long before the word, which another thread may since have written
/// at a later time. That only makes the bucket look emptier, so a plain grant stands. Any other
/// answer is worked out again from a reading taken after the word was loaded: the cheap kind for
/// a denial that is far from lifting, and otherwise the exact kind.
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
            let slack = timer.slack_ticks();
            let is_clear_denial = |step: &Step| slack > 0 && !step.allowed && step.wait > slack;
            if is_clear_denial(&step) {
                now = limit.tick_at(timer.recent_ns());
                step = judge(full_at, now);
            }
            if !is_clear_denial(&step) {
                now = limit.tick_at(timer.now_ns());
                step = judge(full_at, now);
            }
        } else if full_at > now {
            // The grant would stand, but after a lost race it would report a token too few.
            now = limit.tick_at(timer.recent_ns());
            step = judge(full_at, now);
        }
        if store(cell, limit, seen, &step) {
            return Some(step);
        }
    }
}

#[inline(always)]
fn store(cell: &impl Cell, limit: &Limit, seen: u64, step: &Step) -> bool {
    step.write
        .is_none_or(|full_at| cell.replace(limit, seen, full_at))
}
