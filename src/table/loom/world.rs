//! The real table in loom's atomics, and a log of what is done to it.

use std::array::from_fn;
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::AtomicU64;
use super::history::Event;
use super::scenario::{Call, Key, Scenario};
use crate::bucket::Step;
use crate::clock::Timer;
use crate::lineage::{Era, Sharing};
use crate::table::slot::State;
use crate::table::{Evictions, Front, Home, Line, Table, Target};
use crate::{Action, Clock, Decision, Limit, Lineage, WhenFull};

pub(super) const SECOND_NS: u64 = 1_000_000_000;
pub(super) const SLOTS: usize = Home::SLOTS;

#[derive(Clone, Copy)]
pub(super) enum Entry {
    ForAll(Event),
    For(Key, Event),
    Held(Key),
}

impl Entry {
    pub(super) fn event(self, key: Key) -> Option<Event> {
        match self {
            Self::ForAll(event) => Some(event),
            Self::For(own, event) => (own == key).then_some(event),
            Self::Held(_) => None,
        }
    }
}

pub(super) fn one_a_second(burst: u32) -> Limit {
    Limit::new(crate::Rate::per_second(1.0).unwrap(), burst).unwrap()
}

/// What a limiter holds, less the raw memory that loom cannot use.
pub(super) struct World {
    lines: [Line; 4],
    timer: Timer,
    sharing: Sharing,
    reads_clock_late: bool,
    first: Lineage,
    second: std::sync::OnceLock<Lineage>,
    /// Publishes `second`. `others` has the model of how a limiter does that.
    has_changed: Option<AtomicU64>,
}

impl Evictions for World {
    fn count_one(&self) {
        panic!("a table that denies newcomers has evicted a bucket");
    }
}

impl World {
    pub(super) fn new(scenario: &Scenario) -> Self {
        let words = || from_fn(|_| AtomicU64::new(0));
        let calls = scenario.threads.iter().copied().flatten();
        let changes = |call: &Call| matches!(call, Call::SetLimit(_));
        let world = Self {
            lines: from_fn(|_| Line {
                keys: words(),
                buckets: words(),
            }),
            timer: Timer::new(Clock::Manual, 0),
            sharing: scenario.sharing,
            reads_clock_late: scenario.reads_clock_late,
            first: Lineage::new(one_a_second(scenario.burst)),
            second: std::sync::OnceLock::new(),
            has_changed: (calls.chain(scenario.before).any(changes)).then(|| AtomicU64::new(0)),
        };
        let (limit, now_ns) = (world.first.limit(), world.timer.now_ns());
        for (position, slot) in scenario.slots.iter().enumerate() {
            let Some((key, short)) = *slot else { continue };
            let empty = world.table().home(0).slot(position).read();
            let claim = empty.vacate(world.table().home(key).fingerprint).unwrap();
            let full_at = limit.tick_at(now_ns + short * SECOND_NS);
            assert!(claim.name().unwrap().commit(limit, full_at));
        }
        world
    }

    fn table(&self) -> Table<'_> {
        Table {
            lines: &self.lines,
            timer: &self.timer,
            when_full: WhenFull::Deny,
            evictions: self,
        }
    }

    fn lineage(&self) -> &Lineage {
        match self.has_changed.as_ref().map(|flag| flag.load(Acquire)) {
            Some(1) => self.second.get().unwrap(),
            _ => &self.first,
        }
    }

    fn key_hash(&self, key: Key) -> u64 {
        key ^ self.first.current().tag
    }

    /// Takes the paths that a limiter does.
    fn apply(&self, key: Key, lineage: &Lineage, action: Action) -> Step {
        let (table, era, key_hash) = (self.table(), lineage.current(), self.key_hash(key));
        let target = Target::new(key_hash, era);
        let early = (!self.reads_clock_late).then(|| self.timer.recent_tick(&era.limit));
        let quick = match (Front::of(&self.lines, target.id).find(), action) {
            (Some(held), _) => held.try_apply(era, action, &self.timer, early),
            (None, Action::Check { cost }) => table.try_elsewhere(key_hash, era, cost, early),
            (None, _) => None,
        };
        quick.unwrap_or_else(|| match self.timer.recent_ns() {
            now_ns if now_ns < era.carry_until_ns => {
                table.apply_under(key_hash, lineage, action, now_ns)
            }
            now_ns => table.apply(&target, action, now_ns),
        })
    }

    /// Each call is logged as in doubt before it starts, in case the thread stops.
    pub(super) fn run(&self, calls: &[Call], log: &mut Vec<Entry>) {
        for &call in calls {
            match call {
                Call::One(key, action) => self.run_one(key, action, log),
                Call::Both(first, second) => self.run_both([first, second], log),
                Call::Time(seconds) => {
                    self.timer.set(seconds * SECOND_NS).unwrap();
                    log.push(Entry::ForAll(Event::Time(seconds)));
                }
                Call::SetLimit(burst) => {
                    let now_ns = self.timer.now_ns();
                    let second = self.first.then(one_a_second(burst), now_ns, self.sharing);
                    self.second.set(second).unwrap();
                    self.has_changed.as_ref().unwrap().store(1, Release);
                    log.push(Entry::ForAll(Event::Burst(burst.into())));
                }
            }
        }
    }

    fn run_one(&self, key: Key, action: Action, log: &mut Vec<Entry>) {
        let lineage = self.lineage();
        log.push(Entry::For(key, Event::InDoubt(action)));
        let allowed = self.apply(key, lineage, action).allowed;
        // While two limits are in use, a call under the old one need not count under the new.
        let was_overtaken = *lineage == self.first && self.second.get().is_some();
        if !was_overtaken {
            log.pop();
            log.push(Entry::For(key, Event::Answered(action, allowed)));
        }
    }

    fn run_both(&self, keys: [Key; 2], log: &mut Vec<Entry>) {
        const CHECK: Action = Action::Check { cost: 1 };
        let (table, lineage, now_ns) = (self.table(), self.lineage(), self.timer.now_ns());
        let logged = log.len();
        log.extend(keys.map(|key| Entry::For(key, Event::InDoubt(CHECK))));
        let demands = keys.map(|key| (table.target(self.key_hash(key), lineage, now_ns), (1, 0)));
        let denied_by = table.take_all(&demands, now_ns, &mut [Decision::REFUSED; 2]);
        log.truncate(logged);
        log.extend(
            keys.iter()
                .enumerate()
                .map(|(index, &key)| match denied_by {
                    Some(denier) if denier != index => Entry::Held(key),
                    _ => Entry::For(key, Event::Answered(CHECK, denied_by.is_none())),
                }),
        );
    }

    pub(super) fn assert_no_twins(&self) {
        let mut owners = BTreeSet::new();
        for seen in (0..SLOTS).map(|position| self.table().home(0).slot(position).read()) {
            if matches!(seen.state(), State::Bucket(_)) && seen.owner() != 0 {
                assert!(owners.insert(seen.owner()), "one key has two buckets");
            }
        }
    }

    /// Gives a new key every slot that has no short bucket, so none has leaked. Says how many.
    pub(super) fn fill(&self) -> u64 {
        let (table, now_ns) = (self.table(), self.timer.now_ns());
        let free = SLOTS as u64 - table.census(0, usize::MAX).0;
        for newcomer in 0..free {
            let target = Target::new(newcomer, &Era::first(*self.first.limit()));
            let step = table.apply(&target, Action::Check { cost: 1 }, now_ns);
            assert!(step.allowed, "a slot has leaked");
        }
        free
    }

    pub(super) fn short(&self, key: Key) -> u64 {
        let lineage = self.lineage();
        let short = self.apply(key, lineage, Action::Peek { cost: 0 }).short;
        assert_eq!(short % lineage.limit().ticks_per_token, 0);
        short / lineage.limit().ticks_per_token
    }
}
