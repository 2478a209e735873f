//! One version of a policy, tied to a limiter.

use std::collections::{HashMap, HashSet};

use arrayvec::ArrayVec;

use super::MAX_OPERATIONS;
use super::operations::{Demand, Operations};
use super::rules::{Quota, Rules};

use crate::{Action, Limiter, Lineage, Operation, Terms};

/// What goes to the store in one call.
pub(super) type Batch<'a> = ArrayVec<Operation<'a>, MAX_OPERATIONS>;

pub(super) struct Loaded {
    pub rules: Rules,
    /// One for each of the rules' quotas.
    pub lineages: Vec<Lineage>,
}

impl Loaded {
    /// Spent tokens carry over from the limits of `previous`, which used the same store.
    pub fn new(rules: Rules, limiter: &Limiter, previous: Option<&Self>) -> Self {
        let ancestors = previous.map(|previous| ancestors(&rules.quotas, &previous.rules.quotas));
        let lineage = |(index, quota): (usize, &Quota)| match previous
            .zip(ancestors.as_ref().and_then(|ancestors| ancestors[index]))
        {
            Some((previous, ancestor)) => {
                limiter.succeed(&previous.lineages[ancestor], quota.limit)
            }
            None => Lineage::new(quota.limit),
        };
        let lineages = rules.quotas.iter().enumerate().map(lineage).collect();

        Self { rules, lineages }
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
/// unchanged limit is its own ancestor. A changed one follows, of the limits that are gone, one with
/// the same key if it can, and the one nearest in the time it takes to refill.
fn ancestors(new: &[Quota], old: &[Quota]) -> Vec<Option<usize>> {
    let identity = |quota: &Quota| (quota.id, quota.keys_id, quota.limit);
    let unchanged: HashMap<_, _> = old.iter().map(identity).zip(0..).collect();
    let kept: HashSet<_> = new.iter().map(identity).collect();
    let mut gone: HashMap<u64, Vec<usize>> = HashMap::new();
    for (index, quota) in old.iter().enumerate() {
        if !kept.contains(&identity(quota)) && unchanged[&identity(quota)] == index {
            gone.entry(quota.id).or_default().push(index);
        }
    }
    let refill = |quota: &Quota| quota.limit.refill_time().as_secs_f64().max(1e-9).ln();
    let ancestor = |quota: &Quota| {
        let distance = |&index: &usize| {
            let old: &Quota = &old[index];
            (
                old.keys_id != quota.keys_id,
                old.limit != quota.limit,
                (refill(old) - refill(quota)).abs().to_bits(),
            )
        };
        let nearest = || gone.get(&quota.id)?.iter().copied().min_by_key(distance);
        unchanged.get(&identity(quota)).copied().or_else(nearest)
    };
    new.iter().map(ancestor).collect()
}
