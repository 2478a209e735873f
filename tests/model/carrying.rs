//! Changes of limit, where slots change hands or two limits are in use at once.

use spile::{Action, Clock, Decision, Limit, Limiter, Operation, WhenFull};

use crate::common::limit;
use crate::edges::manual;

const SECOND_NS: u64 = 1_000_000_000;

/// With no eviction, so that [`reuse_every_free_slot`] harms no bucket that is short.
fn denying(limit: Limit) -> Limiter {
    let builder = Limiter::builder(limit).clock(Clock::Manual).capacity(100);
    builder.when_full(WhenFull::Deny).build().unwrap()
}

/// Leaves them free again by `now_ns`, which is a second after the limiter's time.
fn reuse_every_free_slot(limiter: &Limiter, now_ns: u64) {
    for key in 0..20_000_u32 {
        limiter.check_with(key.to_le_bytes(), 1, &limit("1/s", 1));
    }
    limiter.set_time(now_ns).unwrap();
}

#[test]
fn a_denial_keeps_the_debt_when_the_old_bucket_goes() {
    let (slow, other) = (limit("1/min", 5), limit("1/s", 9));
    let checks: [&dyn Fn(&Limiter) -> bool; 2] = [&|limiter| limiter.allow("key"), &|limiter| {
        limiter
            .check_all(&[("key", other, 1), ("key", slow, 1)])
            .allowed()
    }];
    for check in checks {
        let limiter = denying(limit("10/s", 5));
        assert!(limiter.check("key", 5).allowed());
        limiter.set_limit(slow);
        assert!(!check(&limiter));
        limiter.set_time(SECOND_NS).unwrap();
        reuse_every_free_slot(&limiter, 2 * SECOND_NS);
        assert!(!check(&limiter));
    }
}

#[test]
fn tokens_that_were_given_back_are_not_inherited_again() {
    let ways: [fn(&Limiter) -> spile::Decision; 2] = [
        |limiter| limiter.reset("key"),
        |limiter| limiter.refund("key", 5),
    ];
    for (give_back, was_checked) in ways.into_iter().flat_map(|way| [(way, false), (way, true)]) {
        let limiter = denying(limit("1/min", 5));
        assert!(limiter.check("key", 5).allowed());
        limiter.set_limit(limit("2/min", 5));
        assert!(!(was_checked && limiter.allow("key")));
        give_back(&limiter);
        limiter.set_time(SECOND_NS).unwrap();
        reuse_every_free_slot(&limiter, 2 * SECOND_NS);
        assert_eq!(limiter.peek("key", 0).remaining(), 5);
    }
}

#[test]
fn a_limit_that_becomes_the_limiters_own_keeps_its_buckets() {
    let (limiter, plan) = (manual(limit("1/min", 5)), limit("2/min", 9));
    assert!(limiter.check_with("key", 9, &plan).allowed());
    limiter.set_limit(plan);
    assert!(!limiter.check_with("key", 1, &plan).allowed());
}

#[test]
fn a_bucket_left_from_a_limit_per_call_is_raised_to_what_is_carried_over() {
    let plan = limit("2/min", 9);
    let ways: [fn(&Limiter, Limit); 4] = [
        |limiter, plan| assert!(limiter.check_with("key", 1, &plan).allowed()),
        |limiter, plan| {
            assert!(
                limiter
                    .check_all(&[("key", plan, 1), ("other", plan, 1)])
                    .allowed()
            )
        },
        |limiter, plan| {
            let charge = Operation::new("key", Action::Charge { tokens: 1 });
            limiter.apply_each(&[charge.with_limit(&plan)], &mut [Decision::default()]);
        },
        // Long enough ago that the limiter's lineage has forgotten it.
        |limiter, plan| {
            let own = limiter.limit();
            limiter.set_limit(plan);
            assert!(limiter.allow("key"));
            (10..20).for_each(|burst| limiter.set_limit(limit("1/min", burst)));
            limiter.set_limit(own);
        },
    ];
    for take_one in ways {
        let limiter = manual(limit("1/min", 5));
        take_one(&limiter, plan);
        assert_eq!(limiter.take_up_to("key", 5), 5);
        limiter.set_limit(plan);
        assert_eq!(limiter.take_up_to("key", 9), 4);
    }
}

#[test]
fn a_limit_that_comes_back_meets_no_bucket_from_a_forgotten_spell() {
    let [usual, rare, other] = ["1/h", "2/h", "3/h"].map(|rate| limit(rate, 10));
    let limiter = manual(usual);
    for round in 1..=3 {
        limiter.set_limit(rare);
        assert!(limiter.check("key", 10).allowed());
        limiter.set_limit(usual);
        assert!(!limiter.allow("key"), "round {round}");
        for _ in 0..4 {
            limiter.set_limit(other);
            limiter.set_limit(usual);
        }
        limiter.set_time(round * 100 * 3600 * SECOND_NS).unwrap();
    }
}

#[test]
fn a_limit_per_call_wipes_no_debt_that_passed_through_it() {
    let [first, middle, last] = ["1/h", "2/h", "3/h"].map(|rate| limit(rate, 10));
    let limiter = manual(first);
    assert!(limiter.check("key", 10).allowed());
    limiter.set_limit(middle);
    limiter.set_limit(last);
    limiter.check_with("key", 1, &middle);
    assert!(!limiter.allow("key"));
}

#[test]
fn alternating_limits_mint_no_tokens() {
    let folder = tempfile::tempdir().unwrap();
    let limits = [limit("1/min", 5), limit("2/min", 5)];
    for store in ["memory".into(), folder.path().join("table")] {
        let builder = Limiter::builder(limits[0]).clock(Clock::Manual);
        let limiter = builder.store(store).capacity(1000).build().unwrap();
        let granted = (1..100).filter(|turn| {
            limiter.set_limit(limits[turn % 2]);
            limiter.allow("key")
        });
        assert_eq!(granted.count(), 5);
    }
}

#[test]
fn old_and_new_workers_get_at_most_what_both_limits_allow() {
    let folder = tempfile::tempdir().unwrap();
    let open = |limit| {
        let builder = Limiter::builder(limit).clock(Clock::Manual).capacity(100);
        builder.store(folder.path().join("table")).build().unwrap()
    };
    let (old, new) = (open(limit("1/s", 5)), open(limit("2/s", 8)));
    assert!(old.check("key", 3).allowed());
    new.inherit(&old);
    let mut granted = 3;
    for tenth in 0..=100 {
        for worker in [&new, &old] {
            worker.set_time(tenth * SECOND_NS / 10).unwrap();
            granted += worker.take_up_to("key", 100);
        }
    }
    assert_eq!(granted, (5 + 10) + (8 - 3 + 20));
}
