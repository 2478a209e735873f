//! From a store's replies, or their absence, to decisions.

use std::mem;
use std::time::Instant;

use super::StoreError;
use super::call::Answer;
use super::denials::Denial;
use super::process::lock;
use super::question::{Moment, Question};
use super::remote::Session;
use super::request::Found;
use crate::bucket::{Step, step};
use crate::decision::NEVER;
use crate::lineage::Start;
use crate::metrics::Counter;
use crate::table::Target;
use crate::{Action, Decision, Limiter, OnStoreError};

/// What [`OnStoreError::Deny`] tells a client to wait.
const OUTAGE_RETRY_NS: u64 = 1_000_000_000;

/// The first of those that denied with the longest wait.
pub(super) fn longest_denial(decisions: &[Decision]) -> Option<usize> {
    let denied = (0..decisions.len()).filter(|&index| !decisions[index].allowed);
    denied.min_by_key(|&index| NEVER - decisions[index].retry_after_ns)
}

/// Decides one call.
pub(super) struct Judge<'a> {
    limiter: &'a Limiter,
    session: Option<&'a Session>,
    on_store_error: OnStoreError,
    began: Moment,
    has_failed: bool,
}

impl<'a> Judge<'a> {
    pub(super) fn new(limiter: &'a Limiter, began: Moment) -> Self {
        let remote = limiter.remote.as_ref();
        let session = remote.and_then(|remote| remote.session().ok());
        let on_store_error = remote
            .map(|remote| remote.on_store_error)
            .unwrap_or_default();
        Self {
            limiter,
            session,
            on_store_error,
            began,
            has_failed: false,
        }
    }

    pub(super) fn each(
        &mut self,
        questions: &[Question],
        mut next_answer: impl FnMut() -> Answer,
        decisions: &mut [Decision],
    ) {
        for (question, decision) in questions.iter().zip(decisions) {
            *decision = match (!question.is_refused).then(&mut next_answer) {
                None => Decision::REFUSED,
                Some(Ok((reply, came))) => {
                    let found = reply.found[0];
                    let action = question
                        .action
                        .on_clock(self.began.time_at(came), found.now_ns);
                    let step = found.step(&question.era.limit, action);
                    if !question.action.is_peek() {
                        self.mirror(question, &step, came);
                        self.remember(question, &step, came);
                    }
                    step.decision(&question.era.limit)
                }
                Some(Err(error)) => {
                    self.fail(error);
                    Decision {
                        degraded: true,
                        ..self.stand_in(question).decision(&question.era.limit)
                    }
                }
            };
            if !decision.allowed {
                self.limiter.count_denial(question.action);
            }
        }
    }

    pub(super) fn all(
        &mut self,
        questions: &[Question],
        next_answer: impl FnOnce() -> Answer,
        decisions: &mut [Decision],
    ) -> Option<usize> {
        let asked = || {
            questions
                .iter()
                .enumerate()
                .filter(|(_, question)| question.same_as.is_none())
        };
        match next_answer() {
            Ok((reply, came)) => {
                let judge = |question: &Question, found: &Found, action| {
                    found.step(&question.era.limit, action)
                };
                let passed = (asked().zip(&reply.found))
                    .all(|((_, question), found)| judge(question, found, question.action).allowed);
                for ((index, question), found) in asked().zip(&reply.found) {
                    let mut step = judge(question, found, question.action);
                    if step.allowed && !passed {
                        decisions[index] = question.look(|peek| judge(question, found, peek));
                        step = judge(question, found, Action::Peek { cost: 0 });
                    } else {
                        decisions[index] = step.decision(&question.era.limit);
                    }
                    self.mirror(question, &step, came);
                    self.remember(question, &step, came);
                }
            }
            Err(error) => {
                self.fail(error);
                let mut answers = vec![Decision::REFUSED; asked().count()];
                self.stand_in_for_all(asked().map(|(_, question)| question), &mut answers);
                for ((index, _), answer) in asked().zip(answers) {
                    decisions[index] = Decision {
                        degraded: true,
                        ..answer
                    };
                }
            }
        }
        for (index, question) in questions.iter().enumerate() {
            decisions[index] = decisions[question.same_as.unwrap_or(index)];
        }
        longest_denial(decisions)
            .inspect(|&index| self.limiter.count_denial(questions[index].action))
    }

    /// Makes this host's bucket at least as short as the store's, so that an outage hands out no
    /// fresh burst.
    fn mirror(&self, question: &Question, step: &Step, came: Instant) {
        if question.gives_back() {
            question.apply_locally(self.limiter, question.action);
        }
        if step.short > 0 {
            let full_at = self.full_at(question, step, came);
            let raised = Target {
                start: Some(Start {
                    full_at,
                    unless_from: u64::MAX,
                }),
                ..question.target()
            };
            self.limiter
                .table()
                .apply(&raised, Action::Check { cost: 0 }, self.began.now_ns);
        }
    }

    /// When the store's bucket is full, on the limiter's clock.
    fn full_at(&self, question: &Question, step: &Step, came: Instant) -> u64 {
        let limit = &question.era.limit;
        (limit.tick_at(self.began.time_at(came)) + step.short).min(limit.last_tick())
    }

    fn remember(&self, question: &Question, step: &Step, came: Instant) {
        let Some(Session { denials, .. }) = self.session else {
            return;
        };
        if question.gives_back() {
            denials.forget_for_refund(question.id());
        } else if step.allowed {
            denials.forget(question.id());
        } else {
            let denial = Denial {
                full_at: self.full_at(question, step, came),
                since_ns: question.era.since_ns,
                asked: self.began.instant,
            };
            denials.remember(question.id(), denial);
        }
    }

    fn fail(&mut self, error: StoreError) {
        self.limiter.region.board().count(Counter::Degraded);
        if !mem::replace(&mut self.has_failed, true) {
            self.limiter.region.board().count(Counter::StoreErrors);
            if let Some(session) = self.session {
                *lock(&session.last_error) = Some(error);
            }
        }
    }

    /// The answer of [`OnStoreError`]. What even a full bucket would deny is always denied.
    fn stand_in(&self, question: &Question) -> Step {
        let (limit, action) = (&question.era.limit, question.action);
        let if_full = step(limit, action, 0, 0);
        match self.on_store_error {
            OnStoreError::Local => question.apply_locally(self.limiter, action),
            OnStoreError::Deny if question.can_be_denied() && if_full.allowed => Step {
                wait: limit.tick_at(OUTAGE_RETRY_NS),
                ..Step::no_room(limit, 0)
            },
            OnStoreError::Allow | OnStoreError::Deny => if_full,
        }
    }

    fn stand_in_for_all<'q>(
        &self,
        questions: impl Iterator<Item = &'q Question>,
        decisions: &mut [Decision],
    ) {
        if self.on_store_error != OnStoreError::Local {
            for (question, decision) in questions.zip(decisions) {
                *decision = self.stand_in(question).decision(&question.era.limit);
            }
            return;
        }
        let (table, now_ns) = (self.limiter.table(), self.limiter.region.timer.now_ns());
        let demand = |question: &Question| match &question.lineage {
            Some(lineage) => (
                table.target(question.key_hash, lineage, now_ns),
                question.demand(),
            ),
            None => (question.target(), question.demand()),
        };
        table.take_all(
            &questions.map(demand).collect::<Vec<_>>(),
            now_ns,
            decisions,
        );
    }
}
