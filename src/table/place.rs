//! Giving a new bucket a slot, and only one.
//!
//! Two threads can claim different slots for one key. Each names its claim, passes a `SeqCst`
//! fence and then looks for a twin, so at least one sees the other. A committed twin wins, and
//! between two named ones the earlier position does. Only a claim that has met no winner commits.

use std::hint::select_unpredictable;
use std::sync::atomic::Ordering::{Acquire, SeqCst};

use super::home::{Home, WIDTH};
use super::slot::{NOBODY, Seen, State};
use crate::sync::fence;

/// What a look at all of a key's slots found.
pub(super) enum Survey<'a> {
    /// The key has a bucket after all, or the chosen slot is no longer what it was.
    Changed,
    /// Somebody has begun to place the key, at this position.
    Claimed(usize, Seen<'a>),
    /// This slot can be had at no loss.
    Free(usize, Seen<'a>),
    /// Every slot has a bucket that is short. This one will be full soonest, by this millisecond.
    Crowded(usize, Seen<'a>, u64),
}

/// A bucket that has been full for this long has a client that is not worth saving a slot for.
const RECENT_MS: u64 = 60_000;
const GROUP_SLOTS: usize = 2 * WIDTH;

/// How good a slot is to take, lowest first: an idle one, a full bucket by its age, a claim that
/// may be a dead process's, and last a bucket that is short. The position breaks ties.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank(u64);

impl Rank {
    const IDLE: u64 = 0;

    #[inline(always)]
    fn of(seen: &Seen<'_>, position: usize, now_ms: u64) -> Self {
        let order = match seen.state() {
            State::Bucket(word) => {
                let ms = word.full_by_ms();
                let order = ms + 2 * u64::from(ms > now_ms);
                select_unpredictable(ms + RECENT_MS < now_ms, Self::IDLE, order)
            }
            _ if seen.owner() == NOBODY => Self::IDLE,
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

/// How crowded a group is, least first, and then its best slot.
///
/// Among groups with as many slots in use, the one with fewer and older recent clients comes first.
/// That keeps the groups even in full buckets too, whose clients may all come back at once.
#[inline(always)]
fn crowding(ranks: &[Rank], now_ms: u64) -> (usize, usize, Rank, Rank) {
    let above = |order| ranks.iter().filter(|rank| rank.order() > order).count();
    let mut lowest = [Rank(u64::MAX); WIDTH];
    for mut rank in ranks.iter().copied() {
        for kept in &mut lowest {
            (*kept, rank) = (rank.min(*kept), rank.max(*kept));
        }
    }
    let in_use = above(now_ms);
    let age = if in_use == GROUP_SLOTS {
        lowest[0]
    } else {
        lowest[WIDTH - 1]
    };
    (in_use, above(Rank::IDLE), age, lowest[0])
}

impl<'a> Home<'a> {
    /// Ranks the slots of the group that starts at `first`, unless one of them is this key's.
    #[inline(always)]
    fn rank(&self, first: usize, now_ms: u64) -> Result<[Rank; GROUP_SLOTS], (usize, Seen<'a>)> {
        let mut ranks = [Rank(0); GROUP_SLOTS];
        for (line, offset) in
            [0, WIDTH].map(|offset| (self.lines[(first + offset) / WIDTH], offset))
        {
            for index in 0..WIDTH {
                let (position, seen) = (first + offset + index, line.slot(index).read());
                if seen.owner() == self.fingerprint {
                    return Err((position, seen));
                }
                ranks[offset + index] = Rank::of(&seen, position, now_ms);
            }
        }
        Ok(ranks)
    }

    /// An idle slot in the first group's front line, where a check looks first, while that group is
    /// less than half in use. Otherwise it is the best slot of the less crowded group.
    #[inline(always)]
    fn best_slot(&self, now_ms: u64) -> Result<Rank, (usize, Seen<'a>)> {
        let first = self.rank(0, now_ms)?;
        let in_front = first[WIDTH..]
            .iter()
            .fold(Rank(u64::MAX), |best, &rank| best.min(rank));
        let in_use = first.iter().filter(|rank| rank.order() > now_ms).count();
        if in_front.order() == Rank::IDLE && in_use < WIDTH {
            // Taking it costs nobody anything, and `secure` finds a twin in the second group.
            return Ok(in_front);
        }
        let second = self.rank(GROUP_SLOTS, now_ms)?;
        Ok(crowding(&first, now_ms).min(crowding(&second, now_ms)).3)
    }

    /// Looks for a slot to give this key.
    #[inline]
    pub(super) fn survey(&self, now_ms: u64) -> Survey<'a> {
        let best = match self.best_slot(now_ms) {
            Ok(best) => best,
            Err((position, seen)) => {
                return match seen.state() {
                    State::Bucket(_) => Survey::Changed,
                    State::Claim | State::Named => Survey::Claimed(position, seen),
                };
            }
        };
        let (position, seen) = (best.position(), self.slot(best.position()).read());
        if seen.owner() == self.fingerprint || Rank::of(&seen, position, now_ms) != best {
            return Survey::Changed;
        }
        match seen.state() {
            State::Bucket(word) if word.full_by_ms() > now_ms => {
                Survey::Crowded(position, seen, word.full_by_ms())
            }
            _ => Survey::Free(position, seen),
        }
    }

    /// Names the claim at `position`, and returns it if it may now be committed.
    #[inline]
    pub(super) fn secure(&self, position: usize, claim: Seen<'a>) -> Option<Seen<'a>> {
        let named = claim.name()?;
        // Pairs with itself in the thread that names a twin.
        fence(SeqCst);
        for (other, slot) in self.matches().filter(|&(other, _)| other != position) {
            loop {
                let twin = slot.read();
                match twin.state() {
                    _ if twin.owner() != self.fingerprint => break,
                    // It has yet to be named, and whoever does that will see ours.
                    State::Claim => break,
                    // Read again, whether that worked or the twin has committed.
                    State::Named if other > position => _ = twin.release(),
                    State::Named | State::Bucket(_) => {
                        named.release();
                        return None;
                    }
                }
            }
        }
        // If a twin was reclaimed meanwhile, the clock must be read after its reclaimer read it.
        fence(Acquire);
        Some(named)
    }
}
