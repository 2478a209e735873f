//! What an operator can see of a limiter: counts by rule, the state of its store, and the most
//! limited clients lately.
//!
//! All of it is kept beside the table, so it adds up over the processes that share one and outlives
//! a reload. A policy records its own requests; anything else calls [`Limiter::record_allowed`] and
//! its like. [`Metrics`] reads the figures, and `respond` answers a request for them.

mod board;
mod label;
#[cfg(feature = "http")]
mod prometheus;
#[cfg(feature = "http")]
mod response;
mod rules;
mod sample;
mod snapshot;
mod text;

pub(crate) use board::{Board, Counter};
pub use label::ClientLabel;
#[cfg(feature = "http")]
pub use response::{Response, respond};
pub(crate) use rules::Outcome;
pub use rules::{OTHER_RULES, RuleId};
pub use snapshot::{ClientMetrics, Metrics, RuleMetrics, StoreMetrics};

use crate::Limiter;

/// Counting requests by rule. Recording takes no lock and allocates nothing.
impl Limiter {
    /// The counters of the rule called `name`, which every user of the store shares. Ask once, and
    /// keep the answer. Past 2,047 names in one store, it is that of [`OTHER_RULES`].
    pub fn rule(&self, name: &str) -> RuleId {
        self.region.board().rules.register(name)
    }

    /// Counts a request that passed.
    #[inline]
    pub fn record_allowed(&self, rule: RuleId) {
        self.region.board().record(rule, Outcome::Allowed);
    }

    /// Counts a request that `rule` refused. `describe` names its client, and in a flood is called
    /// for only a few.
    #[inline]
    pub fn record_limited(&self, rule: RuleId, describe: impl FnOnce(&mut ClientLabel)) {
        self.region
            .board()
            .record_denial(rule, Outcome::Limited, describe);
    }

    /// Counts a request that `rule` would have refused but for a dry run. If it then passes, record
    /// it as allowed too.
    #[inline]
    pub fn record_dry_run(&self, rule: RuleId, describe: impl FnOnce(&mut ClientLabel)) {
        self.region
            .board()
            .record_denial(rule, Outcome::DryRun, describe);
    }
}

#[cfg(all(doctest, feature = "http"))]
#[doc = include_str!("../../docs/metrics.md")]
struct Manual;
