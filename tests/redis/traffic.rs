//! What reaches the server, and what does not.

use std::thread;
use std::time::{Duration, Instant};

use spile::store::Pending;
use spile::{Action, Decision, Limiter, Operation};

use crate::servers::{Server, wait_until};
use crate::{builder, open, slow, wait_for_service};

/// The server must be held up, or it may answer before the call has returned.
fn start(limiter: &Limiter, key: &str) -> Pending {
    let check = Operation::new(key, Action::Check { cost: 1 });
    limiter
        .start_each(&[check], &mut [Decision::default()])
        .unwrap()
}

fn finish(limiter: &Limiter, pending: Pending) -> Decision {
    let mut decision = [Decision::default()];
    limiter.finish(pending, &mut decision);
    decision[0]
}

/// Returns once the connection is taken up by a call that the server will not answer until `release`.
fn hold_the_line(server: &Server, limiter: &Limiter) -> Pending {
    assert!(limiter.allow("loads the script"));
    server.run("CLIENT PAUSE 60000 WRITE");
    let held = start(limiter, "held");
    wait_until("the call is held", || {
        server
            .query::<String>("INFO clients")
            .contains("blocked_clients:1")
    });
    held
}

#[test]
fn callers_share_round_trips_in_order() {
    let server = Server::start();
    let limiter = open(&server.url(), 60);
    let _held = hold_the_line(&server, &limiter);
    let before = server.calls("evalsha");
    let calls: Vec<_> = (0..100).map(|_| start(&limiter, "key")).collect();
    assert!(!calls.iter().any(Pending::is_ready));
    server.run("CLIENT UNPAUSE");
    let granted: Vec<_> = calls
        .into_iter()
        .map(|call| finish(&limiter, call).allowed())
        .collect();
    assert_eq!(granted, [[true; 60].as_slice(), &[false; 40]].concat());
    assert_eq!(server.calls("evalsha") - before, 2);
}

#[test]
fn a_call_that_is_dropped_before_it_is_sent_takes_nothing() {
    let server = Server::start();
    let limiter = open(&server.url(), 5);
    let held = hold_the_line(&server, &limiter);
    drop((held, start(&limiter, "key")));
    server.run("CLIENT UNPAUSE");
    assert_eq!(
        ["held", "key"].map(|key| limiter.peek(key, 0).remaining()),
        [4, 5]
    );
}

#[test]
fn a_flood_is_answered_on_this_host() {
    let server = Server::start();
    let limiter = open(&server.url(), 5);
    let made_up_key = |turn: u32| {
        [
            (turn.to_string(), slow(9), 1),
            ("address".into(), slow(1), 1),
        ]
    };
    let began = Instant::now();
    assert_eq!((0..20_000).filter(|_| limiter.allow("key")).count(), 5);
    assert_eq!(
        (0..20_000)
            .filter(|&turn| limiter.check_all(&made_up_key(turn)).allowed())
            .count(),
        1
    );
    // Each denial is good for 100 ms from when it was asked for.
    let most = 12 + began.elapsed().as_millis() as u64 / 100;
    assert!(
        server.calls("evalsha") <= most,
        "{} calls",
        server.calls("evalsha")
    );
    assert_eq!(limiter.stats().limited, 40_000 - 6);
}

#[test]
fn a_remembered_denial_hides_no_tokens() {
    let server = Server::start();
    let (limiter, other_host) = (open(&server.url(), 5), open(&server.url(), 5));
    assert_eq!(
        [3, 3, 2, 1].map(|cost| limiter.check("key", cost).allowed()),
        [true, false, true, false]
    );
    limiter.refund("key", 1);
    assert_eq!([limiter.allow("key"), limiter.allow("key")], [true, false]);

    other_host.reset("key");
    assert!(limiter.peek("key", 5).allowed());
    thread::sleep(Duration::from_millis(100));
    assert!(limiter.allow("key"));
}

#[test]
fn a_denial_that_is_read_after_a_reset_is_not_remembered() {
    let server = Server::start();
    let limiter = open(&server.url(), 1);
    assert!(limiter.allow("key"));
    let _held = hold_the_line(&server, &limiter);
    let denied = start(&limiter, "key");
    server.run("CLIENT UNPAUSE");
    limiter.reset("key");
    assert!(!finish(&limiter, denied).allowed());
    assert!(limiter.allow("key"));
}

#[tokio::test]
async fn an_async_check_leaves_the_executor_free() {
    let server = Server::start();
    let limiter = std::sync::Arc::new(open(&server.url(), 5));
    server.stop();
    let for_task = limiter.clone();
    let check = tokio::spawn(async move { for_task.check_async("key", 2).await });
    // This runtime has one thread, so a check that blocked would keep the server stopped.
    tokio::time::sleep(Duration::from_millis(50)).await;
    assert!(!check.is_finished());
    server.resume();
    let decision = check.await.unwrap();
    assert_eq!((decision.remaining(), decision.degraded()), (3, false));
}

#[tokio::test]
async fn an_async_check_keeps_its_deadline_and_works_on_a_table() {
    let server = Server::start();
    let limiter = builder(&server.url(), slow(5))
        .timeout(Duration::from_millis(200))
        .build()
        .unwrap();
    wait_for_service(&limiter);
    server.stop();
    assert!(limiter.check_async("key", 1).await.degraded());
    assert_eq!(
        Limiter::new(slow(5))
            .unwrap()
            .check_async("key", 1)
            .await
            .remaining(),
        4
    );
}
