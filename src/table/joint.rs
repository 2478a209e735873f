//! Taking from several buckets, all or nothing.
//!
//! Every bucket is looked at first, so a call that will be denied seldom takes anything. If it
//! then loses a race while taking, it gives back what it has.

use arrayvec::ArrayVec;

use super::{Front, Table, Target};
use crate::bucket::{step, undo};
use crate::cell::{Cell, update};
use crate::decision::NEVER;
use crate::{Action, Decision, MAX_ALL_OR_NOTHING};

/// A bucket that is named more than once is charged the sum. This gives the first position that
/// names `bucket`, and the cost and the longest wait of all its demands together.
#[inline]
pub(crate) fn sum_duplicates<Id: PartialEq>(
    demands: impl Iterator<Item = (Id, (u64, u64))>,
    bucket: &Id,
) -> (usize, u64, u64) {
    demands
        .enumerate()
        .filter(|(_, (id, _))| id == bucket)
        .fold(
            (usize::MAX, 0, u64::MAX),
            |(first, sum, least_wait_ns), (index, (_, (cost, max_wait_ns)))| {
                (
                    first.min(index),
                    cost.saturating_add(sum),
                    least_wait_ns.min(max_wait_ns),
                )
            },
        )
}

impl Table<'_> {
    /// Takes each `(cost, max_wait_ns)` from its target, or takes nothing and returns the position
    /// that denied with the longest wait. After a denial, each decision is that of a peek.
    #[inline]
    pub(crate) fn take_all(
        &self,
        demands: &[(Target, (u64, u64))],
        now_ns: u64,
        decisions: &mut [Decision],
    ) -> Option<usize> {
        match self.try_take_all(demands, now_ns, decisions) {
            Some(()) => None,
            None => self.take_all_in_full(demands, now_ns, decisions),
        }
    }

    /// The common case: distinct buckets in their front lines, each of which has the tokens now.
    /// `None` means that nothing was taken.
    #[inline(always)]
    fn try_take_all(
        &self,
        demands: &[(Target, (u64, u64))],
        now_ns: u64,
        decisions: &mut [Decision],
    ) -> Option<()> {
        let mut writes = ArrayVec::<_, MAX_ALL_OR_NOTHING>::new();
        for (index, (target, (cost, _))) in demands.iter().enumerate() {
            let is_twin = |(other, _): &(Target, _)| other.id == target.id;
            if target.start.is_some() || demands[..index].iter().any(is_twin) {
                return None;
            }
            let (held, limit) = (Front::of(self.lines, target.id).find()?, &target.limit);
            let (seen, full_at) = held.load(limit)?;
            let check = Action::Check { cost: *cost };
            let step = step(limit, check, full_at, limit.tick_at(now_ns));
            writes.push((held, seen, step.write?));
            decisions[index] = step.decision(limit);
        }
        let taken = (writes.iter().zip(demands))
            .take_while(|((held, seen, full_at), (target, _))| {
                held.replace(&target.limit, *seen, *full_at)
            })
            .count();
        if taken == demands.len() {
            return Some(());
        }
        for (target, (cost, _)) in &demands[..taken] {
            self.undo(target, *cost, target.limit.tick_at(now_ns), now_ns);
        }
        None
    }

    #[inline(never)]
    fn take_all_in_full(
        &self,
        demands: &[(Target, (u64, u64))],
        now_ns: u64,
        decisions: &mut [Decision],
    ) -> Option<usize> {
        let ids = || demands.iter().map(|(target, demand)| (target.id, *demand));
        // Collecting into an `ArrayVec`, or moving one, would copy all of its room.
        let mut sums = ArrayVec::<_, MAX_ALL_OR_NOTHING>::new();
        for (target, _) in demands {
            sums.push(sum_duplicates(ids(), &target.id));
        }

        let mut denied_by: Option<usize> = None;
        for (index, ((target, _), &(_, cost, max_wait_ns))) in demands.iter().zip(&sums).enumerate()
        {
            let peek = self
                .apply(target, Action::Peek { cost }, now_ns)
                .decision(&target.limit);
            let wait_ns = peek.retry_after_ns;
            decisions[index] = Decision {
                allowed: wait_ns != NEVER && wait_ns <= max_wait_ns,
                ..peek
            };
            let is_longest = |other: usize| wait_ns > decisions[other].retry_after_ns;
            if !decisions[index].allowed && denied_by.is_none_or(is_longest) {
                denied_by = Some(index);
            }
        }
        if denied_by.is_some() {
            // What is carried over is written even on a denial, before the old bucket is gone.
            for (target, _) in demands.iter().filter(|(target, _)| target.start.is_some()) {
                self.apply(target, Action::Check { cost: 0 }, now_ns);
            }
            return denied_by;
        }

        let mut taken = ArrayVec::<(usize, u64), MAX_ALL_OR_NOTHING>::new();
        for (index, ((target, _), &(first, cost, max_wait_ns))) in
            demands.iter().zip(&sums).enumerate()
        {
            if first < index {
                decisions[index] = decisions[first];
                continue;
            }
            let step = self.apply(target, Action::Reserve { cost, max_wait_ns }, now_ns);
            if !step.allowed {
                for &(earlier, since) in &taken {
                    self.undo(&demands[earlier].0, sums[earlier].1, since, now_ns);
                }
                for earlier in 0..index {
                    let (target, peek) = (&demands[earlier].0, Action::Peek { cost: 0 });
                    decisions[earlier] = self.apply(target, peek, now_ns).decision(&target.limit);
                }
                decisions[index] = step.decision(&target.limit);
                return Some(index);
            }
            decisions[index] = step.decision(&target.limit);
            taken.extend(step.taken_at().map(|since| (index, since)));
        }
        None
    }

    fn undo(&self, target: &Target, cost: u64, since: u64, now_ns: u64) {
        let judge = |stored, now| undo(&target.limit, cost, since, stored, now);
        self.home(target.id)
            .held()
            .find_map(|held| update(&held, &target.limit, self.timer, now_ns, judge));
    }
}
