//! What no check can be faster than on this machine: its clock, its memory and its swaps.

use std::hash::{BuildHasher, Hasher};
use std::hint::black_box;
use std::sync::atomic::Ordering::{AcqRel, Acquire, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use crate::harness::{Harness, repeated};

/// Another thread can get in first, and a floor does not try again.
fn swap(word: &AtomicU64, seen: u64, new: u64) -> bool {
    _ = word.compare_exchange(seen, new, AcqRel, Acquire);
    true
}

fn store(word: &AtomicU64, time: impl Fn() -> u64) -> bool {
    swap(word, word.load(Acquire), time())
}

fn kernel(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is a timespec that the call may write to.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_nsec as u64
}

/// The cheapest precise time, not even scaled.
fn counter() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    kernel(libc::CLOCK_MONOTONIC)
}

#[repr(align(64))]
struct Line([AtomicU64; 8]);

impl Line {
    /// As in any hash table, what the line holds says which word to swap.
    fn word(&self) -> &AtomicU64 {
        &self.0[4 + self.0[0].load(Acquire) as usize % 4]
    }

    /// The least that a limiter does, in the counter's own units and with no burst too small.
    #[inline(always)]
    fn take(&self, now: u64) -> bool {
        let word = self.word();
        let seen = word.load(Acquire);
        let full_at = seen.max(now) + 1;
        full_at - now < 1 << 40 && swap(word, seen, full_at)
    }

    fn prefetch(&self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch changes no memory.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(self).cast());
        }
    }
}

/// A table of the default size that limits nobody. It compares no keys, has no collisions, knows no
/// rate and gives no decision.
pub struct Bare {
    hasher: ahash::RandomState,
    lines: Vec<Line>,
}

impl Bare {
    /// The fewest lines that hold the default capacity.
    const FRONTS: usize = spile::DEFAULT_CAPACITY as usize / 4;

    pub fn new() -> Self {
        let count = 2 * Self::FRONTS;
        let mut lines = Vec::<Line>::with_capacity(count);
        let page = lines.as_mut_ptr().map_addr(|address| address & !4095);
        // SAFETY: the advice changes no contents.
        unsafe { libc::madvise(page.cast(), count * size_of::<Line>(), libc::MADV_HUGEPAGE) };
        lines.resize_with(count, || Line(Default::default()));
        let hasher = ahash::RandomState::new();
        Self { hasher, lines }
    }

    #[inline(always)]
    fn front(&self, key: &str) -> usize {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key.as_bytes());
        ((u128::from(hasher.finish()) * Self::FRONTS as u128) >> 64) as usize
    }

    /// A hash, one line, the counter and one swap.
    #[inline(always)]
    pub fn check(&self, key: &str) -> bool {
        self.lines[self.front(key)].take(counter())
    }

    /// The same with every line fetched together, and one reading of the counter.
    pub fn check_many(&self, keys: &[String; 32]) -> usize {
        let lines = keys.each_ref().map(|key| {
            let line = &self.lines[self.front(key)];
            line.prefetch();
            line
        });
        let now = counter();
        let swapped = lines.iter().filter(|line| line.take(now));
        swapped.count()
    }

    /// What placing a key without a lock adds: a look at both of its groups, two more swaps and a
    /// fence.
    #[inline(always)]
    pub fn place(&self, key: &str) -> bool {
        let (first, half) = (self.front(key), Self::FRONTS);
        let second = (first ^ 128).min(half - 1);
        let lines = [first, half + first, second, half + second].map(|index| &self.lines[index]);
        let chosen: u64 = lines.iter().map(|line| line.0[0].load(Acquire)).sum();
        let line = lines[chosen as usize % 4];
        store(line.word(), || 1);
        store(&line.0[1], || 1);
        fence(SeqCst);
        line.take(counter())
    }
}

pub fn rows(harness: &mut Harness) {
    if !harness.wants("Floor") {
        return;
    }
    let mut row = |work: &str, pass| harness.row(&format!("Floor: {work}"), "-", pass, vec![]);
    let word = AtomicU64::new(0);
    let word = black_box(&word);
    row("one swap", repeated(|| store(word, || 1)));
    row("the counter and a swap", repeated(|| store(word, counter)));
    for (name, id) in [
        ("coarse", libc::CLOCK_MONOTONIC_COARSE),
        ("precise", libc::CLOCK_MONOTONIC),
    ] {
        let work = format!("the kernel's {name} clock and a swap");
        row(&work, repeated(move || store(word, || kernel(id))));
    }
}
