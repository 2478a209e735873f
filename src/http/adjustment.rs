//! Changing what a request cost, after it was decided.
//!
//! A verdict keeps no keys, so the buckets are worked out from the request again, under the rules
//! now in force. A reload in between must not lead to buckets or costs that were never the
//! request's.

use super::loaded::{Batch, Loaded};
use super::operations::Operations;
use super::policy::Decisions;
use super::verdict::{Giver, Taken};
use super::{Policy, Request};
use crate::store::Pending;
use crate::{Action, Decision};

#[derive(Clone, Copy)]
pub(crate) enum Adjustment {
    Refund(Taken),
    Charge(u64),
}

impl Policy {
    pub(super) fn adjust(&self, request: &Request, adjustment: Adjustment) {
        if let Some(call) = self.start_adjustment(request, adjustment) {
            self.finish_adjustment(call);
        }
    }

    pub(super) fn start_adjustment(
        &self,
        request: &Request,
        adjustment: Adjustment,
    ) -> Option<Pending> {
        self.start_gathered_adjustment(request, 0, adjustment)
            .ok()?
    }

    /// For a request that holds only what the needs of `needs_version` name. 0 stands for all.
    pub(crate) fn start_gathered_adjustment(
        &self,
        request: &Request,
        needs_version: u32,
        adjustment: Adjustment,
    ) -> Result<Option<Pending>, Stale> {
        let loaded = self.loaded.load();
        let mut operations = Operations::new();
        operations.fill(&loaded.rules, request);
        let batch = match adjustment {
            Adjustment::Refund(taken) => {
                let refunds = |giver| refunds(&loaded, &operations, taken, giver);
                if let Some(remote) = &self.limiter.remote {
                    remote.refund_degraded(&self.limiter, &refunds(Giver::Fallback));
                }
                refunds(Giver::Store)
            }
            Adjustment::Charge(_) if !is_complete(&loaded, &operations, needs_version) => {
                return Err(Stale);
            }
            Adjustment::Charge(tokens) => charges(&loaded, &operations, tokens),
        };
        let mut unwanted: Decisions = batch.iter().map(|_| Decision::REFUSED).collect();
        Ok(self.limiter.start_each(&batch, &mut unwanted))
    }

    pub(crate) fn finish_adjustment(&self, call: Pending) {
        let mut unwanted = vec![Decision::REFUSED; call.operations()];
        self.limiter.finish(call, &mut unwanted);
    }
}

/// The request's limits now read something that its host did not gather.
pub(crate) struct Stale;

/// What goes back to `giver`: nothing, if the request now has other buckets or costs.
fn refunds<'a>(
    loaded: &'a Loaded,
    operations: &'a Operations,
    taken: Taken,
    giver: Giver,
) -> Batch<'a> {
    if taken.seal != operations.seal() {
        return Batch::new();
    }
    let (enforced, dry) = operations.demands.split_at(operations.enforced);
    [(enforced, taken.enforced), (dry, taken.dry_run)]
        .into_iter()
        .filter(|&(_, gave)| gave == giver)
        .flat_map(|(demands, _)| demands)
        .map(|demand| {
            let tokens = demand.cost;
            loaded.operation(operations, demand, Action::Refund { tokens })
        })
        .collect()
}

fn charges<'a>(loaded: &'a Loaded, operations: &'a Operations, tokens: u64) -> Batch<'a> {
    (operations.demands.iter())
        .filter(|demand| demand.limit(&loaded.rules).takes_request_cost)
        .map(|demand| loaded.operation(operations, demand, Action::Charge { tokens }))
        .collect()
}

/// Whether a host that went by `needs_version` gathered all that the request's own rules read.
fn is_complete(loaded: &Loaded, operations: &Operations, needs_version: u32) -> bool {
    let rules = &loaded.rules;
    if needs_version == 0 || needs_version == rules.needs.version {
        return true;
    }
    let met = operations.demands.iter();
    let wanted = rules.needs_of(met.map(|demand| &rules.rules[demand.rule]));
    (loaded.earlier_needs.iter()).any(|had| had.version == needs_version && had.covers(&wanted))
}
