//! A policy's calls that do not block.

use std::ffi::c_void;
use std::pin::Pin;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::AcqRel};
use std::task::{Context, Wake, Waker};

use super::request::{Given, spile_request};
use super::spile_policy;
use super::verdict::{spile_verdict, taken_of};
use crate::ffi::pending::{spile_pending, spile_queue};
use crate::ffi::pointer::{output, required};
use crate::ffi::status::{Failure, SPILE_ERROR_ARGUMENT, guard, spile_status};
use crate::http::{Adjustment, Asked};
use crate::store::Pending;

/// What a pending call was started for.
enum Purpose {
    /// With the place in `calls` of the one that the handle holds.
    Decision(Box<Asked>, usize),
    Adjustment,
}

/// The arguments that every call here starts with.
struct Call(*const spile_policy, *const spile_queue, u64, Given);

impl Call {
    #[inline(always)]
    unsafe fn decide(
        self,
        verdict: *mut spile_verdict,
        pending: *mut *mut spile_pending,
    ) -> spile_status {
        let Self(policy, queue, tag, request) = self;
        guard(|| {
            let (verdict, handle) = (spile_verdict::output(verdict), output(pending, null_mut())?);
            let (verdict, policy) = (verdict?, spile_policy::get(policy)?);
            required(queue)?;
            request.with_version(policy, |request, version| {
                if !policy.limiter().is_remote() {
                    verdict.fill(policy, &policy.decide_by(version, request));
                    return Ok(());
                }
                let mailbox = spile_queue::get(queue)?;
                let mut asked = policy.ask(version, request);
                let Some((place, call)) =
                    (0..2).find_map(|place| Some((place, asked.calls[place].take()?)))
                else {
                    verdict.fill(policy, &policy.finish(asked));
                    return Ok(());
                };
                *handle = spile_pending::watch_through(mailbox, tag, call, |waker| {
                    let waker = after(asked.calls[1].as_mut(), waker);
                    (waker, Box::new(Purpose::Decision(Box::new(asked), place)))
                });
                Ok(())
            })
        })
    }

    unsafe fn adjust(
        self,
        adjustment: Result<Adjustment, Failure>,
        pending: *mut *mut spile_pending,
    ) -> spile_status {
        let Self(policy, queue, tag, request) = self;
        guard(|| {
            let handle = output(pending, null_mut())?;
            let (policy, mailbox) = (spile_policy::get(policy)?, spile_queue::get(queue)?);
            if let Some(call) = request.start_adjustment(policy, adjustment?)? {
                *handle = spile_pending::watch(mailbox, tag, call, Box::new(Purpose::Adjustment));
            }
            Ok(())
        })
    }
}

/// A waker that passes its wake on to `waker` only once `other` is ready too.
fn after(other: Option<&mut Pending>, waker: Waker) -> Waker {
    struct Second(AtomicBool, Waker);

    impl Wake for Second {
        fn wake(self: Arc<Self>) {
            if self.0.swap(true, AcqRel) {
                self.1.wake_by_ref();
            }
        }
    }

    let Some(other) = other else { return waker };
    let second = Waker::from(Arc::new(Second(AtomicBool::new(false), waker)));
    if Pin::new(other)
        .poll(&mut Context::from_waker(&second))
        .is_ready()
    {
        second.wake_by_ref();
    }
    second
}

/// spile_policy_decide without blocking. If `*pending` is NULL afterwards, as it always is on a
/// table, the verdict is filled in. Otherwise `queue` will report `tag`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_start(
    policy: *const spile_policy,
    queue: *const spile_queue,
    tag: u64,
    request: *const spile_request,
    verdict: *mut spile_verdict,
    pending: *mut *mut spile_pending,
) -> spile_status {
    Call(policy, queue, tag, Given::Pointers(request)).decide(verdict, pending)
}

/// The same for a packed request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_start_packed(
    policy: *const spile_policy,
    queue: *const spile_queue,
    tag: u64,
    request: *const c_void,
    request_len: usize,
    verdict: *mut spile_verdict,
    pending: *mut *mut spile_pending,
) -> spile_status {
    Call(policy, queue, tag, Given::Packed(request, request_len)).decide(verdict, pending)
}

/// spile_policy_refund without blocking, in the same way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_start_refund(
    policy: *const spile_policy,
    queue: *const spile_queue,
    tag: u64,
    request: *const spile_request,
    taken: u32,
    pending: *mut *mut spile_pending,
) -> spile_status {
    Call(policy, queue, tag, Given::Pointers(request))
        .adjust(taken_of(taken).map(Adjustment::Refund), pending)
}

/// The same for a packed request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_start_refund_packed(
    policy: *const spile_policy,
    queue: *const spile_queue,
    tag: u64,
    request: *const c_void,
    request_len: usize,
    taken: u32,
    pending: *mut *mut spile_pending,
) -> spile_status {
    Call(policy, queue, tag, Given::Packed(request, request_len))
        .adjust(taken_of(taken).map(Adjustment::Refund), pending)
}

/// spile_policy_charge without blocking, in the same way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_start_charge(
    policy: *const spile_policy,
    queue: *const spile_queue,
    tag: u64,
    request: *const spile_request,
    tokens: u64,
    pending: *mut *mut spile_pending,
) -> spile_status {
    Call(policy, queue, tag, Given::Pointers(request))
        .adjust(Ok(Adjustment::Charge(tokens)), pending)
}

/// The same for a packed request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_start_charge_packed(
    policy: *const spile_policy,
    queue: *const spile_queue,
    tag: u64,
    request: *const c_void,
    request_len: usize,
    tokens: u64,
    pending: *mut *mut spile_pending,
) -> spile_status {
    Call(policy, queue, tag, Given::Packed(request, request_len))
        .adjust(Ok(Adjustment::Charge(tokens)), pending)
}

/// Finishes a call that `policy` started, and frees `pending` whatever the status. It blocks only if
/// the call's tag has not been reported. A refund or a charge has no verdict, so pass NULL for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_finish(
    policy: *const spile_policy,
    pending: *mut spile_pending,
    verdict: *mut spile_verdict,
) -> spile_status {
    guard(|| {
        let verdict = spile_verdict::output(verdict);
        let ((call, purpose), policy) = (spile_pending::take(pending)?, spile_policy::get(policy)?);
        if !policy.limiter().is_remote() {
            return Err(Failure::Status(SPILE_ERROR_ARGUMENT));
        }
        match *purpose
            .downcast()
            .map_err(|_| Failure::Status(SPILE_ERROR_ARGUMENT))?
        {
            Purpose::Adjustment => policy.finish_adjustment(call),
            Purpose::Decision(mut asked, place) => {
                asked.calls[place] = Some(call);
                verdict?.fill(policy, &policy.finish(*asked));
            }
        }
        Ok(())
    })
}
