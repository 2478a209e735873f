//! A single bucket with no key and no table.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::time::Duration;

use crate::bucket::{carry_over, step};
use crate::cell::{Cell, try_apply, update};
use crate::clock::Timer;
use crate::sync::AtomicU64;
use crate::{Action, Clock, Decision, Error, Limit};

/// One token bucket, small enough to embed in a connection. Threads may share it.
///
/// Its methods mean what those of [`Limiter`](crate::Limiter) do.
#[repr(C)]
pub struct Bucket {
    limit: Limit,
    full_at: AtomicU64,
    timer: Timer,
}

impl Bucket {
    /// A full bucket on the precise clock.
    pub fn new(limit: Limit) -> Self {
        Self::with_clock(limit, Clock::Precise)
    }

    /// A full bucket.
    pub fn with_clock(limit: Limit, clock: Clock) -> Self {
        Self {
            limit,
            full_at: AtomicU64::new(0),
            timer: Timer::new(clock, 0),
        }
    }

    /// Takes one token if it is there.
    #[inline]
    pub fn allow(&self) -> bool {
        self.check(1).allowed
    }

    /// Takes `cost` tokens if they are there.
    #[inline(always)]
    pub fn check(&self, cost: u64) -> Decision {
        self.apply(Action::Check { cost })
    }

    /// Says whether `check` would pass, and changes nothing.
    pub fn peek(&self, cost: u64) -> Decision {
        self.apply(Action::Peek { cost })
    }

    /// Takes `cost` tokens now, into debt, if they will be there within `max_wait`.
    pub fn reserve(&self, cost: u64, max_wait: Duration) -> Decision {
        self.apply(Action::reserve(cost, max_wait))
    }

    /// Reserves, and if that is granted sleeps until the tokens are there.
    pub fn wait(&self, cost: u64, max_wait: Duration) -> Decision {
        self.reserve(cost, max_wait).after_waiting()
    }

    /// Takes as many whole tokens as there are, at most `tokens`, and says how many.
    pub fn take_up_to(&self, tokens: u64) -> u64 {
        self.apply(Action::TakeUpTo { tokens }).taken
    }

    /// Takes `tokens` whatever is there, into debt.
    pub fn charge(&self, tokens: u64) -> Decision {
        self.apply(Action::Charge { tokens })
    }

    /// Gives `tokens` back, never above the burst.
    pub fn refund(&self, tokens: u64) -> Decision {
        self.apply(Action::Refund { tokens })
    }

    /// Makes the bucket full.
    pub fn reset(&self) -> Decision {
        self.apply(Action::Reset)
    }

    /// Carries out any action.
    #[inline(always)]
    pub fn apply(&self, action: Action) -> Decision {
        match try_apply(self, &self.limit, action, &self.timer, None, |_, _| false) {
            Some(step) => step.decision(&self.limit),
            None => self.apply_in_full((action,)),
        }
    }

    /// The tuple is a copy, so that the caller's action stays a constant on the hot path.
    #[inline(never)]
    fn apply_in_full(&self, (action,): (Action,)) -> Decision {
        let Self { limit, timer, .. } = self;
        let judge = |full_at, now| step(limit, action, full_at, now);
        update(self, limit, timer, timer.recent_ns(), judge)
            .map_or(Decision::REFUSED, |step| step.decision(limit))
    }

    /// The limit in force.
    pub fn limit(&self) -> Limit {
        self.limit
    }

    /// Changes the limit. Spent tokens carry over, up to the new burst.
    pub fn set_limit(&mut self, limit: Limit) {
        if limit != self.limit {
            let full_at = self.full_at.load(Relaxed);
            let full_at = carry_over(&self.limit, full_at, &limit, self.timer.now_ns());
            (self.limit, self.full_at) = (limit, AtomicU64::new(full_at));
        }
    }

    /// Moves the manual clock forward. An earlier time is ignored.
    pub fn set_time(&self, ns: u64) -> Result<(), Error> {
        self.timer.set(ns)
    }
}

impl Cell for Bucket {
    #[inline(always)]
    fn load(&self, _: &Limit) -> Option<(u64, u64)> {
        // Acquires what `replace` released, so that the clock is read after the writer's reading.
        let full_at = self.full_at.load(Acquire);
        Some((full_at, full_at))
    }

    #[inline(always)]
    fn replace(&self, _: &Limit, seen: u64, full_at: u64) -> bool {
        self.full_at
            .compare_exchange(seen, full_at, AcqRel, Relaxed)
            .is_ok()
    }
}

impl std::fmt::Debug for Bucket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Bucket")
            .field("limit", &self.limit)
            .finish_non_exhaustive()
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_grant_that_was_overtaken_reports_what_is_left_now() {
        let limit = Limit::new("2/s".parse().unwrap(), 5).unwrap();
        let bucket = Bucket::with_clock(limit, Clock::Manual);
        let stale_ns = bucket.timer.now_ns();
        bucket.set_time(1000).unwrap();
        assert_eq!(bucket.check(1).remaining(), 4);

        let judge = |full_at, now| step(&limit, Action::Check { cost: 1 }, full_at, now);
        let step = update(&bucket, &limit, &bucket.timer, stale_ns, judge).unwrap();
        assert_eq!(step.decision(&limit).remaining(), 3);
    }
}
