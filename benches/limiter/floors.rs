//! What no check can be faster than on this machine: its clock, its memory and its swaps.

use std::hash::{BuildHasher, Hasher};
use std::hint::black_box;
use std::ops::Deref;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use spile::ffi::decision::spile_decision;
use wide::u32x4;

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

/// An exact limit cannot count in the counter's own units, whose speed is known only roughly. It
/// carries the kernel's time forward for a short window. This window never ends.
struct Scale {
    counter: u64,
    window: u64,
    ticks: u64,
    /// In 2⁶⁴ths.
    speed: u64,
}

impl Scale {
    #[inline(always)]
    fn now(&self) -> u64 {
        let elapsed = counter().wrapping_sub(self.counter);
        assert!(elapsed < self.window);
        self.ticks + times(elapsed, self.speed)
    }
}

/// `fraction` is in 2⁶⁴ths.
#[inline(always)]
fn times(number: u64, fraction: u64) -> u64 {
    ((u128::from(number) * u128::from(fraction)) >> 64) as u64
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

#[repr(align(64))]
struct Line {
    /// Zero where a slot is free. They are filled in before any timing, so they need not be atomic.
    fingerprints: [u32; 4],
    words: [AtomicU64; 4],
    /// Stands for the key word when a key is placed.
    spare: AtomicU64,
}

impl Line {
    /// Without a branch on each slot.
    #[inline(always)]
    fn find(&self, fingerprint: u32) -> Option<usize> {
        let matches = u32x4::from(self.fingerprints).simd_eq(u32x4::splat(fingerprint));
        // Where zero is possible the compiler picks an instruction that is slow on some processors.
        let slot = (matches.to_bitmask() | 1 << 4).trailing_zeros() as usize;
        (slot < 4).then_some(slot)
    }

    #[inline(always)]
    fn word(&self, fingerprint: u32) -> Option<&AtomicU64> {
        Some(&self.words[self.find(fingerprint)?])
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

/// Fresh huge pages, which only the kernel zeroes.
struct Lines(&'static mut [Line]);

impl Lines {
    fn new(count: usize) -> Self {
        let (len, access) = (
            count * size_of::<Line>(),
            libc::PROT_READ | libc::PROT_WRITE,
        );
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the mapping is new, large enough and aligned, and zeros are an empty line.
        unsafe {
            let start = libc::mmap(std::ptr::null_mut(), len, access, kind, -1, 0);
            assert_ne!(start, libc::MAP_FAILED);
            libc::madvise(start, len, libc::MADV_HUGEPAGE);
            Self(std::slice::from_raw_parts_mut(start.cast(), count))
        }
    }
}

impl Deref for Lines {
    type Target = [Line];

    fn deref(&self) -> &[Line] {
        self.0
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and nothing borrows it any more.
        unsafe { libc::munmap(self.0.as_mut_ptr().cast(), size_of_val(self.0)) };
    }
}

/// How many ticks the bucket is then short, if it had a token. No burst is too small.
#[inline(always)]
fn take(word: &AtomicU64, now: u64) -> Option<u64> {
    let seen = word.load(Acquire);
    let full_at = seen.max(now) + 1;
    (full_at - now < BURST_TICKS && swap(word, seen, full_at)).then_some(full_at - now)
}

const BURST_TICKS: u64 = 1 << 40;

/// A table of the default size whose clients are known beforehand. It never frees a slot, and has
/// one limit for good.
pub struct Bare {
    hasher: ahash::RandomState,
    scale: Scale,
    /// In 2⁶⁴ths.
    tokens_per_tick: u64,
    /// The fronts, then a back for each, then room for the last backs to spill into.
    lines: Lines,
    /// Whether so many keys are in back lines that fetching both at once pays.
    is_crowded: bool,
}

impl Bare {
    /// The fewest lines that hold the default capacity.
    const FRONTS: usize = spile::DEFAULT_CAPACITY as usize / 4;

    pub fn new(clients: &[String]) -> Self {
        let table = Self {
            hasher: ahash::RandomState::new(),
            scale: black_box(Scale {
                counter: 0,
                window: u64::MAX,
                ticks: 0,
                speed: u64::MAX / 3,
            }),
            tokens_per_tick: black_box(u64::MAX),
            lines: Lines::new(2 * Self::FRONTS + 16),
            is_crowded: clients.len() > 2 * Self::FRONTS,
        };
        for client in clients {
            let (front, fingerprint) = table.locate(client.as_bytes());
            let mut places = std::iter::once(front).chain(Self::FRONTS + front..);
            let free = places.find_map(|place| Some((place, table.lines[place].find(0)?)));
            let (place, slot) = free.unwrap();
            table.lines.0[place].fingerprints[slot] = fingerprint;
        }
        table
    }

    /// The key's front line, which it sends for, and its fingerprint.
    #[inline(always)]
    fn locate(&self, key: &[u8]) -> (usize, u32) {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key);
        let hash = hasher.finish();
        let front = times(Self::FRONTS as u64, hash) as usize;
        self.lines[front].prefetch();
        (front, hash as u32 | 1)
    }

    #[inline(always)]
    fn take_behind(&self, (front, fingerprint): (usize, u32), now: u64) -> Option<u64> {
        let mut backs = self.lines[Self::FRONTS + front..].iter();
        take(backs.find_map(|line| line.word(fingerprint))?, now)
    }

    /// A hash, the time, the key's line and one swap.
    #[inline(always)]
    pub fn check(&self, key: &[u8]) -> Option<u64> {
        let (front, fingerprint) = self.locate(key);
        if self.is_crowded {
            self.lines[Self::FRONTS + front].prefetch();
        }
        let now = self.scale.now();
        match self.lines[front].word(fingerprint) {
            Some(word) => take(word, now),
            None => self.take_behind((front, fingerprint), now),
        }
    }

    /// The same as a call from C, which also says what is left. It checks no argument.
    ///
    /// # Safety
    /// `key` must point to `len` bytes.
    pub unsafe extern "C" fn decide(&self, key: *const u8, len: usize, out: &mut spile_decision) {
        // SAFETY: the caller promises it.
        let taken = self.check(unsafe { std::slice::from_raw_parts(key, len) });
        let short = taken.unwrap_or(BURST_TICKS);
        *out = spile_decision {
            retry_after_ns: 0,
            reset_after_ns: short,
            taken: 1,
            remaining: times(BURST_TICKS - short, self.tokens_per_tick) as u32,
            allowed: taken.is_some(),
            degraded: false,
            reserved: [0; 10],
        };
    }

    /// The same with the lines fetched together, and one reading of the counter.
    pub fn check_many(&self, keys: &[String; 32]) -> usize {
        let places = keys.each_ref().map(|key| self.locate(key.as_bytes()));
        let (now, mut grants) = (self.scale.now(), 0);
        let (mut behind, mut count) = ([(0, 0); 32], 0);
        for (front, fingerprint) in places {
            match self.lines[front].word(fingerprint) {
                Some(word) => grants += usize::from(take(word, now).is_some()),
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
                .filter_map(|&place| self.take_behind(place, now))
                .count()
    }

    /// What placing a key without a lock takes: a search of both of its groups, the choice of a
    /// slot, two swaps, a search for a twin and a third swap. It chooses only among the four slots
    /// of the front line, and no search finds anything.
    #[inline(always)]
    pub fn place(&self, key: &str) -> bool {
        let ((first, fingerprint), half) = (self.locate(key.as_bytes()), Self::FRONTS);
        let second = (first ^ 128).min(half - 1);
        let lines = [first, half + first, second, half + second].map(|index| &self.lines[index]);
        lines[1..].iter().for_each(|line| line.prefetch());
        let is_missing = || lines.iter().all(|line| line.find(fingerprint).is_none());
        if !is_missing() {
            return false;
        }
        let words = &lines[0].words;
        let ranks = (0..4).map(|slot| words[slot].load(Acquire) << 2 | slot as u64);
        let oldest = ranks.fold(u64::MAX, u64::min);
        let (bucket, now) = (&words[oldest as usize % 4], self.scale.now());
        swap(bucket, oldest >> 2, 1);
        swap(&lines[0].spare, 0, 0);
        is_missing() && swap(bucket, 1, now)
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
fn chain_of_lines() -> Lines {
    let lines = Bare::new(&[]).lines;
    let mut order: Vec<_> = (0..lines.len()).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    for (&from, &to) in order.iter().zip(order.iter().cycle().skip(1)) {
        lines.0[from].fingerprints[0] = to as u32;
    }
    lines
}
