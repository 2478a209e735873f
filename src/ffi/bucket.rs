//! `spile_bucket`.

use super::decision::{action_of, spile_decision};
use super::limit::spile_limit;
use super::operations::answer;
use super::options::clock_of;
use super::pointer::{output, required};
use super::status::{Failure, guard, guard_with, spile_error, spile_status};
use crate::{Action, Bucket};

/// One bucket with no key and no table, small enough to embed in a connection. It needs no
/// freeing. Threads may share it, and it may be moved while none is using it.
#[repr(C)]
pub struct spile_bucket {
    /// Private.
    pub opaque: [u64; 8],
}

const _: () = assert!(size_of::<spile_bucket>() >= size_of::<Bucket>());
const _: () = assert!(align_of::<spile_bucket>() >= align_of::<Bucket>());

impl spile_bucket {
    #[inline(always)]
    unsafe fn get<'a>(bucket: *const Self) -> Result<&'a Bucket, Failure> {
        // A `Bucket` starts with its limit, which tells whether it was ever set up.
        spile_limit::get(bucket.cast())?;
        required(bucket.cast())
    }
}

/// Sets up a full bucket. `clock` is a SPILE_CLOCK value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_bucket_init(
    bucket: *mut spile_bucket,
    limit: *const spile_limit,
    clock: u32,
) -> spile_status {
    guard(|| {
        output(bucket, spile_bucket { opaque: [0; 8] })?;
        let fresh = Bucket::with_clock(*spile_limit::get(limit)?, clock_of(clock)?);
        bucket.cast::<Bucket>().write(fresh);
        Ok(())
    })
}

/// Takes one token if it is there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_bucket_allow(
    bucket: *mut spile_bucket,
    allowed: *mut bool,
) -> spile_status {
    guard(|| {
        let allowed = output(allowed, false)?;
        *allowed = spile_bucket::get(bucket)?.allow();
        Ok(())
    })
}

/// Takes `cost` tokens if they are there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_bucket_check(
    bucket: *mut spile_bucket,
    cost: u64,
    decision: *mut spile_decision,
) -> spile_status {
    answer(decision, || Ok(spile_bucket::get(bucket)?.check(cost)))
}

/// Carries out any SPILE_ACTION.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_bucket_apply(
    bucket: *mut spile_bucket,
    action: u32,
    tokens: u64,
    max_wait_ns: u64,
    decision: *mut spile_decision,
) -> spile_status {
    answer(decision, || {
        Ok(spile_bucket::get(bucket)?.apply(action_of(action, tokens, max_wait_ns)?))
    })
}

/// Reserves, and if that is granted sleeps until the tokens are there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_bucket_wait(
    bucket: *mut spile_bucket,
    cost: u64,
    max_wait_ns: u64,
    decision: *mut spile_decision,
) -> spile_status {
    let action = Action::Reserve { cost, max_wait_ns };
    answer(decision, || {
        Ok(spile_bucket::get(bucket)?.apply(action).after_waiting())
    })
}

/// Changes the limit, while no other thread is using the bucket. Spent tokens carry over, up to the
/// new burst.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_bucket_set_limit(
    bucket: *mut spile_bucket,
    limit: *const spile_limit,
) -> spile_status {
    guard(|| {
        let limit = *spile_limit::get(limit)?;
        spile_bucket::get(bucket)?;
        (*bucket.cast::<Bucket>()).set_limit(limit);
        Ok(())
    })
}

/// Moves the manual clock forward. An earlier time is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_bucket_set_time(
    bucket: *mut spile_bucket,
    ns: u64,
    error: *mut spile_error,
) -> spile_status {
    guard_with(error, || Ok(spile_bucket::get(bucket)?.set_time(ns)?))
}
