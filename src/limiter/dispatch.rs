//! The three calls that every operation goes through.

use std::borrow::Cow;
use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;

use super::Limiter;
use crate::bucket::Step;
use crate::cell::try_apply;
use crate::decision::NEVER;
use crate::limit::NS_PER_MS;
use crate::lineage::Era;
use crate::metrics::Counter;
use crate::table::{Front, Home, Target};
use crate::{Action, Decision, Lineage, MAX_ALL_OR_NOTHING, MAX_KEY_LEN, Operation, Terms};

/// How many operations share one reading of the clock, and have their memory fetched together.
pub(crate) const BATCH: usize = 32;

/// What the slow paths are passed. Given the caller's own action, they would take its address, and
/// the compiler would no longer know on the hot path which action it is.
type Ask<'a> = (Action, Terms<'a>);

impl Limiter {
    /// Carries out any operation.
    #[inline(always)]
    pub fn apply(&self, operation: Operation<'_>) -> Decision {
        self.apply_then(operation, |decision| decision)
    }

    /// The hot path. Each branch has its own `finish`, so the usual decision stays in registers.
    #[inline(always)]
    pub(crate) fn apply_then<T>(
        &self,
        Operation { key, action, terms }: Operation<'_>,
        finish: impl FnOnce(Decision) -> T,
    ) -> T {
        if self.remote.is_some() || key.len() > MAX_KEY_LEN {
            return finish(self.apply_without_table(key, (action, terms)));
        }
        let (key_hash, timer) = (self.key_hash(key), &self.region.timer);
        let era = self.era_under(terms);
        let front = self.front(key_hash, &era);
        // The clock is read while the line is on its way.
        front.prefetch();
        let now_ns = timer.recent_ns();
        if now_ns < self.look_wide_until_ns.load(Relaxed) {
            self.table().home(key_hash ^ era.tag).prefetch();
        }
        match front.try_apply(&era, action, timer, now_ns) {
            Some(step) => finish(self.conclude(&step, &era, action)),
            None => finish(self.apply_in_full(key_hash, (action, terms), now_ns)),
        }
    }

    /// For a remote store, or a key that is too long.
    #[inline(never)]
    fn apply_without_table(&self, key: &[u8], (action, terms): Ask<'_>) -> Decision {
        let Some(remote) = &self.remote else {
            return self.refuse(action);
        };
        let mut decision = [Decision::REFUSED];
        remote.apply_each(self, &[Operation { key, action, terms }], &mut decision);
        decision[0]
    }

    #[inline(never)]
    fn apply_in_full(&self, key_hash: u64, (action, terms): Ask<'_>, now_ns: u64) -> Decision {
        let (table, era) = (self.table(), self.era_under(terms));
        let target = Target::new(key_hash, &era);
        table.home(target.id).prefetch();
        let until_ns = &self.look_wide_until_ns;
        if now_ns >= until_ns.load(Relaxed) && self.front(key_hash, &era).find().is_none() {
            until_ns.store(now_ns.saturating_add(NS_PER_MS), Relaxed);
        }
        let step = if now_ns < era.carry_until_ns {
            table.apply_under(key_hash, &self.lineage_under(terms, &era), action, now_ns)
        } else {
            table.apply(&target, action, now_ns)
        };
        self.conclude(&step, &era, action)
    }

    #[inline(always)]
    fn conclude(&self, step: &Step, era: &Era, action: Action) -> Decision {
        if !step.allowed {
            self.count_denial(action);
        }
        step.decision(&era.limit)
    }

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
            let own = self.own.current();
            batch.clear();
            for Operation { key, terms, .. } in operations.clone().take(BATCH) {
                let key_hash = self.key_hash(if key.len() > MAX_KEY_LEN { &[] } else { key });
                let id = key_hash ^ era_beside(terms, || own).tag;
                Front::of(lines, id).prefetch();
                batch.push((key_hash, id, None));
            }
            if batch.is_empty() {
                return;
            }
            for (_, id, held) in &mut batch {
                *held = Front::of(lines, *id).find();
                if held.is_none() {
                    Home::of(lines, *id).prefetch();
                }
            }
            let mut now_ns = timer.recent_ns();
            let mut rest = (first..).zip(batch.iter().zip(&mut operations));
            // The time is the same throughout each run of quick answers, and is converted once.
            while let Some((index, (&(key_hash, ..), operation))) =
                rest.find(|(index, ((_, _, held), operation))| {
                    let Operation { key, action, terms } = *operation;
                    let era = era_beside(terms, || own);
                    held.filter(|_| key.len() <= MAX_KEY_LEN && now_ns >= era.carry_until_ns)
                        .and_then(|held| try_apply(&held, &era.limit, action, timer, now_ns))
                        .map(|step| answer(*index, self.conclude(&step, &era, action)))
                        .is_none()
                })
            {
                let Operation { key, action, terms } = operation;
                let decision = if key.len() > MAX_KEY_LEN {
                    self.refuse(action)
                } else {
                    self.apply_in_full(key_hash, (action, terms), now_ns)
                };
                answer(index, decision);
                // It may have written at a later time, and the same key may come again.
                now_ns = now_ns.max(timer.last_exact_ns());
            }
        }
    }

    /// Takes from every bucket or from none, and returns the position of the one that denied with
    /// the longest wait. After a denial, each decision says whether its own bucket had the tokens.
    ///
    /// A bucket that is named twice is charged the sum. Any action but a check or a reservation is
    /// denied for good, and so is anything past [`MAX_ALL_OR_NOTHING`] operations.
    ///
    /// # Panics
    /// If there is not one decision for each operation.
    pub fn apply_all(
        &self,
        operations: &[Operation<'_>],
        decisions: &mut [Decision],
    ) -> Option<usize> {
        assert_eq!(operations.len(), decisions.len());
        if let Some(index) = self.refuse_all(operations, decisions) {
            return Some(index);
        }
        if let Some(remote) = &self.remote {
            return remote.apply_all(self, operations, decisions);
        }
        if let [operation] = operations {
            decisions[0] = self.apply(*operation);
            return (!decisions[0].allowed).then_some(0);
        }
        let denied_by = self.take_all_locally(operations, decisions);
        denied_by.inspect(|_| self.region.board().count(Counter::Limited))
    }

    /// Denies an all-or-nothing call that cannot be carried out, and says where the fault is.
    #[inline]
    pub(crate) fn refuse_all(
        &self,
        operations: &[Operation<'_>],
        decisions: &mut [Decision],
    ) -> Option<usize> {
        let index = operations
            .iter()
            .enumerate()
            .position(|(index, operation)| {
                index == MAX_ALL_OR_NOTHING
                    || operation.key.len() > MAX_KEY_LEN
                    || operation.action.demand().is_none()
            })?;
        decisions.fill(self.refuse(Action::Reset));
        Some(index)
    }

    /// [`apply_all`](Self::apply_all) on this host's table, for operations that were not refused.
    /// It counts no denial.
    pub(crate) fn take_all_locally(
        &self,
        operations: &[Operation<'_>],
        decisions: &mut [Decision],
    ) -> Option<usize> {
        let table = self.table();
        let now_ns = self.region.timer.recent_ns();
        let own = self.own.current();
        let mut demands = ArrayVec::<_, MAX_ALL_OR_NOTHING>::new();
        for &Operation { key, action, terms } in operations {
            let (key_hash, era) = (self.key_hash(key), era_beside(terms, || own));
            self.front(key_hash, &era).prefetch();
            let target = if now_ns < era.carry_until_ns {
                table.target(key_hash, &self.lineage_under(terms, &era), now_ns)
            } else {
                Target::new(key_hash, &era)
            };
            demands.push((target, action.demand().unwrap_or((NEVER, 0))));
        }
        table.take_all(&demands, now_ns, decisions)
    }

    #[cold]
    fn refuse(&self, action: Action) -> Decision {
        self.count_denial(action);
        Decision::REFUSED
    }

    #[inline(always)]
    fn front(&self, key_hash: u64, era: &Era) -> Front<'_> {
        Front::of(self.region.lines(), key_hash ^ era.tag)
    }

    #[inline]
    pub(crate) fn count_denial(&self, action: Action) {
        if !action.is_peek() {
            self.region.board().count(Counter::Limited);
        }
    }

    #[inline(always)]
    pub(crate) fn key_hash(&self, key: &[u8]) -> u64 {
        self.region.hasher.hash(key) ^ self.name_hash
    }

    #[inline(always)]
    pub(crate) fn era_under(&self, terms: Terms<'_>) -> Era {
        era_beside(terms, || self.own.current())
    }

    /// The lineage that led to `era`, which [`era_under`](Self::era_under) gave for `terms`.
    pub(crate) fn lineage_under<'a>(&self, terms: Terms<'a>, era: &Era) -> Cow<'a, Lineage> {
        match terms {
            Terms::Lineage(lineage) => Cow::Borrowed(lineage),
            // The limit may have changed again since `era` was read.
            Terms::Default | Terms::Limit(_) => Cow::Owned(self.own.lineage().up_to(era)),
        }
    }
}

/// The era that `terms` mean. A limit given per call that equals the limiter's own is its own.
#[inline(always)]
fn era_beside(terms: Terms<'_>, own: impl FnOnce() -> Era) -> Era {
    match terms {
        Terms::Default => own(),
        Terms::Limit(limit) => Some(own())
            .filter(|own| own.limit.id == limit.id)
            .unwrap_or(Era::first(*limit)),
        Terms::Lineage(lineage) => *lineage.current(),
    }
}
