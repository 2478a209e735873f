//! Being a guest in another program's process: forks, threads and signals.

use std::io;
use std::marker::PhantomData;
use std::mem;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

/// How many forks lie between the first process and this one.
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// A value that each process makes for itself on first use.
///
/// A child never touches its parent's, not even to drop it: its threads are gone, its locks may be
/// held for ever, and its sockets are still the parent's.
pub(crate) struct PerProcess<T> {
    current: AtomicPtr<Stamped<T>>,
    /// Shares a `T` between threads, and drops it on any.
    owns: PhantomData<std::sync::Arc<T>>,
}

struct Stamped<T> {
    forks: usize,
    value: T,
}

impl<T> PerProcess<T> {
    pub(crate) fn new() -> Self {
        count_forks();
        Self {
            current: AtomicPtr::default(),
            owns: PhantomData,
        }
    }

    pub(crate) fn get(&self) -> Option<&T> {
        // Acquire pairs with the exchange below.
        self.ours(self.current.load(Ordering::Acquire))
    }

    fn ours(&self, published: *mut Stamped<T>) -> Option<&T> {
        // SAFETY: a published pointer stays valid until `self` is dropped.
        let stamped = unsafe { published.as_ref() }?;
        (stamped.forks == forks()).then_some(&stamped.value)
    }

    /// Racing threads may each call `make`; one value is kept.
    pub(crate) fn get_or_make<E>(&self, make: impl Fn() -> Result<T, E>) -> Result<&T, E> {
        loop {
            let seen = self.current.load(Ordering::Acquire);
            if let Some(value) = self.ours(seen) {
                return Ok(value);
            }
            let made = Box::into_raw(Box::new(Stamped {
                forks: forks(),
                value: make()?,
            }));
            if self
                .current
                .compare_exchange(seen, made, Ordering::Release, Ordering::Relaxed)
                .is_err()
            {
                // SAFETY: the box was never published.
                drop(unsafe { Box::from_raw(made) });
            }
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if self.get().is_some() {
            // SAFETY: it came from a box, and nothing borrows it any more.
            drop(unsafe { Box::from_raw(*self.current.get_mut()) });
        }
    }
}

/// Differs between a process and all its descendants, once a [`PerProcess`] has been made.
pub(crate) fn forks() -> usize {
    FORKS.load(Ordering::Relaxed)
}

fn count_forks() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Ordering::Relaxed);
    }
    // A `Once` could be inherited half way. Racing threads may both register, which does no harm.
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    if !REGISTERED.load(Ordering::Acquire) {
        // SAFETY: the handler is async-signal-safe.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        REGISTERED.store(true, Ordering::Release);
    }
}

/// Runs `work` on a new thread that the host's signals are never delivered to.
pub(crate) fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<Receiver<T>> {
    let (sender, receiver) = mpsc::channel();
    let _inherited = SignalsBlocked::new();
    thread::Builder::new()
        .name("spile".into())
        .spawn(move || sender.send(work()).is_ok())?;
    Ok(receiver)
}

/// Holds back this thread's signals, apart from its own faults.
struct SignalsBlocked {
    before: libc::sigset_t,
}

impl SignalsBlocked {
    fn new() -> Self {
        // SAFETY: a set is plain integers, and every pointer is to one.
        unsafe {
            let (mut blocked, mut before) = (mem::zeroed(), mem::zeroed());
            libc::sigfillset(&mut blocked);
            for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL] {
                libc::sigdelset(&mut blocked, fault);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
            Self { before }
        }
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        // SAFETY: the set is initialised, and the old one may be null.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.before, ptr::null_mut()) };
    }
}

/// No critical section here leaves its data half changed, so poisoning is of no interest.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
