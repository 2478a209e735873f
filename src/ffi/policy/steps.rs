//! A decision in two steps, with the host's own store between them.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use super::request::{Given, spile_request};
use super::spile_policy;
use super::verdict::spile_verdict;
use crate::Decision;
use crate::ffi::decision::spile_decision;
use crate::ffi::limit::spile_limit;
use crate::ffi::pointer::{array, output, required};
use crate::ffi::status::{Failure, guard, spile_status};
use crate::http::{MAX_OPERATIONS, Policy, Prepared, Verdict};

/// The most buckets that one request takes from.
pub const SPILE_MAX_CHECKS: usize = 32;
const _: () = assert!(SPILE_MAX_CHECKS == MAX_OPERATIONS);

/// A request between the two steps. It is for one thread at a time.
pub struct spile_prepared(());

/// Tokens to take from one bucket.
#[repr(C)]
pub struct spile_check {
    /// The bucket's limit.
    pub limit: spile_limit,
    /// Its rate, in tokens a second.
    pub per_second: f64,
    /// Its burst.
    pub burst: u64,
    /// How many tokens.
    pub cost: u64,
    /// 32 hex digits and a NUL, which stand for the rule and the client and reveal no secret.
    pub key: [c_char; 33],
    /// A denial is only counted. These come last.
    pub dry_run: bool,
    /// Zero.
    pub reserved: [u8; 6],
}

unsafe fn prepare(
    policy: *const spile_policy,
    request: Given,
    prepared: *mut *mut spile_prepared,
    checks: *mut spile_check,
    count: *mut usize,
) -> spile_status {
    guard(|| {
        let (handle, count) = (output(prepared, std::ptr::null_mut()), output(count, 0)?);
        let handle = handle?;
        required(checks.cast::<MaybeUninit<spile_check>>())?;
        let prepared = request.with_version(spile_policy::get(policy)?, |request, version| {
            Ok(Prepared::new(version, request))
        })?;
        for check in prepared.checks() {
            checks.add(*count).write(spile_check {
                limit: spile_limit::of(check.limit),
                per_second: check.limit.rate().as_per_second(),
                burst: check.limit.burst().into(),
                cost: check.cost,
                key: std::array::from_fn(|index| *check.key.get(index).unwrap_or(&0) as c_char),
                dry_run: check.dry_run,
                reserved: [0; 6],
            });
            *count += 1;
        }
        *handle = Box::into_raw(Box::new(prepared)).cast();
        Ok(())
    })
}

unsafe fn respond(
    policy: *const spile_policy,
    prepared: *mut spile_prepared,
    verdict: *mut spile_verdict,
    conclude: impl FnOnce(&Policy, Prepared) -> Result<Verdict, Failure>,
) -> spile_status {
    guard(|| {
        let prepared = required(prepared).map(|_| *Box::from_raw(prepared.cast::<Prepared>()));
        let (verdict, policy) = (spile_verdict::output(verdict)?, spile_policy::get(policy)?);
        verdict.fill(policy, &conclude(policy, prepared?)?);
        Ok(())
    })
}

/// The first step of a decision, for a host that has a store of its own. It touches no store, and
/// writes `*count` checks to `checks`, which needs room for SPILE_MAX_CHECKS. Make them in order,
/// stopping at the first denial if you like, and call spile_policy_respond even if there are none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_prepare(
    policy: *const spile_policy,
    request: *const spile_request,
    prepared: *mut *mut spile_prepared,
    checks: *mut spile_check,
    count: *mut usize,
) -> spile_status {
    prepare(policy, Given::Pointers(request), prepared, checks, count)
}

/// The same for a packed request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_prepare_packed(
    policy: *const spile_policy,
    request: *const c_void,
    request_len: usize,
    prepared: *mut *mut spile_prepared,
    checks: *mut spile_check,
    count: *mut usize,
) -> spile_status {
    prepare(
        policy,
        Given::Packed(request, request_len),
        prepared,
        checks,
        count,
    )
}

/// The second step, given the decisions for the first `count` checks. An enforced check that has
/// none was denied. This frees `prepared`, even if it fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_respond(
    policy: *const spile_policy,
    prepared: *mut spile_prepared,
    decisions: *const spile_decision,
    count: usize,
    verdict: *mut spile_verdict,
) -> spile_status {
    respond(policy, prepared, verdict, |policy, prepared| {
        let decisions: Vec<_> = array(decisions, count, SPILE_MAX_CHECKS)?
            .iter()
            .map(decision_of)
            .collect();
        Ok(policy.respond(prepared, &decisions))
    })
}

/// The same for a store that says only yes or no, as a byte that is 0 for no. Retry-After is the
/// time that the cost takes to refill, and the tokens remaining are left out.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_respond_to_answers(
    policy: *const spile_policy,
    prepared: *mut spile_prepared,
    answers: *const u8,
    count: usize,
    verdict: *mut spile_verdict,
) -> spile_status {
    respond(policy, prepared, verdict, |policy, prepared| {
        let answers: Vec<_> = array(answers, count, SPILE_MAX_CHECKS)?
            .iter()
            .map(|&answer| answer != 0)
            .collect();
        Ok(policy.respond_to_answers(prepared, &answers))
    })
}

/// Frees a request that will get no second step. It may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_prepared_free(prepared: *mut spile_prepared) {
    guard(|| {
        if !prepared.is_null() {
            drop(Box::from_raw(prepared.cast::<Prepared>()));
        }
        Ok(())
    });
}

pub(super) fn decision_of(given: &spile_decision) -> Decision {
    let &spile_decision {
        retry_after_ns,
        reset_after_ns,
        taken,
        remaining,
        allowed,
        degraded,
        ..
    } = given;
    Decision {
        retry_after_ns,
        reset_after_ns,
        taken,
        remaining,
        allowed,
        degraded,
    }
}
