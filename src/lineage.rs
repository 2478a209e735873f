//! Carrying spent tokens over a change of limit.
//!
//! A word is only ever read under the limit that wrote it: re-reading one word under each limit
//! that comes along would mint tokens when two limits alternate. So a new limit has new buckets.
//! For as long as it matters, one that is missing starts, as of the change, with what the old one
//! was short.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;

use crate::Limit;
use crate::bucket::carry_over;
use crate::hash::mix;

/// How many limits are remembered, the current one included.
pub(crate) const MAX_ERAS: usize = 8;

/// [`Start::unless_from`] where every word was written with what is carried over in it.
const EVERY_WORD: u64 = 1;
/// The same where any word may be left from before the change.
const NO_WORD: u64 = u64::MAX;

/// A tag that no era in this process has had.
fn unused_tag(limit: &Limit) -> u64 {
    static TAGS_MADE: AtomicU64 = AtomicU64::new(1);
    mix(limit.id.wrapping_add(TAGS_MADE.fetch_add(1, Relaxed)))
}

/// Who else may have buckets under a limit that is coming into force.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sharing {
    /// Nobody.
    None,
    /// This limiter, which has used the limit before.
    Earlier,
    /// Other limiters and processes.
    Others,
}

/// A limit, and the time from which it was in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Era {
    pub(crate) limit: Limit,
    /// Goes into the identity of this era's buckets.
    pub(crate) tag: u64,
    pub(crate) since_ns: u64,
    /// After this, whatever was carried into this era has refilled.
    pub(crate) carry_until_ns: u64,
    /// [`Start::unless_from`] for this era's buckets.
    pub(crate) carried_from: u64,
}

impl Era {
    pub(crate) const WORDS: usize = Limit::WORDS + 4;

    /// A limit that replaced none.
    #[inline]
    pub(crate) fn first(limit: Limit) -> Self {
        Self {
            limit,
            tag: limit.id,
            since_ns: 0,
            carry_until_ns: 0,
            carried_from: 0,
        }
    }

    /// Whether the old limit's buckets can be forgotten once their debts have moved here.
    pub(crate) fn replaces_sources(&self) -> bool {
        matches!(self.carried_from, EVERY_WORD | NO_WORD)
    }

    pub(crate) fn to_words(self) -> [u64; Self::WORDS] {
        let [a, b, c, d] = self.limit.to_words();
        [
            a,
            b,
            c,
            d,
            self.tag,
            self.since_ns,
            self.carry_until_ns,
            self.carried_from,
        ]
    }

    #[inline]
    pub(crate) fn from_words(words: [u64; Self::WORDS]) -> Self {
        let [a, b, c, d, tag, since_ns, carry_until_ns, carried_from] = words;
        Self {
            limit: Limit::from_words([a, b, c, d]),
            tag,
            since_ns,
            carry_until_ns,
            carried_from,
        }
    }
}

/// Where a bucket starts that has not been written since its limit came into force.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Start {
    pub(crate) full_at: u64,
    /// A stored `full_at` from this tick on already includes what was carried over.
    pub(crate) unless_from: u64,
}

impl Start {
    /// The `full_at` that counts, given the stored one (zero if there is none).
    #[inline]
    pub(crate) fn raise(&self, stored: u64) -> u64 {
        if stored < self.unless_from {
            stored.max(self.full_at)
        } else {
            stored
        }
    }
}

/// A limit together with those that it lately replaced, so that spent tokens carry over.
///
/// [`Limiter::set_limit`](crate::Limiter::set_limit) keeps one for the limiter's own limit. For
/// other limits that change, keep one each and pass it in [`Terms`](crate::Terms).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lineage {
    /// Newest first, and never empty.
    pub(crate) eras: ArrayVec<Era, MAX_ERAS>,
}

impl Lineage {
    /// A limit that replaces none.
    pub fn new(limit: Limit) -> Self {
        Self {
            eras: [Era::first(limit)].into_iter().collect(),
        }
    }

    /// The limit in force.
    #[inline]
    pub fn limit(&self) -> &Limit {
        &self.current().limit
    }

    #[inline]
    pub(crate) fn current(&self) -> &Era {
        &self.eras[0]
    }

    /// This lineage with `limit` in force from `now_ns`.
    ///
    /// Buckets that nobody else uses can be told from those of an earlier spell under the same
    /// limit. Otherwise they must be the ones that a process with no history would use, and a key
    /// that has both keeps the larger debt.
    pub(crate) fn then(&self, limit: Limit, now_ns: u64, sharing: Sharing) -> Self {
        if limit == *self.limit() {
            return self.clone();
        }
        let came_back = self.eras.iter().any(|era| era.limit == limit);
        // A word that is left from an earlier spell, or from a limit given per call, is raised to
        // what is carried over. A shared store does that only where it must, because it would undo
        // a reset made by a process that knows nothing of the old limit.
        let (tag, carried_from) = match (sharing, came_back) {
            (Sharing::Others, false) => (limit.id, limit.tick_at(now_ns)),
            (Sharing::Others, true) | (Sharing::Earlier, false) => (limit.id, NO_WORD),
            (Sharing::None, false) => (limit.id, EVERY_WORD),
            (_, true) => (unused_tag(&limit), EVERY_WORD),
        };
        let carry_until_ns = now_ns + limit.ns_for(limit.burst_ticks());
        let era = Era {
            limit,
            tag,
            since_ns: now_ns,
            carry_until_ns,
            carried_from,
        };
        Self {
            eras: [era]
                .iter()
                .chain(&self.eras)
                .copied()
                .take(MAX_ERAS)
                .collect(),
        }
    }

    /// This lineage as it was during `era`.
    pub(crate) fn up_to(&self, era: &Era) -> Self {
        let earlier = self.eras.iter().skip_while(|other| *other != era).skip(1);
        Self {
            eras: [era].into_iter().chain(earlier).copied().collect(),
        }
    }

    /// The earlier eras whose buckets can still matter at `now_ns`, newest first.
    pub(crate) fn sources(&self, now_ns: u64) -> impl Iterator<Item = &Era> {
        let needed_until = |index: usize| match index {
            0 => now_ns,
            _ => self.eras[index - 1].since_ns,
        };
        let matter = (0..self.eras.len() - 1)
            .take_while(|&index| needed_until(index) < self.eras[index].carry_until_ns)
            .count();
        // A limit that came back has one set of buckets, which belongs to its latest era.
        (1..=matter)
            .filter(|&index| {
                self.eras[..index]
                    .iter()
                    .all(|era| era.tag != self.eras[index].tag)
            })
            .map(|index| &self.eras[index])
    }

    /// Where one key's bucket starts, if anything is still carried over at `now_ns`. `stored` gives
    /// that key's `full_at` in each of the [sources](Self::sources), or zero.
    pub(crate) fn start(&self, now_ns: u64, mut stored: impl FnMut(&Era) -> u64) -> Option<Start> {
        let mut chain: ArrayVec<&Era, MAX_ERAS> = self.sources(now_ns).collect();
        chain.insert(0, self.current());
        let mut start = Start {
            full_at: 0,
            unless_from: 0,
        };
        for &[new, old] in chain.array_windows().rev() {
            let full_at = start.raise(stored(old));
            start = Start {
                full_at: carry_over(&old.limit, full_at, &new.limit, new.since_ns),
                unless_from: match new.carried_from {
                    // Since it was replaced, a call may have given that limit and carried nothing.
                    EVERY_WORD if new != self.current() => NO_WORD,
                    carried_from => carried_from,
                },
            };
        }
        (start.full_at > self.limit().tick_at(now_ns)).then_some(start)
    }
}
