//! Deciding on a request, and changing its cost afterwards.

use std::ffi::c_void;

use super::request::{Given, spile_request};
use super::spile_policy;
use super::verdict::{spile_verdict, taken_of};
use crate::ffi::status::{Failure, guard, spile_status};
use crate::http::Adjustment;

#[inline(always)]
unsafe fn decide(
    policy: *const spile_policy,
    request: Given,
    verdict: *mut spile_verdict,
) -> spile_status {
    guard(|| {
        let (verdict, policy) = (spile_verdict::output(verdict)?, spile_policy::get(policy)?);
        request.with_version(policy, |request, version| {
            verdict.fill(policy, &policy.decide_by(version, request));
            Ok(())
        })
    })
}

unsafe fn adjust(
    policy: *const spile_policy,
    request: Given,
    adjustment: Result<Adjustment, Failure>,
) -> spile_status {
    guard(|| {
        let policy = spile_policy::get(policy)?;
        if let Some(call) = request.start_adjustment(policy, adjustment?)? {
            policy.finish_adjustment(call);
        }
        Ok(())
    })
}

/// Takes the request's tokens if every limit on it has them, and writes the response. On a table it
/// never blocks, and allocates nothing unless the request runs to over 64 headers or to several
/// kilobytes of path or keys. On Redis it can block for up to the timeout.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_decide(
    policy: *const spile_policy,
    request: *const spile_request,
    verdict: *mut spile_verdict,
) -> spile_status {
    decide(policy, Given::Pointers(request), verdict)
}

/// The same for a packed request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_decide_packed(
    policy: *const spile_policy,
    request: *const c_void,
    request_len: usize,
    verdict: *mut spile_verdict,
) -> spile_status {
    decide(policy, Given::Packed(request, request_len), verdict)
}

/// Gives back what a decision took, after a login that succeeded, say. Pass the same request and the
/// verdict's `taken`, and do it once. It does nothing if a reload has since given the request other
/// buckets or costs. What `on_store_error` granted never goes to Redis.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_refund(
    policy: *const spile_policy,
    request: *const spile_request,
    taken: u32,
) -> spile_status {
    adjust(
        policy,
        Given::Pointers(request),
        taken_of(taken).map(Adjustment::Refund),
    )
}

/// The same for a packed request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_refund_packed(
    policy: *const spile_policy,
    request: *const c_void,
    request_len: usize,
    taken: u32,
) -> spile_status {
    adjust(
        policy,
        Given::Packed(request, request_len),
        taken_of(taken).map(Adjustment::Refund),
    )
}

/// Takes `tokens` more for a request, into debt if need be, from the limits that a request's own
/// cost applies to. This is for a cost that is known only afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_charge(
    policy: *const spile_policy,
    request: *const spile_request,
    tokens: u64,
) -> spile_status {
    adjust(
        policy,
        Given::Pointers(request),
        Ok(Adjustment::Charge(tokens)),
    )
}

/// The same for a packed request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_charge_packed(
    policy: *const spile_policy,
    request: *const c_void,
    request_len: usize,
    tokens: u64,
) -> spile_status {
    adjust(
        policy,
        Given::Packed(request, request_len),
        Ok(Adjustment::Charge(tokens)),
    )
}
