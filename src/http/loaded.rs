//! One version of a policy, tied to a limiter.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use arrayvec::ArrayVec;

use super::MAX_OPERATIONS;
use super::operations::{Demand, Operations};
use super::rules::{Needs, Quota, Rule, Rules};
use super::shortcut::Shortcut;
use crate::metrics::RuleId;
use crate::{Access, Action, Limiter, Lineage, Operation, Terms};

/// What goes to the store in one call.
pub(super) type Batch<'a> = ArrayVec<Operation<'a>, MAX_OPERATIONS>;

/// A request would have to outlast this many changes of needs for its own to be forgotten.
const EARLIER_NEEDS: usize = 16;

#[derive(Clone)]
pub(super) struct Loaded {
    pub rules: Rules,
    /// One for each of the rules' quotas.
    pub lineages: Vec<Lineage>,
    /// One for each rule.
    pub counters: Vec<RuleId>,
    /// One for each rule.
    pub shortcuts: Vec<Option<Shortcut>>,
    /// The other needs that requests in flight may have been gathered for, latest first.
    pub earlier_needs: Vec<Needs>,
    /// [`Restriction`](super::Restriction)s, as bits. They are swapped in with the rules, so that
    /// neither can change between the other's check and its swap.
    pub restrictions: u8,
}

impl Loaded {
    /// Spent tokens carry over from the limits of `previous`, which used the same store.
    pub fn new(rules: Rules, limiter: &Limiter, access: Access, previous: Option<&Self>) -> Self {
        let ancestors = previous.map(|previous| ancestors(&rules.quotas, &previous.rules.quotas));
        let lineage = |(index, quota): (usize, &Quota)| match previous
            .zip(ancestors.as_ref().and_then(|ancestors| ancestors[index]))
        {
            Some((previous, ancestor)) => {
                limiter.succeed(&previous.lineages[ancestor], quota.limit)
            }
            None => Lineage::new(quota.limit),
        };
        let lineages: Vec<_> = rules.quotas.iter().enumerate().map(lineage).collect();
        // A view that registered a name would copy its page, and stop following the file there.
        let counter = |rule: &Rule| match access {
            Access::Look => RuleId::OTHER,
            _ => limiter.rule(&rule.name),
        };
        let counters: Vec<_> = rules.rules.iter().map(counter).collect();
        let shortcuts = Shortcut::for_each(&rules, &lineages, &counters);
        let earlier_needs = (previous.iter())
            .flat_map(|old| [&old.rules.needs].into_iter().chain(&old.earlier_needs))
            .filter(|needs| **needs != rules.needs)
            .take(EARLIER_NEEDS)
            .cloned()
            .collect();
        Self {
            rules,
            lineages,
            counters,
            shortcuts,
            earlier_needs,
            restrictions: 0,
        }
    }

    #[inline]
    pub fn operation<'a>(
        &'a self,
        operations: &'a Operations,
        demand: &Demand,
        action: Action,
    ) -> Operation<'a> {
        Operation {
            key: operations.key(demand),
            action,
            terms: Terms::Lineage(&self.lineages[demand.quota]),
        }
    }

    /// Adds a check for each demand, unless the request is refused without asking.
    #[inline]
    pub fn checks<'a>(&'a self, operations: &'a Operations, batch: &mut Batch<'a>) {
        if !operations.is_refused(&self.rules) {
            for demand in &operations.demands {
                batch.push(self.operation(operations, demand, Action::Check { cost: demand.cost }));
            }
        }
    }
}

/// For each new quota, the old one of the same rule and plan that it takes the place of.
///
/// A rule's limits have no names and may be reordered, so they are told apart by likeness. An
/// unchanged limit is its own ancestor. The rest are paired off with those that are gone.
fn ancestors(new: &[Quota], old: &[Quota]) -> Vec<Option<usize>> {
    let identity = |quota: &Quota| (quota.id, quota.keys_id, quota.limit);
    let distinct =
        |quotas: &[Quota]| -> HashMap<_, usize> { quotas.iter().map(identity).zip(0..).collect() };
    let (new_ones, mut ancestors) = (distinct(new), distinct(old));
    let mut gone: HashMap<u64, Vec<usize>> = HashMap::new();
    for (index, quota) in old.iter().enumerate() {
        if !new_ones.contains_key(&identity(quota)) && ancestors[&identity(quota)] == index {
            gone.entry(quota.id).or_default().push(index);
        }
    }
    let mut pairs = Vec::new();
    for (changed, &index) in new_ones
        .iter()
        .filter(|(changed, _)| !ancestors.contains_key(changed))
    {
        let candidates = gone
            .get(&changed.0)
            .into_iter()
            .flatten()
            .take(MAX_OPERATIONS);
        pairs.extend(candidates.map(|&gone| (unlikeness(&new[index], &old[gone]), index, gone)));
    }
    pairs.sort_unstable();
    let mut followed = HashSet::new();
    for (_, index, gone) in pairs {
        if let Entry::Vacant(place) = ancestors.entry(identity(&new[index]))
            && followed.insert(gone)
        {
            place.insert(gone);
        }
    }
    new.iter()
        .map(|quota| ancestors.get(&identity(quota)).copied())
        .collect()
}

/// Another key counts most. After that, how far apart the times to refill are, as a ratio.
fn unlikeness(new: &Quota, old: &Quota) -> (bool, bool, u64) {
    let refill = |quota: &Quota| quota.limit.refill_time().as_secs_f64().max(1e-9).ln();
    // Floats that are not negative sort as their bits do.
    (
        new.keys_id != old.keys_id,
        new.limit != old.limit,
        (refill(new) - refill(old)).abs().to_bits(),
    )
}
