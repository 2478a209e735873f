//! Changing what a request cost, after it was decided.

use super::loaded::{Batch, Loaded};
use super::operations::Operations;
use super::verdict::Taken;
use crate::Action;

#[derive(Clone, Copy)]
pub(crate) enum Adjustment {
    Refund(Taken),
    Charge(u64),
}

impl Adjustment {
    pub(super) fn batch<'a>(self, loaded: &'a Loaded, operations: &'a Operations) -> Batch<'a> {
        let demands = operations.demands.iter().enumerate();
        let batch = demands.filter_map(|(index, demand)| {
            let (applies, action) = match self {
                Self::Refund(taken) => (
                    if index < operations.enforced {
                        taken.enforced
                    } else {
                        taken.dry_run
                    },
                    Action::Refund {
                        tokens: demand.cost,
                    },
                ),
                Self::Charge(tokens) => (
                    demand.limit(&loaded.rules).takes_request_cost,
                    Action::Charge { tokens },
                ),
            };
            applies.then(|| loaded.operation(operations, demand, action))
        });
        batch.collect()
    }
}
