//! Loom's atomic, with loads that can be made writes and threads that can be stopped for good.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering;

std::thread_local! {
    /// All the threads of a model run on one of the system's, so this is one for each model.
    pub(super) static LOADS_WRITE: Cell<bool> = const { Cell::new(false) };
}

::loom::thread_local! {
    static WRITES_LEFT: Cell<usize> = Cell::new(usize::MAX);
}

struct Stopped;

/// Runs `work`, but stops it for good before it tries one more than `writes` writes. To the other
/// threads, that is the same as a stop at any instruction since the last.
pub(super) fn stopping_after(writes: usize, work: impl FnOnce()) -> bool {
    WRITES_LEFT.with(|left| left.set(writes));
    let result = catch_unwind(AssertUnwindSafe(work));
    WRITES_LEFT.with(|left| left.set(usize::MAX));
    match result {
        Ok(()) => false,
        Err(cause) if cause.is::<Stopped>() => true,
        Err(cause) => resume_unwind(cause),
    }
}

fn before_write() {
    match WRITES_LEFT.with(Cell::get) {
        0 => resume_unwind(Box::new(Stopped)),
        writes => WRITES_LEFT.with(|left| left.set(writes - 1)),
    }
}

pub(crate) struct AtomicU64(::loom::sync::atomic::AtomicU64);

impl AtomicU64 {
    pub(crate) fn new(value: u64) -> Self {
        Self(::loom::sync::atomic::AtomicU64::new(value))
    }

    pub(crate) fn load(&self, order: Ordering) -> u64 {
        if LOADS_WRITE.get() {
            self.0.fetch_add(0, order)
        } else {
            self.0.load(order)
        }
    }

    pub(crate) fn store(&self, value: u64, order: Ordering) {
        before_write();
        if LOADS_WRITE.get() {
            // Loom would let a racing `fetch_add(0)` put back the value from before a plain store.
            self.0.swap(value, order);
        } else {
            self.0.store(value, order);
        }
    }

    pub(crate) fn fetch_max(&self, value: u64, order: Ordering) -> u64 {
        before_write();
        self.0.fetch_max(value, order)
    }

    pub(crate) fn compare_exchange(
        &self,
        old: u64,
        new: u64,
        success: Ordering,
        failure: Ordering,
    ) -> Result<u64, u64> {
        before_write();
        self.0.compare_exchange(old, new, success, failure)
    }
}
