//! A back end of one's own.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use spile::store::{BucketKey, Connection, Reply, Request, Store, StoreError};
use spile::{Action, Builder, Decision, Limiter, Operation};

use crate::answers::gives_the_tables_answers;
use crate::servers::{PATIENCE, wait_until};
use crate::slow;

type Replies = Result<Vec<Result<Reply, StoreError>>, StoreError>;
type Mishap = fn(Replies) -> Replies;

/// A map, and something that happens to its replies.
#[derive(Clone)]
struct Map {
    buckets: Arc<Mutex<HashMap<BucketKey, u64>>>,
    mishap: Mishap,
}

impl Store for Map {
    fn connect(&self, _: Duration) -> Result<Box<dyn Connection>, StoreError> {
        Ok(Box::new(self.clone()))
    }
}

impl Connection for Map {
    fn apply(&mut self, requests: &[Request], _: Instant) -> Replies {
        let apply = |request: &Request| {
            let mut buckets = self.buckets.lock().unwrap();
            let (reply, writes) = request.apply(UNIX_EPOCH.elapsed().unwrap(), |key| {
                buckets.get(key).copied()
            });
            buckets.extend(writes.iter().map(|write| (write.key, write.value)));
            Ok(reply)
        };
        (self.mishap)(Ok(requests.iter().map(apply).collect()))
    }
}

fn on_map(builder: Builder, mishap: Mishap) -> Builder {
    builder.custom_store(Map {
        buckets: Arc::default(),
        mishap,
    })
}

#[test]
fn gives_the_same_answers() {
    gives_the_tables_answers(|builder| on_map(builder, |replies| replies), 200);
}

#[test]
fn its_faults_are_store_errors() {
    let faults: [(Mishap, &str); 4] = [
        (|_| Err(StoreError::outage("gone")), "gone"),
        (
            |_| Ok(vec![Err(StoreError::outage("not this one"))]),
            "not this one",
        ),
        (|_| Ok(Vec::new()), "do not match"),
        (|_| panic!("on purpose"), "panicked"),
    ];
    for (fault, cause) in faults {
        let limiter = on_map(Limiter::builder(slow(5)).timeout(PATIENCE), fault)
            .build()
            .unwrap();
        let decision = limiter.check("key", 1);
        assert_eq!((decision.remaining(), decision.degraded()), (4, true));
        assert!(limiter.last_error().unwrap().to_string().contains(cause));
    }
}

#[test]
fn a_pending_call_keeps_its_deadline_even_if_the_store_does_not() {
    let hang = |replies| {
        thread::sleep(2 * PATIENCE);
        replies
    };
    let limiter = on_map(Limiter::builder(slow(5)), hang).build().unwrap();
    let (check, mut decision) = (
        [Operation::new("key", Action::Check { cost: 1 })],
        [Decision::default()],
    );
    wait_until("calls are refused at once", || {
        let pending = limiter.start_each(&check, &mut decision);
        pending
            .inspect(|pending| wait_until("the call is ready", || pending.is_ready()))
            .is_none()
    });
    assert!(decision[0].degraded());
}

#[test]
fn cannot_be_given_with_a_url() {
    let builder = on_map(Limiter::builder(slow(5)), |replies| replies).store("redis://127.0.0.1:1");
    assert!(
        builder
            .build()
            .unwrap_err()
            .to_string()
            .contains("not both")
    );
}

#[test]
fn dropping_a_call_cancels_a_check_but_not_a_charge_or_a_refund() {
    static HELD: Mutex<()> = Mutex::new(());
    static IS_BUSY: Mutex<bool> = Mutex::new(false);
    let hold = |replies| {
        *IS_BUSY.lock().unwrap() = true;
        drop(HELD.lock());
        replies
    };
    let builder = Limiter::builder(slow(10)).timeout(PATIENCE);
    let limiter = on_map(builder, hold).build().unwrap();
    let start = |action| {
        let pending =
            limiter.start_each(&[Operation::new("key", action)], &mut [Decision::default()]);
        pending.unwrap()
    };
    let held = HELD.lock();
    let _in_flight = start(Action::Peek { cost: 0 });
    wait_until("the connection is busy", || *IS_BUSY.lock().unwrap());
    drop(start(Action::Check { cost: 1 }));
    drop(start(Action::Charge { tokens: 6 }));
    drop(start(Action::Refund { tokens: 2 }));
    drop(held);
    assert_eq!(limiter.peek("key", 0).remaining(), 6);
}
