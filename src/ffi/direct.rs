//! Calls for foreign-function interfaces such as Python's ctypes, which pay for every argument,
//! more for an out-parameter, and pass a plain integer as 32 bits.

use std::ffi::c_char;

use arrayvec::ArrayVec;

use super::batch::SPILE_MAX_ALL_OR_NOTHING;
use super::decision::{action_of, spile_decision};
use super::limit::spile_limit;
use super::limiter::spile_limiter;
use super::pointer::{self, array};
use super::status::{
    Failure, SPILE_ERROR_ARGUMENT, SPILE_ERROR_NULL, SPILE_OK, guard, spile_status,
};
use crate::{Action, Decision, JointDecision, Limit, Operation, Terms};

/// What a spile_direct call returns: the fields of a spile_decision, in the same places, and the
/// call's status. These calls suit foreign-function interfaces such as Python's ctypes, where each
/// argument is dear and a plain integer has 32 bits. From C they are no faster than the others.
#[repr(C)]
pub struct spile_answer {
    /// As in spile_decision.
    pub retry_after_ns: u64,
    /// As in spile_decision.
    pub reset_after_ns: u64,
    /// As in spile_decision.
    pub taken: u64,
    /// As in spile_decision.
    pub remaining: u32,
    /// Whether the request may go ahead. It is false if the call failed.
    pub allowed: bool,
    /// As in spile_decision.
    pub degraded: bool,
    /// After spile_direct_check_all, which bucket denied, counting from 1. Otherwise 0.
    pub denied_by: u32,
    /// SPILE_OK, or why the call failed.
    pub status: spile_status,
}

const _: () = assert!(size_of::<spile_answer>() == size_of::<spile_decision>());

/// An operation with no pointers in it. Its key follows at once, and it need not be aligned.
#[repr(C)]
pub struct spile_packed_operation {
    /// The cost, or how many tokens to move.
    pub tokens: u64,
    /// For SPILE_ACTION_RESERVE.
    pub max_wait_ns: u64,
    /// A SPILE_ACTION value.
    pub action: u32,
    /// How many bytes of key follow.
    pub key_len: u32,
    /// Zeros for the limiter's own.
    pub limit: spile_limit,
}

/// A `spile_packed_operation`, read and checked.
struct Unpacked<'a> {
    key: &'a [u8],
    action: Action,
    limit: Option<Limit>,
}

impl<'a> Unpacked<'a> {
    /// Takes one operation off the front of `bytes`.
    #[inline(always)]
    unsafe fn next(bytes: &mut &'a [u8]) -> Result<Self, Failure> {
        let mut take = |len| {
            bytes
                .split_off(..len)
                .ok_or(Failure::Status(SPILE_ERROR_ARGUMENT))
        };
        let head = take(size_of::<spile_packed_operation>())?.as_ptr();
        let head = head.cast::<spile_packed_operation>().read_unaligned();
        let key = take(head.key_len as usize)?;
        Ok(Self {
            key: pointer::key(key.as_ptr().cast(), key.len())?,
            action: action_of(head.action, head.tokens, head.max_wait_ns)?,
            limit: match head.limit.opaque {
                [0, 0, 0, 0] => None,
                _ => Some(*spile_limit::get(&raw const head.limit)?),
            },
        })
    }

    #[inline(always)]
    fn operation(&self) -> Operation<'_> {
        Operation {
            key: self.key,
            action: self.action,
            terms: self.limit.as_ref().map_or(Terms::Default, Terms::Limit),
        }
    }
}

/// Runs the body of a call that returns its answer.
#[inline(always)]
fn answer(decide: impl FnOnce() -> Result<(Decision, Option<usize>), Failure>) -> spile_answer {
    let mut outcome = (Decision::REFUSED, None);
    let status = guard(|| decide().map(|decided| outcome = decided));
    let (decision, denied_by) = outcome;
    spile_answer {
        retry_after_ns: decision.retry_after_ns,
        reset_after_ns: decision.reset_after_ns,
        taken: decision.taken,
        remaining: decision.remaining,
        allowed: decision.allowed,
        degraded: decision.degraded,
        denied_by: denied_by.map_or(0, |position| position as u32 + 1),
        status,
    }
}

#[inline(always)]
unsafe fn packed_bytes<'a>(packed: *const c_char, len: u32) -> Result<&'a [u8], Failure> {
    array(packed.cast(), len as usize, usize::MAX)
}

/// As spile_direct_allow's result: the request is denied. It is not a spile_status.
pub const SPILE_DIRECT_DENIED: i32 = -1;

/// spile_limiter_allow with one result: SPILE_OK if the request may go ahead, SPILE_DIRECT_DENIED
/// if it may not, and otherwise the status of a failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_direct_allow(
    limiter: *const spile_limiter,
    key: *const c_char,
    key_len: u32,
) -> i32 {
    allow(limiter, || pointer::key(key, key_len as usize))
}

/// The same for a NUL-terminated key, which saves an argument.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_direct_allow_text(
    limiter: *const spile_limiter,
    key: *const c_char,
) -> i32 {
    allow(limiter, || text_key(key))
}

#[inline(always)]
unsafe fn text_key<'a>(key: *const c_char) -> Result<&'a [u8], Failure> {
    let text = pointer::c_bytes(key).ok_or(Failure::Status(SPILE_ERROR_NULL))?;
    pointer::key(key, text.len())
}

#[inline(always)]
unsafe fn allow<'a>(
    limiter: *const spile_limiter,
    key: impl FnOnce() -> Result<&'a [u8], Failure>,
) -> i32 {
    let mut allowed = false;
    let status = guard(|| {
        allowed = spile_limiter::get(limiter)?.allow(key()?);
        Ok(())
    });
    if allowed || status != SPILE_OK {
        status
    } else {
        SPILE_DIRECT_DENIED
    }
}

/// spile_limiter_check under the limiter's own limit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_direct_check(
    limiter: *const spile_limiter,
    key: *const c_char,
    key_len: u32,
    cost: u32,
) -> spile_answer {
    answer(|| {
        let key = pointer::key(key, key_len as usize)?;
        Ok((spile_limiter::get(limiter)?.check(key, cost.into()), None))
    })
}

/// The same for one token and a NUL-terminated key, which saves two arguments.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_direct_check_text(
    limiter: *const spile_limiter,
    key: *const c_char,
) -> spile_answer {
    answer(|| Ok((spile_limiter::get(limiter)?.check(text_key(key)?, 1), None)))
}

/// spile_limiter_apply for exactly one spile_packed_operation and its key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_direct_apply(
    limiter: *const spile_limiter,
    packed: *const c_char,
    packed_len: u32,
) -> spile_answer {
    answer(|| {
        let mut bytes = packed_bytes(packed, packed_len)?;
        let only = Unpacked::next(&mut bytes)?;
        if !bytes.is_empty() {
            return Err(Failure::Status(SPILE_ERROR_ARGUMENT));
        }
        Ok((spile_limiter::get(limiter)?.apply(only.operation()), None))
    })
}

/// spile_limiter_check_all for packed operations and their keys, back to back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_direct_check_all(
    limiter: *const spile_limiter,
    packed: *const c_char,
    packed_len: u32,
) -> spile_answer {
    type Several<T> = ArrayVec<T, SPILE_MAX_ALL_OR_NOTHING>;
    answer(|| {
        let mut bytes = packed_bytes(packed, packed_len)?;
        let mut unpacked = Several::new();
        while !bytes.is_empty() {
            let next = Unpacked::next(&mut bytes)?;
            if next.action.demand().is_none() || unpacked.try_push(next).is_err() {
                return Err(Failure::Status(SPILE_ERROR_ARGUMENT));
            }
        }
        let (mut operations, mut decisions) = (Several::new(), Several::new());
        operations.extend(unpacked.iter().map(Unpacked::operation));
        decisions.extend(unpacked.iter().map(|_| Decision::REFUSED));
        let denied_by = spile_limiter::get(limiter)?.apply_all(&operations, &mut decisions);
        Ok((JointDecision::of(&decisions, denied_by).decision, denied_by))
    })
}
