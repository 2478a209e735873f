//! Independent operations, whose waits for memory overlap.

use std::mem::MaybeUninit;

use arrayvec::ArrayVec;

use super::Limiter;
use super::dispatch::era_beside;
use crate::cell::try_apply_at;
use crate::table::{Front, Held, Home, Line};
use crate::{Decision, MAX_KEY_LEN, Operation};

/// How many operations share one reading of the clock, and have their memory fetched together.
const BATCH: usize = u32::BITS as usize;

struct Sought<'a> {
    key_hash: u64,
    id: u64,
    held: Option<Held<'a>>,
}

/// Looks in every front line first, so that the other lines are fetched together too.
#[inline(always)]
fn find_all<'a>(lines: &'a [Line], batch: &mut [Sought<'a>]) {
    let mut elsewhere = 0u32;
    for (index, Sought { id, held, .. }) in batch.iter_mut().enumerate() {
        *held = Front::of(lines, *id).find();
        if held.is_none() {
            Home::of(lines, *id).prefetch();
            elsewhere |= 1 << index;
        }
    }
    while elsewhere != 0 {
        let Sought { id, held, .. } = &mut batch[elsewhere.trailing_zeros() as usize];
        *held = Home::of(lines, *id).find();
        elsewhere &= elsewhere - 1;
    }
}

impl Limiter {
    /// Carries out independent operations in order, faster than one by one.
    ///
    /// # Panics
    /// If there is not one decision for each operation.
    pub fn apply_each(&self, operations: &[Operation<'_>], decisions: &mut [Decision]) {
        assert_eq!(operations.len(), decisions.len());
        self.apply_many(operations.iter().copied(), |index, decision| {
            decisions[index] = decision
        });
    }

    #[inline(always)]
    pub(crate) fn apply_many<'a>(
        &self,
        mut operations: impl Iterator<Item = Operation<'a>> + Clone,
        mut answer: impl FnMut(usize, Decision),
    ) {
        if let Some(remote) = &self.remote {
            let operations: Vec<_> = operations.collect();
            let mut decisions = vec![Decision::REFUSED; operations.len()];
            remote.apply_each(self, &operations, &mut decisions);
            return decisions
                .into_iter()
                .enumerate()
                .for_each(|(index, each)| answer(index, each));
        }
        let (lines, timer) = (self.region.lines(), &self.region.timer);
        let mut batch = ArrayVec::<_, BATCH>::new();
        for first in (0..).step_by(BATCH) {
            let own = *self.own.current_in(&mut MaybeUninit::uninit());
            batch.clear();
            for Operation { key, terms, .. } in operations.clone().take(BATCH) {
                let key_hash = self.key_hash(if key.len() > MAX_KEY_LEN { &[] } else { key });
                let id = key_hash ^ era_beside(terms, &own).tag;
                Front::of(lines, id).prefetch();
                batch.push(Sought {
                    key_hash,
                    id,
                    held: None,
                });
            }
            if batch.is_empty() {
                return;
            }
            find_all(lines, &mut batch);
            let mut now_ns = timer.recent_ns();
            let mut rest = (first..).zip(batch.iter().zip(&mut operations));
            // The time is the same throughout each run of quick answers, and is converted once.
            while let Some((index, (sought, operation))) =
                rest.find(|(index, (sought, operation))| {
                    let Operation { key, action, terms } = *operation;
                    let era = era_beside(terms, &own);
                    (sought.held)
                        .filter(|_| key.len() <= MAX_KEY_LEN && now_ns >= era.carry_until_ns)
                        .and_then(|held| try_apply_at(&held, &era.limit, action, timer, now_ns))
                        .map(|step| answer(*index, self.conclude(&step, &era, action)))
                        .is_none()
                })
            {
                let Operation { key, action, terms } = operation;
                let decision = if key.len() > MAX_KEY_LEN {
                    self.refuse(action)
                } else {
                    // Under a limit that has come since, the same key could then go back to this one.
                    self.apply_during(&era_beside(terms, &own), sought.key_hash, (action, terms))
                };
                answer(index, decision);
                // It may have written at a later time, and the same key may come again.
                now_ns = timer.recent_ns();
            }
        }
    }
}
