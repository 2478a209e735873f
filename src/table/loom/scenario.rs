//! Runs a race on the real table, of two groups of two slots, and checks what comes of it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ::loom::thread;

use super::atomic::stopping_after;
use super::explore::explore;
use super::history::{History, Ideal};
use super::world::{Entry, SLOTS, World};
use crate::Action;
use crate::lineage::Sharing;

/// A bucket's id under the first limit. Its top bit chooses the group that it probes first.
pub(super) type Key = u64;

#[derive(Clone, Copy, Debug)]
pub(super) enum Call {
    One(Key, Action),
    /// A `check_all` of one token from each.
    Both(Key, Key),
    /// Sets the clock, in seconds.
    Time(u64),
    /// Changes the limit to one with this burst. A scenario does so at most once.
    SetLimit(u32),
}

/// A table at time zero, under a limit of one token a second, and the threads that race on it.
#[derive(Clone, Copy)]
pub(super) struct Scenario {
    pub(super) burst: u32,
    /// The key in each slot, and how many tokens it is short.
    pub(super) slots: [Option<(Key, u64)>; SLOTS],
    pub(super) before: &'static [Call],
    pub(super) threads: &'static [&'static [Call]],
    pub(super) preemptions: [usize; 2],
    /// Whether a newcomer may be turned away although a slot is free by the end.
    pub(super) is_crowded: bool,
    /// Who else may have buckets under a new limit.
    pub(super) sharing: Sharing,
    /// Whether a check reads the clock after its bucket, as it does after a denial.
    pub(super) reads_clock_late: bool,
}

impl Scenario {
    pub(super) fn run(self) {
        explore(self.preemptions, move || {
            self.race(usize::MAX);
        });
    }

    /// Runs it with the first thread stopping for good after one write, then two, and so on for as
    /// long as there is any order in which it has more to write.
    pub(super) fn run_with_stops(self) {
        for writes in 1.. {
            let stopped = Arc::new(std::sync::atomic::AtomicBool::new(false));
            let seen = stopped.clone();
            explore(self.preemptions, move || {
                seen.fetch_or(self.race(writes), Relaxed);
            });
            if !stopped.load(Relaxed) {
                return assert!(writes > 1, "the first thread was never stopped");
            }
        }
    }

    /// Says whether the first thread was stopped.
    fn race(&self, first_thread_writes: usize) -> bool {
        let world = Arc::new(World::new(self));
        let mut before = Vec::new();
        world.run(self.before, &mut before);

        let (first, others) = self.threads.split_first().expect("a race has threads");
        let spawn = |&calls: &&'static [Call]| {
            let world = world.clone();
            thread::spawn(move || {
                let mut log = Vec::new();
                world.run(calls, &mut log);
                log
            })
        };
        let others: Vec<_> = others.iter().map(spawn).collect();
        let mut logs = vec![Vec::new()];
        let stopped = stopping_after(first_thread_writes, || world.run(first, &mut logs[0]));
        logs.extend(others.into_iter().map(|other| other.join().unwrap()));

        world.assert_no_twins();
        let was_full = world.fill() == 0;
        for key in self.keys() {
            let history = self.history(key, &world, &before, &logs, was_full);
            assert!(history.is_explained(), "key {key:#x}: {history:#?}");
        }
        stopped
    }

    fn keys(&self) -> BTreeSet<Key> {
        let calls = self.threads.iter().copied().flatten().chain(self.before);
        let named = calls.flat_map(|call| match *call {
            Call::One(key, _) => vec![key],
            Call::Both(first, second) => vec![first, second],
            Call::Time(_) | Call::SetLimit(_) => vec![],
        });
        let placed = self.slots.iter().flatten().map(|&(key, _)| key);
        named.chain(placed).collect()
    }

    fn history(
        &self,
        key: Key,
        world: &World,
        before: &[Entry],
        logs: &[Vec<Entry>],
        was_full: bool,
    ) -> History {
        let events =
            |log: &[Entry]| -> Vec<_> { log.iter().filter_map(|entry| entry.event(key)).collect() };
        let placed = self.slots.iter().flatten().find(|slot| slot.0 == key);
        let held = |entry: &&Entry| matches!(entry, Entry::Held(held) if *held == key);
        let calls = self.threads.iter().copied().flatten();
        let is_joint = |call: &&Call| matches!(**call, Call::Both(a, b) if a == key || b == key);
        History {
            start: Ideal {
                now: 0,
                burst: self.burst.into(),
                short: placed.map_or(0, |&(_, short)| short),
            },
            before: events(before),
            threads: logs.iter().map(|log| events(log)).collect(),
            held: logs.iter().flatten().filter(held).count() as u64,
            joint_calls: calls.filter(is_joint).count() as u64,
            crowded: self.is_crowded || (was_full && self.keys().len() > SLOTS),
            short_at_end: world.short(key),
        }
    }
}
