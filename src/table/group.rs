//! Where a bucket may live: two groups of one shard.

use std::sync::atomic::Ordering::Relaxed;

use super::slot::{HIGH_SHIFT, Held, NOBODY, Slot};
use crate::sync::AtomicU64;

/// Slots in a group.
pub(crate) const WIDTH: usize = if cfg!(loom) { 2 } else { 8 };
/// Groups in a shard. With fewer, chance would crowd some shards before the table is at capacity.
const SHARD_GROUPS: u64 = 256;

/// Key words on one cache line, which checks only read, and their buckets on the next.
#[repr(C, align(128))]
pub(crate) struct Group {
    pub(super) keys: [AtomicU64; WIDTH],
    pub(super) buckets: [AtomicU64; WIDTH],
}

impl Group {
    /// How many groups hold `capacity` buckets with half of their slots to spare: whole shards,
    /// or one smaller shard of a power of two.
    pub(crate) fn count_for(capacity: u64) -> u64 {
        let least = capacity.div_ceil(4) + 16;
        least
            .next_power_of_two()
            .min(least.next_multiple_of(SHARD_GROUPS))
    }

    #[inline(always)]
    pub(super) fn slot(&self, index: usize) -> Slot<'_> {
        Slot {
            key: &self.keys[index],
            bucket: &self.buckets[index],
        }
    }
}

/// The slots that one bucket may live in. Their order is the same for every thread.
#[derive(Clone, Copy)]
pub(crate) struct Home<'a> {
    pub(super) groups: [&'a Group; 2],
    pub(super) fingerprint: u64,
}

impl<'a> Home<'a> {
    pub(super) const SLOTS: usize = 2 * WIDTH;

    /// The high bits of `id` choose the shard and the first group, and the low 42 are the
    /// fingerprint. That also gives the second group, so two ids with one fingerprint have either
    /// both groups in common or neither.
    #[inline(always)]
    pub(crate) fn of(groups: &'a [Group], id: u64) -> Self {
        let count = groups.len() as u64;
        let fingerprint = (id & (u64::MAX >> HIGH_SHIFT)).max(NOBODY + 1);
        let first = ((u128::from(id) * u128::from(count)) >> 64) as u64;
        let second = first ^ (fingerprint & (count.min(SHARD_GROUPS) - 1)).max(1);
        Self {
            groups: [&groups[first as usize], &groups[second as usize]],
            fingerprint,
        }
    }

    #[inline(always)]
    pub(super) fn slot(&self, position: usize) -> Slot<'a> {
        let [first, second] = self.groups;
        std::hint::select_unpredictable(position < WIDTH, first, second).slot(position % WIDTH)
    }

    /// Every slot whose key word has this fingerprint. There is seldom more than one.
    #[inline(always)]
    pub(super) fn matches(&self) -> impl Iterator<Item = (usize, Slot<'a>)> {
        let mut rest = self.match_bits();
        std::iter::from_fn(move || {
            let position = (rest != 0).then(|| rest.trailing_zeros() as usize)?;
            rest &= rest - 1;
            Some((position, self.slot(position)))
        })
    }

    /// The first slot whose key word has this fingerprint.
    #[inline(always)]
    pub(super) fn first_match(&self) -> Option<Held<'a>> {
        self.matches().next()?.1.held_by(self.fingerprint)
    }

    /// Compares every key word, since a branch on where the key is would be mispredicted.
    #[inline(always)]
    fn match_bits(&self) -> u32 {
        let mut bits = 0;
        for group in self.groups.iter().rev() {
            for key in group.keys.iter().rev() {
                bits = bits * 2 + u32::from(key.load(Relaxed) >> HIGH_SHIFT == self.fingerprint);
            }
        }
        bits
    }

    /// Starts fetching all four cache lines, so that reading the clock hides the wait.
    #[inline(always)]
    pub(crate) fn prefetch(&self) {
        for group in self.groups {
            prefetch(&group.keys);
            prefetch(&group.buckets);
        }
    }
}

#[inline(always)]
fn prefetch<T>(line: &T) {
    let line = std::ptr::from_ref(line);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes no memory, and every x86-64 has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(line.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch changes no memory and no register.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
    }
}
