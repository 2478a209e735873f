//! What no check can be faster than on this machine: its clock, its memory and its one swap.

use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use governor::clock::{Clock, DefaultClock, Reference};

use crate::harness::{Harness, repeated};

#[repr(align(64))]
struct Line([AtomicU64; 8]);

fn swap(word: &AtomicU64, time: impl Fn() -> u64) -> bool {
    let seen = word.load(Acquire);
    word.compare_exchange(seen, time(), AcqRel, Acquire).is_ok()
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

/// `count` cache lines, on huge pages as a table's are.
fn lines(count: usize) -> Vec<Line> {
    let mut lines = Vec::<Line>::with_capacity(count);
    let page = lines.as_mut_ptr().map_addr(|address| address & !4095);
    // SAFETY: the advice changes no contents.
    unsafe { libc::madvise(page.cast(), count * size_of::<Line>(), libc::MADV_HUGEPAGE) };
    lines.resize_with(count, || Line(Default::default()));
    lines
}

pub fn rows(harness: &mut Harness) {
    if !harness.wants("Floor") {
        return;
    }
    // governor's clock is the processor's counter, wherever that can be trusted.
    let clock = DefaultClock::default();
    let start = clock.now();
    let counter = || clock.now().duration_since(start).as_u64();
    let mut row = |work: &str, pass| harness.row(&format!("Floor: {work}"), "-", pass, vec![]);
    let word = AtomicU64::new(0);
    let word = black_box(&word);
    row("one swap", repeated(|| swap(word, || 1)));
    row("the counter and a swap", repeated(|| swap(word, counter)));
    for (name, id) in [
        ("coarse", libc::CLOCK_MONOTONIC_COARSE),
        ("precise", libc::CLOCK_MONOTONIC),
    ] {
        let work = format!("the kernel's {name} clock and a swap");
        row(&work, repeated(move || swap(word, || kernel(id))));
    }
    for (count, size) in [(100_000, "100,000"), (250_000, "250,000")] {
        let (lines, mut random) = (lines(count), fastrand::Rng::with_seed(1));
        let work = format!("the counter, a look in one of {size} cache lines, and a swap");
        let pass = repeated(move || {
            // As in any hash table, what the line holds says which word to swap.
            let Line(words) = &lines[random.usize(..count)];
            swap(&words[4 + words[0].load(Acquire) as usize % 4], counter)
        });
        row(&work, pass);
    }
}
