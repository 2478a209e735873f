//! Giving a new bucket a slot, and only one.
//!
//! Two threads can claim different slots for one key. Each names its claim, passes a `SeqCst`
//! fence and then looks for a twin, so at least one sees the other. A committed twin wins, and
//! between two named ones the earlier position does. Only a claim that has met no winner commits.

use std::sync::atomic::Ordering::{Acquire, SeqCst};

use super::group::{Home, WIDTH};
use super::slot::{NOBODY, Seen, State};
use crate::sync::fence;

/// What a look at all of a key's slots found.
pub(super) enum Survey<'a> {
    /// The key has a bucket after all.
    Present,
    /// Somebody has begun to place the key, at this position.
    Claimed(usize, Seen<'a>),
    /// This slot can be had at no loss.
    Free(usize, Seen<'a>),
    /// Every slot has a bucket that is short. This one will be full soonest, by this millisecond.
    Crowded(usize, Seen<'a>, u64),
}

/// How good a slot is to take, lowest first: a full bucket by its age, then a claim that may be a
/// dead process's, and last a bucket that is short. The position makes each rank distinct.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank(u64);

impl Rank {
    #[inline(always)]
    fn of(seen: &Seen<'_>, position: usize, now_ms: u64) -> Self {
        let order = match seen.state() {
            State::Bucket(word) => {
                let full_by_ms = word.full_by_ms();
                full_by_ms + 2 * u64::from(full_by_ms > now_ms)
            }
            _ if seen.owner() == NOBODY => 0,
            State::Claim => now_ms + 1,
            State::Named => now_ms + 2,
        };
        Self(order * Home::SLOTS as u64 + position as u64)
    }

    #[inline(always)]
    fn order(self) -> u64 {
        self.0 / Home::SLOTS as u64
    }

    #[inline(always)]
    fn position(self) -> usize {
        self.0 as usize % Home::SLOTS
    }
}

impl<'a> Home<'a> {
    /// Chooses the group with fewer buckets in use, and there the slot that has been full longest.
    ///
    /// On a tie it is the group whose middle bucket is older. That keeps the groups even in full
    /// buckets too, whose clients may all come back at once.
    #[inline]
    pub(super) fn survey(&self, now_ms: u64) -> Survey<'a> {
        let mut sides = [(0, [Rank(u64::MAX); WIDTH / 2]); 2];
        let mut all = [None; Self::SLOTS];
        for (side, (in_use, lowest)) in sides.iter_mut().enumerate() {
            for index in 0..WIDTH {
                let position = side * WIDTH + index;
                let seen = self.groups[side].slot(index).read();
                if seen.owner() == self.fingerprint {
                    return match seen.state() {
                        State::Bucket(_) => Survey::Present,
                        State::Claim | State::Named => Survey::Claimed(position, seen),
                    };
                }
                all[position] = Some(seen);
                let mut rank = Rank::of(&seen, position, now_ms);
                *in_use += u32::from(rank.order() > now_ms);
                for kept in lowest.iter_mut() {
                    (*kept, rank) = (rank.min(*kept), rank.max(*kept));
                }
            }
        }
        let [first, second] = sides.map(|(in_use, lowest)| {
            let tie_break = if in_use as usize == WIDTH {
                0
            } else {
                WIDTH / 2 - 1
            };
            (in_use, lowest[tie_break], lowest[0])
        });
        let (_, _, best) = first.min(second);
        let seen = all[best.position()].expect("every slot was read");
        match seen.state() {
            State::Bucket(word) if word.full_by_ms() > now_ms => {
                Survey::Crowded(best.position(), seen, word.full_by_ms())
            }
            _ => Survey::Free(best.position(), seen),
        }
    }

    /// Names the claim at `position`, and returns it if it may now be committed.
    #[inline]
    pub(super) fn secure(&self, position: usize, claim: Seen<'a>) -> Option<Seen<'a>> {
        let named = claim.name()?;
        // Pairs with itself in the thread that names a twin.
        fence(SeqCst);
        for (other, slot) in self.matches().filter(|&(other, _)| other != position) {
            let twin = slot.read();
            if twin.owner() != self.fingerprint {
                continue;
            }
            match twin.state() {
                // It has yet to be named, and whoever does that will see ours.
                State::Claim => {}
                State::Named if other > position => {
                    if !twin.release() {
                        return None;
                    }
                }
                State::Named | State::Bucket(_) => {
                    named.release();
                    return None;
                }
            }
        }
        // If a twin was reclaimed meanwhile, the clock must be read after its reclaimer read it.
        fence(Acquire);
        Some(named)
    }
}
