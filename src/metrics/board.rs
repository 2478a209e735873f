//! The counters that live beside a table, and so add up over every process that shares it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::label::ClientLabel;
use super::rules::{Outcome, RuleCounters, RuleId};
use super::sample::Sample;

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
struct Stripe {
    counts: [AtomicU64; 4],
    /// When each count last rose, but for `Limited`, which is no cause for a warning.
    last_seconds: [AtomicU64; 4],
}

/// Part of the table file's format. It holds only atomics, and all zeros is an empty board.
#[repr(C)]
pub(crate) struct Board {
    stripes: [Stripe; STRIPES],
    pub(super) rules: RuleCounters,
    pub(super) sample: Sample,
}

const _: () = assert!(
    size_of::<Board>() == 753_664,
    "a new layout needs a new format version"
);

impl Board {
    #[inline]
    pub(crate) fn count(&self, counter: Counter) {
        let stripe = &self.stripes[this_cpu() % STRIPES];
        stripe.counts[counter as usize].fetch_add(1, Relaxed);
        if !matches!(counter, Counter::Limited) {
            stripe.last_seconds[counter as usize].store(this_second(), Relaxed);
        }
    }

    pub(crate) fn total(&self, counter: Counter) -> u64 {
        let counts = self
            .stripes
            .iter()
            .map(|stripe| stripe.counts[counter as usize].load(Relaxed));
        counts.fold(0, u64::wrapping_add)
    }

    pub(super) fn rose_within(&self, counter: Counter, seconds: u64) -> bool {
        let now = this_second();
        let last_second = |stripe: &Stripe| stripe.last_seconds[counter as usize].load(Relaxed);
        self.stripes
            .iter()
            .any(|stripe| last_second(stripe).abs_diff(now) <= seconds)
    }

    #[inline]
    pub(crate) fn record(&self, rule: RuleId, outcome: Outcome) {
        self.rules.count(this_cpu(), rule, outcome);
    }

    /// Also offers the client to the sample. `describe` runs only if it is taken.
    #[inline]
    pub(crate) fn record_denial(
        &self,
        rule: RuleId,
        outcome: Outcome,
        describe: impl FnOnce(&mut ClientLabel),
    ) {
        let (cpu, second) = (this_cpu(), this_second());
        let weight = self.sample.weigh(cpu, second);
        self.rules.count(cpu, rule, outcome);
        if let Some(weight) = weight {
            let mut client = ClientLabel::default();
            describe(&mut client);
            self.sample
                .add(second, weight, rule, outcome == Outcome::DryRun, &client);
        }
    }
}

/// Counting by processor keeps each counter's cache line where it is, even in a flood on one key.
#[inline]
fn this_cpu() -> usize {
    // SAFETY: the call takes nothing, and any result will do.
    unsafe { libc::sched_getcpu() as usize }
}

/// The wall clock, on which every process agrees, across reboots too. No clock is cheaper to read.
#[inline]
pub(super) fn this_second() -> u64 {
    // SAFETY: given NULL, the call only returns the time.
    unsafe { libc::time(std::ptr::null_mut()) as u64 }
}
