//! The C calls that are done or pending.

use std::mem::zeroed;
use std::ptr::{self, null, null_mut};

use spile::Limiter;
use spile::ffi::batch::{SPILE_NONE, spile_operation};
use spile::ffi::decision::spile_decision;
use spile::ffi::limiter::spile_limiter;
use spile::ffi::pending::*;
use spile::ffi::status::{SPILE_ERROR_ARGUMENT, SPILE_ERROR_NULL, SPILE_OK};

use crate::host::in_a_child;
use crate::servers::{PATIENCE, Server};
use crate::{open, slow};

// SAFETY: every field may be zero.
const BLANK: spile_decision = unsafe { zeroed() };

fn handle(limiter: &Limiter) -> *const spile_limiter {
    ptr::from_ref(limiter).cast()
}

fn check(key: &'static str, tokens: u64) -> spile_operation {
    // SAFETY: every field may be zero.
    spile_operation {
        key: key.as_ptr().cast(),
        key_len: key.len(),
        tokens,
        ..unsafe { zeroed() }
    }
}

struct Queue(*mut spile_queue);

#[allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each call passes live handles and locals"
)]
impl Queue {
    fn new() -> Self {
        let mut queue = null_mut();
        assert_eq!(unsafe { spile_queue_new(&mut queue) }, SPILE_OK);
        Self(queue)
    }

    fn is_readable(&self, wait_ms: u128) -> bool {
        let mut watched = libc::pollfd {
            fd: -1,
            events: libc::POLLIN,
            revents: 0,
        };
        assert_eq!(unsafe { spile_queue_fd(self.0, &mut watched.fd) }, SPILE_OK);
        unsafe { libc::poll(&mut watched, 1, wait_ms as i32) == 1 }
    }

    /// Waits for one tag.
    fn next(&self) -> u64 {
        let mut tag = 0;
        while unsafe { spile_queue_ready(self.0, &mut tag, 1) } == 0 {
            assert!(self.is_readable(PATIENCE.as_millis()));
        }
        tag
    }

    fn start(
        &self,
        limiter: &Limiter,
        tag: u64,
        operation: spile_operation,
    ) -> (*mut spile_pending, spile_decision) {
        let (mut pending, mut decision) = (null_mut(), BLANK);
        let status = unsafe {
            spile_limiter_start_each(
                handle(limiter),
                self.0,
                tag,
                &operation,
                1,
                &mut decision,
                &mut pending,
            )
        };
        assert_eq!(status, SPILE_OK);
        (pending, decision)
    }

    fn finish<const COUNT: usize>(
        limiter: &Limiter,
        pending: *mut spile_pending,
    ) -> ([spile_decision; COUNT], usize) {
        let (mut decisions, mut denied_by) = ([BLANK; COUNT], 0);
        let status = unsafe {
            spile_limiter_finish(
                handle(limiter),
                pending,
                decisions.as_mut_ptr(),
                COUNT,
                &mut denied_by,
            )
        };
        assert_eq!(status, SPILE_OK);
        (decisions, denied_by)
    }

    fn cancel(pending: *mut spile_pending) {
        unsafe { spile_pending_cancel(pending) };
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: it is freed once.
        unsafe { spile_queue_free(self.0) };
    }
}

#[test]
fn a_table_is_always_done() {
    let (pending, decision) =
        Queue::new().start(&Limiter::new(slow(5)).unwrap(), 1, check("key", 2));
    assert_eq!(
        (pending, decision.allowed, decision.remaining),
        (null_mut(), true, 3)
    );
}

#[test]
fn each_tag_is_reported_once_unless_cancelled() {
    let (server, queue) = (Server::start(), Queue::new());
    let limiter = open(&server.url(), 5);
    server.stop();
    let calls = [1, 2, 3, 4].map(|tag| queue.start(&limiter, tag, check("key", 1)));
    assert!(
        calls
            .iter()
            .all(|(pending, decision)| !pending.is_null() && !decision.allowed)
    );
    Queue::cancel(calls[1].0);
    assert!(!queue.is_readable(0));
    server.resume();

    // Calls are answered in order, so all are ready after this one.
    assert_eq!(limiter.peek("key", 0).remaining(), 2);
    Queue::cancel(calls[2].0);
    assert_eq!([queue.next(), queue.next()], [1, 4]);
    assert!(!queue.is_readable(0));
    let remaining = [0, 3].map(|call| Queue::finish::<1>(&limiter, calls[call].0).0[0].remaining);
    assert_eq!(remaining, [4, 2]);
}

#[test]
fn all_or_nothing_says_which_denied() {
    let (server, queue) = (Server::start(), Queue::new());
    let limiter = open(&server.url(), 5);
    for (cost, expected) in [(3, (SPILE_NONE, true, 2)), (3, (1, false, 2))] {
        let operations = [check("a", 1), check("b", cost)];
        let (mut pending, mut decisions, mut denied_by, mut combined) =
            (null_mut(), [BLANK; 2], 0, BLANK);
        server.stop();
        // SAFETY: the handles are live, and the counts are the arrays'.
        unsafe {
            let (first, answers) = (operations.as_ptr(), decisions.as_mut_ptr());
            spile_limiter_start_all(
                handle(&limiter),
                queue.0,
                7,
                first,
                2,
                answers,
                &mut denied_by,
                &mut pending,
            );
            server.resume();
            assert_eq!(queue.next(), 7);
            (decisions, denied_by) = Queue::finish(&limiter, pending);
            assert_eq!(
                spile_decisions_combine(decisions.as_ptr(), 2, denied_by, &mut combined),
                SPILE_OK
            );
        }
        assert_eq!((denied_by, combined.allowed, combined.remaining), expected);
    }
    assert_eq!(limiter.peek("a", 0).remaining(), 4);
}

#[test]
fn a_call_outlives_its_queue_or_its_limiter() {
    let (server, queue) = (Server::start(), Queue::new());
    let (limiter, freed) = (open(&server.url(), 5), open(&server.url(), 5));
    server.stop();
    let (orphan, _) = queue.start(&freed, 1, check("other", 1));
    drop(freed);
    assert_eq!(queue.next(), 1);
    Queue::cancel(orphan);

    let (pending, _) = queue.start(&limiter, 2, check("key", 1));
    drop(queue);
    server.resume();
    assert_eq!(Queue::finish::<1>(&limiter, pending).0[0].remaining, 4);
}

#[test]
fn a_child_has_its_own_queue() {
    let (server, queue) = (Server::start(), Queue::new());
    let limiter = open(&server.url(), 5);
    server.stop();
    let (parents, _) = queue.start(&limiter, 1, check("key", 1));
    server.resume();
    assert!(queue.is_readable(PATIENCE.as_millis()));
    in_a_child(|| {
        assert!(!queue.is_readable(0));
        Queue::cancel(parents);
        server.stop();
        let (own, _) = queue.start(&limiter, 2, check("key", 1));
        server.resume();
        assert_eq!(
            (
                queue.next(),
                Queue::finish::<1>(&limiter, own).0[0].remaining
            ),
            (2, 3)
        );
    });
    assert!(queue.is_readable(0));
    assert_eq!(
        (
            queue.next(),
            Queue::finish::<1>(&limiter, parents).0[0].remaining
        ),
        (1, 4)
    );
}

#[test]
fn bad_arguments_are_errors_that_allow_nothing() {
    let (server, queue) = (Server::start(), Queue::new());
    let limiter = open(&server.url(), 5);
    let allowed = spile_decision {
        allowed: true,
        ..BLANK
    };
    let (good, bad) = (
        check("key", 1),
        spile_operation {
            action: 99,
            ..check("key", 1)
        },
    );
    server.stop();
    // SAFETY: every pointer is valid or NULL.
    unsafe {
        for (limiter, queue, operation, expected) in [
            (null(), queue.0, ptr::from_ref(&good), SPILE_ERROR_NULL),
            (handle(&limiter), null_mut(), &good, SPILE_ERROR_NULL),
            (handle(&limiter), queue.0, null(), SPILE_ERROR_NULL),
            (handle(&limiter), queue.0, &bad, SPILE_ERROR_ARGUMENT),
        ] {
            let (mut decision, mut pending) = (allowed, ptr::dangling_mut());
            let status = spile_limiter_start_each(
                limiter,
                queue,
                1,
                operation,
                1,
                &mut decision,
                &mut pending,
            );
            assert_eq!(
                (status, decision.allowed, pending),
                (expected, false, null_mut())
            );
            let (mut decision, mut denied_by) = (allowed, SPILE_NONE);
            let status = spile_limiter_start_all(
                limiter,
                queue,
                1,
                operation,
                1,
                &mut decision,
                &mut denied_by,
                &mut pending,
            );
            assert_eq!((status, decision.allowed, denied_by), (expected, false, 0));
        }
        for (pending, expected) in [
            (null_mut(), SPILE_ERROR_NULL),
            (queue.start(&limiter, 1, good).0, SPILE_ERROR_ARGUMENT),
        ] {
            let mut two = [allowed; 2];
            let status =
                spile_limiter_finish(handle(&limiter), pending, two.as_mut_ptr(), 2, null_mut());
            assert_eq!((status, two[0].allowed), (expected, false));
        }
        let mut too_many = [allowed; 65];
        let status = spile_limiter_start_all(
            handle(&limiter),
            queue.0,
            1,
            [(); 65].map(|()| check("key", 1)).as_ptr(),
            65,
            too_many.as_mut_ptr(),
            &mut 0,
            &mut null_mut(),
        );
        assert!(status != SPILE_OK && too_many.iter().all(|each| !each.allowed));
        assert_eq!(spile_queue_ready(null(), &mut 0, 1), 0);
        assert_eq!(spile_queue_ready(queue.0, null_mut(), 1), 0);
        spile_pending_cancel(null_mut());
        spile_queue_free(null_mut());
    }
}
