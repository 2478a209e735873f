//! The counters that live beside a table, and so add up over every process that shares it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const STRIPES: usize = 64;

#[derive(Clone, Copy)]
pub(crate) enum Counter {
    Limited,
    Evicted,
    StoreErrors,
    Degraded,
}

/// Aligned by hand, since `CachePadded` differs between processors and this is a file format.
#[repr(C, align(128))]
struct Stripe([AtomicU64; 4]);

/// Part of the table file's format. It holds only atomics, and all zeros is an empty board.
#[repr(C)]
pub(crate) struct Board {
    stripes: [Stripe; STRIPES],
}

impl Board {
    #[inline]
    pub(crate) fn count(&self, counter: Counter) {
        self.stripes[this_cpu() % STRIPES].0[counter as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn total(&self, counter: Counter) -> u64 {
        let counts = self
            .stripes
            .iter()
            .map(|stripe| stripe.0[counter as usize].load(Relaxed));
        counts.fold(0, u64::wrapping_add)
    }
}

/// Counting by processor keeps each counter's cache line where it is, even in a flood on one key.
#[inline]
fn this_cpu() -> usize {
    // SAFETY: the call takes nothing, and any result will do.
    unsafe { libc::sched_getcpu() as usize }
}
