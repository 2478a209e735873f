//! A shared table's time, which goes on across reboots and time namespaces.
//!
//! It is the host's monotonic clock plus an offset. That clock starts again at a reboot, so the
//! first to open the table afterwards moves the offset by the wall-clock time that has passed.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use siphasher::sip::SipHasher13;

use crate::MAX_TIME_NS;
use crate::clock::kernel_ns;
use crate::hash::mix;
use crate::limit::NS_PER_MS;

const CHECK_BITS: u32 = 20;

/// A signed number with a check of its own, so that one store changes both.
#[repr(transparent)]
struct Sealed(AtomicU64);

impl Sealed {
    fn seal(value: i64) -> u64 {
        let high = (value as u64) << CHECK_BITS;
        high | mix(!high) >> (64 - CHECK_BITS)
    }

    fn set(&self, value: i64) {
        self.0.store(Self::seal(value), Release);
    }

    fn get(&self) -> i64 {
        self.0.load(Acquire) as i64 >> CHECK_BITS
    }

    fn is_intact(&self) -> bool {
        let word = self.0.load(Acquire);
        word == Self::seal(word as i64 >> CHECK_BITS)
    }
}

#[repr(C)]
pub(super) struct Anchor {
    /// A hash of the identity of the boot that `offset_ms` is for.
    boot: Sealed,
    /// The table's time less the host's monotonic time.
    offset_ms: Sealed,
    /// The wall-clock time less the table's time, when the table was last opened.
    wall_origin_ms: Sealed,
    /// The table's time when it was last opened.
    opened_ms: Sealed,
}

impl Anchor {
    pub(super) fn start(&self) {
        self.offset_ms.set(0);
        self.note_opening();
        self.boot.set(this_boot());
    }

    pub(super) fn is_intact(&self) -> bool {
        let Self {
            boot,
            offset_ms,
            wall_origin_ms,
            opened_ms,
        } = self;
        [boot, offset_ms, wall_origin_ms, opened_ms]
            .iter()
            .all(|word| word.is_intact())
    }

    /// Whether the offset looks to be from another boot. A container that shows a boot identity
    /// of its own looks so too, so the offset may be moved only while nobody has the table open.
    pub(super) fn is_stale(&self) -> bool {
        let opened_ms = self.opened_ms.get();
        self.boot.get() != this_boot() || self.now_ms() < opened_ms
    }

    /// Moves the offset to this boot. Time never goes back before the last opening, even if the
    /// wall clock has.
    pub(super) fn move_to_this_boot(&self) {
        let now_ms = (wall_ms() - self.wall_origin_ms.get()).max(self.opened_ms.get());
        self.offset_ms.set(now_ms - host_ms());
        self.boot.set(this_boot());
    }

    pub(super) fn note_opening(&self) {
        let now_ms = self.now_ms();
        self.wall_origin_ms.set(wall_ms() - now_ms);
        self.opened_ms.set(now_ms);
    }

    /// What to add, wrapping, to this process's monotonic clock, unless that gives no valid time.
    pub(super) fn offset_ns(&self) -> Option<u64> {
        let offset_ns = self.offset_ms.get().wrapping_mul(NS_PER_MS as i64);
        let in_range = (0..(MAX_TIME_NS / NS_PER_MS) as i64).contains(&self.now_ms());
        in_range.then(|| offset_ns.wrapping_sub(namespace_offset_ns()) as u64)
    }

    fn now_ms(&self) -> i64 {
        host_ms() + self.offset_ms.get()
    }
}

fn host_ms() -> i64 {
    (kernel_ns(libc::CLOCK_MONOTONIC) as i64 - namespace_offset_ns()) / NS_PER_MS as i64
}

fn wall_ms() -> i64 {
    (kernel_ns(libc::CLOCK_REALTIME) / NS_PER_MS) as i64
}

/// How far this process's time namespace is ahead of the host. A kernel without time namespaces
/// has no such file.
fn namespace_offset_ns() -> i64 {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let line = offsets
        .lines()
        .find_map(|line| line.strip_prefix("monotonic"))
        .unwrap_or_default();
    let seconds_and_ns = line
        .split_whitespace()
        .filter_map(|number| number.parse::<i64>().ok());
    seconds_and_ns.fold(0, |sum, number| sum * 1_000_000_000 + number)
}

fn this_boot() -> i64 {
    let id = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    SipHasher13::new().hash(&id) as i64 >> CHECK_BITS
}
