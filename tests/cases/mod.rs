//! Runs `bucket.json` on any store.

use std::time::Duration;

use serde_json::Value;
use spile::{Action, Builder, Clock, Decision, Limit, Limiter, Operation};

pub fn bucket_cases() -> Vec<Value> {
    serde_json::from_str(include_str!("bucket.json")).unwrap()
}

pub fn limit_of(terms: &Value) -> Limit {
    let rate = terms["rate"].as_str().unwrap().parse().unwrap();
    Limit::new(rate, terms["burst"].as_u64().unwrap().try_into().unwrap()).unwrap()
}

/// `None` for a change of limit.
pub fn action_of(step: &Value) -> Option<Action> {
    let number = |field: &str| step[field].as_u64().unwrap();
    Some(match step["op"].as_str().unwrap() {
        "check" => Action::Check {
            cost: number("cost"),
        },
        "peek" => Action::Peek {
            cost: number("cost"),
        },
        "reserve" => Action::Reserve {
            cost: number("cost"),
            max_wait_ns: number("max_wait_ns"),
        },
        "take_up_to" => Action::TakeUpTo {
            tokens: number("cost"),
        },
        "charge" => Action::Charge {
            tokens: number("cost"),
        },
        "refund" => Action::Refund {
            tokens: number("cost"),
        },
        "reset" => Action::Reset,
        "set_limit" => return None,
        other => panic!("unknown op {other}"),
    })
}

pub fn assert_expected(case: &Value, step: &Value, decision: Decision) {
    let context = format!("{}: {step} gave {decision:?}", case["name"]);
    assert!(!decision.degraded(), "{context}");
    if let Some(taken) = step["taken"].as_u64() {
        assert_eq!(decision.taken(), taken, "{context}");
    }
    if let Some(allowed) = step["allowed"].as_bool() {
        let is_close = |field: &str, time: Option<Duration>| match (step[field].as_u64(), time) {
            (Some(ns), Some(time)) => time.abs_diff(Duration::from_nanos(ns)).as_nanos() <= 1000,
            (expected, time) => expected.is_none() && time.is_none(),
        };
        assert_eq!(decision.allowed(), allowed, "{context}");
        assert_eq!(decision.remaining(), step["remaining"], "{context}");
        assert!(
            is_close("retry_after_ns", decision.retry_after()),
            "{context}"
        );
        assert!(
            is_close("reset_after_ns", Some(decision.reset_after())),
            "{context}"
        );
    }
}

/// Runs every case on a limiter of its own name, on the store that `choose_store` picks.
pub fn run_bucket_cases(choose_store: impl Fn(Builder) -> Builder) {
    for case in bucket_cases() {
        let builder = Limiter::builder(limit_of(&case))
            .clock(Clock::Manual)
            .capacity(1000);
        let limiter = choose_store(builder.name(case["name"].as_str().unwrap()))
            .build()
            .unwrap();
        for step in case["steps"].as_array().unwrap() {
            limiter.set_time(step["at_ns"].as_u64().unwrap()).unwrap();
            let limit = step.get("limit").map(limit_of);
            let Some(action) = action_of(step) else {
                limiter.set_limit(limit.unwrap());
                continue;
            };
            let operation = Operation::new("key", action);
            let operation = limit
                .as_ref()
                .map_or(operation, |limit| operation.with_limit(limit));
            assert_expected(&case, step, limiter.apply(operation));
        }
    }
}
