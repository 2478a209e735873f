//! Calls that do not block.

mod mailbox;

use std::any::Any;
use std::ffi::c_int;
use std::pin::Pin;
use std::ptr::null_mut;
use std::sync::Arc;
use std::task::{Context, Waker};

use arrayvec::ArrayVec;

use self::mailbox::{Mailbox, Ticket};
use super::batch::{
    SPILE_MAX_ALL_OR_NOTHING, SPILE_MAX_BATCH, SPILE_NONE, apply_batch, spile_operation,
};
use super::decision::spile_decision;
use super::limiter::spile_limiter;
use super::pointer::{array, output, outputs, required};
use super::status::{Failure, SPILE_ERROR_ARGUMENT, SPILE_ERROR_NULL, guard, spile_status};
use crate::store::process::PerProcess;
use crate::store::{Pending, Started};
use crate::{Decision, Error, ErrorKind, JointDecision};

/// Tells an event loop which of its calls to a remote store can be finished.
///
/// A `start` call never blocks. It is either done at once, which it always is on a table, or it
/// gives a spile_pending. The call's tag is then reported once, by the limiter's timeout at the
/// latest: poll the descriptor from spile_queue_fd, get tags from spile_queue_ready, and finish
/// each call. On another thread, that can be before `start` has returned.
///
/// One queue serves any number of limiters and policies, and threads may share it. After a fork,
/// the child's is empty and has a new descriptor.
pub struct spile_queue(PerProcess<Arc<Mailbox>>);

/// A call that is waiting for a remote store. Finish it or cancel it, once, from any thread. It
/// holds on to none of the memory that was passed when it was started.
pub struct spile_pending {
    ticket: Arc<Ticket>,
    pending: Pending,
    /// What the call that finishes it needs besides the decisions.
    context: Box<dyn Any + Send>,
}

impl spile_queue {
    /// Ask before starting a call, so that nothing can fail afterwards.
    pub(crate) unsafe fn get<'a>(queue: *const Self) -> Result<&'a Arc<Mailbox>, Failure> {
        let no_descriptor =
            |error| Error::new(ErrorKind::Store, format!("cannot make an eventfd: {error}"));
        Ok(required(queue)?
            .0
            .get_or_make(Mailbox::new)
            .map_err(no_descriptor)?)
    }
}

impl spile_pending {
    pub(crate) fn watch(
        mailbox: &Arc<Mailbox>,
        tag: u64,
        pending: Pending,
        context: Box<dyn Any + Send>,
    ) -> *mut Self {
        Self::watch_through(mailbox, tag, pending, |waker| (waker, context))
    }

    /// For a call that also waits for something else. `relay` is given the waker that reports the
    /// tag, and returns the one for `pending` to wake, and the context.
    pub(crate) fn watch_through(
        mailbox: &Arc<Mailbox>,
        tag: u64,
        mut pending: Pending,
        relay: impl FnOnce(Waker) -> (Waker, Box<dyn Any + Send>),
    ) -> *mut Self {
        let ticket = mailbox.ticket(tag);
        let (waker, context) = relay(Waker::from(Arc::clone(&ticket)));
        if Pin::new(&mut pending)
            .poll(&mut Context::from_waker(&waker))
            .is_ready()
        {
            waker.wake();
        }
        Box::into_raw(Box::new(Self {
            ticket,
            pending,
            context,
        }))
    }

    /// Frees the handle. Its tag is no longer reported.
    pub(crate) unsafe fn take(
        handle: *mut Self,
    ) -> Result<(Pending, Box<dyn Any + Send>), Failure> {
        if handle.is_null() {
            return Err(Failure::Status(SPILE_ERROR_NULL));
        }
        let Self {
            ticket,
            pending,
            context,
        } = *Box::from_raw(handle);
        ticket.void();
        Ok((pending, context))
    }
}

/// Makes a queue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_queue_new(queue: *mut *mut spile_queue) -> spile_status {
    guard(|| {
        let queue = output(queue, null_mut())?;
        *queue = Box::into_raw(Box::new(spile_queue(PerProcess::new())));
        Ok(())
    })
}

/// Frees a queue and closes its descriptor. Its pending calls can still be finished or cancelled.
/// NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_queue_free(queue: *mut spile_queue) {
    guard(|| {
        if !queue.is_null() {
            drop(Box::from_raw(queue));
        }
        Ok(())
    });
}

/// Gives this process's descriptor, which is readable while there are tags to collect. Poll it,
/// level- or edge-triggered, but never read or close it. It fails with SPILE_ERROR_STORE if the
/// process is out of descriptors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_queue_fd(queue: *const spile_queue, fd: *mut c_int) -> spile_status {
    guard(|| {
        let fd = output(fd, -1)?;
        *fd = spile_queue::get(queue)?.fd();
        Ok(())
    })
}

/// Moves the tags of calls that can be finished into `tags`, and returns how many. Call it until
/// that is less than `capacity`. It never blocks, and returns 0 for a bad argument.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_queue_ready(
    queue: *const spile_queue,
    tags: *mut u64,
    capacity: usize,
) -> usize {
    let mut count = 0;
    guard(|| {
        count = spile_queue::get(queue)?.collect(outputs(tags, capacity, SPILE_MAX_BATCH, 0)?);
        Ok(())
    });
    count
}

/// spile_limiter_apply_each without blocking. If `*pending` is NULL afterwards, the call is done
/// and the decisions are filled in. Otherwise `queue` will report `tag`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_start_each(
    limiter: *const spile_limiter,
    queue: *const spile_queue,
    tag: u64,
    operations: *const spile_operation,
    count: usize,
    decisions: *mut spile_decision,
    pending: *mut *mut spile_pending,
) -> spile_status {
    guard(|| {
        let answers = outputs(decisions, count, SPILE_MAX_BATCH, spile_decision::DENIED);
        let (handle, answers) = (output(pending, null_mut())?, answers?);
        let (limiter, mailbox) = (spile_limiter::get(limiter)?, spile_queue::get(queue)?);
        let operations = array(operations, count, SPILE_MAX_BATCH)?;
        if !limiter.is_remote() {
            return apply_batch(limiter, operations, answers);
        }
        let operations = operations.iter().map(|each| each.get());
        let mut decisions = vec![Decision::REFUSED; count];
        match limiter.start_each(&operations.collect::<Result<Vec<_>, _>>()?, &mut decisions) {
            None => copy_out(&decisions, answers),
            Some(pending) => *handle = spile_pending::watch(mailbox, tag, pending, Box::new(())),
        }
        Ok(())
    })
}

/// spile_limiter_apply_all without blocking. If `*pending` is NULL afterwards, the call is done,
/// and the decisions and `denied_by` are filled in. Otherwise `queue` will report `tag`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_start_all(
    limiter: *const spile_limiter,
    queue: *const spile_queue,
    tag: u64,
    operations: *const spile_operation,
    count: usize,
    decisions: *mut spile_decision,
    denied_by: *mut usize,
    pending: *mut *mut spile_pending,
) -> spile_status {
    guard(|| {
        let answers = outputs(decisions, count, SPILE_MAX_BATCH, spile_decision::DENIED);
        let denied_by = output(denied_by, 0);
        let (handle, answers, denied_by) = (output(pending, null_mut())?, answers?, denied_by?);
        let (limiter, mailbox) = (spile_limiter::get(limiter)?, spile_queue::get(queue)?);
        let mut all = ArrayVec::new();
        spile_operation::get_all(operations, count, &mut all)?;
        let mut decisions: ArrayVec<_, SPILE_MAX_ALL_OR_NOTHING> =
            all.iter().map(|_| Decision::REFUSED).collect();
        match limiter.start_all(&all, &mut decisions) {
            Started::Done(position) => {
                copy_out(&decisions, answers);
                *denied_by = position.unwrap_or(SPILE_NONE);
            }
            Started::Pending(pending) => {
                *handle = spile_pending::watch(mailbox, tag, pending, Box::new(()))
            }
        }
        Ok(())
    })
}

/// Fills in the decisions of a call that `limiter` started with `count` operations, and frees
/// `pending` whatever the status. It blocks only if the call's tag has not been reported.
///
/// `denied_by` gets the position that denied an all-or-nothing call, or SPILE_NONE. It may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_finish(
    limiter: *const spile_limiter,
    pending: *mut spile_pending,
    decisions: *mut spile_decision,
    count: usize,
    denied_by: *mut usize,
) -> spile_status {
    guard(|| {
        let answers = outputs(decisions, count, SPILE_MAX_BATCH, spile_decision::DENIED);
        let denied_by = output(denied_by, 0);
        let ((pending, context), answers) = (spile_pending::take(pending)?, answers?);
        if count != pending.operations() || !context.is::<()>() {
            return Err(Failure::Status(SPILE_ERROR_ARGUMENT));
        }
        let mut decisions = vec![Decision::REFUSED; count];
        let position = spile_limiter::get(limiter)?.finish(pending, &mut decisions);
        copy_out(&decisions, answers);
        if let Ok(denied_by) = denied_by {
            *denied_by = position.unwrap_or(SPILE_NONE);
        }
        Ok(())
    })
}

/// Frees a call without its answer, even after its limiter has been freed. No later
/// spile_queue_ready reports its tag. It still takes effect if it has already been sent, or holds
/// only charges, refunds, undos and resets. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_pending_cancel(pending: *mut spile_pending) {
    guard(|| spile_pending::take(pending).map(drop));
}

/// Picks, from the decisions of an all-or-nothing call and its `denied_by`, the one that
/// spile_limiter_check_all would have given.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_decisions_combine(
    decisions: *const spile_decision,
    count: usize,
    denied_by: usize,
    decision: *mut spile_decision,
) -> spile_status {
    super::operations::answer(decision, || {
        let read = |each: &spile_decision| Decision {
            retry_after_ns: each.retry_after_ns,
            reset_after_ns: each.reset_after_ns,
            taken: each.taken,
            remaining: each.remaining,
            allowed: each.allowed,
            degraded: each.degraded,
        };
        let decisions: ArrayVec<_, SPILE_MAX_ALL_OR_NOTHING> =
            array(decisions, count, SPILE_MAX_ALL_OR_NOTHING)?
                .iter()
                .map(read)
                .collect();
        Ok(JointDecision::of(&decisions, (denied_by != SPILE_NONE).then_some(denied_by)).decision)
    })
}

fn copy_out(decisions: &[Decision], answers: &mut [spile_decision]) {
    for (answer, &decision) in answers.iter_mut().zip(decisions) {
        *answer = spile_decision::of(decision);
    }
}
