use std::time::{Duration, Instant};

use spile::{Action, Decision, MAX_ALL_OR_NOTHING, MAX_KEY_LEN, Operation};

use crate::{SECOND_NS, limit, manual, small};

#[test]
fn a_key_is_any_bytes_up_to_the_longest() {
    let limiter = manual(limit("1/day", 1));
    for key in [&b""[..], b"\0", b"\0\0", b"\xff", &[7; MAX_KEY_LEN]] {
        assert!(limiter.allow(key) && !limiter.allow(key));
    }
}

#[test]
fn a_longer_key_is_denied_for_good_by_every_operation() {
    let own = limit("1/s", 5);
    let (limiter, long) = (manual(own), "k".repeat(MAX_KEY_LEN + 1));
    // A batch hashes the empty key in its place.
    assert!(limiter.allow(""));
    let batch = limiter.check_many(&["short", &long, ""]);
    assert!(batch[0].allowed());
    assert_eq!(batch[2].remaining(), 3);
    let all = limiter.check_all(&[("short", own, 1), (&long, own, 1)]);
    assert_eq!(all.denied_by, Some(1));
    for decision in [
        batch[1],
        all.decision,
        limiter.check(&long, 1),
        limiter.peek(&long, 1),
        limiter.reserve(&long, 1, Duration::MAX),
        limiter.charge(&long, 1),
        limiter.refund(&long, 1),
        limiter.reset(&long),
    ] {
        assert_eq!((decision.allowed(), decision.retry_after()), (false, None));
    }
    assert_eq!(limiter.take_up_to(&long, 1), 0);
    assert_eq!(limiter.peek("short", 0).remaining(), 4);
}

#[test]
fn a_batch_answers_as_the_same_operations_do_one_by_one() {
    let (own, other) = (limit("3/s", 4), limit("1/s", 2));
    let (batched, single) = (manual(own), manual(own));
    let keys: Vec<_> = (0..900).map(|index| format!("client {index}")).collect();
    let mut random = fastrand::Rng::with_seed(7);
    for round in 0..300 {
        let in_play = random.choice([3, keys.len()]).unwrap();
        let mut draw = |_| {
            let tokens = random.u64(..6);
            let action = match random.u8(..12) {
                0 => Action::Reset,
                1 => Action::Refund { tokens },
                2 => Action::Peek { cost: tokens },
                _ => Action::Check { cost: tokens },
            };
            let operation = Operation::new(&keys[random.usize(..in_play)], action);
            match random.u8(..5) {
                0 => operation.with_limit(&other),
                _ => operation,
            }
        };
        let operations: Vec<_> = (0..round % 100).map(&mut draw).collect();
        let mut decisions = vec![Decision::default(); operations.len()];
        batched.apply_each(&operations, &mut decisions);
        let expected: Vec<_> = operations.iter().map(|&each| single.apply(each)).collect();
        assert_eq!(decisions, expected, "round {round}");
        for limiter in [&batched, &single] {
            limiter.set_time(round * SECOND_NS / 10).unwrap();
        }
    }
    assert_eq!(batched.stats().limited, single.stats().limited);
}

#[test]
fn a_batch_on_the_real_clock_counts_down_exactly() {
    let limiter = small(limit("1/day", 40)).build().unwrap();
    let decisions = limiter.check_many(&["key"; 42]);
    let left: Vec<_> = decisions.iter().map(Decision::remaining).collect();
    assert_eq!(left, (0..40).rev().chain([0, 0]).collect::<Vec<_>>());
    assert_eq!(decisions.iter().filter(|each| each.allowed()).count(), 40);
}

#[test]
fn check_all_takes_everything_or_nothing() {
    let (loose, tight) = (limit("10/s", 10), limit("1/min", 3));
    let limiter = manual(loose);
    let both = [("key", loose, 1), ("key", tight, 1)];
    for left in [2, 1, 0] {
        let answer = limiter.check_all(&both);
        assert!(answer.allowed());
        assert_eq!(answer.decision.remaining(), left);
    }
    let denial = limiter.check_all(&both);
    assert_eq!(denial.denied_by, Some(1));
    assert_eq!(denial.decision.retry_after(), Some(Duration::from_secs(60)));
    assert_eq!(limiter.peek("key", 0).remaining(), 7);
    assert_eq!(limiter.stats().limited, 1);

    assert!(!limiter.check_all(&[("key", loose, 4); 2]).allowed());
    assert!(limiter.check_all(&[("key", loose, 3); 2]).allowed());
    assert_eq!(limiter.peek("key", 0).remaining(), 1);
}

#[test]
fn an_undo_gives_back_the_cost_less_the_refill_since() {
    // How long 3 tokens are held, and how long the bucket then takes to fill.
    for (held_ms, short_ms) in [(0, 5000), (1, 5000), (2500, 5000), (4000, 4000)] {
        let limiter = manual(limit("1/s", 8));
        let since_ns = limiter.now_ns();
        assert!(limiter.check("key", 3).allowed() && limiter.check("key", 5).allowed());
        limiter.set_time(held_ms * SECOND_NS / 1000).unwrap();
        let undo = |tokens, since_ns| {
            let action = Action::Undo { tokens, since_ns };
            limiter.apply(Operation::new("key", action)).reset_after()
        };
        assert_eq!(undo(3, since_ns), Duration::from_millis(short_ms));
        assert_eq!(undo(u64::MAX, u64::MAX), Duration::ZERO);
    }
}

#[test]
fn check_all_refuses_too_many_buckets() {
    let own = limit("1/s", 1000);
    let limiter = manual(own);
    assert!(limiter.check_all::<&str>(&[]).allowed());
    let checks = [("key", own, 1); MAX_ALL_OR_NOTHING + 1];
    assert_eq!(limiter.check_all(&checks).decision.retry_after(), None);
    assert!(limiter.check_all(&checks[1..]).allowed());
    assert_eq!(limiter.peek("key", 0).remaining(), 1000 - 64);
}

#[test]
fn wait_sleeps_until_the_tokens_are_there() {
    let limiter = small(limit("50/s", 1)).build().unwrap();
    let start = Instant::now();
    assert!((0..4).all(|_| limiter.wait("key", 1, Duration::from_secs(1)).allowed()));
    assert!(start.elapsed() >= Duration::from_millis(59));
    limiter.charge("key", 1_000_000);
    assert!(!limiter.wait("key", 1, Duration::from_secs(1)).allowed());
}
