//! Noticing the host's forks, and keeping them out of work that a child must not inherit half done.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// A lookup that takes longer is waiting for a name server, and holds no lock meanwhile.
const LONGEST_HOLD: Duration = Duration::from_millis(100);
const PAUSE: Duration = Duration::from_micros(200);

/// How many forks lie between the first process and this one.
static FORKS: AtomicUsize = AtomicUsize::new(0);
// Each side counts itself in and then reads the other's count, so at least one sees the other.
static FORKING: AtomicUsize = AtomicUsize::new(0);
static WORKING: AtomicUsize = AtomicUsize::new(0);

/// Differs between a process and all its descendants, after [`watch_forks`].
pub(super) fn forks() -> usize {
    FORKS.load(Relaxed)
}

pub(super) fn watch_forks() {
    extern "C" fn before() {
        FORKING.fetch_add(1, SeqCst);
        let start = Instant::now();
        while WORKING.load(SeqCst) > 0 && start.elapsed() < LONGEST_HOLD {
            sleep(PAUSE);
        }
    }
    extern "C" fn in_parent() {
        FORKING.fetch_sub(1, SeqCst);
    }
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
        FORKING.store(0, SeqCst);
        WORKING.store(0, SeqCst);
    }
    // A `Once` could be inherited half way. If racing threads both register, forks can wait longer.
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    if !REGISTERED.load(Acquire) {
        // SAFETY: the handlers take no lock and allocate nothing.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        REGISTERED.store(true, Release);
    }
}

/// Keeps `work` and forks apart. Neither waits for the other for over [`LONGEST_HOLD`].
#[cfg(feature = "redis")]
pub(super) fn between_forks<T>(work: impl FnOnce() -> T) -> T {
    watch_forks();
    let start = Instant::now();
    loop {
        WORKING.fetch_add(1, SeqCst);
        if FORKING.load(SeqCst) == 0 || start.elapsed() >= LONGEST_HOLD {
            break;
        }
        WORKING.fetch_sub(1, SeqCst);
        sleep(PAUSE);
    }
    let result = work();
    WORKING.fetch_sub(1, SeqCst);
    result
}

#[cfg(all(test, feature = "redis"))]
mod tests {
    use std::sync::Barrier;
    use std::thread;

    use super::*;

    /// Forks, and says whether `question` was true in the child.
    fn in_a_child(question: impl Fn() -> bool) -> bool {
        let mut status = -1;
        // SAFETY: the child only uses atomics, and leaves by `_exit`.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(60);
                libc::_exit((!question()).into());
            }
            libc::waitpid(child, &mut status, 0);
        }
        status == 0
    }

    #[test]
    fn a_fork_waits_for_work_to_end() {
        let (has_begun, is_done) = (Barrier::new(2), AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| {
                between_forks(|| {
                    has_begun.wait();
                    sleep(LONGEST_HOLD / 4);
                    is_done.store(true, SeqCst);
                });
            });
            has_begun.wait();
            let start = Instant::now();
            let saw_it_done = in_a_child(|| is_done.load(SeqCst));
            assert!(saw_it_done || start.elapsed() >= LONGEST_HOLD);
        });
    }

    #[test]
    fn work_that_does_not_end_stops_neither_a_fork_nor_the_childs_own() {
        let is_unhindered = || between_forks(|| WORKING.load(SeqCst) == 1);
        assert!(between_forks(|| in_a_child(is_unhindered)));
    }
}
