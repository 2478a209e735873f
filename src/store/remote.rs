//! From operations to requests.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};

use super::carry::Carry;
use super::denials::Denials;
use super::dispatcher::{Dispatcher, connect, connect_timeout};
use super::exchange::Job;
use super::judge::longest_denial;
use super::pending::{Pending, Started};
use super::process::{PerProcess, lock, spawn};
use super::question::{Moment, Question};
use super::request::{Change, Update};
use super::{BucketKey, Request, Store, StoreError};
use crate::bucket::step;
use crate::lineage::Era;
use crate::table::joint::sum_duplicates;
use crate::{Action, Decision, Error, ErrorKind, Limiter, Lineage, OnStoreError, Operation};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Each,
    /// All or nothing. Every operation is a check or a reservation with a key that is not too long.
    All,
}

/// A limiter's remote store. It does its own counting, like the limiter's local paths.
pub(crate) struct Remote {
    store: Arc<dyn Store>,
    timeout: Duration,
    pub(super) on_store_error: OnStoreError,
    /// Has been fed the limiter's name.
    digest: Sha256,
    opening_error: Option<StoreError>,
    session: PerProcess<Session>,
}

/// What one process has for a store, from its first operation on.
pub(super) struct Session {
    dispatcher: Dispatcher,
    pub(super) denials: Denials,
    pub(super) last_error: Mutex<Option<StoreError>>,
}

impl Remote {
    /// Tries the settings and hangs up, so that a server can open before it forks its workers.
    pub(crate) fn open(
        store: Arc<dyn Store>,
        name: &str,
        timeout: Duration,
        on_store_error: OnStoreError,
    ) -> Result<Self, Error> {
        // A name lookup has no timeout of its own, so another thread waits for it.
        let to_try = Arc::clone(&store);
        let trial =
            spawn(move || connect(&*to_try, timeout).map(drop)).map_err(StoreError::no_thread);
        let outcome = trial.and_then(|trial| {
            trial
                .recv_timeout(2 * connect_timeout(timeout))
                .unwrap_or_else(|_| Err(StoreError::timed_out()))
        });
        let opening_error = outcome.err();
        if let Some(rejection) = opening_error.as_ref().filter(|error| error.is_rejection()) {
            return Err(Error::new(ErrorKind::Store, rejection.to_string()));
        }
        let digest = Sha256::new()
            .chain_update((name.len() as u64).to_le_bytes())
            .chain_update(name);
        Ok(Self {
            store,
            timeout,
            on_store_error,
            digest,
            opening_error,
            session: PerProcess::new(),
        })
    }

    pub(crate) fn apply_each(
        &self,
        limiter: &Limiter,
        operations: &[Operation<'_>],
        decisions: &mut [Decision],
    ) {
        self.begin(limiter, Mode::Each, operations, decisions, true)
            .finish(limiter, decisions);
    }

    pub(crate) fn apply_all(
        &self,
        limiter: &Limiter,
        operations: &[Operation<'_>],
        decisions: &mut [Decision],
    ) -> Option<usize> {
        self.begin(limiter, Mode::All, operations, decisions, true)
            .finish(limiter, decisions)
    }

    pub(crate) fn start(
        &self,
        limiter: &Limiter,
        mode: Mode,
        operations: &[Operation<'_>],
        decisions: &mut [Decision],
    ) -> Started {
        self.begin(limiter, mode, operations, decisions, false)
    }

    /// Gives back tokens that [`OnStoreError`] granted. The store would add them to its own.
    #[cfg(feature = "http")]
    pub(crate) fn refund_degraded(&self, limiter: &Limiter, refunds: &[Operation<'_>]) {
        if self.on_store_error == OnStoreError::Local {
            let now_ns = limiter.region.timer.now_ns();
            for refund in refunds {
                Question::new(limiter, refund, now_ns).apply_locally(limiter, refund.action);
            }
        }
    }

    pub(crate) fn last_error(&self) -> Option<Error> {
        let latest = self
            .session
            .get()
            .and_then(|session| lock(&session.last_error).clone());
        let error = latest.or_else(|| self.opening_error.clone())?;
        Some(Error::new(ErrorKind::Store, error.to_string()))
    }

    pub(super) fn session(&self) -> Result<&Session, StoreError> {
        self.session.get_or_make(|| {
            let dispatcher = Dispatcher::start(&self.store, self.timeout)?;
            Ok(Session {
                dispatcher,
                denials: Denials::new(),
                last_error: Mutex::default(),
            })
        })
    }

    fn begin(
        &self,
        limiter: &Limiter,
        mode: Mode,
        operations: &[Operation<'_>],
        decisions: &mut [Decision],
        may_block: bool,
    ) -> Started {
        let session = self.session();
        let denials = session.as_ref().ok().map(|session| &session.denials);
        let now_ns = limiter.region.timer.now_ns();
        let question = |operation: &Operation<'_>| Question::new(limiter, operation, now_ns);

        // Only a call's first operations are answered here, so that all take effect in order.
        let mut known = 0;
        let mut questions: Vec<Question>;
        match mode {
            Mode::Each => {
                while let Some(operation) = operations.get(known)
                    && let Some(denial) =
                        denials.and_then(|denials| recall(denials, &question(operation), now_ns))
                {
                    limiter.count_denial(operation.action);
                    decisions[known] = denial;
                    known += 1;
                }
                questions = operations[known..].iter().map(question).collect();
            }
            Mode::All => {
                questions = operations.iter().map(question).collect();
                merge_duplicates(&mut questions);
                if denials.is_some_and(|denials| {
                    recall_all(denials, limiter, &questions, now_ns, decisions)
                }) {
                    limiter.count_denial(Action::Check { cost: 1 });
                    return Started::Done(longest_denial(decisions));
                }
            }
        }
        if questions.is_empty() {
            return Started::Done(None);
        }

        let began = Moment {
            now_ns,
            instant: Instant::now(),
            is_manual: limiter.region.timer.is_manual(),
        };
        let mut jobs = Vec::with_capacity(if mode == Mode::Each {
            questions.len()
        } else {
            1
        });
        for (question, operation) in questions.iter().zip(&operations[known..]) {
            if question.is_refused || question.same_as.is_some() {
                continue;
            }
            if let Some(denials) = denials.filter(|_| question.gives_back()) {
                denials.forget_for_refund(question.id());
            }
            if mode == Mode::Each || jobs.is_empty() {
                let manual_time_ns = began.is_manual.then_some(now_ns);
                jobs.push(Job {
                    request: Request {
                        updates: Vec::new(),
                        manual_time_ns,
                    },
                    carries: Vec::new(),
                });
            }
            let last = jobs.len() - 1;
            self.add_update(limiter, &mut jobs[last], question, operation.key, began);
        }
        let call = session.and_then(|session| session.dispatcher.send(jobs, may_block));
        let pending = Pending::new(mode, decisions[..known].to_vec(), questions, began, call);
        if pending.is_ready() {
            Started::Done(pending.finish(limiter, decisions))
        } else {
            Started::Pending(pending)
        }
    }

    fn add_update(
        &self,
        limiter: &Limiter,
        job: &mut Job,
        question: &Question,
        key: &[u8],
        began: Moment,
    ) {
        let bucket_key = |era: &Era| self.bucket_key(key, era, began.is_manual);
        let (era, mut action) = (&question.era, question.action);
        let mut lineage = question.lineage.as_deref().cloned();
        if matches!(action, Action::Undo { .. }) {
            // It needs the server's clock, which a carry reads even if it has no sources.
            lineage.get_or_insert_with(|| Lineage::new(era.limit));
            // A stall between the two readings in `began` must count as time gone by.
            action = action.on_clock(limiter.region.timer.now_ns(), began.now_ns);
        }
        if let Some(lineage) = lineage {
            job.carries.push(Carry {
                position: job.request.updates.len(),
                sources: lineage.sources(began.now_ns).map(bucket_key).collect(),
                lineage,
                began,
            });
        }
        let update = Update {
            key: bucket_key(era),
            limit: era.limit,
            change: Change::Act(action),
            start: None,
        };
        job.request.updates.push(update);
    }

    /// Every host and every version must agree on this. A manual clock's times mean nothing to the
    /// store's, so it has buckets of its own.
    fn bucket_key(&self, key: &[u8], era: &Era, is_manual: bool) -> BucketKey {
        let digest = self.digest.clone().chain_update(era.tag.to_le_bytes());
        let digest = digest
            .chain_update([is_manual.into()])
            .chain_update(key)
            .finalize();
        std::array::from_fn(|index| digest[index])
    }
}

/// A bucket that is named twice is asked once, for the sum.
fn merge_duplicates(questions: &mut [Question]) {
    let demands: Vec<_> = questions
        .iter()
        .filter_map(|each| Some((each.id(), each.action.demand()?)))
        .collect();
    for (index, question) in questions.iter_mut().enumerate() {
        let (first, cost, max_wait_ns) = sum_duplicates(demands.iter().copied(), &question.id());
        question.action = Action::Reserve { cost, max_wait_ns };
        question.same_as = (first < index).then_some(first);
    }
}

/// The denial that the store would give, if that is known. A peek always asks.
fn recall(denials: &Denials, question: &Question, now_ns: u64) -> Option<Decision> {
    if question.action.is_peek() || question.is_refused {
        return None;
    }
    let Era {
        limit, since_ns, ..
    } = &question.era;
    let denial = denials
        .recall(question.id())
        .filter(|denial| denial.since_ns == *since_ns)?;
    let step = step(
        limit,
        question.action,
        denial.full_at,
        limit.tick_at(now_ns),
    );
    (!step.allowed).then(|| step.decision(limit))
}

/// Denies an all-or-nothing call, if one of its buckets is known to. This host's table speaks for
/// the others, unless it would deny too: it may have missed a refund.
fn recall_all(
    denials: &Denials,
    limiter: &Limiter,
    questions: &[Question],
    now_ns: u64,
    decisions: &mut [Decision],
) -> bool {
    questions
        .iter()
        .any(|question| recall(denials, question, now_ns).is_some())
        && questions.iter().zip(decisions).all(|(question, decision)| {
            let known = recall(denials, question, now_ns);
            *decision = known
                .unwrap_or_else(|| question.look(|peek| question.apply_locally(limiter, peek)));
            known.is_some() || decision.allowed
        })
}
