//! A limiter's operations on one key.

use std::ffi::c_char;

use super::decision::{action_of, spile_decision};
use super::limit::spile_limit;
use super::limiter::spile_limiter;
use super::pointer::{self, output};
use super::status::{Failure, guard, spile_status};
use crate::{Action, Decision, Operation};

/// The longest key, in bytes.
pub const SPILE_MAX_KEY_LEN: usize = 65536;
const _: () = assert!(SPILE_MAX_KEY_LEN == crate::MAX_KEY_LEN);

/// The arguments that name a bucket.
struct Named(
    *const spile_limiter,
    *const c_char,
    usize,
    *const spile_limit,
);

impl Named {
    #[inline(always)]
    unsafe fn apply<T>(
        self,
        action: Action,
        finish: impl FnOnce(Decision) -> T,
    ) -> Result<T, Failure> {
        let Self(limiter, key, key_len, limit) = self;
        let (key, terms) = (pointer::key(key, key_len)?, spile_limit::terms(limit)?);
        Ok(spile_limiter::get(limiter)?.apply_then(Operation { key, action, terms }, finish))
    }

    /// One copy of the limiter's code for all but the hottest calls.
    #[inline(never)]
    unsafe fn apply_any(self, action: Action) -> Result<Decision, Failure> {
        self.apply(action, |decision| decision)
    }
}

#[inline(always)]
pub(super) unsafe fn answer(
    decision: *mut spile_decision,
    decide: impl FnOnce() -> Result<Decision, Failure>,
) -> spile_status {
    guard(|| {
        let decision = output(decision, spile_decision::DENIED)?;
        *decision = spile_decision::of(decide()?);
        Ok(())
    })
}

/// For a call whose answer the caller may not want.
unsafe fn answer_if_wanted(
    decision: *mut spile_decision,
    decide: impl FnOnce() -> Result<Decision, Failure>,
) -> spile_status {
    let mut unwanted = spile_decision::DENIED;
    answer(
        if decision.is_null() {
            &raw mut unwanted
        } else {
            decision
        },
        decide,
    )
}

/// Takes one token under the limiter's own limit, if it is there. This is the cheapest call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_allow(
    limiter: *const spile_limiter,
    key: *const c_char,
    key_len: usize,
    allowed: *mut bool,
) -> spile_status {
    guard(|| {
        let allowed = output(allowed, false)?;
        let bucket = Named(limiter, key, key_len, std::ptr::null());
        bucket.apply(Action::Check { cost: 1 }, |answer| {
            *allowed = answer.allowed
        })
    })
}

/// Takes `cost` tokens if they are there. A denial takes nothing.
///
/// Here and below, `limit` is NULL for the limiter's own, or another that has its own buckets.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_check(
    limiter: *const spile_limiter,
    key: *const c_char,
    key_len: usize,
    cost: u64,
    limit: *const spile_limit,
    decision: *mut spile_decision,
) -> spile_status {
    // The usual check has a copy of its own, with nothing in it about other limits.
    if limit.is_null() {
        check::<false>(limiter, key, key_len, cost, limit, decision)
    } else {
        check::<true>(limiter, key, key_len, cost, limit, decision)
    }
}

#[inline(never)]
unsafe extern "C" fn check<const HAS_LIMIT: bool>(
    limiter: *const spile_limiter,
    key: *const c_char,
    key_len: usize,
    cost: u64,
    limit: *const spile_limit,
    decision: *mut spile_decision,
) -> spile_status {
    guard(|| {
        let decision = output(decision, spile_decision::DENIED)?;
        let limit = if HAS_LIMIT { limit } else { std::ptr::null() };
        Named(limiter, key, key_len, limit).apply(
            Action::Check { cost },
            #[inline(always)]
            |answer| *decision = spile_decision::of(answer),
        )
    })
}

/// Says whether a check would pass, and changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_peek(
    limiter: *const spile_limiter,
    key: *const c_char,
    key_len: usize,
    cost: u64,
    limit: *const spile_limit,
    decision: *mut spile_decision,
) -> spile_status {
    answer(decision, || {
        Named(limiter, key, key_len, limit).apply_any(Action::Peek { cost })
    })
}

/// Takes `cost` tokens now, into debt, if they will be there within `max_wait_ns`. The caller
/// should then wait for `retry_after_ns`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_reserve(
    limiter: *const spile_limiter,
    key: *const c_char,
    key_len: usize,
    cost: u64,
    max_wait_ns: u64,
    limit: *const spile_limit,
    decision: *mut spile_decision,
) -> spile_status {
    answer(decision, || {
        Named(limiter, key, key_len, limit).apply_any(Action::Reserve { cost, max_wait_ns })
    })
}

/// Reserves, and if that is granted sleeps until the tokens are there. A signal does not end the
/// sleep: to be interrupted, reserve and then sleep in your own way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_wait(
    limiter: *const spile_limiter,
    key: *const c_char,
    key_len: usize,
    cost: u64,
    max_wait_ns: u64,
    limit: *const spile_limit,
    decision: *mut spile_decision,
) -> spile_status {
    let action = Action::Reserve { cost, max_wait_ns };
    answer(decision, || {
        Ok(Named(limiter, key, key_len, limit)
            .apply_any(action)?
            .after_waiting())
    })
}

/// Takes as many whole tokens as there are, at most `tokens`. `taken` says how many, and if there
/// were none, `retry_after_ns` says when there will be one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_take_up_to(
    limiter: *const spile_limiter,
    key: *const c_char,
    key_len: usize,
    tokens: u64,
    limit: *const spile_limit,
    decision: *mut spile_decision,
) -> spile_status {
    answer(decision, || {
        Named(limiter, key, key_len, limit).apply_any(Action::TakeUpTo { tokens })
    })
}

/// Takes `tokens` whatever is there, into debt. `decision` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_charge(
    limiter: *const spile_limiter,
    key: *const c_char,
    key_len: usize,
    tokens: u64,
    limit: *const spile_limit,
    decision: *mut spile_decision,
) -> spile_status {
    answer_if_wanted(decision, || {
        Named(limiter, key, key_len, limit).apply_any(Action::Charge { tokens })
    })
}

/// Gives `tokens` back, never above the burst. `decision` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_refund(
    limiter: *const spile_limiter,
    key: *const c_char,
    key_len: usize,
    tokens: u64,
    limit: *const spile_limit,
    decision: *mut spile_decision,
) -> spile_status {
    answer_if_wanted(decision, || {
        Named(limiter, key, key_len, limit).apply_any(Action::Refund { tokens })
    })
}

/// Makes the bucket full. `decision` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_reset(
    limiter: *const spile_limiter,
    key: *const c_char,
    key_len: usize,
    limit: *const spile_limit,
    decision: *mut spile_decision,
) -> spile_status {
    answer_if_wanted(decision, || {
        Named(limiter, key, key_len, limit).apply_any(Action::Reset)
    })
}

/// Carries out any SPILE_ACTION.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_apply(
    limiter: *const spile_limiter,
    key: *const c_char,
    key_len: usize,
    action: u32,
    tokens: u64,
    max_wait_ns: u64,
    limit: *const spile_limit,
    decision: *mut spile_decision,
) -> spile_status {
    answer(decision, || {
        Named(limiter, key, key_len, limit).apply_any(action_of(action, tokens, max_wait_ns)?)
    })
}
