//! The policy on Redis, blocking and not.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each is a call that the header allows"
)]

use std::pin::pin;
use std::ptr::null_mut;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use spile::ffi::pending::*;
use spile::ffi::policy::handle::{SPILE_FORMAT_TOML, spile_policy_options};
use spile::ffi::policy::start::*;
use spile::ffi::status::{SPILE_ERROR_NULL, SPILE_OK};
use spile::http::{Policy, Request};

use crate::c_support::{Handle, call, open, options, parse, request};
use crate::cases::{self, open_on};
use crate::servers::{Cluster, Program, Server, wait_until};
use crate::support::{PolicyFile, admitted, get, header};

/// Long enough for a busy machine.
const PATIENT: &str = "timeout = '30s'\n";

fn block_on<T>(future: impl Future<Output = T> + Send) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (mut future, waker) = (
        pin!(future),
        Waker::from(Arc::new(Unpark(thread::current()))),
    );
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => thread::park(),
        }
    }
}

fn run_cases(url: &str) {
    let open = |form| {
        move |number, toml: &str| {
            open_on(
                url.into(),
                &format!("{PATIENT}name = '{form} {number}'\n{toml}"),
            )
        }
    };
    cases::run(open("blocking"), Policy::decide);
    cases::run(open("async"), |policy, request| {
        block_on(policy.decide_async(request))
    });
}

#[test]
fn the_cases_pass_on_one_server() {
    run_cases(&Server::start().url());
}

#[test]
fn the_cases_pass_on_a_cluster() {
    run_cases(&Cluster::start(Program::Redis).url());
}

#[test]
fn two_gateways_share_buckets_through_reloads_and_refunds() {
    let server = Server::start();
    let toml = |rate| {
        format!(
            "{PATIENT}store = '{}'\ncapacity = 1000\n[default]\nrate = '{rate}/day'",
            server.url()
        )
    };
    let files = [PolicyFile::new(&toml(5)), PolicyFile::new(&toml(5))];
    let [a, b] = files
        .each_ref()
        .map(|file| Policy::load(&file.path).unwrap());
    let request = get("/");
    block_on(a.refund_async(&request, a.decide(&request)));
    block_on(a.charge_async(&request, 2));
    a.charge(&request, 1);
    assert_eq!(admitted(&b, &request), 2);
    files[0].write(&toml(8));
    a.reload().unwrap();
    assert_eq!(admitted(&a, &request), 3);
}

#[test]
fn in_an_outage_the_workers_of_a_host_still_share_one_limit() {
    let mut server = Server::start();
    server.kill();
    let toml = |top: &str| {
        format!(
            "{PATIENT}store = '{}'\ncapacity = 1000\n{top}\n[default]\nrate = '3/day'",
            server.url()
        )
    };
    let file = PolicyFile::new(&toml(""));
    let workers = [(); 2].map(|()| Policy::load(&file.path).unwrap());
    assert!(workers[0].decide(&get("/")).degraded());
    assert_eq!(admitted(&workers[1], &get("/")), 2);
    for worker in &workers {
        let cause = worker.limiter().last_error().unwrap().to_string();
        let warning = worker.take_warning().unwrap();
        assert!(
            warning.contains("on_store_error") && warning.contains(&cause),
            "{warning}"
        );
        assert!(worker.decide(&get("/")).degraded());
        assert_eq!(worker.take_warning(), None);
    }

    let verdict = Policy::from_toml(&toml("on_store_error = 'deny'"))
        .unwrap()
        .decide(&get("/"));
    assert!(!verdict.allowed() && verdict.degraded() && header(&verdict, "Retry-After").is_some());
}

#[test]
fn what_the_fallback_gave_is_refunded_to_the_fallback() {
    let mut server = Server::start();
    server.kill();
    let toml = format!(
        "{PATIENT}store = '{}'\ncapacity = 1000\n[default]\nrate = '3/day'",
        server.url()
    );
    let (policy, request) = (Policy::from_toml(&toml).unwrap(), get("/"));
    let [first, second, _] = [(); 3].map(|()| policy.decide(&request));
    policy.refund(&request, first);
    assert_eq!(admitted(&policy, &request), 1);

    server.restart();
    let free = Request {
        cost: Some(0),
        ..request
    };
    wait_until("Redis is used again", || !policy.decide(&free).degraded());
    assert_eq!(admitted(&policy, &request), 3);
    policy.refund(&request, second);
    assert_eq!(admitted(&Policy::from_toml(&toml).unwrap(), &request), 0);
}

struct Queue(*mut spile_queue);

impl Queue {
    fn new() -> Self {
        let mut queue = null_mut();
        assert_eq!(unsafe { spile_queue_new(&mut queue) }, SPILE_OK);
        Self(queue)
    }

    fn tags_within(&self, ms: i32) -> Vec<u64> {
        let (mut polled, mut tags) = (
            libc::pollfd {
                fd: -1,
                events: libc::POLLIN,
                revents: 0,
            },
            [0; 8],
        );
        assert_eq!(unsafe { spile_queue_fd(self.0, &mut polled.fd) }, SPILE_OK);
        unsafe { libc::poll(&mut polled, 1, ms) };
        let count = unsafe { spile_queue_ready(self.0, tags.as_mut_ptr(), tags.len()) };
        tags[..count].to_vec()
    }

    fn start(&self, policy: &Handle, tag: u64) -> *mut spile_pending {
        let mut pending = null_mut();
        let (status, verdict) = call(|verdict| unsafe {
            spile_policy_start(policy.0, self.0, tag, &request(), verdict, &mut pending)
        });
        assert!(status == SPILE_OK && !verdict.allowed && !pending.is_null());
        pending
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        unsafe { spile_queue_free(self.0) }
    }
}

#[test]
fn c_starts_a_decision_and_is_told_when_all_of_it_is_ready() {
    let (server, queue) = (Server::start(), Queue::new());
    let toml = format!(
        "{PATIENT}store = '{}'\n[default]\nrate = '3/day'\n[[always]]\nrate = '1/day'\ndry_run = true",
        server.url()
    );
    let policy = parse(
        &toml,
        SPILE_FORMAT_TOML,
        &spile_policy_options {
            clock: 0,
            ..options()
        },
    )
    .unwrap();
    let finish = |pending, tag| {
        assert_eq!(queue.tags_within(30_000), [tag]);
        let (status, verdict) =
            call(|verdict| unsafe { spile_policy_finish(policy.0, pending, verdict) });
        assert!(status == SPILE_OK && !verdict.degraded);
        let answer = (verdict.allowed, verdict.remaining, verdict.would_deny);
        (answer, verdict.taken)
    };

    server.stop();
    let pending = queue.start(&policy, 1);
    assert!(queue.tags_within(50).is_empty());
    server.resume();
    assert_eq!(finish(pending, 1).0, (true, 2, false));
    // A server that is running may answer before the call has returned.
    let start = |tag| {
        server.stop();
        let pending = queue.start(&policy, tag);
        server.resume();
        pending
    };
    let (answer, taken) = finish(start(2), 2);
    assert_eq!(answer, (true, 1, true));

    let mut pending = null_mut();
    server.stop();
    assert_eq!(
        unsafe { spile_policy_start_refund(policy.0, queue.0, 3, &request(), taken, &mut pending) },
        SPILE_OK
    );
    server.resume();
    assert_eq!(queue.tags_within(30_000), [3]);
    assert_eq!(
        unsafe { spile_policy_finish(policy.0, pending, null_mut()) },
        SPILE_OK
    );
    assert_eq!(finish(start(4), 4).0, (true, 1, true));

    server.stop();
    let pending = queue.start(&policy, 5);
    drop(policy);
    unsafe { spile_pending_cancel(pending) };
    server.resume();
    assert!(queue.tags_within(50).is_empty());
}

#[test]
fn on_a_table_a_started_decision_is_done_at_once() {
    let (policy, queue) = (open("[default]\nrate = '1/day'"), Queue::new());
    let start = |queue| {
        let mut pending = std::ptr::dangling_mut();
        let (status, verdict) = call(|verdict| unsafe {
            spile_policy_start(policy.0, queue, 1, &request(), verdict, &mut pending)
        });
        assert!(pending.is_null());
        (status, verdict.status)
    };
    assert_eq!(
        [start(null_mut()), start(queue.0), start(queue.0)],
        [(SPILE_ERROR_NULL, 500), (SPILE_OK, 200), (SPILE_OK, 429)]
    );
}
