//! The token bucket as pure arithmetic.
//!
//! A bucket is one number, `full_at`: the tick at which it will be full. Until then it is
//! `full_at - now` ticks short. Taking tokens moves that tick later, and time does the refilling.
//! Zero, like any tick that has passed, is a full bucket.

use crate::decision::NEVER;
use crate::{Action, Decision, Limit, MAX_TIME_NS};

/// What an action does to a bucket, and what it found there.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    /// The new `full_at`, if it changes.
    pub(crate) write: Option<u64>,
    pub(crate) allowed: bool,
    /// Whether a later clock reading could not have given a better answer. Only then may the
    /// reading be older than the bucket that it judged.
    pub(crate) is_final: bool,
    /// Ticks short of full, afterwards.
    pub(crate) short: u64,
    /// Ticks until the cost is covered, or [`NEVER`].
    pub(crate) wait: u64,
    pub(crate) taken: u64,
}

impl Step {
    /// Nothing happens and nothing is refused.
    #[inline(always)]
    fn idle(short: u64) -> Self {
        Self {
            write: None,
            allowed: true,
            is_final: true,
            short,
            wait: 0,
            taken: 0,
        }
    }

    /// The tick at which it took tokens, if it did.
    #[inline(always)]
    pub(crate) fn taken_at(&self) -> Option<u64> {
        let full_at = self.write.filter(|_| self.taken > 0)?;
        Some(full_at - self.short)
    }

    /// A denial for want of a slot, which frees up in `wait_ns`.
    pub(crate) fn no_room(limit: &Limit, wait_ns: u64) -> Self {
        let wait = (limit.tick_at(wait_ns) + 1).min(limit.last_tick());
        Self {
            allowed: false,
            wait,
            ..Self::idle(limit.burst_ticks())
        }
    }

    #[inline(always)]
    pub(crate) fn decision(&self, limit: &Limit) -> Decision {
        Decision {
            allowed: self.allowed,
            remaining: remaining(limit, self.short) as u32,
            retry_after_ns: match self.wait {
                0 | NEVER => self.wait,
                wait => limit.ns_for(wait),
            },
            reset_after_ns: limit.ns_for(self.short),
            taken: self.taken,
            degraded: false,
        }
    }
}

/// Applies `action`, at tick `now`, to a bucket that is full at `full_at`.
#[inline(always)]
pub(crate) fn step(limit: &Limit, action: Action, full_at: u64, now: u64) -> Step {
    let from = full_at.max(now);
    let short = from - now;
    match action {
        Action::Check { cost } => reserve(limit, cost, 0, from, now),
        Action::Reserve { cost, max_wait_ns } => reserve(limit, cost, max_wait_ns, from, now),
        Action::Peek { cost } => Step {
            write: None,
            short,
            taken: 0,
            ..reserve(limit, cost, 0, from, now)
        },
        Action::TakeUpTo { tokens } => {
            let taken = tokens.min(remaining(limit, short));
            let least = tokens.min(1);
            let step = reserve(limit, taken.max(least), 0, from, now);
            Step {
                is_final: taken == tokens,
                ..step
            }
        }
        Action::Charge { tokens } => take(limit, tokens, short, now),
        Action::Refund { tokens } => {
            give_back(tokens.saturating_mul(limit.ticks_per_token), full_at, now)
        }
        Action::Reset => give_back(u64::MAX, full_at, now),
        Action::Undo { tokens, since_ns } => undo(
            limit,
            tokens,
            limit.tick_at(since_ns.min(MAX_TIME_NS)),
            full_at,
            now,
        ),
    }
}

/// Gives back `tokens` that were taken at the tick `since`, less the refill since then. Whatever
/// else was given back meanwhile, the bucket may have been full, and that refill spent again.
#[inline(always)]
pub(crate) fn undo(limit: &Limit, tokens: u64, since: u64, full_at: u64, now: u64) -> Step {
    let ticks = tokens.saturating_mul(limit.ticks_per_token);
    give_back(
        ticks.saturating_sub(now.saturating_sub(since)),
        full_at,
        now,
    )
}

/// Never writes a tick before `now`: a check that stalled would then be granted a second time.
#[inline(always)]
fn give_back(ticks: u64, full_at: u64, now: u64) -> Step {
    let short = full_at.saturating_sub(now).saturating_sub(ticks);
    let write = Some(now + short).filter(|&earlier| earlier < full_at);
    Step {
        write,
        is_final: false,
        ..Step::idle(short)
    }
}

/// `from` is when the bucket is full, or now if it is.
#[inline(always)]
fn reserve(limit: &Limit, cost: u64, max_wait_ns: u64, from: u64, now: u64) -> Step {
    let short = from - now;
    if cost > limit.burst().into() {
        return Step {
            allowed: false,
            wait: NEVER,
            is_final: false,
            ..Step::idle(short)
        };
    }
    let (full_at, empty) = (
        from + cost * limit.ticks_per_token,
        now + limit.burst_ticks(),
    );
    if full_at <= empty {
        return Step {
            write: (cost > 0).then_some(full_at),
            taken: cost,
            ..Step::idle(full_at - now)
        };
    }
    let wait = full_at - empty;
    let fits = max_wait_ns > 0 && full_at <= limit.last_tick();
    let step = if fits && limit.ns_for(wait) <= max_wait_ns {
        take(limit, cost, short, now)
    } else {
        Step {
            allowed: false,
            ..Step::idle(short)
        }
    };
    Step {
        wait,
        is_final: false,
        ..step
    }
}

/// Debt stops growing at the end of time.
#[inline(always)]
fn take(limit: &Limit, tokens: u64, short: u64, now: u64) -> Step {
    let ticks = tokens.saturating_mul(limit.ticks_per_token);
    let full_at = (now + short).saturating_add(ticks).min(limit.last_tick());
    let write = (tokens > 0).then_some(full_at);
    Step {
        write,
        taken: tokens,
        ..Step::idle(full_at.saturating_sub(now))
    }
}

/// The `max` rules out a panic, so the division is dropped where nobody reads the answer.
#[inline(always)]
fn remaining(limit: &Limit, short: u64) -> u64 {
    limit.burst_ticks().saturating_sub(short) / limit.ticks_per_token.max(1)
}

/// When a bucket under `new` is full, if at `change_ns` it takes over what one under `old` was
/// short, capped at its own burst.
pub(crate) fn carry_over(old: &Limit, full_at: u64, new: &Limit, change_ns: u64) -> u64 {
    let old_short = u128::from(full_at.saturating_sub(old.tick_at(change_ns)));
    let short = (old_short * u128::from(new.ticks_per_token)).div_ceil(old.ticks_per_token.into());
    new.tick_at(change_ns) + short.min(new.burst_ticks().into()) as u64
}
