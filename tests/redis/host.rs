//! Living in another program's process: forks, threads and signals.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use spile::{Action, Decision, Operation};

use crate::open;
use crate::servers::{Certificates, PATIENCE, Program, Server, wait_until};

/// Runs `test` in a child process, which has no other threads and its own signal handlers.
#[track_caller]
pub fn in_a_child(test: impl FnOnce()) {
    // SAFETY: the child leaves by `_exit`, and glibc keeps the allocator usable in it.
    let status = unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(PATIENCE.as_secs() as u32);
            libc::_exit(catch_unwind(AssertUnwindSafe(test)).is_err().into());
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        status
    };
    assert_eq!(status, 0);
}

fn thread_statuses() -> Vec<String> {
    let threads = fs::read_dir("/proc/self/task").unwrap();
    threads
        .filter_map(|thread| fs::read_to_string(thread.unwrap().path().join("status")).ok())
        .collect()
}

/// Runs `forks` while two other threads repeat `chore`.
fn while_busy(chore: impl Fn() + Sync, forks: impl FnOnce()) {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    chore();
                }
            });
        }
        let forks = catch_unwind(AssertUnwindSafe(forks));
        is_over.store(true, Relaxed);
        forks.unwrap();
    });
}

#[test]
fn children_of_a_busy_parent_share_its_buckets() {
    let server = Server::start();
    let limiter = open(&server.url(), 100);
    let peek = || assert!(!limiter.peek("the parent's", 1).degraded());
    while_busy(peek, || {
        for _ in 0..20 {
            in_a_child(|| {
                assert!(limiter.allow("key"));
                in_a_child(|| assert!(limiter.allow("key")));
            });
        }
    });
    assert_eq!(
        (limiter.peek("key", 0).remaining(), limiter.last_error()),
        (60, None)
    );
}

/// Opening takes the locks of the resolver and of starting a thread, which no child may inherit.
#[test]
fn children_reach_a_server_whose_name_the_parent_keeps_looking_up() {
    let server = Server::start();
    let url = server.url().replace("127.0.0.1", "localhost");
    let limiter = open(&url, 5);
    while_busy(
        || drop(open(&url, 5)),
        || (0..300).for_each(|_| in_a_child(|| assert!(!limiter.peek("key", 1).degraded()))),
    );
}

#[test]
fn a_child_can_finish_and_drop_what_it_inherited() {
    let server = Server::start();
    let mut limiter = Some(open(&server.url(), 5));
    let mut decision = [Decision::default()];
    server.stop();
    let check = Operation::new("key", Action::Check { cost: 1 });
    let mut pending = limiter
        .as_ref()
        .unwrap()
        .start_each(&[check], &mut decision);
    in_a_child(|| {
        limiter
            .take()
            .unwrap()
            .finish(pending.take().unwrap(), &mut decision);
        assert!(decision[0].degraded());
    });
    server.resume();
    limiter.unwrap().finish(pending.unwrap(), &mut decision);
    assert_eq!(
        (decision[0].remaining(), decision[0].degraded()),
        (4, false)
    );
}

#[test]
fn threads_block_signals_and_last_only_from_the_first_check_to_the_drop() {
    let server = Server::start();
    let is_alone = || thread_statuses().len() == 1;
    let has_hung_up = || {
        server
            .query::<String>("INFO clients")
            .contains("connected_clients:1\r")
    };
    in_a_child(|| {
        let limiter = open(&server.url(), 5);
        wait_until("opening has left nothing", || is_alone() && has_hung_up());
        assert!(limiter.allow("key"));
        let statuses = thread_statuses();
        assert_eq!(statuses.len(), 3);
        for status in &statuses[1..] {
            let blocked = status
                .lines()
                .find_map(|line| line.strip_prefix("SigBlk:\t"))
                .unwrap();
            let blocked = u64::from_str_radix(blocked, 16).unwrap();
            for signal in [
                libc::SIGQUIT,
                libc::SIGTERM,
                libc::SIGHUP,
                libc::SIGPIPE,
                libc::SIGALRM,
            ] {
                assert_eq!(blocked >> (signal - 1) & 1, 1);
            }
        }
        drop(limiter);
        wait_until("dropping has left nothing", || is_alone() && has_hung_up());
    });
}

#[test]
fn a_signal_handler_does_not_fail_a_blocking_check() {
    static HANDLED: AtomicBool = AtomicBool::new(false);
    extern "C" fn handle(_: i32) {
        HANDLED.store(true, Relaxed);
    }
    let server = Server::start();
    in_a_child(|| {
        let limiter = open(&server.url(), 5);
        assert!(limiter.allow("key"));
        // SAFETY: the handler only sets a flag.
        let caller = unsafe {
            libc::signal(libc::SIGUSR1, handle as *const () as usize);
            libc::pthread_self()
        };
        server.stop();
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(Duration::from_millis(100));
                // SAFETY: the caller outlives this scope.
                unsafe { libc::pthread_kill(caller, libc::SIGUSR1) };
                thread::sleep(Duration::from_millis(100));
                server.resume();
            });
            assert!(!limiter.check("key", 1).degraded());
        });
        assert!(HANDLED.load(Relaxed));
    });
}

#[test]
fn a_broken_tls_connection_does_not_kill_a_program_that_heeds_sigpipe() {
    let certificates = Certificates::new();
    let server = Server::start_with(Program::Redis, &certificates.settings(false));
    in_a_child(|| {
        // SAFETY: the call takes no pointers.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let limiter = open(
            &format!(
                "rediss://{}?ca_file={}",
                server.address(),
                certificates.path("ca.pem")
            ),
            5,
        );
        // Enough for several writes, so that one follows the server's reset.
        let keys: Vec<_> = (0..250).map(|key| key.to_string()).collect();
        for _ in 0..5 {
            crate::wait_for_service(&limiter);
            server.run("CLIENT KILL TYPE normal");
            limiter.check_many(&keys);
        }
        assert!(limiter.stats().store_errors > 0);
    });
}
