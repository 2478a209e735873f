//! One caller's requests on their way, and the thread that ends them at their deadline.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::time::Instant;

use super::process::lock;
use super::{Reply, StoreError};

/// A reply and when it came.
pub(super) type Answer = Result<(Reply, Instant), StoreError>;

pub(super) struct Call {
    deadline: Instant,
    requests: usize,
    /// Answered in full, timed out or cancelled. Only set under the lock, which orders it.
    is_over: AtomicBool,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    answers: Vec<Answer>,
    waker: Option<Waker>,
}

impl Call {
    pub(super) fn new(requests: usize, deadline: Instant) -> Arc<Self> {
        Arc::new(Self {
            deadline,
            requests,
            is_over: (requests == 0).into(),
            progress: Mutex::default(),
        })
    }

    pub(super) fn is_over(&self) -> bool {
        self.is_over.load(Ordering::Relaxed)
    }

    pub(super) fn is_worth_sending(&self, now: Instant) -> bool {
        !self.is_over() && now < self.deadline
    }

    /// Answers the next request. After the last, it returns the waker to wake.
    #[must_use]
    pub(super) fn answer(&self, answer: Answer) -> Option<Waker> {
        let mut progress = lock(&self.progress);
        if self.is_over() {
            return None;
        }
        progress.answers.push(answer);
        (progress.answers.len() == self.requests).then(|| self.close(progress))?
    }

    /// Nothing more is sent or accepted.
    pub(super) fn end(&self) {
        if let Some(waker) = self.close(lock(&self.progress)) {
            waker.wake();
        }
    }

    fn close(&self, mut progress: MutexGuard<'_, Progress>) -> Option<Waker> {
        self.is_over.store(true, Ordering::Relaxed);
        progress.waker.take()
    }

    pub(super) fn poll(&self, waker: &Waker) -> Poll<()> {
        let mut progress = lock(&self.progress);
        if self.is_over() {
            return Poll::Ready(());
        }
        progress.waker = Some(waker.clone());
        Poll::Pending
    }

    /// The answers that came in time, which are those to the first requests.
    pub(super) fn take_answers(&self) -> Vec<Answer> {
        mem::take(&mut lock(&self.progress).answers)
    }
}

/// Keeps the deadlines, whatever the store is doing. All calls have the same timeout, so they fall
/// due in the order that they began.
#[derive(Default)]
pub(super) struct Timekeeper {
    watched: Mutex<Watched>,
    wake_up: Condvar,
}

#[derive(Default)]
struct Watched {
    calls: VecDeque<Arc<Call>>,
    has_no_alarm: bool,
    is_closed: bool,
}

impl Timekeeper {
    pub(super) fn watch(&self, call: Arc<Call>) {
        let mut watched = lock(&self.watched);
        while watched.calls.front().is_some_and(|call| call.is_over()) {
            watched.calls.pop_front();
        }
        watched.calls.push_back(call);
        if mem::take(&mut watched.has_no_alarm) {
            self.wake_up.notify_one();
        }
    }

    /// Ends every call, and the thread.
    pub(super) fn close(&self) {
        lock(&self.watched).is_closed = true;
        self.wake_up.notify_one();
    }

    pub(super) fn run(&self) {
        let mut watched = lock(&self.watched);
        loop {
            let now = Instant::now();
            watched = match watched.calls.front() {
                None if watched.is_closed => return,
                None => {
                    watched.has_no_alarm = true;
                    self.wake_up
                        .wait(watched)
                        .unwrap_or_else(PoisonError::into_inner)
                }
                Some(call) if call.is_worth_sending(now) && !watched.is_closed => {
                    let left = call.deadline - now;
                    self.wake_up
                        .wait_timeout(watched, left)
                        .unwrap_or_else(PoisonError::into_inner)
                        .0
                }
                Some(call) => {
                    let call = Arc::clone(call);
                    watched.calls.pop_front();
                    drop(watched);
                    call.end();
                    lock(&self.watched)
                }
            };
        }
    }
}
