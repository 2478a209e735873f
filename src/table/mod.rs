//! The table of buckets: lock-free, fixed in size, and indifferent to whose memory it is in.
//!
//! Keys are not stored, only fingerprints. A full bucket is the same as no bucket, so its slot is
//! free, and that is all the cleanup there is. `slot` has the states of a slot, `home` says where
//! a bucket may live, `place` finds it a slot, and `joint` takes from several or from none.

mod home;
pub(crate) mod joint;
#[cfg(loom)]
pub(crate) mod loom;
mod place;
mod slot;

use std::sync::atomic::Ordering::Acquire;

pub(crate) use home::{Front, Home, Line, groups_for};
use place::Survey;
pub(crate) use slot::Held;
use slot::{NOBODY, State};

use crate::bucket::{Step, step};
use crate::cell::{Cell, try_apply, update};
use crate::clock::Timer;
use crate::limit::NS_PER_MS;
use crate::lineage::{Era, Lineage, Start};
use crate::sync::fence;
use crate::{Action, Limit, WhenFull};

/// One bucket, and how to read it.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    /// A keyed hash of the limiter's name and the key, XOR the [tag](Era::tag) of the limit.
    pub(crate) id: u64,
    pub(crate) limit: Limit,
    pub(crate) start: Option<Start>,
    /// The id of a bucket that `start` came from, if that is in the same table.
    pub(crate) source: Option<u64>,
}

impl Target {
    #[inline(always)]
    pub(crate) fn new(key_hash: u64, era: &Era) -> Self {
        Self {
            id: key_hash ^ era.tag,
            limit: era.limit,
            start: None,
            source: None,
        }
    }

    /// [`step`], counting what is carried over. That is written even on a denial.
    #[inline(always)]
    fn judge(&self, table: &Table<'_>, action: Action, stored: u64, now: u64) -> Step {
        // Giving back forgets the source first. So if `stored` is what that left, the source is gone.
        let is_void = |id| !action.is_peek() && table.stored(id, &self.limit) == 0;
        let raised = (self.start.map(|start| start.raise(stored)))
            .filter(|&raised| raised > stored.max(now) && !self.source.is_some_and(is_void));
        let mut step = step(&self.limit, action, raised.unwrap_or(stored), now);
        if !action.is_peek() {
            step.write = step.write.or(raised);
        }
        step
    }

    #[inline(always)]
    fn update(
        &self,
        held: &Held<'_>,
        action: Action,
        table: &Table<'_>,
        now_ns: u64,
    ) -> Option<Step> {
        update(
            held,
            &self.limit,
            table.timer,
            now_ns,
            #[inline(always)]
            |stored, now| self.judge(table, action, stored, now),
        )
    }
}

/// Told of each bucket that is forgotten while it is short of tokens.
pub(crate) trait Evictions {
    fn count_one(&self);
}

#[derive(Clone, Copy)]
pub(crate) struct Table<'a> {
    /// Two for each of [`groups_for`], or any power of two from 4 up.
    pub(crate) lines: &'a [Line],
    pub(crate) timer: &'a Timer,
    pub(crate) when_full: WhenFull,
    pub(crate) evictions: &'a dyn Evictions,
}

impl<'a> Table<'a> {
    #[inline(always)]
    pub(crate) fn home(&self, id: u64) -> Home<'a> {
        Home::of(self.lines, id)
    }

    /// One try at a check whose bucket was not in its front line, and may be new. `None` means
    /// that it needs [`apply`](Self::apply) or [`apply_under`](Self::apply_under).
    ///
    /// `early` is as for [`try_apply`].
    #[inline(always)]
    pub(crate) fn try_elsewhere(
        &self,
        key_hash: u64,
        era: &Era,
        cost: u64,
        early: Option<u64>,
    ) -> Option<Step> {
        let (target, action) = (Target::new(key_hash, era), Action::Check { cost });
        let home = self.home(target.id);
        if let Some(held) = home.find() {
            return held.try_apply(era, action, self.timer, early);
        }
        // The millisecond is enough to choose a slot. A bucket that inherits nothing gives the same
        // answer at any time, and is stored with a new reading.
        let now = early.unwrap_or_else(|| self.timer.recent_tick(&era.limit));
        let now_ns = era.limit.split(now).0 * NS_PER_MS;
        if now_ns < era.carry_until_ns {
            return None;
        }
        self.insert(&home, &target, action, now_ns)
    }

    /// Carries out `action`. `now_ns` is a reading taken at any time since the caller was called.
    #[inline(always)]
    pub(crate) fn apply(&self, target: &Target, action: Action, now_ns: u64) -> Step {
        Front::of(self.lines, target.id)
            .find()
            .and_then(|held| target.update(&held, action, self, now_ns))
            .unwrap_or_else(|| self.apply_anywhere(target, action, now_ns))
    }

    #[inline(never)]
    fn apply_anywhere(&self, target: &Target, action: Action, now_ns: u64) -> Step {
        let home = self.home(target.id);
        loop {
            let step = home
                .held()
                .find_map(|held| target.update(&held, action, self, now_ns))
                .or_else(|| self.insert(&home, target, action, now_ns));
            if let Some(step) = step {
                return step;
            }
        }
    }

    /// Answers for a bucket that was missing, and places it if need be. `None` is a lost race.
    #[inline(always)]
    fn insert(
        &self,
        home: &Home<'_>,
        target: &Target,
        action: Action,
        now_ns: u64,
    ) -> Option<Step> {
        let limit = &target.limit;
        let judge_at = |now_ns| target.judge(self, action, 0, limit.tick_at(now_ns));
        let unplaced = judge_at(now_ns);
        let asks_for_room = self.when_full == WhenFull::Deny
            && matches!(action, Action::Peek { cost: 1.. })
            && unplaced.allowed;
        // The time of a reset tells another process, whose limit has changed, to carry nothing over.
        let is_reset = action == Action::Reset;
        if unplaced.write.is_none() && !asks_for_room && !is_reset {
            // With nothing carried over, the bucket is full at any time.
            return Some(
                target
                    .start
                    .map_or(unplaced, |_| judge_at(self.timer.now_ns())),
            );
        }

        let (position, claim) = match home.survey(now_ns / NS_PER_MS) {
            Survey::Changed => return None,
            Survey::Crowded(..) if is_reset => return Some(unplaced),
            Survey::Crowded(position, seen, full_by_ms) => {
                let wait_ns = (full_by_ms * NS_PER_MS).saturating_sub(self.timer.now_ns());
                if wait_ns > 0 && self.when_full == WhenFull::Deny {
                    return Some(Step::no_room(limit, wait_ns));
                } else if asks_for_room {
                    return Some(unplaced);
                }
                let claim = seen.vacate(home.fingerprint)?;
                if wait_ns > 0 {
                    self.evictions.count_one();
                }
                (position, claim)
            }
            _ if asks_for_room => return Some(unplaced),
            Survey::Claimed(position, claim) => (position, claim),
            Survey::Free(position, seen) => (position, seen.vacate(home.fingerprint)?),
        };
        let named = home.secure(position, claim)?;
        // The key may have had a bucket that was reclaimed after `now_ns` was read. It was full by
        // the start of this millisecond, but perhaps not at `now_ns`.
        let now_ns = match unplaced.is_final && target.start.is_none() {
            true => self.timer.this_ms_ns(),
            false => self.timer.now_ns(),
        };
        let step = judge_at(now_ns);
        named
            .commit(limit, step.write.unwrap_or(limit.tick_at(now_ns)))
            .then_some(step)
    }

    /// One key's bucket under `lineage`, with whatever it still inherits.
    pub(crate) fn target(&self, key_hash: u64, lineage: &Lineage, now_ns: u64) -> Target {
        let era = lineage.current();
        let stored = |era: &Era| self.stored(key_hash ^ era.tag, &era.limit);
        let mut target = Target::new(key_hash, era);
        if now_ns < era.carry_until_ns && stored(era) < era.carried_from {
            target.start = lineage.start(now_ns, |old| {
                let full_at = stored(old);
                if full_at != 0 {
                    target.source = Some(key_hash ^ old.tag);
                }
                full_at
            });
        }
        target
    }

    /// [`apply`](Self::apply) for a limit that has lately replaced others.
    pub(crate) fn apply_under(
        &self,
        key_hash: u64,
        lineage: &Lineage,
        action: Action,
        now_ns: u64,
    ) -> Step {
        let mut target = self.target(key_hash, lineage, now_ns);
        // What is given back must not be inherited again.
        let gives_back = action.gives_back();
        let forget_sources = || {
            let sources = lineage.sources(now_ns);
            sources.for_each(|era| self.forget(key_hash ^ era.tag));
        };
        if gives_back && lineage.current().replaces_sources() {
            // A racing check could raise the word again, so the debt moves here first.
            self.apply(&target, Action::Check { cost: 0 }, now_ns);
            forget_sources();
            target.start = None;
        }
        let step = self.apply(&target, action, now_ns);
        // While others may still be using the old limit, a small refund is no reason to hand them
        // a whole burst.
        if gives_back && step.short == 0 {
            forget_sources();
        }
        step
    }

    /// The bucket's `full_at`, or zero if there is none.
    #[inline(never)]
    fn stored(&self, id: u64, limit: &Limit) -> u64 {
        let found = self.home(id).held().find_map(|held| held.load(limit));
        // Pairs with the swaps in `forget`: once a source is seen to be gone, its heir shows.
        fence(Acquire);
        found.map_or(0, |(_, full_at)| full_at)
    }

    /// Unlike a reset, this leaves no time behind that could be taken for a debt at a change.
    fn forget(&self, id: u64) {
        let home = self.home(id);
        for (_, slot) in home.matches() {
            loop {
                let seen = slot.read();
                let is_ours =
                    seen.owner() == home.fingerprint && matches!(seen.state(), State::Bucket(_));
                if !is_ours || seen.release() {
                    break;
                }
            }
        }
    }

    /// How many buckets are short of tokens, and how many were at some time in the last `idle_ms`.
    /// A table of more than `most_groups` is estimated from that many.
    pub(crate) fn census(&self, idle_ms: u64, most_groups: usize) -> (u64, u64) {
        let now_ms = self.timer.now_ns() / NS_PER_MS;
        let (fronts, backs) = self.lines.split_at(self.lines.len() / 2);
        let sample = fronts.len().min(most_groups);
        let (mut live, mut tracked) = (0, 0);
        for line in fronts[..sample].iter().chain(&backs[..sample]) {
            for seen in (0..home::WIDTH).map(|index| line.slot(index).read()) {
                if let (State::Bucket(word), true) = (seen.state(), seen.owner() != NOBODY) {
                    live += u64::from(word.full_by_ms() > now_ms);
                    tracked += u64::from(word.full_by_ms().saturating_add(idle_ms) > now_ms);
                }
            }
        }
        let scaled = |count: u64| count * fronts.len() as u64 / sample as u64;
        (scaled(live), scaled(tracked))
    }
}

impl Held<'_> {
    /// The common case of [`Table::apply_under`]: one try at a bucket that inherits nothing more.
    #[inline(always)]
    pub(crate) fn try_apply(
        &self,
        era: &Era,
        action: Action,
        timer: &Timer,
        early: Option<u64>,
    ) -> Option<Step> {
        try_apply(self, &era.limit, action, timer, early, |full_at, now| {
            full_at < era.carried_from && era.limit.split(now).0 * NS_PER_MS < era.carry_until_ns
        })
    }
}
