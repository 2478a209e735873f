//! A call that has been sent.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use super::StoreError;
use super::call::{Answer, Call};
use super::fork::forks;
use super::judge::Judge;
use super::question::{Moment, Question};
use super::remote::Mode;
use crate::{Decision, Limiter};

/// How an all-or-nothing call has begun.
#[derive(Debug)]
#[must_use]
pub enum Started {
    /// The decisions are filled in, and this is the position that denied.
    Done(Option<usize>),
    /// The store has yet to answer.
    Pending(Pending),
}

impl Started {
    pub(super) fn finish(self, limiter: &Limiter, decisions: &mut [Decision]) -> Option<usize> {
        match self {
            Self::Done(denied_by) => denied_by,
            Self::Pending(pending) => pending.finish(limiter, decisions),
        }
    }
}

/// A call that is waiting for a remote store.
///
/// Await `&mut pending` on any executor, and then pass it to [`Limiter::finish`]. It is ready by
/// the timeout at the latest. Dropping it cancels whatever has not been sent, unless it holds only
/// charges, refunds, undos and resets: a client must not escape a charge by hanging up.
#[must_use]
pub struct Pending {
    mode: Mode,
    /// The decisions for the operations before the questions.
    known: Vec<Decision>,
    questions: Vec<Question>,
    began: Moment,
    call: Result<Arc<Call>, StoreError>,
    forks: usize,
}

impl Pending {
    pub(super) fn new(
        mode: Mode,
        known: Vec<Decision>,
        questions: Vec<Question>,
        began: Moment,
        call: Result<Arc<Call>, StoreError>,
    ) -> Self {
        Self {
            mode,
            known,
            questions,
            began,
            call,
            forks: forks(),
        }
    }

    /// How many operations the call has, and so how many decisions it needs.
    pub fn operations(&self) -> usize {
        self.known.len() + self.questions.len()
    }

    /// Whether [`Limiter::finish`] would return at once.
    pub fn is_ready(&self) -> bool {
        self.call().map_or(true, |call| call.is_over())
    }

    /// A call that came through a fork is the parent's, and its lock may be held for ever.
    fn call(&self) -> Result<&Arc<Call>, StoreError> {
        if self.forks != forks() {
            return Err(StoreError::outage("the call was started before a fork"));
        }
        self.call.as_ref().map_err(Clone::clone)
    }

    pub(crate) fn finish(self, limiter: &Limiter, decisions: &mut [Decision]) -> Option<usize> {
        assert_eq!(self.operations(), decisions.len());
        let (known, decisions) = decisions.split_at_mut(self.known.len());
        known.copy_from_slice(&self.known);

        let (answers, refusal) = match self.call() {
            Ok(call) => (wait_for(call), None),
            Err(error) => (Vec::new(), Some(error)),
        };
        let mut answers = answers.into_iter();
        let next_answer = || {
            answers
                .next()
                .unwrap_or_else(|| Err(refusal.clone().unwrap_or_else(StoreError::timed_out)))
        };
        let mut judge = Judge::new(limiter, self.began);
        match self.mode {
            Mode::Each => {
                judge.each(&self.questions, next_answer, decisions);
                None
            }
            Mode::All => judge.all(&self.questions, next_answer, decisions),
        }
    }
}

impl Future for Pending {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        self.call()
            .map_or(Poll::Ready(()), |call| call.poll(context.waker()))
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if let Ok(call) = self.call()
            && !call.is_over()
            && self.questions.iter().any(Question::can_be_denied)
        {
            call.end();
        }
    }
}

impl fmt::Debug for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending")
            .field("is_ready", &self.is_ready())
            .finish_non_exhaustive()
    }
}

fn wait_for(call: &Call) -> Vec<Answer> {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    while !call.is_over()
        && call
            .poll(&Waker::from(Arc::new(Unpark(thread::current()))))
            .is_pending()
    {
        thread::park();
    }
    call.take_answers()
}
