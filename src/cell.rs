//! The compare-and-swap loop that every change to a bucket goes through.

use crate::bucket::{Step, step};
use crate::clock::Timer;
use crate::{Action, Limit};

/// A place that holds one bucket.
pub(crate) trait Cell {
    /// The raw word and the `full_at` that it means, or `None` if the bucket has lost its place.
    fn load(&self, limit: &Limit) -> Option<(u64, u64)>;

    /// Stores `full_at` if the word is still `seen`.
    fn replace(&self, limit: &Limit, seen: u64, full_at: u64) -> bool;
}

/// [`update`] with one try, which is all that most calls need and is small enough to inline.
/// `None` means that nothing was changed, as it always does if `may_inherit(full_at, now)`.
///
/// `early` is a tick that was read beforehand, while the word was on its way. A denial then takes a
/// second reading. Without it the clock is read after the word, and one reading serves for both.
#[inline(always)]
pub(crate) fn try_apply(
    cell: &impl Cell,
    limit: &Limit,
    action: Action,
    timer: &Timer,
    early: Option<u64>,
    may_inherit: impl FnOnce(u64, u64) -> bool,
) -> Option<Step> {
    if action.gives_back() {
        // That always takes the exact time.
        return None;
    }
    let (seen, full_at) = cell.load(limit)?;
    let now = match early {
        Some(now) => now,
        None => timer.recent_tick(limit),
    };
    if may_inherit(full_at, now) {
        return None;
    }
    let first = step(limit, action, full_at, now);
    if first.is_final {
        return store(cell, limit, seen, &first).then_some(first);
    }
    let last = match early {
        Some(_) => step(limit, action, full_at, timer.recent_tick(limit)),
        None => first,
    };
    is_clear_denial(&last, timer).then_some(last)
}

/// Whether the exact time would deny too.
#[inline(always)]
fn is_clear_denial(step: &Step, timer: &Timer) -> bool {
    !step.allowed && step.wait > timer.slack_ticks()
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
            let is_clear_denial =
                |step: &Step| timer.slack_ticks() > 0 && is_clear_denial(step, timer);
            if is_clear_denial(&step) {
                now = timer.recent_tick(limit);
                step = judge(full_at, now);
            }
            if !is_clear_denial(&step) {
                now = limit.tick_at(timer.now_ns());
                step = judge(full_at, now);
            }
        } else if full_at > now {
            // The grant would stand, but after a lost race it would report a token too few.
            now = timer.recent_tick(limit);
            step = judge(full_at, now);
        }
        if store(cell, limit, seen, &step) {
            return Some(step);
        }
    }
}

/// Fails if the word is no longer `seen`, unless that cannot matter. A peek that stalled would
/// otherwise count refill that others have spent.
#[inline(always)]
fn store(cell: &impl Cell, limit: &Limit, seen: u64, step: &Step) -> bool {
    match step.write {
        Some(full_at) => cell.replace(limit, seen, full_at),
        None => !step.allowed || cell.load(limit).is_some_and(|(word, _)| word == seen),
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::Clock;
    use crate::limit::NS_PER_MS;

    /// An empty bucket of one token a second. Right after the first load, a second goes by and
    /// somebody else takes the token.
    struct Overtaken<'a> {
        timer: &'a Timer,
        loads: std::cell::Cell<u32>,
    }

    impl Cell for Overtaken<'_> {
        fn load(&self, limit: &Limit) -> Option<(u64, u64)> {
            let full_at = limit.tick_at(self.timer.now_ns()) + limit.ticks_per_token;
            if self.loads.replace(self.loads.get() + 1) == 0 {
                self.timer.set(1000 * NS_PER_MS).unwrap();
            }
            Some((full_at, full_at))
        }

        fn replace(&self, _: &Limit, _: u64, _: u64) -> bool {
            unreachable!("a peek writes nothing")
        }
    }

    #[test]
    fn a_peek_that_stalls_sees_no_token_that_was_never_there() {
        let limit = Limit::new("1/s".parse().unwrap(), 1).unwrap();
        let peek = Action::Peek { cost: 1 };
        for is_quick in [true, false] {
            let timer = &Timer::new(Clock::Manual, 0);
            let (cell, now_ns) = (
                Overtaken {
                    timer,
                    loads: 0.into(),
                },
                timer.now_ns(),
            );
            let judge = |full_at, now| step(&limit, peek, full_at, now);
            let quick = is_quick.then(|| try_apply(&cell, &limit, peek, timer, None, |_, _| false));
            let step = quick
                .flatten()
                .or_else(|| update(&cell, &limit, timer, now_ns, judge));
            assert!(!step.unwrap().allowed);
        }
    }
}
