//! The second pure step: from the store's answers to a response.

use std::fmt;
use std::sync::Arc;

use arc_swap::Guard;

use super::loaded::Loaded;
use super::operations::Operations;
use super::proxies::Hop;
use super::response::{Outcome, Response, tightest};
use super::rules::{Rule, Rules};
use crate::Decision;
use crate::address::AddressKey;
use crate::decision::NEVER;

/// Where tokens came from, and so where a refund puts them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Giver {
    #[default]
    Nobody,
    Store,
    /// `on_store_error`, which the store knows nothing of.
    Fallback,
}

impl Giver {
    /// The decisions are those of one all-or-nothing call.
    #[inline(always)]
    fn of(decisions: &[Decision]) -> Self {
        match decisions.iter().find(|decision| decision.taken > 0) {
            None => Self::Nobody,
            Some(decision) if decision.degraded => Self::Fallback,
            Some(_) => Self::Store,
        }
    }
}

/// What a refund has to know of a decision.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Taken {
    pub enforced: Giver,
    pub dry_run: Giver,
    /// The sum of the seals of the request's quotas, in the low [`SEAL_BITS`](Self::SEAL_BITS).
    pub seal: u32,
}

impl Taken {
    /// As many as fit beside the givers in a C verdict.
    pub const SEAL_BITS: u32 = 28;
}

/// A rule's refusal.
#[derive(Clone, Copy, Debug)]
pub(super) struct Denial {
    pub rule: usize,
    /// `None` for a request that was too large to read.
    pub demand: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Reported {
    pub rule: usize,
    pub quota: usize,
    pub cost: u64,
    pub decision: Decision,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Judgement {
    pub rule: Option<usize>,
    pub denial: Option<Denial>,
    pub dry_denial: Option<Denial>,
    pub taken: Taken,
    pub knows_tokens: bool,
    reported: Option<Reported>,
    pub degraded: bool,
    client: Hop,
}

impl Judgement {
    /// For a request that met one limit, an enforced one.
    #[inline(always)]
    pub fn of_one(reported: Reported, seal: u32, client: Hop) -> Self {
        let Reported { rule, decision, .. } = reported;
        Self {
            rule: Some(rule),
            denial: (!decision.allowed).then_some(Denial {
                rule,
                demand: Some(0),
            }),
            dry_denial: None,
            taken: Taken {
                enforced: Giver::of(&[decision]),
                dry_run: Giver::Nobody,
                seal,
            },
            knows_tokens: true,
            reported: Some(reported),
            degraded: decision.degraded,
            client,
        }
    }

    /// `decisions` answer the demands in order, as far as they were asked.
    #[inline(always)]
    pub fn new(rules: &Rules, operations: &Operations, decisions: &[Decision]) -> Self {
        let (enforced, dry) = decisions.split_at(operations.enforced.min(decisions.len()));
        let tightest_from = |first: usize, decisions: &[Decision]| {
            let costs = operations.demands[first..].iter().map(|demand| demand.cost);
            tightest(costs.zip(decisions.iter().copied())).map(|index| first + index)
        };
        let denial_by = |index: Option<usize>, is_dry: bool| {
            let oversized = operations
                .oversized
                .filter(|&rule| operations.is_dry(rules, rule) == is_dry);
            let index = index.filter(|&index| !decisions[index].allowed);
            (oversized.map(|rule| Denial { rule, demand: None })).or(index.map(|index| Denial {
                rule: operations.demands[index].rule,
                demand: Some(index),
            }))
        };
        let reported = tightest_from(0, enforced);
        let denial = denial_by(reported, false);
        let gave = |decisions| match denial {
            None => Giver::of(decisions),
            Some(_) => Giver::Nobody,
        };
        Self {
            rule: operations.rule,
            denial,
            dry_denial: denial_by(tightest_from(enforced.len(), dry), true)
                .filter(|_| denial.is_none()),
            taken: Taken {
                enforced: gave(enforced),
                dry_run: gave(dry),
                seal: operations.seal(),
            },
            knows_tokens: true,
            reported: reported.map(|index| {
                let demand = &operations.demands[index];
                Reported {
                    rule: demand.rule,
                    quota: demand.quota,
                    cost: demand.cost,
                    decision: decisions[index],
                }
            }),
            degraded: decisions.iter().any(Decision::degraded),
            client: operations.client,
        }
    }
}

/// Whether a request may go ahead, and what to tell its client.
pub struct Verdict {
    /// The version of the policy that decided, which a reload leaves alive.
    pub(super) loaded: Guard<Arc<Loaded>>,
    pub(super) judgement: Judgement,
}

impl Verdict {
    /// Whether the request may go ahead.
    #[inline]
    pub fn allowed(&self) -> bool {
        self.judgement.denial.is_none()
    }

    /// Whether the store failed, so that `on_store_error` answered.
    #[inline]
    pub fn degraded(&self) -> bool {
        self.judgement.degraded
    }

    /// The status, headers and body to send.
    #[inline]
    pub fn response(&self) -> Response<'_> {
        let (rules, judgement) = (&self.loaded.rules, &self.judgement);
        let outcome = judgement.reported.map(|reported| Outcome {
            name: rules.rules[reported.rule].name.as_bytes(),
            limit: &rules.quotas[reported.quota].limit,
            cost: reported.cost,
            decision: reported.decision,
        });
        Response {
            responder: &rules.responder,
            denied_for_ns: judgement
                .denial
                .map(|_| outcome.map_or(NEVER, |outcome| outcome.decision.retry_after_ns)),
            outcome,
            rate_text: judgement
                .reported
                .map(|reported| &*rules.quotas[reported.quota].rate_text),
            knows_tokens: judgement.knows_tokens,
        }
    }

    /// The rule that the request is counted under: the one that denied it, or else its route, the
    /// default or the first `always` rule. `None` if no limit covers it.
    #[inline]
    pub fn rule(&self) -> Option<&Rule> {
        let rule = self
            .judgement
            .denial
            .map(|denial| denial.rule)
            .or(self.judgement.rule);
        rule.map(|rule| &self.loaded.rules.rules[rule])
    }

    /// The rule that would have denied this request, were it not a dry run.
    #[inline]
    pub fn would_deny(&self) -> Option<&Rule> {
        self.judgement
            .dry_denial
            .map(|denial| &self.loaded.rules.rules[denial.rule])
    }

    /// The client's address, behind any trusted proxies.
    pub fn address(&self) -> Option<AddressKey> {
        self.judgement.client.key(self.loaded.rules.ipv6_prefix)
    }

    #[cfg(feature = "ffi")]
    #[inline]
    pub(crate) fn taken(&self) -> Taken {
        self.judgement.taken
    }
}

impl fmt::Debug for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.judgement.fmt(f)
    }
}
