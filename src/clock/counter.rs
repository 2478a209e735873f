//! The kernel's clock, carried forward for a few microseconds by the processor's own counter.
//!
//! Asking the kernel costs as much as the rest of a check, and stalls the processor until every
//! earlier load has come back from memory. So a thread that has just asked works the time out from
//! the counter instead, and asks again when that reading is [`WINDOW_TICKS`] old. The kernel stays
//! the only source of time: processes agree, nothing drifts, and if the counter jumps, the error is
//! bounded by the window. The result errs early, by some tens of nanoseconds.

use std::cell::Cell;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use super::{Time, kernel_ns};
use crate::limit::NS_PER_MS;

/// From 6 to 30 µs, depending on the processor.
const WINDOW_TICKS: u64 = 1 << 15;
/// A reading that took longer was interrupted, and says too little about the counter.
const MAX_READING_TICKS: u64 = 500;
/// The counter's speed is measured over at least this long.
const BASELINE_NS: u64 = 2_000_000;
const FRACTION_BITS: u32 = 32;
/// No counter is slower than half a gigahertz.
const MAX_NS_PER_TICK: u128 = 2 << FRACTION_BITS;

#[derive(Clone, Copy)]
struct Reading {
    ticks: u64,
    ns: u64,
}

/// Each thread has its own, so that keeping it fresh writes no shared cache line.
struct Track {
    /// The millisecond that `latest` and `floor_ns` count from.
    ms: Cell<u64>,
    latest: Cell<Reading>,
    /// Zero until the counter's speed is known.
    window_ticks: Cell<u64>,
    ns_per_tick: Cell<u64>,
    /// The last time that this thread had from the kernel. Its time never goes back past that.
    floor_ns: Cell<u64>,
    baseline: Cell<Option<Reading>>,
}

thread_local! {
    static TRACK: Track = const {
        Track {
            ms: Cell::new(0),
            latest: Cell::new(Reading { ticks: 0, ns: 0 }),
            window_ticks: Cell::new(0),
            ns_per_tick: Cell::new(0),
            floor_ns: Cell::new(0),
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

/// The kernel's own answer.
#[inline]
pub(super) fn exact_ns() -> u64 {
    let ns = kernel_ns(libc::CLOCK_MONOTONIC);
    TRACK.with(|track| {
        track
            .floor_ns
            .set(ns.saturating_sub(track.ms.get() * NS_PER_MS))
    });
    ns
}

#[inline(always)]
pub(super) fn recent() -> Time {
    let ticks = counter();
    // In a shared library, only a closure as small as this is inlined.
    let (latest, window_ticks, ns_per_tick, ms, floor_ns) = TRACK.with(|track| {
        (
            track.latest.get(),
            track.window_ticks.get(),
            track.ns_per_tick.get(),
            track.ms.get(),
            track.floor_ns.get(),
        )
    });
    let elapsed = ticks.wrapping_sub(latest.ticks);
    if elapsed >= window_ticks {
        return refresh(ticks);
    }
    let ns = (latest.ns + ((elapsed * ns_per_tick) >> FRACTION_BITS)).max(floor_ns);
    Time { ms, ns }
}

#[cold]
fn refresh(ticks_before: u64) -> Time {
    TRACK.with(|track| track.refresh(ticks_before))
}

impl Track {
    fn refresh(&self, ticks_before: u64) -> Time {
        // The counter is read second, so that what is worked out from the pair is early.
        let ns = exact_ns();
        let reading = Reading {
            ticks: counter(),
            ns,
        };
        let time = Time::of(ns);
        if reading.ticks.wrapping_sub(ticks_before) <= MAX_READING_TICKS {
            self.ms.set(time.ms);
            self.floor_ns.set(time.ns);
            self.latest.set(Reading {
                ns: time.ns,
                ..reading
            });
            self.measure_speed(reading);
        }
        time
    }

    fn measure_speed(&self, reading: Reading) {
        let baseline = self.baseline.get().unwrap_or(reading);
        let elapsed_ns = reading.ns.wrapping_sub(baseline.ns);
        if elapsed_ns < BASELINE_NS {
            return self.baseline.set(Some(baseline));
        }
        let elapsed_ticks = reading.ticks.wrapping_sub(baseline.ticks).max(1);
        let measured = (u128::from(elapsed_ns) << FRACTION_BITS) / u128::from(elapsed_ticks);
        let measured = measured.min(MAX_NS_PER_TICK) as u64;
        // A thousandth slow, which is twice as much as NTP may adjust the kernel's speed by.
        self.ns_per_tick.set(measured - measured / 1000);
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
            || recent().as_ns()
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
    fn a_counter_that_jumped_is_wrong_by_less_than_a_tenth_of_a_millisecond() {
        let long_ago = Reading {
            ticks: counter(),
            ns: 0,
        };
        TRACK.with(|track| track.baseline.set(Some(long_ago)));
        for _ in 0..10_000 {
            assert!(recent().as_ns() < kernel_ns(libc::CLOCK_MONOTONIC) + 100_000);
        }
    }
}
