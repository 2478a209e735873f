//! Being a guest in another program's process: its children, threads and signals.

use std::ffi::c_void;
use std::io;
use std::marker::PhantomData;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::fork::{forks, watch_forks};

/// What `std::thread` gives.
const LEAST_STACK_BYTES: usize = 2 << 20;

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
        watch_forks();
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

/// Runs `work` on a new thread that the host's signals are never delivered to.
pub(crate) fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<Receiver<T>> {
    let (sender, receiver) = mpsc::channel();
    // SAFETY: libc gives the stack, and nobody else has the thread.
    unsafe {
        let thread = start_thread(
            Box::new(move || _ = sender.send(work())),
            stack_bytes(),
            None,
        )?;
        libc::pthread_detach(thread);
    }
    Ok(receiver)
}

/// The same, but it returns only when the thread has ended, and libc has cleaned up after it.
/// The stack is its own: glibc would pass one on to a later thread, with resolver state in it.
#[cfg(feature = "redis")]
pub(super) fn spawn_and_join<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (sender, receiver) = mpsc::channel();
    let bytes = stack_bytes();
    let mut stack = Box::<[u128]>::new_uninit_slice(bytes.div_ceil(size_of::<u128>()));
    let stack = Some(stack.as_mut_ptr().cast());
    // SAFETY: the stack is freed after the join, and nobody else has the thread.
    unsafe {
        let thread = start_thread(Box::new(move || _ = sender.send(work())), bytes, stack)?;
        libc::pthread_join(thread, ptr::null_mut());
    }
    receiver.recv().map_err(io::Error::other)
}

/// The default has room for the host's thread-local data, which comes out of the stack.
fn stack_bytes() -> usize {
    let mut bytes = 0;
    // SAFETY: the attributes are initialised before use.
    unsafe {
        let mut attributes = mem::zeroed();
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_getstacksize(&attributes, &mut bytes);
        libc::pthread_attr_destroy(&mut attributes);
    }
    bytes.max(LEAST_STACK_BYTES)
}

type Work = Box<dyn FnOnce() + Send>;

/// In a Rust program, a `std::thread` takes a global lock as it starts and ends. A child that was
/// forked at such a moment could never start another.
///
/// # Safety
/// A `stack` has `bytes`, and lasts until the thread is joined.
unsafe fn start_thread(
    work: Work,
    bytes: usize,
    stack: Option<*mut c_void>,
) -> io::Result<libc::pthread_t> {
    extern "C" fn run(work: *mut c_void) -> *mut c_void {
        // SAFETY: the name is short enough, and the box below is this thread's alone.
        let work = unsafe {
            libc::pthread_setname_np(libc::pthread_self(), c"spile".as_ptr());
            Box::from_raw(work.cast::<Work>())
        };
        _ = catch_unwind(AssertUnwindSafe(work));
        ptr::null_mut()
    }
    watch_forks();
    let _inherited = SignalsBlocked::new();
    let work = Box::into_raw(Box::new(work));
    // SAFETY: the attributes are initialised before use, and only a thread that starts gets the box.
    unsafe {
        let (mut thread, mut attributes) = (mem::zeroed(), mem::zeroed());
        libc::pthread_attr_init(&mut attributes);
        match stack {
            Some(stack) => libc::pthread_attr_setstack(&mut attributes, stack, bytes),
            None => libc::pthread_attr_setstacksize(&mut attributes, bytes),
        };
        let status = libc::pthread_create(&mut thread, &attributes, run, work.cast());
        libc::pthread_attr_destroy(&mut attributes);
        if status != 0 {
            drop(Box::from_raw(work));
            return Err(io::Error::from_raw_os_error(status));
        }
        Ok(thread)
    }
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
