//! Giving a new bucket a slot, and only one.
//!
//! Two threads can claim different slots for one key. Each names its claim, passes a `SeqCst`
//! fence and then looks for a twin, so at least one sees the other. A committed twin wins, and
//! between two named ones the earlier position does. Only a claim that has met no winner commits.

use std::hint::select_unpredictable;
use std::sync::atomic::Ordering::{Acquire, SeqCst};

use super::home::{Home, WIDTH};
use super::slot::{NOBODY, Seen, State, Word};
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

/// A bucket that was full by this millisecond is idle.
#[inline(always)]
fn idle_by_ms(now_ms: u64) -> u64 {
    now_ms.saturating_sub(RECENT_MS + 1)
}

/// How good a slot is to take, lowest first: an idle one, a full bucket by its age, a claim that
/// may be a dead process's, and last a bucket that is short. The position breaks ties.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank(u64);

impl Rank {
    const IDLE: u64 = 0;

    /// Of a bucket that is full by `ms`. It leaves room for claims before the next.
    #[inline(always)]
    fn order_of(ms: u64) -> u64 {
        4 * ms
    }

    #[inline(always)]
    fn of(seen: &Seen<'_>, position: usize, now_ms: u64) -> Self {
        let order = match seen.state() {
            State::Bucket(word) => {
                let ms = word.full_by_ms();
                let is_idle = ms <= idle_by_ms(now_ms);
                select_unpredictable(is_idle, Self::IDLE, Self::order_of(ms))
            }
            _ if seen.owner() == NOBODY => Self::IDLE,
            State::Claim => Self::order_of(now_ms) + 1,
            State::Named => Self::order_of(now_ms) + 2,
        };
        Self(order * Home::SLOTS as u64 + position as u64)
    }

    #[inline(always)]
    fn last_of(order: u64) -> Self {
        Self((order + 1) * Home::SLOTS as u64 - 1)
    }

    #[inline(always)]
    fn position(self) -> usize {
        self.0 as usize % Home::SLOTS
    }
}

/// The ranks of one group's slots.
struct Group([Rank; GROUP_SLOTS]);

impl Group {
    #[inline(always)]
    fn count_above(&self, order: u64) -> usize {
        let last = Rank::last_of(order);
        self.0.iter().filter(|&&rank| rank > last).count()
    }

    #[inline(always)]
    fn in_use(&self, now_ms: u64) -> usize {
        self.count_above(Rank::order_of(now_ms))
    }

    /// How many slots are in use, and how many have been lately.
    #[inline(always)]
    fn load(&self, now_ms: u64) -> (usize, usize) {
        (self.in_use(now_ms), self.count_above(Rank::IDLE))
    }

    /// Of two groups with one load, the one with older recent clients is the less crowded. That
    /// keeps the groups even in full buckets too, whose clients may all come back at once.
    fn age(&self, in_use: usize) -> Rank {
        if in_use == GROUP_SLOTS {
            return best_of(&self.0);
        }
        let mut lowest = [Rank(u64::MAX); WIDTH];
        for mut rank in self.0 {
            for kept in &mut lowest {
                (*kept, rank) = (rank.min(*kept), rank.max(*kept));
            }
        }
        lowest[WIDTH - 1]
    }
}

#[inline(always)]
fn best_of(ranks: &[Rank]) -> Rank {
    ranks.iter().copied().fold(Rank(u64::MAX), Rank::min)
}

impl<'a> Home<'a> {
    /// Ranks the slots of the group that starts at `first`, or gives the position of one that is
    /// this key's. A group that was returned would be copied, which stalls on its fresh stores.
    #[inline(always)]
    fn rank(&self, first: usize, now_ms: u64, group: &mut Group) -> Result<(), usize> {
        for offset in [0, WIDTH] {
            let line = self.lines[(first + offset) / WIDTH];
            for index in 0..WIDTH {
                let (position, seen) = (first + offset + index, line.slot(index).read());
                if seen.owner() == self.fingerprint {
                    return Err(position);
                }
                group.0[offset + index] = Rank::of(&seen, position, now_ms);
            }
        }
        Ok(())
    }

    /// An idle slot in the first group's front line, where a check looks first, while that group is
    /// less than half in use. Taking it costs nobody anything, and `secure` finds a twin in the
    /// second group, so only that slot needs a proper reading.
    #[inline(always)]
    fn idle_in_front(&self, now_ms: u64) -> Option<Survey<'a>> {
        let (full, idle) = (Word::at_ms(now_ms), Word::at_ms(idle_by_ms(now_ms)));
        let (mut in_use, mut chosen) = (0, WIDTH);
        for position in (0..GROUP_SLOTS).rev() {
            let word = self.slot(position).guess();
            in_use += usize::from(word > full);
            chosen = select_unpredictable(position >= WIDTH && word <= idle, position, chosen);
        }
        let [back, front, ..] = self.lines;
        let seen = front.slot(chosen % WIDTH).read();
        let is_idle = Rank::of(&seen, chosen, now_ms) <= Rank::last_of(Rank::IDLE);
        // A twin that is named here has to be helped, in case its thread has stopped.
        let twins = back.match_bits(self.fingerprint) | front.match_bits(self.fingerprint);
        (is_idle && in_use < WIDTH && twins == 0).then_some(Survey::Free(chosen, seen))
    }

    /// The best slot of the less crowded group. Inlined, it would slow down the usual case.
    #[inline(never)]
    fn best_slot(&self, now_ms: u64) -> Result<Rank, usize> {
        let [first, second] = &mut [const { Group([Rank(0); GROUP_SLOTS]) }; 2];
        self.rank(0, now_ms, first)?;
        self.rank(GROUP_SLOTS, now_ms, second)?;
        let (load, other_load) = (first.load(now_ms), second.load(now_ms));
        let is_first = if load == other_load {
            // Groups that are half idle have the same age.
            load.1 <= WIDTH || first.age(load.0) < second.age(load.0)
        } else {
            load < other_load
        };
        Ok(select_unpredictable(
            is_first,
            best_of(&first.0),
            best_of(&second.0),
        ))
    }

    /// Looks for a slot to give this key.
    #[inline(always)]
    pub(super) fn survey(&self, now_ms: u64) -> Survey<'a> {
        if let Some(free) = self.idle_in_front(now_ms) {
            return free;
        }
        let best = self.best_slot(now_ms);
        let position = best.map_or_else(|own| own, Rank::position);
        let seen = self.slot(position).read();
        if seen.owner() == self.fingerprint {
            return match seen.state() {
                State::Bucket(_) => Survey::Changed,
                State::Claim | State::Named => Survey::Claimed(position, seen),
            };
        }
        if best != Ok(Rank::of(&seen, position, now_ms)) {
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
    #[inline(always)]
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
