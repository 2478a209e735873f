//! Where a bucket may live: two groups of one shard.
//!
//! A group is two cache lines of slots, a front and a back. The fronts fill the first half of the
//! table and the backs the second. Most buckets live in the front of their first group, so most
//! checks touch one line, and a table that is far from full touches only half of its pages.

use super::slot::{HIGH_SHIFT, Held, NOBODY, Slot};
use crate::sync::AtomicU64;

/// Slots in a line.
pub(crate) const WIDTH: usize = if cfg!(loom) { 1 } else { 4 };
/// Groups in a shard. With fewer, chance would crowd some shards before the table is at capacity.
const SHARD_GROUPS: u64 = 256;

#[repr(C, align(64))]
pub(crate) struct Line {
    pub(super) keys: [AtomicU64; WIDTH],
    pub(super) buckets: [AtomicU64; WIDTH],
}

/// How many groups hold `capacity` buckets with half of their slots to spare: whole shards, or one
/// smaller shard of a power of two.
pub(crate) fn groups_for(capacity: u64) -> u64 {
    let least = capacity.div_ceil(4) + 16;
    least
        .next_power_of_two()
        .min(least.next_multiple_of(SHARD_GROUPS))
}

impl Line {
    #[inline(always)]
    pub(super) fn slot(&self, index: usize) -> Slot<'_> {
        Slot {
            key: &self.keys[index],
            bucket: &self.buckets[index],
        }
    }

    /// A slot whose key word has this fingerprint. Only the likeliest is tried.
    #[inline(always)]
    fn find(&self, fingerprint: u64) -> Option<Held<'_>> {
        let or_last = self.match_bits(fingerprint) | 1 << (WIDTH - 1);
        self.slot(or_last.trailing_zeros() as usize)
            .held_by(fingerprint)
    }

    /// A bit for each key word that may have `fingerprint`. A branch on each would be mispredicted.
    #[cfg(not(all(target_arch = "x86_64", not(loom))))]
    #[inline(always)]
    pub(super) fn match_bits(&self, fingerprint: u64) -> u32 {
        let matches = |key: &AtomicU64| {
            key.load(std::sync::atomic::Ordering::Relaxed) >> HIGH_SHIFT == fingerprint
        };
        let keys = self.keys.iter().rev();
        keys.fold(0, |bits, key| bits * 2 + u32::from(matches(key)))
    }

    /// The same, from the upper halves of all four at once. With fewer instructions waiting for
    /// the line, the processor gets further into the caller's next work.
    #[cfg(all(target_arch = "x86_64", not(loom)))]
    #[inline(always)]
    pub(super) fn match_bits(&self, fingerprint: u64) -> u32 {
        use std::arch::x86_64::{
            _mm_castsi128_ps, _mm_cmpeq_epi32, _mm_movemask_ps, _mm_set1_epi32,
        };
        let wanted = (fingerprint << HIGH_SHIFT >> 32) as i32;
        let upper_halves;
        // SAFETY: every x86-64 has SSE2, and the key words are 32 aligned bytes. Rust has no atomic
        // vector load, so these are in assembly, where they act as a relaxed load of each word.
        unsafe {
            std::arch::asm!(
                "movaps {halves}, [{keys}]",
                "shufps {halves}, [{keys} + 16], 0xdd",
                keys = in(reg) &raw const self.keys,
                halves = out(xmm_reg) upper_halves,
                options(nostack, readonly, preserves_flags),
            );
            let equal = _mm_cmpeq_epi32(upper_halves, _mm_set1_epi32(wanted));
            _mm_movemask_ps(_mm_castsi128_ps(equal)) as u32
        }
    }

    #[inline(always)]
    fn prefetch(&self) {
        let line = std::ptr::from_ref(self);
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
}

/// The line where a bucket most likely is: the front of its first group.
#[derive(Clone, Copy)]
pub(crate) struct Front<'a> {
    line: &'a Line,
    fingerprint: u64,
}

impl<'a> Front<'a> {
    #[inline(always)]
    pub(crate) fn of(lines: &'a [Line], id: u64) -> Self {
        Self {
            line: &lines[first_group(lines, id)],
            fingerprint: fingerprint(id),
        }
    }

    #[inline(always)]
    pub(crate) fn prefetch(&self) {
        self.line.prefetch();
    }

    #[inline(always)]
    pub(crate) fn find(&self) -> Option<Held<'a>> {
        self.line.find(self.fingerprint)
    }
}

/// All the slots that one bucket may live in. Their positions are the same for every thread.
#[derive(Clone, Copy)]
pub(crate) struct Home<'a> {
    /// The first group's back and front, then the second's.
    pub(super) lines: [&'a Line; 4],
    pub(super) fingerprint: u64,
}

impl<'a> Home<'a> {
    pub(super) const SLOTS: usize = 4 * WIDTH;

    /// The fingerprint gives the second group, so two ids with one fingerprint have either both
    /// groups in common or neither.
    #[inline(always)]
    pub(crate) fn of(lines: &'a [Line], id: u64) -> Self {
        let (groups, fingerprint) = (lines.len() / 2, fingerprint(id));
        let first = first_group(lines, id);
        let second = first ^ (fingerprint & (SHARD_GROUPS.min(groups as u64) - 1)).max(1) as usize;
        let lines = [groups + first, first, groups + second, second].map(|index| &lines[index]);
        Self { lines, fingerprint }
    }

    #[inline(always)]
    pub(super) fn slot(&self, position: usize) -> Slot<'a> {
        self.lines[position / WIDTH].slot(position % WIDTH)
    }

    /// Every slot whose key word may have this fingerprint. There is seldom more than one.
    #[inline(always)]
    pub(super) fn matches(&self) -> impl Iterator<Item = (usize, Slot<'a>)> {
        let lines = self.lines.iter().rev();
        let mut rest = lines.fold(0, |bits, line| {
            bits << WIDTH | line.match_bits(self.fingerprint)
        });
        std::iter::from_fn(move || {
            let position = (rest != 0).then(|| rest.trailing_zeros() as usize)?;
            rest &= rest - 1;
            Some((position, self.slot(position)))
        })
    }

    /// Those [matches](Self::matches) that have the fingerprint when they are reached.
    #[inline(always)]
    pub(super) fn held(&self) -> impl Iterator<Item = Held<'a>> {
        self.matches()
            .filter_map(|(_, slot)| slot.held_by(self.fingerprint))
    }

    /// The first slot whose key word has this fingerprint.
    #[inline(always)]
    pub(crate) fn find(&self) -> Option<Held<'a>> {
        self.held().next()
    }

    #[inline(always)]
    pub(crate) fn prefetch(&self) {
        self.lines.iter().for_each(|line| line.prefetch());
    }

    /// A bucket that did not fit in its front line is nearly always in one of these.
    #[inline(always)]
    fn backs(&self) -> [&'a Line; 2] {
        [self.lines[0], self.lines[2]]
    }

    #[inline(always)]
    pub(crate) fn prefetch_backs(&self) {
        self.backs().iter().for_each(|line| line.prefetch());
    }

    /// [`find`](Self::find), which seldom waits for any line but the backs.
    #[inline(always)]
    pub(crate) fn find_from_backs(&self) -> Option<Held<'a>> {
        let [first, second] = self.backs();
        let is_second = second.match_bits(self.fingerprint) != 0;
        let line = std::hint::select_unpredictable(is_second, second, first);
        line.find(self.fingerprint).or_else(|| self.find())
    }
}

/// The high bits of an id choose the shard, and the first group within it.
#[inline(always)]
fn first_group(lines: &[Line], id: u64) -> usize {
    ((u128::from(id) * (lines.len() / 2) as u128) >> 64) as usize
}

/// The low 42 bits tell it from its neighbours.
#[inline(always)]
fn fingerprint(id: u64) -> u64 {
    (id & (u64::MAX >> HIGH_SHIFT)).max(NOBODY + 1)
}

#[cfg(all(test, not(loom)))]
mod tests {
    use crate::table::{Front, Home, Target};
    use crate::{Action, Clock, Limit, Limiter, Terms};

    fn limiter() -> Limiter {
        let limit = Limit::new("1/s".parse().unwrap(), 20).unwrap();
        let builder = Limiter::builder(limit).clock(Clock::Manual);
        builder.capacity(1000).build().unwrap()
    }

    /// Loom's lines are too narrow for this: one claim leaves no group less than half in use.
    #[test]
    fn a_claim_that_a_stopped_thread_named_is_finished_in_one_try_wherever_it_is() {
        for position in 0..Home::SLOTS {
            let limiter = limiter();
            let (table, era) = (limiter.table(), limiter.era_under(Terms::Default));
            let id = 1 << 20 | 1;
            let home = table.home(id);
            let claim = home.slot(position).read().vacate(home.fingerprint);
            claim.unwrap().name().unwrap();
            let step = table.insert(
                &home,
                &Target::new(id ^ era.tag, &era),
                Action::Check { cost: 1 },
                table.timer.now_ns(),
            );
            assert!(step.is_some_and(|step| step.allowed), "at {position}");
            assert_eq!(home.held().count(), 1, "at {position}");
        }
    }

    #[test]
    fn a_front_slot_that_was_released_goes_to_the_next_newcomer() {
        let limiter = limiter();
        let (table, era) = (limiter.table(), limiter.era_under(Terms::Default));
        // These all have the same four lines.
        for id in (1..=12).map(|number| number << 20 | 1) {
            assert!(table.try_elsewhere(id ^ era.tag, &era, 1, None).is_some());
            assert!(Front::of(table.lines, id).find().is_some(), "{id:x}");
            table.forget(id);
        }
    }

    /// The upper halves of these key words are those of each other, and of empty slots.
    #[test]
    fn fingerprints_that_differ_only_in_their_lowest_bits_have_a_bucket_each() {
        let limiter = limiter();
        let (table, era) = (limiter.table(), limiter.era_under(Terms::Default));
        // Ids that are 256 apart have the same four lines.
        let ids = [1, 257, 513, 769, 1 << 30 | 1, 1 << 30 | 257];
        let left = |id: u64, action| {
            let (key_hash, now_ns) = (id ^ era.tag, table.timer.now_ns());
            let in_full = || table.apply(&Target::new(key_hash, &era), action, now_ns);
            let step = match action {
                Action::Check { cost } => table.try_elsewhere(key_hash, &era, cost, None),
                _ => None,
            };
            step.unwrap_or_else(in_full).decision(&era.limit).remaining
        };
        for round in 1..=2 {
            for (cost, id) in (1..).zip(ids) {
                assert_eq!(
                    u64::from(left(id, Action::Check { cost })),
                    20 - round * cost
                );
            }
        }
        left(ids[1], Action::Reset);
        table.forget(ids[5]);
        let peeks = ids.map(|id| left(id, Action::Peek { cost: 0 }));
        assert_eq!(peeks, [18, 20, 14, 12, 10, 20]);
    }
}
