//! One process's traffic to a store.
//!
//! There is one connection, with one round trip in flight. Requests that arrive meanwhile queue
//! up and go together in the next. A blocking caller that finds the connection idle makes that
//! round trip itself, which saves two thread switches; otherwise a worker thread does. When the
//! connection fails, callers are refused at once until the worker has made a new one. Nothing is
//! ever sent twice.

use std::collections::VecDeque;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::call::{Call, Timekeeper};
use super::exchange::{Job, exchange};
use super::process::{lock, spawn};
use super::{Connection, Store, StoreError};

const RECONNECT_INTERVAL: Duration = Duration::from_millis(250);
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_millis(500);
/// Connecting takes several round trips, so it gets longer than a check.
const LEAST_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// A round trip takes no further request once it has this many buckets. A server runs nothing else
/// during a script.
const BUCKETS_PER_ROUND_TRIP: usize = 256;

/// Stops its threads when dropped.
pub(super) struct Dispatcher {
    shared: Arc<Shared>,
}

struct Shared {
    store: Arc<dyn Store>,
    timeout: Duration,
    state: Mutex<State>,
    wake_worker: Condvar,
    timekeeper: Timekeeper,
}

struct State {
    line: Line,
    queue: VecDeque<(Arc<Call>, Job)>,
    keep_alive_at: Instant,
    is_closed: bool,
}

enum Line {
    Idle(Box<dyn Connection>),
    /// Some thread is using the connection, or making the first, and should be done by `until`.
    Busy {
        until: Instant,
    },
    Down(StoreError),
}

impl Dispatcher {
    pub(super) fn start(store: &Arc<dyn Store>, timeout: Duration) -> Result<Self, StoreError> {
        let state = State {
            line: Line::Busy {
                until: Instant::now() + timeout,
            },
            queue: VecDeque::new(),
            keep_alive_at: Instant::now() + KEEP_ALIVE_INTERVAL,
            is_closed: false,
        };
        let shared = Arc::new(Shared {
            store: Arc::clone(store),
            timeout,
            state: Mutex::new(state),
            wake_worker: Condvar::new(),
            timekeeper: Timekeeper::default(),
        });
        let (for_timekeeper, for_worker) = (Arc::clone(&shared), Arc::clone(&shared));
        let dispatcher = Self { shared };
        spawn(move || for_timekeeper.timekeeper.run()).map_err(StoreError::no_thread)?;
        spawn(move || for_worker.work()).map_err(StoreError::no_thread)?;
        Ok(dispatcher)
    }

    /// If the caller `may_block`, the call may be over on return.
    pub(super) fn send(&self, jobs: Vec<Job>, may_block: bool) -> Result<Arc<Call>, StoreError> {
        let shared = &self.shared;
        let mut state = lock(&shared.state);
        let now = Instant::now();
        match &state.line {
            Line::Down(error) => return Err(error.clone()),
            Line::Busy { until } if *until < now => return Err(StoreError::timed_out()),
            _ => {}
        }
        let call = Call::new(jobs.len(), now + shared.timeout);
        let is_idle = matches!(state.line, Line::Idle(_));
        let is_first = is_idle && state.queue.is_empty();
        state
            .queue
            .extend(jobs.into_iter().map(|job| (Arc::clone(&call), job)));
        // The worker gets the connection when upkeep is due, however busy callers keep it.
        if is_idle && may_block && now < state.keep_alive_at && state.fits_one_round_trip() {
            let (state, wakers) = shared.round_trip(state, now);
            let needs_worker = matches!(state.line, Line::Down(_)) || !state.queue.is_empty();
            drop(state);
            if needs_worker {
                shared.wake_worker.notify_one();
            }
            wakers.into_iter().for_each(Waker::wake);
            return Ok(call);
        }
        shared.timekeeper.watch(Arc::clone(&call));
        drop(state);
        if is_first {
            shared.wake_worker.notify_one();
        }
        Ok(call)
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        lock(&self.shared.state).is_closed = true;
        self.shared.wake_worker.notify_one();
        self.shared.timekeeper.close();
    }
}

type Locked<'a> = MutexGuard<'a, State>;

impl Shared {
    fn work(&self) {
        let mut reconnect_at = Instant::now() + RECONNECT_INTERVAL;
        let mut state = self.set_line(connect(&*self.store, self.timeout));
        while !state.is_closed {
            let (now, keep_alive_at) = (Instant::now(), state.keep_alive_at);
            state = match state.line {
                Line::Down(_) if now >= reconnect_at => {
                    drop(state);
                    reconnect_at = now + RECONNECT_INTERVAL;
                    self.set_line(connect(&*self.store, self.timeout))
                }
                Line::Down(_) => self.sleep(state, reconnect_at - now),
                Line::Idle(_) if now >= keep_alive_at => {
                    state.keep_alive_at = now + KEEP_ALIVE_INTERVAL;
                    self.with_connection(state, |connection, deadline| {
                        connection.keep_alive(deadline)
                    })
                }
                Line::Idle(_) if !state.queue.is_empty() => {
                    let (state, wakers) = self.round_trip(state, now);
                    drop(state);
                    wakers.into_iter().for_each(Waker::wake);
                    lock(&self.state)
                }
                Line::Idle(_) => self.sleep(state, keep_alive_at - now),
                Line::Busy { .. } if now >= keep_alive_at => self.sleep(state, KEEP_ALIVE_INTERVAL),
                Line::Busy { .. } => self.sleep(state, keep_alive_at - now),
            };
        }
    }

    fn sleep<'a>(&self, state: Locked<'a>, longest: Duration) -> Locked<'a> {
        self.wake_worker
            .wait_timeout(state, longest)
            .unwrap_or_else(PoisonError::into_inner)
            .0
    }

    /// Waking callers is slow, so it is left until the connection is free: the first to come back
    /// can then start the next round trip while the rest are woken.
    fn round_trip<'a>(&'a self, mut state: Locked<'a>, now: Instant) -> (Locked<'a>, Vec<Waker>) {
        let (calls, jobs) = state.next_batch(now);
        let mut wakers = Vec::new();
        if jobs.is_empty() {
            return (state, wakers);
        }
        let state = self.with_connection(state, |connection, deadline| {
            match guarded(|| exchange(connection, jobs, deadline)) {
                Ok(answers) => {
                    let answered = calls.iter().zip(answers);
                    wakers.extend(answered.filter_map(|(call, answer)| call.answer(answer)));
                    Ok(())
                }
                Err(error) => {
                    wakers
                        .extend((calls.iter()).filter_map(|call| call.answer(Err(error.clone()))));
                    Err(error)
                }
            }
        });
        (state, wakers)
    }

    /// Lends out the idle connection, with the lock released. An error ends the connection.
    fn with_connection<'a>(
        &'a self,
        mut state: Locked<'a>,
        task: impl FnOnce(&mut dyn Connection, Instant) -> Result<(), StoreError>,
    ) -> Locked<'a> {
        let until = Instant::now() + self.timeout;
        let Line::Idle(mut connection) = mem::replace(&mut state.line, Line::Busy { until }) else {
            unreachable!("the caller found the line idle, under this lock");
        };
        drop(state);
        self.set_line(guarded(|| task(&mut *connection, until)).map(|()| connection))
    }

    fn set_line(&self, line: Result<Box<dyn Connection>, StoreError>) -> Locked<'_> {
        let mut state = lock(&self.state);
        match line {
            Ok(connection) => state.line = Line::Idle(connection),
            Err(error) => {
                state.line = Line::Down(error.clone());
                let refused = mem::take(&mut state.queue);
                drop(state);
                refused
                    .iter()
                    .filter_map(|(call, _)| call.answer(Err(error.clone())))
                    .for_each(Waker::wake);
                state = lock(&self.state);
            }
        }
        state
    }
}

impl State {
    fn fits_one_round_trip(&self) -> bool {
        let buckets = self.queue.iter().map(|(_, job)| job.request.updates.len());
        buckets.take(BUCKETS_PER_ROUND_TRIP + 1).sum::<usize>() <= BUCKETS_PER_ROUND_TRIP
    }

    fn next_batch(&mut self, now: Instant) -> (Vec<Arc<Call>>, Vec<Job>) {
        let (mut calls, mut jobs, mut buckets) = (Vec::new(), Vec::new(), 0);
        while buckets < BUCKETS_PER_ROUND_TRIP
            && let Some((call, job)) = self.queue.pop_front()
        {
            if call.is_worth_sending(now) {
                buckets += job.request.updates.len();
                calls.push(call);
                jobs.push(job);
            }
        }
        (calls, jobs)
    }
}

pub(super) fn connect_timeout(timeout: Duration) -> Duration {
    timeout.max(LEAST_CONNECT_TIMEOUT)
}

pub(super) fn connect(
    store: &dyn Store,
    timeout: Duration,
) -> Result<Box<dyn Connection>, StoreError> {
    guarded(|| store.connect(connect_timeout(timeout)))
}

/// A back end that panics has failed; it must not take the worker or a caller with it.
fn guarded<T>(task: impl FnOnce() -> Result<T, StoreError>) -> Result<T, StoreError> {
    catch_unwind(AssertUnwindSafe(task))
        .unwrap_or_else(|_| Err(StoreError::outage("the store panicked")))
}
