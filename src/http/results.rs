//! What each rule made of a request, for metrics and for replays.

use super::operations::Operations;
use super::rules::{Rule, Rules};
use super::verdict::{Denial, Judgement};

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
}
