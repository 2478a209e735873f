//! Where time comes from.

mod counter;

use std::str::FromStr;
use std::sync::atomic::Ordering::Relaxed;

use crate::limit::{END_OF_TIME_MS, MAX_REFILL_MS, NS_PER_MS, TICK_BITS};
use crate::options::parse_choice;
use crate::sync::AtomicU64;
use crate::{Error, ErrorKind, Limit};

/// The latest time that the manual clock can be set to, about 129 years: an empty bucket must
/// still be able to fill before the end of time.
pub const MAX_TIME_NS: u64 = (END_OF_TIME_MS - MAX_REFILL_MS - 1_000_000) * NS_PER_MS;

/// The manual clock starts a little after zero, so that a bucket written at its first instant can
/// be told from none.
const MANUAL_ORIGIN_NS: u64 = NS_PER_MS;

/// The source of time for a limiter or a bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clock {
    /// The kernel's monotonic clock. Where the kernel keeps time by the x86 timestamp counter, a
    /// busy thread asks it every few microseconds and reads the counter in between.
    #[default]
    Precise,
    /// The same as of the kernel's last tick, 1 to 10 ms ago. It can be cheaper to read. Tokens
    /// arrive in steps of one tick, so any span can get up to one tick's worth more or fewer.
    Coarse,
    /// Whatever `set_time` last said, starting at zero.
    Manual,
}

impl FromStr for Clock {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let choices = [
            ("precise", Self::Precise),
            ("coarse", Self::Coarse),
            ("manual", Self::Manual),
        ];
        parse_choice("clock", text, &choices)
    }
}

/// Reads a [`Clock`]. Every bit pattern is valid, since C holds one inside each bucket.
#[repr(C)]
pub(crate) struct Timer {
    /// What is added to the kernel's clock, wrapping, or else the manual clock's time. It is in
    /// milliseconds where the counter is used, and otherwise in nanoseconds.
    base: AtomicU64,
    /// One of the kernel's clocks, or one of the two constants below.
    source: libc::clockid_t,
}

const MANUAL: libc::clockid_t = -1;
const MONOTONIC_WITH_COUNTER: libc::clockid_t = -2;
/// A reading from the counter trails the kernel's by less than a generous eighth of a millisecond.
const SLACK_BITS: u32 = 3;

impl Timer {
    /// `offset_ns` is added to the kernel's clock, wrapping.
    pub(crate) fn new(clock: Clock, offset_ns: u64) -> Self {
        // Only a time namespace can put the offset between two milliseconds.
        let offset_ms = (offset_ns as i64 / NS_PER_MS as i64) as u64;
        let is_whole = offset_ns as i64 % NS_PER_MS as i64 == 0;
        let (source, base) = match clock {
            Clock::Precise if is_whole && counter::is_trusted() => {
                (MONOTONIC_WITH_COUNTER, offset_ms)
            }
            Clock::Precise => (libc::CLOCK_MONOTONIC, offset_ns),
            Clock::Coarse => (libc::CLOCK_MONOTONIC_COARSE, offset_ns),
            Clock::Manual => (MANUAL, MANUAL_ORIGIN_NS),
        };
        Self {
            base: AtomicU64::new(base),
            source,
        }
    }

    #[inline]
    pub(crate) fn is_manual(&self) -> bool {
        self.source == MANUAL
    }

    /// A thread that has acquired a word reads a time no earlier than the word's writer did: the
    /// kernel orders its counter after earlier loads, and the manual time is one coherent atomic.
    #[inline(always)]
    pub(crate) fn now_ns(&self) -> u64 {
        let (ns, unit_ns) = match self.source {
            MONOTONIC_WITH_COUNTER => (counter::exact_ns(), NS_PER_MS),
            MANUAL => (0, 1),
            kernel_clock => (kernel_ns_out_of_line(kernel_clock), 1),
        };
        ns.wrapping_add(self.base.load(Relaxed).wrapping_mul(unit_ns))
    }

    /// The cheapest reading, which may be a little older than loads that came before it.
    #[inline(always)]
    pub(crate) fn recent_ns(&self) -> u64 {
        self.by_counter(NS_PER_MS).unwrap_or_else(|| self.now_ns())
    }

    /// The tick that such a reading falls in.
    #[inline(always)]
    pub(crate) fn recent_tick(&self, limit: &Limit) -> u64 {
        self.by_counter(limit.ticks_per_ms.into())
            .unwrap_or_else(|| limit.tick_at(self.now_ns()))
    }

    #[inline(always)]
    fn by_counter(&self, units_per_ms: u64) -> Option<u64> {
        if self.source != MONOTONIC_WITH_COUNTER {
            return None;
        }
        let mut time = counter::recent();
        time.ms = time.ms.wrapping_add(self.base.load(Relaxed));
        Some(time.in_units(units_per_ms))
    }

    /// [`recent_ns`](Self::recent_ns), but never from an earlier millisecond than
    /// [`now_ns`](Self::now_ns) would be.
    #[inline(always)]
    pub(crate) fn this_ms_ns(&self) -> u64 {
        self.by_counter(NS_PER_MS)
            .filter(|ns| ns % NS_PER_MS < NS_PER_MS - (NS_PER_MS >> SLACK_BITS))
            .unwrap_or_else(|| self.now_ns())
    }

    /// The most ticks by which [`recent_ns`](Self::recent_ns) trails [`now_ns`](Self::now_ns).
    #[inline(always)]
    pub(crate) fn slack_ticks(&self) -> u64 {
        if self.source == MONOTONIC_WITH_COUNTER {
            1 << (TICK_BITS - SLACK_BITS)
        } else {
            0
        }
    }

    pub(crate) fn set(&self, ns: u64) -> Result<(), Error> {
        let message = if !self.is_manual() {
            "the time can be set only on the manual clock".to_owned()
        } else if ns > MAX_TIME_NS {
            format!("the time {ns} is outside the supported range, 0 to {MAX_TIME_NS} ns")
        } else {
            self.base.fetch_max(MANUAL_ORIGIN_NS + ns, Relaxed);
            return Ok(());
        };
        Err(Error::new(ErrorKind::Option, message))
    }
}

/// Cold, so that a check saves its registers only on the way to the call.
#[cold]
#[inline(never)]
fn kernel_ns_out_of_line(clock: libc::clockid_t) -> u64 {
    kernel_ns(clock)
}

#[inline(always)]
pub(crate) fn kernel_ns(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is a timespec that the call may write to.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn this_ms_is_never_behind_the_kernels_at_any_offset() {
        // A table after a reboot, and one seen from a time namespace.
        for offset_ns in [0, 5_000_000, -5_000_000, 5_700_001, -5_700_001_i64] {
            let timer = Timer::new(Clock::Precise, offset_ns as u64);
            let kernel = || kernel_ns(libc::CLOCK_MONOTONIC).wrapping_add_signed(offset_ns);
            assert!([kernel(), timer.now_ns(), kernel()].is_sorted());
            let end_ns = kernel() + 30 * NS_PER_MS;
            while kernel() < end_ns {
                let (before_ns, ns, after_ns) = (kernel(), timer.this_ms_ns(), kernel());
                assert!(ns / NS_PER_MS >= before_ns / NS_PER_MS, "{before_ns} {ns}");
                assert!(ns.abs_diff(ns.clamp(before_ns, after_ns)) < NS_PER_MS >> SLACK_BITS);
            }
        }
    }
}
