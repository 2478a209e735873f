//! The two steps on their own, for a host that asks a store of its own in between.

use std::sync::Arc;

use arc_swap::Guard;
use sha2::{Digest, Sha256};

use super::loaded::Loaded;
use super::operations::Operations;
use super::policy::Version;
use super::{Policy, Request, Verdict};
use crate::decision::NEVER;
use crate::{Decision, Limit};

/// What a request asks of the store, from [`Policy::prepare`].
pub struct Prepared {
    pub(super) loaded: Arc<Loaded>,
    pub(super) operations: Box<Operations>,
}

/// Tokens to take from one bucket.
#[derive(Clone, Copy, Debug)]
pub struct Check {
    /// 32 hex digits that stand for the policy's name, the rule and the client, and reveal no key.
    pub key: [u8; 32],
    /// The bucket's limit.
    pub limit: Limit,
    /// How many tokens.
    pub cost: u64,
    /// A denial is only counted. These come last, and need not be asked after an enforced denial.
    pub dry_run: bool,
}

impl Prepared {
    pub(crate) fn new(version: Version, request: &Request) -> Self {
        let loaded = Guard::into_inner(version.0);
        let mut operations = Box::new(Operations::new());
        operations.fill(&loaded.rules, request);
        Self { loaded, operations }
    }

    /// How many checks there are to make.
    pub(crate) fn count(&self) -> usize {
        if self.operations.is_refused(&self.loaded.rules) {
            0
        } else {
            self.operations.demands.len()
        }
    }

    /// The checks to make, in order and all or nothing. There may be none.
    pub fn checks(&self) -> impl ExactSizeIterator<Item = Check> {
        let (rules, operations) = (&self.loaded.rules, &*self.operations);
        operations.demands[..self.count()].iter().map(|demand| {
            let limit = rules.quotas[demand.quota].limit;
            // Two limits on one client are two buckets, in a store that goes by the key alone too.
            let scope = format!(
                "{:?} {} {}\n",
                rules.settings.name,
                limit.rate().as_per_second(),
                limit.burst()
            );
            let digest = Sha256::new()
                .chain_update(scope)
                .chain_update(operations.key(demand))
                .finalize();
            let key = std::array::from_fn(|index| {
                b"0123456789abcdef"[usize::from(digest[index / 2] >> (4 - index % 2 * 4) & 15)]
            });
            Check {
                key,
                limit,
                cost: demand.cost,
                dry_run: operations.is_dry(rules, demand.rule),
            }
        })
    }
}

impl Policy {
    /// The first step of [`decide`](Self::decide), which touches no store.
    pub fn prepare(&self, request: &Request) -> Prepared {
        Prepared::new(Version(self.current()), request)
    }

    /// The second step, given a decision for each of the checks in order. An enforced check that
    /// has none was denied.
    pub fn respond(&self, prepared: Prepared, decisions: &[Decision]) -> Verdict {
        let mut decisions = decisions[..decisions.len().min(prepared.count())].to_vec();
        let enforced = prepared.operations.enforced.min(prepared.count());
        if decisions.len() < enforced && decisions.iter().all(Decision::allowed) {
            decisions.push(Decision::REFUSED);
        }
        let mut verdict = self.conclude(
            Guard::from_inner(prepared.loaded),
            &prepared.operations,
            &decisions,
        );
        // The policy's own store gave nothing, so it has nothing to refund.
        verdict.judgement.taken = Default::default();
        verdict
    }

    /// [`respond`](Self::respond), for a store that says only yes or no. `Retry-After` is the time
    /// that the cost takes to refill, and the tokens remaining are left out.
    pub fn respond_to_answers(&self, prepared: Prepared, answers: &[bool]) -> Verdict {
        let decision = |(demand, &allowed): (&super::operations::Demand, &bool)| {
            let limit = &prepared.loaded.rules.quotas[demand.quota].limit;
            let retry_after_ns = match allowed {
                true => 0,
                false if demand.cost > limit.burst().into() => NEVER,
                false => limit.ns_for(demand.cost * limit.ticks_per_token),
            };
            Decision {
                allowed,
                retry_after_ns,
                ..Decision::REFUSED
            }
        };
        let decisions: Vec<_> = prepared
            .operations
            .demands
            .iter()
            .zip(answers)
            .map(decision)
            .collect();
        let mut verdict = self.respond(prepared, &decisions);
        verdict.judgement.knows_tokens = false;
        verdict
    }
}
