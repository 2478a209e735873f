//! What each rule made of a request, for metrics and for replays.

use std::fmt::Write;

use super::Source;
use super::loaded::Loaded;
use super::operations::Operations;
use super::rules::{Rule, Rules};
use super::verdict::{Denial, Judgement};
use crate::Limiter;
use crate::address::AddressKey;
use crate::metrics::ClientLabel;

/// One rule's part in a decision.
#[derive(Clone, Copy)]
pub struct RuleResult<'a> {
    /// The rule's position in [`Rules::rules`].
    pub index: usize,
    /// This is the rule that denied the request, or that would have but for being a dry run.
    pub denied: bool,
    rules: &'a Rules,
    operations: &'a Operations,
    demand: Option<usize>,
}

impl<'a> RuleResult<'a> {
    fn of_denial(rules: &'a Rules, operations: &'a Operations, denial: Denial) -> Self {
        Self {
            index: denial.rule,
            denied: true,
            rules,
            operations,
            demand: denial.demand,
        }
    }

    pub(super) fn each(
        rules: &'a Rules,
        operations: &'a Operations,
        judgement: &Judgement,
        mut observe: impl FnMut(Self),
    ) {
        let denial = judgement.denial.or(judgement.dry_denial);
        if let Some(denial) = denial {
            observe(Self::of_denial(rules, operations, denial));
        }
        for (index, demand) in operations.demands.iter().enumerate() {
            let is_first = operations.demands[..index]
                .iter()
                .all(|earlier| earlier.rule != demand.rule);
            if is_first && denial.is_none_or(|denial| denial.rule != demand.rule) {
                observe(Self {
                    index: demand.rule,
                    denied: false,
                    rules,
                    operations,
                    demand: Some(index),
                });
            }
        }
    }

    /// The rule.
    pub fn rule(&self) -> &'a Rule {
        &self.rules.rules[self.index]
    }

    /// Tells this rule's clients apart. It may hold a secret.
    pub fn bucket_key(&self) -> &'a [u8] {
        self.demand.map_or(&[], |demand| {
            self.operations.key(&self.operations.demands[demand])
        })
    }

    /// Describes the client, with values from headers, cookies and the query masked.
    pub fn write_client(&self, label: &mut ClientLabel) {
        let identity = self
            .demand
            .and_then(|demand| self.operations.demands[demand].identity(self.rules));
        let Some(key) = identity else {
            return write_address(self.operations.address, label);
        };
        for (position, (source, value)) in key
            .sources()
            .iter()
            .zip(key.values(self.bucket_key()))
            .enumerate()
        {
            if position > 0 {
                label.show(b" + ");
            }
            match source {
                Source::Ip => write_address(self.operations.address, label),
                Source::Global => label.show(b"everyone"),
                _ => {
                    // A label that is full cuts the text short.
                    let _ = write!(label, "{source}=");
                    if source.is_chosen_by_client() {
                        label.mask(value)
                    } else {
                        label.show(value)
                    }
                }
            }
        }
    }
}

pub(super) fn write_address(address: Option<AddressKey>, label: &mut ClientLabel) {
    match address {
        Some(address) => _ = write!(label, "{address}"),
        None => label.show(b"no address"),
    }
}

/// Counts a request once: as limited under the rule that denied it, or as allowed under its own.
#[inline]
pub(super) fn count(
    limiter: &Limiter,
    loaded: &Loaded,
    operations: &Operations,
    judgement: &Judgement,
) {
    let client = |denial| {
        move |label: &mut ClientLabel| {
            RuleResult::of_denial(&loaded.rules, operations, denial).write_client(label)
        }
    };
    match (judgement.denial, judgement.rule) {
        (Some(denial), _) => limiter.record_limited(loaded.counters[denial.rule], client(denial)),
        (None, Some(rule)) => limiter.record_allowed(loaded.counters[rule]),
        (None, None) => {}
    }
    if let Some(denial) = judgement.dry_denial {
        limiter.record_dry_run(loaded.counters[denial.rule], client(denial));
    }
}
