//! A slot: two words, and the three swaps that hand it from one key to another.
//!
//! ```text
//! key word     [ fingerprint: 42 | 0 | generation: 21 ]
//! bucket word  [ full at, ms: 42 | 0 | and ticks: 21  ]  XOR a mask made from the key word
//!     or claim [ fingerprint: 42 | 1 | generation: 21 ]  the key word that is coming
//!
//!                   vacate            name           commit
//! Bucket(old key) ─────────► Claim ─────────► Named ─────────► Bucket(new key)
//!                              ▲                │
//!                              └─── vacate ─────┘   (a claim can be vacated too)
//! ```
//!
//! Any thread may make the next swap, so a thread that stops between two holds nobody up. Each
//! vacate raises the generation, so a swap that was prepared for an earlier owner fails.
//!
//! A debit racing a reclaim: A loads key K's full bucket and stalls. B vacates, names and commits
//! the slot for L, and L's bucket happens to be full at the very tick that K's was. The two words
//! still differ, by their masks, so A's swap fails; A sees the new key word and looks K up again.
//!
//! Every swap is `AcqRel` and every load that is acted on is `Acquire`: whoever sees a bucket also
//! sees the key word that was named before it.

use std::hint::select_unpredictable;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crate::Limit;
use crate::cell::Cell;
use crate::limit::TICK_BITS;
use crate::sync::AtomicU64;

const CLAIMED: u64 = 1 << TICK_BITS;
const LOW_BITS: u64 = CLAIMED - 1;
pub(super) const HIGH_SHIFT: u32 = TICK_BITS + 1;
/// The fingerprint of a slot that no key has.
pub(super) const NOBODY: u64 = 0;

/// A bucket as it is stored. Words sort by when they are full, to the millisecond, whatever
/// their limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Word(pub(super) u64);

impl Word {
    /// It wraps only for a time from a damaged word, which can lie past the end of time.
    #[inline(always)]
    fn pack(limit: &Limit, full_at: u64) -> Self {
        Self(full_at.wrapping_add(limit.split(full_at).0 * Self::gap(limit)))
    }

    #[inline(always)]
    fn full_at(self, limit: &Limit) -> u64 {
        self.0 - (self.0 >> HIGH_SHIFT) * Self::gap(limit)
    }

    /// How many values the low bits skip in each millisecond. Adding it for each puts the
    /// milliseconds in the high bits and leaves the ticks in the low ones.
    #[inline(always)]
    fn gap(limit: &Limit) -> u64 {
        (1 << HIGH_SHIFT) - u64::from(limit.ticks_per_ms)
    }

    /// The last word that is full at the start of `ms`.
    #[inline(always)]
    pub(super) fn at_ms(ms: u64) -> Self {
        Self(ms << HIGH_SHIFT)
    }

    /// The first millisecond at whose start the bucket is full.
    #[inline(always)]
    pub(super) fn full_by_ms(self) -> u64 {
        (self.0 >> HIGH_SHIFT) + u64::from(self.0 & LOW_BITS != 0)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Slot<'a> {
    pub(super) key: &'a AtomicU64,
    pub(super) bucket: &'a AtomicU64,
}

/// Both words of a slot, as they were at one moment.
#[derive(Clone, Copy)]
pub(super) struct Seen<'a> {
    slot: Slot<'a>,
    key: u64,
    bucket: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Bucket(Word),
    Claim,
    Named,
}

impl<'a> Slot<'a> {
    #[inline(always)]
    pub(super) fn read(self) -> Seen<'a> {
        let mut key = self.key.load(Acquire);
        loop {
            let bucket = self.bucket.load(Acquire);
            let key_after = self.key.load(Acquire);
            if key_after == key {
                return Seen {
                    slot: self,
                    key,
                    bucket,
                };
            }
            key = key_after;
        }
    }

    /// The bucket's word, or zero for a slot that was released. Any other claim, or a race, makes it
    /// anything at all.
    #[inline(always)]
    pub(super) fn guess(self) -> Word {
        let bucket = self.bucket.load(Relaxed);
        let word = bucket ^ mask(self.key.load(Relaxed));
        Word(select_unpredictable(
            bucket >> HIGH_SHIFT == NOBODY,
            0,
            word,
        ))
    }

    /// The slot as the home of `fingerprint`, if its key word says so.
    #[inline(always)]
    pub(super) fn held_by(self, fingerprint: u64) -> Option<Held<'a>> {
        let key = self.key.load(Acquire);
        (key >> HIGH_SHIFT == fingerprint).then_some(Held { slot: self, key })
    }
}

impl<'a> Seen<'a> {
    #[inline(always)]
    pub(super) fn state(&self) -> State {
        if self.bucket & CLAIMED == 0 {
            State::Bucket(Word(self.bucket ^ mask(self.key)))
        } else if self.owner_key() == self.key {
            State::Named
        } else {
            State::Claim
        }
    }

    /// The fingerprint that has the slot, or has claimed it.
    #[inline(always)]
    pub(super) fn owner(&self) -> u64 {
        self.owner_key() >> HIGH_SHIFT
    }

    #[inline(always)]
    fn owner_key(&self) -> u64 {
        if self.bucket & CLAIMED == 0 {
            self.key
        } else {
            self.bucket & !CLAIMED
        }
    }

    /// Claims the slot for `fingerprint`, unless it has changed.
    #[inline]
    pub(super) fn vacate(self, fingerprint: u64) -> Option<Self> {
        let generation = self.owner_key().wrapping_add(1) & LOW_BITS;
        let claim = fingerprint << HIGH_SHIFT | CLAIMED | generation;
        swap(self.slot.bucket, self.bucket, claim).then_some(Self {
            bucket: claim,
            ..self
        })
    }

    /// Puts a claim's key in the key word, unless the key word has changed.
    #[inline]
    pub(super) fn name(self) -> Option<Self> {
        let key = self.owner_key();
        (key == self.key || swap(self.slot.key, self.key, key)).then_some(Self { key, ..self })
    }

    /// Turns a named claim into a bucket, unless it has changed.
    #[inline]
    pub(super) fn commit(self, limit: &Limit, full_at: u64) -> bool {
        Held {
            slot: self.slot,
            key: self.key,
        }
        .replace(limit, self.bucket, full_at)
    }

    /// Leaves the slot to nobody, unless it has changed.
    pub(super) fn release(self) -> bool {
        self.vacate(NOBODY).map(Self::name).is_some()
    }
}

/// A slot for as long as its key word stays the same.
#[derive(Clone, Copy)]
pub(crate) struct Held<'a> {
    slot: Slot<'a>,
    key: u64,
}

impl Cell for Held<'_> {
    #[inline(always)]
    fn load(&self, limit: &Limit) -> Option<(u64, u64)> {
        let bucket = self.slot.bucket.load(Acquire);
        let still_held = bucket & CLAIMED == 0 && self.slot.key.load(Acquire) == self.key;
        still_held.then(|| (bucket, Word(bucket ^ mask(self.key)).full_at(limit)))
    }

    #[inline(always)]
    fn replace(&self, limit: &Limit, seen: u64, full_at: u64) -> bool {
        swap(
            self.slot.bucket,
            seen,
            Word::pack(limit, full_at).0 ^ mask(self.key),
        )
    }
}

/// Zero for a fresh slot, so that zeroed memory is an empty table.
#[inline(always)]
fn mask(key: u64) -> u64 {
    key.wrapping_mul(0x9e37_79b9_7f4a_7c15) & !CLAIMED
}

#[inline(always)]
fn swap(word: &AtomicU64, old: u64, new: u64) -> bool {
    word.compare_exchange(old, new, AcqRel, Relaxed).is_ok()
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::Action;
    use crate::bucket::step;

    #[test]
    fn no_action_on_a_damaged_word_overflows_or_writes_a_claim() {
        let (tokens, cost, max_wait_ns) = (1, 1, u64::MAX);
        let actions = [
            Action::Check { cost },
            Action::Reserve { cost, max_wait_ns },
            Action::TakeUpTo { tokens },
            Action::Charge { tokens },
            Action::Refund { tokens },
            Action::Reset,
        ];
        for rate in ["1/day", "7/s", "1000000/s", "1000000000/s"] {
            let limit = Limit::new(rate.parse().unwrap(), 5).unwrap();
            for word in [!CLAIMED, !0 << HIGH_SHIFT, LOW_BITS].map(Word) {
                for action in actions {
                    let step = step(&limit, action, word.full_at(&limit), 1);
                    assert!(step.decision(&limit).remaining <= 5);
                    let written = step.write.map(|full_at| Word::pack(&limit, full_at));
                    assert!(written.is_none_or(|word| word.0 & CLAIMED == 0));
                }
            }
        }
    }
}
