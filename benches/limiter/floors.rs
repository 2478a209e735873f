//! What no check can be faster than on this machine: its clock, its memory and its swaps.

use std::hash::{BuildHasher, Hasher};
use std::hint::black_box;
use std::sync::atomic::Ordering::{AcqRel, Acquire, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use crate::harness::{Harness, Pass, repeated};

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

pub fn precise_bucket(word: &AtomicU64) -> bool {
    store(word, counter)
}

pub fn manual_bucket(word: &AtomicU64) -> bool {
    store(word, || 1)
}

pub fn coarse_bucket(word: &AtomicU64) -> bool {
    store(word, || kernel(libc::CLOCK_MONOTONIC_COARSE))
}

#[derive(Default)]
#[repr(align(64))]
struct Line {
    /// Zero where a slot is free. They are filled in before any timing, so they need not be atomic.
    fingerprints: [u32; 4],
    words: [AtomicU64; 4],
}

impl Line {
    /// Without a branch on each slot.
    #[inline(always)]
    fn find(&self, fingerprint: u32) -> Option<usize> {
        let bits = self.fingerprints.iter().rev();
        let bits = bits.fold(0u32, |bits, &each| {
            bits * 2 + u32::from(each == fingerprint)
        });
        (bits != 0).then(|| bits.trailing_zeros() as usize)
    }

    #[inline(always)]
    fn prefetch(&self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch changes no memory.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(self).cast());
        }
    }
}

/// The least that a limiter does, in the counter's own units and with no burst too small.
#[inline(always)]
fn take(word: &AtomicU64, now: u64) -> bool {
    let seen = word.load(Acquire);
    let full_at = seen.max(now) + 1;
    full_at - now < 1 << 40 && swap(word, seen, full_at)
}

/// A table of the default size whose clients are known beforehand. It never frees a slot, knows no
/// rate and gives no decision.
pub struct Bare {
    hasher: ahash::RandomState,
    /// The fronts, then a back for each, then room for the last backs to spill into.
    lines: Vec<Line>,
    /// Whether so many keys are in back lines that fetching both at once pays.
    is_crowded: bool,
}

impl Bare {
    /// The fewest lines that hold the default capacity.
    const FRONTS: usize = spile::DEFAULT_CAPACITY as usize / 4;

    pub fn new(clients: &[String]) -> Self {
        let count = 2 * Self::FRONTS + 16;
        let mut lines = Vec::<Line>::with_capacity(count);
        let page = lines.as_mut_ptr().map_addr(|address| address & !4095);
        // SAFETY: the advice changes no contents.
        unsafe { libc::madvise(page.cast(), count * size_of::<Line>(), libc::MADV_HUGEPAGE) };
        lines.resize_with(count, Line::default);
        let mut table = Self {
            hasher: ahash::RandomState::new(),
            lines,
            is_crowded: clients.len() > 2 * Self::FRONTS,
        };
        for client in clients {
            let (front, fingerprint) = table.locate(client);
            let mut places = std::iter::once(front).chain(Self::FRONTS + front..);
            let free = places.find_map(|place| Some((place, table.lines[place].find(0)?)));
            let (place, slot) = free.unwrap();
            table.lines[place].fingerprints[slot] = fingerprint;
        }
        table
    }

    /// The key's front line, which it sends for, and its fingerprint.
    #[inline(always)]
    fn locate(&self, key: &str) -> (usize, u32) {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key.as_bytes());
        let hash = hasher.finish();
        let front = ((u128::from(hash) * Self::FRONTS as u128) >> 64) as usize;
        self.lines[front].prefetch();
        (front, hash as u32 | 1)
    }

    #[inline(always)]
    fn take_in(line: &Line, fingerprint: u32, now: u64) -> Option<bool> {
        Some(take(&line.words[line.find(fingerprint)? % 4], now))
    }

    #[inline(always)]
    fn take_behind(&self, (front, fingerprint): (usize, u32), now: u64) -> bool {
        let mut backs = self.lines[Self::FRONTS + front..].iter();
        backs.any(|line| Self::take_in(line, fingerprint, now) == Some(true))
    }

    /// A hash, the counter, the key's line and one swap.
    #[inline(always)]
    pub fn check(&self, key: &str) -> bool {
        let (front, fingerprint) = self.locate(key);
        if self.is_crowded {
            self.lines[Self::FRONTS + front].prefetch();
        }
        let now = counter();
        Self::take_in(&self.lines[front], fingerprint, now)
            .unwrap_or_else(|| self.take_behind((front, fingerprint), now))
    }

    /// The same with the lines fetched together, and one reading of the counter.
    pub fn check_many(&self, keys: &[String; 32]) -> usize {
        let places = keys.each_ref().map(|key| self.locate(key));
        let (now, mut grants) = (counter(), 0);
        let (mut behind, mut count) = ([(0, 0); 32], 0);
        for (front, fingerprint) in places {
            match Self::take_in(&self.lines[front], fingerprint, now) {
                Some(granted) => grants += usize::from(granted),
                None => {
                    self.lines[Self::FRONTS + front].prefetch();
                    behind[count] = (front, fingerprint);
                    count += 1;
                }
            }
        }
        let behind = behind[..count].iter();
        grants
            + behind
                .filter(|&&place| self.take_behind(place, now))
                .count()
    }

    /// What placing a key without a lock takes: a look at both of its groups, three swaps and a
    /// fence. It chooses no slot.
    #[inline(always)]
    pub fn place(&self, key: &str) -> bool {
        let (first, half) = (self.locate(key).0, Self::FRONTS);
        let second = (first ^ 128).min(half - 1);
        let lines = [first, half + first, second, half + second].map(|index| &self.lines[index]);
        let chosen: u32 = lines.iter().map(|line| line.fingerprints[0]).sum();
        let [bucket, key_word, ..] = &lines[chosen as usize % 4].words;
        store(bucket, || 1);
        store(key_word, || 1);
        fence(SeqCst);
        take(bucket, counter())
    }
}

pub fn rows(harness: &mut Harness) {
    if !harness.wants("Floor") {
        return;
    }
    let mut row =
        |work: &str, pass: Pass<'_>| harness.row(&format!("Floor: {work}"), "-", pass, vec![]);
    let word = AtomicU64::new(0);
    let word = black_box(&word);
    let precise = || store(word, || kernel(libc::CLOCK_MONOTONIC));
    row("the kernel's precise clock and a swap", repeated(precise));
    let (chain, mut at) = (chain_of_lines(), 0);
    let follow = || {
        at = chain[at].fingerprints[0] as usize;
        black_box(at) < chain.len()
    };
    row("one wait for a line of a full table", repeated(follow));
}

/// As many lines as the default table has, each of which names the next, in one random cycle.
fn chain_of_lines() -> Vec<Line> {
    let mut lines = Bare::new(&[]).lines;
    let mut order: Vec<_> = (0..lines.len()).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    for (&from, &to) in order.iter().zip(order.iter().cycle().skip(1)) {
        lines[from].fingerprints[0] = to as u32;
    }
    lines
}
