//! The kernel's clock, carried forward for a few microseconds by the processor's own counter.
//!
//! Asking the kernel costs as much as the rest of a check, and stalls the processor until every
//! earlier load has come back from memory. So a thread that has just asked works the time out from
//! the counter instead, and asks again when that reading is [`WINDOW_TICKS`] old. The kernel stays
//! the only source of time: processes agree, nothing drifts, and if the counter jumps, the error is
//! bounded by the window. The result errs early, usually by some tens of nanoseconds.

use std::cell::Cell;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use super::kernel_ns;
use crate::limit::NS_PER_MS;

/// From 6 to 30 µs, depending on the processor.
const WINDOW_TICKS: u64 = 1 << 15;
/// A reading that took longer was interrupted, and says too little about the counter.
const MAX_READING_TICKS: u64 = 500;
/// The counter's speed is measured over at least this long.
const BASELINE_NS: u64 = 2_000_000;
/// A [`Time`] counts in parts of a millisecond that are fine enough to tell every tick of a limit.
const PART_BITS: u32 = 41;
/// No counter is slower than half a gigahertz.
const MAX_PARTS_PER_TICK: u128 = (2 << PART_BITS) / NS_PER_MS as u128;

/// A reading in a form that becomes a limit's tick with no division.
#[derive(Clone, Copy)]
pub(super) struct Time {
    pub(super) ms: u64,
    /// Since that millisecond began. It can be a little more than a millisecond.
    parts: u64,
}

impl Time {
    /// Rounded up, so that [`in_units`](Self::in_units) gives what `ns` itself would.
    #[inline(always)]
    fn of(ns: u64) -> Self {
        Self {
            ms: ns / NS_PER_MS,
            parts: ((ns % NS_PER_MS) << PART_BITS).div_ceil(NS_PER_MS),
        }
    }

    /// The time in whole units, of which a millisecond has at most 2²¹.
    #[inline(always)]
    pub(super) fn in_units(self, per_ms: u64) -> u64 {
        self.ms * per_ms + ((self.parts * per_ms) >> PART_BITS)
    }
}

#[derive(Clone, Copy)]
struct Reading {
    ticks: u64,
    ns: u64,
}

impl Reading {
    /// The counter is read second, so that what is worked out from the pair is early.
    #[inline(always)]
    fn take() -> Self {
        let ns = kernel_ns(libc::CLOCK_MONOTONIC);
        Self {
            ticks: counter(),
            ns,
        }
    }
}

/// Each thread has its own, so that keeping it fresh writes no shared cache line.
struct Track {
    /// When the kernel was last asked, by the counter, and what it said.
    ticks: Cell<u64>,
    time: Cell<Time>,
    /// Zero until the counter's speed is known.
    window_ticks: Cell<u64>,
    parts_per_tick: Cell<u64>,
    baseline: Cell<Option<Reading>>,
}

thread_local! {
    static TRACK: Track = const {
        Track {
            ticks: Cell::new(0),
            time: Cell::new(Time { ms: 0, parts: 0 }),
            window_ticks: Cell::new(0),
            parts_per_tick: Cell::new(0),
            baseline: Cell::new(None),
        }
    };
}

/// Whether the kernel itself keeps time by the counter, which it does only after checking that it
/// runs evenly and agrees between cores.
pub(super) fn is_trusted() -> bool {
    // Not a `OnceLock`, which a fork could leave locked.
    static ANSWER: AtomicU8 = AtomicU8::new(UNKNOWN);
    const UNKNOWN: u8 = 2;
    if ANSWER.load(Relaxed) == UNKNOWN {
        let source = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
        let is_counter = std::fs::read(source).is_ok_and(|name| name == b"tsc\n");
        ANSWER.store((cfg!(target_arch = "x86_64") && is_counter).into(), Relaxed);
    }
    ANSWER.load(Relaxed) == 1
}

/// The kernel's own answer. This thread's time never goes back past it.
#[inline(never)]
pub(super) fn exact_ns() -> u64 {
    let reading = Reading::take();
    TRACK.with(|track| {
        // Otherwise the window is over, and `recent` will ask the kernel itself.
        if reading.ticks.wrapping_sub(track.ticks.get()) < WINDOW_TICKS {
            track.start_from(reading);
        }
    });
    reading.ns
}

#[inline(always)]
pub(super) fn recent() -> Time {
    let now = counter();
    // In a shared library, only a closure as small as this is inlined.
    let (ticks, time, window_ticks, parts_per_tick) = TRACK.with(|track| {
        (
            track.ticks.get(),
            track.time.get(),
            track.window_ticks.get(),
            track.parts_per_tick.get(),
        )
    });
    let elapsed = now.wrapping_sub(ticks);
    if elapsed >= window_ticks {
        return refresh(now);
    }
    let parts = time.parts + elapsed * parts_per_tick;
    Time { parts, ..time }
}

#[cold]
fn refresh(ticks_before: u64) -> Time {
    let reading = Reading::take();
    if reading.ticks.wrapping_sub(ticks_before) <= MAX_READING_TICKS {
        TRACK.with(|track| {
            track.start_from(reading);
            track.measure_speed(reading);
        });
    }
    Time::of(reading.ns)
}

impl Track {
    fn start_from(&self, reading: Reading) {
        self.ticks.set(reading.ticks);
        self.time.set(Time::of(reading.ns));
    }

    fn measure_speed(&self, reading: Reading) {
        let baseline = self.baseline.get().unwrap_or(reading);
        let elapsed_ns = reading.ns.wrapping_sub(baseline.ns);
        if elapsed_ns < BASELINE_NS {
            return self.baseline.set(Some(baseline));
        }
        let elapsed_ticks = reading.ticks.wrapping_sub(baseline.ticks).max(1);
        let parts = (u128::from(elapsed_ns) << PART_BITS) / u128::from(NS_PER_MS);
        let measured = (parts / u128::from(elapsed_ticks)).min(MAX_PARTS_PER_TICK) as u64;
        // A thousandth slow, which is twice as much as NTP may adjust the kernel's speed by.
        self.parts_per_tick.set(measured - measured / 1000);
        self.window_ticks.set(WINDOW_TICKS);
        self.baseline.set(Some(reading));
    }
}

#[inline(always)]
fn counter() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    unreachable!("the counter is trusted only on x86-64")
}

#[cfg(all(test, target_arch = "x86_64", not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn stays_within_a_window_of_the_kernel_and_never_goes_back() {
        let read = if is_trusted() {
            || recent().in_units(NS_PER_MS)
        } else {
            exact_ns
        };
        let (start_ns, mut last_ns) = (exact_ns(), 0);
        while last_ns < start_ns + 20 * BASELINE_NS {
            let before_ns = kernel_ns(libc::CLOCK_MONOTONIC);
            let ns = read();
            let after_ns = kernel_ns(libc::CLOCK_MONOTONIC);
            assert!(
                ns + 2000 > before_ns && ns < after_ns + 2000,
                "{before_ns} {ns} {after_ns}"
            );
            assert!(ns >= last_ns);
            last_ns = ns;
        }
    }

    #[test]
    fn a_reading_is_never_behind_an_exact_one_before_it() {
        let start_ns = exact_ns();
        while exact_ns() < start_ns + 20 * BASELINE_NS {
            recent();
            assert!([exact_ns(), recent().in_units(NS_PER_MS)].is_sorted());
        }
    }

    #[test]
    fn every_nanosecond_of_a_millisecond_falls_in_its_own_tick() {
        for per_ms in [
            NS_PER_MS,
            1 << 20,
            1_048_577,
            1_999_999,
            (1 << 21) - 1,
            1 << 21,
        ] {
            for ns in 7 * NS_PER_MS..8 * NS_PER_MS {
                assert_eq!(Time::of(ns).in_units(per_ms), ns * per_ms / NS_PER_MS);
            }
        }
    }

    #[test]
    fn a_counter_that_jumped_is_wrong_by_less_than_a_tenth_of_a_millisecond() {
        let long_ago = Reading {
            ticks: counter(),
            ns: 0,
        };
        TRACK.with(|track| track.baseline.set(Some(long_ago)));
        for _ in 0..10_000 {
            assert!(recent().in_units(NS_PER_MS) < kernel_ns(libc::CLOCK_MONOTONIC) + 100_000);
        }
    }
}
