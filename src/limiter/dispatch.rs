//! The calls that a single operation, or an all-or-nothing one, goes through.

use std::borrow::Cow;
use std::mem::MaybeUninit;

use arrayvec::ArrayVec;

use super::{Limiter, lookahead};
use crate::bucket::Step;
use crate::decision::NEVER;
use crate::lineage::Era;
use crate::metrics::Counter;
use crate::table::{Front, Home, Target};
use crate::{Action, Decision, Lineage, MAX_ALL_OR_NOTHING, MAX_KEY_LEN, Operation, Terms};

/// What the slow paths are passed. Given the caller's own action, they would take its address, and
/// the compiler would no longer know on the hot path which action it is.
pub(crate) type Ask<'a> = (Action, Terms<'a>);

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
        let (key_hash, mut room) = (self.key_hash(key), MaybeUninit::uninit());
        let (era, timer) = (self.era_in(terms, &mut room), &self.region.timer);
        let (lines, id) = (self.region.lines(), key_hash ^ era.tag);
        let front = Front::of(lines, id);
        front.prefetch();
        if lookahead::expects_miss() {
            Home::of(lines, id).prefetch();
        }
        let early = match action.gives_back() || lookahead::expects_denial() {
            true => None,
            false => Some(timer.recent_tick(&era.limit)),
        };
        let Some(held) = front.find() else {
            lookahead::note_miss();
            return finish(match action {
                Action::Check { cost } => {
                    self.check_elsewhere(key_hash, cost, terms, early.map(|tick| (tick, era.tag)))
                }
                _ => self.apply_in_full(key_hash, (action, terms)),
            });
        };
        match held.try_apply(era, action, timer, early) {
            Some(step) => finish(self.conclude(&step, era, action)),
            None => finish(self.apply_in_full(key_hash, (action, terms))),
        }
    }

    /// For a remote store, or a key that is too long.
    #[cold]
    #[inline(never)]
    fn apply_without_table(&self, key: &[u8], (action, terms): Ask<'_>) -> Decision {
        let Some(remote) = &self.remote else {
            return self.refuse(action);
        };
        let mut decision = [Decision::REFUSED];
        remote.apply_each(self, &[Operation { key, action, terms }], &mut decision);
        decision[0]
    }

    /// For a key that is not in its front line. `early` is a tick and the tag of its era.
    #[cold]
    #[inline(never)]
    fn check_elsewhere(
        &self,
        key_hash: u64,
        cost: u64,
        terms: Terms<'_>,
        early: Option<(u64, u64)>,
    ) -> Decision {
        let (action, mut room) = (Action::Check { cost }, MaybeUninit::uninit());
        let era = self.era_in(terms, &mut room);
        self.used_limits.note(era.tag);
        // The limit may have changed, and the tick with it.
        let early = early.and_then(|(tick, tag)| (tag == era.tag).then_some(tick));
        match self.table().try_elsewhere(key_hash, era, cost, early) {
            Some(step) => self.conclude(&step, era, action),
            None => self.apply_in_full(key_hash, (action, terms)),
        }
    }

    #[cold]
    #[inline(never)]
    fn apply_in_full(&self, key_hash: u64, ask: Ask<'_>) -> Decision {
        self.apply_during(
            self.era_in(ask.1, &mut MaybeUninit::uninit()),
            key_hash,
            ask,
        )
    }

    /// `era` is what the terms meant at some time since the caller was called.
    #[inline(never)]
    pub(super) fn apply_during(
        &self,
        era: &Era,
        key_hash: u64,
        (action, terms): Ask<'_>,
    ) -> Decision {
        let table = self.table();
        self.used_limits.note(era.tag);
        let now_ns = table.timer.recent_ns();
        let step = if now_ns < era.carry_until_ns {
            table.apply_under(key_hash, &self.lineage_under(terms, era), action, now_ns)
        } else {
            table.apply(&Target::new(key_hash, era), action, now_ns)
        };
        self.conclude(&step, era, action)
    }

    #[inline(always)]
    pub(super) fn conclude(&self, step: &Step, era: &Era, action: Action) -> Decision {
        if !step.allowed {
            lookahead::note_denial();
            self.count_denial(action);
        }
        step.decision(&era.limit)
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
        let mut room = MaybeUninit::uninit();
        let own = self.own.current_in(&mut room);
        let mut demands = ArrayVec::<_, MAX_ALL_OR_NOTHING>::new();
        for &Operation { key, action, terms } in operations {
            let (key_hash, era) = (self.key_hash(key), era_beside(terms, own));
            Front::of(table.lines, key_hash ^ era.tag).prefetch();
            self.used_limits.note(era.tag);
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
    pub(super) fn refuse(&self, action: Action) -> Decision {
        self.count_denial(action);
        Decision::REFUSED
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
        *self.era_in(terms, &mut MaybeUninit::uninit())
    }

    /// The era that `terms` mean, which is put in `room` if it cannot be read in place.
    #[inline(always)]
    fn era_in<'a>(&'a self, terms: Terms<'a>, room: &'a mut MaybeUninit<Era>) -> &'a Era {
        match terms {
            Terms::Default => self.own.current_in(room),
            Terms::Limit(_) => {
                let era = era_beside(terms, self.own.current_in(room));
                room.write(era)
            }
            Terms::Lineage(lineage) => lineage.current(),
        }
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
pub(super) fn era_beside(terms: Terms<'_>, own: &Era) -> Era {
    match terms {
        Terms::Limit(limit) if limit.id != own.limit.id => Era::first(*limit),
        Terms::Limit(_) | Terms::Default => *own,
        Terms::Lineage(lineage) => *lineage.current(),
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use crate::{Clock, Limit, Limiter, Terms};

    #[test]
    fn a_tick_that_was_read_under_another_limit_refills_nothing() {
        let limit = Limit::new("1/day".parse().unwrap(), 1).unwrap();
        let builder = Limiter::builder(limit).clock(Clock::Manual).capacity(100);
        let limiter = builder.build().unwrap();
        assert!(limiter.allow("key"));
        let other_tag = !limiter.era_under(Terms::Default).tag;
        let (key_hash, early) = (limiter.key_hash(b"key"), Some((1 << 60, other_tag)));
        assert!(
            !limiter
                .check_elsewhere(key_hash, 1, Terms::Default, early)
                .allowed
        );
    }
}
