//! Independent operations, whose waits for memory overlap.

use std::mem::MaybeUninit;

use super::Limiter;
use super::dispatch::{Ask, era_beside};
use crate::bucket::step;
use crate::cell::Cell;
use crate::lineage::Era;
use crate::table::{Front, Held, Home, Line};
use crate::{Action, Decision, Limit, MAX_KEY_LEN, Operation, Terms};

/// How many operations share one reading of the clock, and have their memory fetched together.
const CHUNK: usize = u32::BITS as usize;

/// The positions of the bits that are set, lowest first.
#[inline(always)]
fn positions(mut bits: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(position)
    })
}

/// Looks in every front line, and sends for the back lines of the buckets that are not there.
/// Returns a bit for each one that is.
#[inline(always)]
fn find_in_fronts<'a>(lines: &'a [Line], ids: &[u64], found: &mut [Option<Held<'a>>]) -> u32 {
    let mut elsewhere = 0;
    for (position, (&id, found)) in ids.iter().zip(found).enumerate() {
        *found = Front::of(lines, id).find();
        elsewhere |= u32::from(found.is_none()) << position;
    }
    positions(elsewhere).for_each(|position| Home::of(lines, ids[position]).prefetch_backs());
    !elsewhere
}

/// What one check does to every full bucket at one time, so that it is worked out once.
struct OnFull {
    limit: Limit,
    now: u64,
    full_at: u64,
    decision: Decision,
}

impl OnFull {
    /// `None` if it is denied, or if a bucket that looks full may still inherit a debt.
    #[inline(always)]
    fn of(era: &Era, check: Action, now_ns: u64) -> Option<Self> {
        let (limit, now) = (era.limit, era.limit.tick_at(now_ns));
        let step = step(&limit, check, 0, now);
        Some(Self {
            limit,
            now,
            full_at: step.write.filter(|_| now_ns >= era.carry_until_ns)?,
            decision: step.decision(&limit),
        })
    }

    #[inline(always)]
    fn try_apply(&self, held: &Held<'_>) -> Option<Decision> {
        let (seen, full_at) = held.load(&self.limit)?;
        (full_at <= self.now && held.replace(&self.limit, seen, self.full_at))
            .then_some(self.decision)
    }
}

impl Limiter {
    /// Carries out independent operations in order, faster than one by one.
    ///
    /// # Panics
    /// If there is not one decision for each operation.
    pub fn apply_each(&self, operations: &[Operation<'_>], decisions: &mut [Decision]) {
        assert_eq!(operations.len(), decisions.len());
        self.apply_many(
            operations.iter().map(|operation| operation.key),
            |index| (operations[index].action, operations[index].terms),
            None,
            |index, decision| decisions[index] = decision,
        );
    }

    /// The same check on every key. Only the checks of one key keep their order, and then only if
    /// no other thread is making its bucket.
    #[inline(always)]
    pub(crate) fn check_each<'a>(
        &self,
        keys: impl Iterator<Item = &'a [u8]>,
        cost: u64,
        terms: Terms<'a>,
        answer: impl FnMut(usize, Decision),
    ) {
        let check = (Action::Check { cost }, terms);
        self.apply_many(keys, |_| check, Some(check), answer);
    }

    /// `ask` gives what is asked of the key at an index, and `common` the check that all ask, if any.
    #[inline(always)]
    pub(crate) fn apply_many<'a>(
        &self,
        keys: impl Iterator<Item = &'a [u8]>,
        ask: impl Fn(usize) -> Ask<'a>,
        common: Option<Ask<'a>>,
        mut answer: impl FnMut(usize, Decision),
    ) {
        let mut keys = keys.enumerate();
        if let Some(remote) = &self.remote {
            let operation = |(index, key)| {
                let (action, terms) = ask(index);
                Operation { key, action, terms }
            };
            let operations: Vec<_> = keys.map(operation).collect();
            let mut decisions = vec![Decision::REFUSED; operations.len()];
            remote.apply_each(self, &operations, &mut decisions);
            return (0..)
                .zip(decisions)
                .for_each(|(index, each)| answer(index, each));
        }
        let (lines, timer) = (self.region.lines(), &self.region.timer);
        let (mut ids, mut found) = ([0; CHUNK], [None; CHUNK]);
        for first in (0..).step_by(CHUNK) {
            let own = *self.own.current_in(&mut MaybeUninit::uninit());
            let (mut count, mut unanswered) = (0, 0);
            for (id, (index, key)) in ids.iter_mut().zip(&mut keys) {
                let (action, terms) = ask(index);
                if key.len() > MAX_KEY_LEN {
                    answer(index, self.refuse(action));
                } else {
                    *id = self.key_hash(key) ^ era_beside(terms, &own).tag;
                    Front::of(lines, *id).prefetch();
                    unanswered |= 1 << count;
                }
                count += 1;
            }
            if count == 0 {
                return;
            }
            let in_front = find_in_fronts(lines, &ids[..count], &mut found);
            let mut now_ns = timer.recent_ns();

            // These are answered while the back lines are on their way.
            if let Some((check, terms)) = common {
                let era = era_beside(terms, &own);
                let on_full = OnFull::of(&era, check, now_ns);
                for position in positions(unanswered & in_front) {
                    let Some(held) = found[position] else {
                        continue;
                    };
                    let quickest = on_full
                        .as_ref()
                        .and_then(|on_full| on_full.try_apply(&held));
                    if let Some(decision) = quickest {
                        answer(first + position, decision);
                    } else if let Some(decision) = self.try_at(&held, &era, check, now_ns) {
                        answer(first + position, decision);
                    } else {
                        // The same key may come again, and must not overtake this one.
                        break;
                    }
                    unanswered ^= 1 << position;
                }
            }

            for position in positions(unanswered) {
                let (id, (action, terms)) = (ids[position], ask(first + position));
                let era = era_beside(terms, &own);
                let held = found[position].or_else(|| Home::of(lines, id).find_from_backs());
                if let Some(decision) =
                    held.and_then(|held| self.try_at(&held, &era, action, now_ns))
                {
                    answer(first + position, decision);
                    continue;
                }
                // Under a limit that has come since, the same key could then go back to this one.
                let era = era_beside(terms, &own);
                answer(
                    first + position,
                    self.apply_during(&era, id ^ era.tag, (action, terms)),
                );
                // It may have written at a later time, and the same key may come again.
                now_ns = timer.recent_ns();
            }
        }
    }

    #[inline(always)]
    fn try_at(&self, held: &Held<'_>, era: &Era, action: Action, now_ns: u64) -> Option<Decision> {
        let now = era.limit.tick_at(now_ns);
        let step = held.try_apply(era, action, &self.region.timer, Some(now))?;
        Some(self.conclude(&step, era, action))
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::cell::Cell;

    use crate::{Action, Clock, Limit, Limiter, Terms};

    /// `ask` stands in for another thread, at each moment that the batch calls it.
    #[test]
    fn a_batch_spends_a_token_once_whenever_the_limit_changes() {
        let limit = |rate: &str| Limit::new(rate.parse().unwrap(), 1).unwrap();
        let check = (Action::Check { cost: 1 }, Terms::Default);
        for (moment, common) in (1..=6).flat_map(|moment| [(moment, None), (moment, Some(check))]) {
            let builder = Limiter::builder(limit("1/s")).clock(Clock::Manual);
            let limiter = builder.capacity(100).build().unwrap();
            assert!(limiter.allow("key"));
            let (calls, mut granted) = (Cell::new(0), 0);
            let ask = |_| {
                calls.set(calls.get() + 1);
                if calls.get() == moment {
                    // A token that comes after the batch read the clock takes it off its quick path.
                    limiter.set_time(1_000_000_000).unwrap();
                    limiter.set_limit(limit("2/s"));
                }
                check
            };
            let keys = [&b"key"[..]; 3].into_iter();
            limiter.apply_many(keys, ask, common, |_, each| granted += each.taken);
            granted += limiter.check("key", 1).taken;
            assert_eq!(
                granted,
                u64::from(calls.get() >= moment),
                "at call {moment}"
            );
        }
    }
}
