//! Promises that hold with no tolerance at all.

use std::time::Duration;

use spile::{Action, Bucket, Clock, Limit, Limiter, MAX_TIME_NS, Rate};

use crate::draw::{Draw, YEAR_NS, most_burst, rate};
use crate::ideal::{END_OF_TIME_NS, exact, per_ns};

pub fn manual(limit: Limit) -> Limiter {
    let builder = Limiter::builder(limit).clock(Clock::Manual);
    builder.capacity(100).build().unwrap()
}

#[test]
fn a_rate_is_exact_or_else_slow_by_at_most_two_parts_in_a_million() {
    let mut draw = Draw::new(1);
    let mut inexact = 0;
    for _ in 0..20_000 {
        let (tokens, period_ns) = draw.fraction();
        let asked = exact(tokens) / exact(period_ns);
        let enforced = per_ns(&Limit::new(rate(tokens, period_ns), 1).unwrap());
        if enforced != asked {
            let per_ms = &asked * exact(1_000_000_u32);
            let slowest = &asked * exact(999_998_u32) / exact(1_000_000_u32);
            assert!(*per_ms.numer() > (1 << 21).into(), "{asked} is inexact");
            assert!((slowest..asked).contains(&enforced), "{tokens}/{period_ns}");
            inexact += 1;
        }
    }
    assert!(inexact > 1000);
}

#[test]
fn the_supported_range_ends_where_it_says() {
    assert!(Rate::new(1, Duration::from_nanos(YEAR_NS + 1)).is_err());
    assert!(Rate::new(2_000_000_001, Duration::from_secs(1)).is_err());
    let mut draw = Draw::new(2);
    for _ in 0..5000 {
        let (tokens, period_ns) = draw.fraction();
        let (rate, most) = (rate(tokens, period_ns), most_burst(tokens, period_ns));
        assert!(Limit::new(rate, most).is_ok(), "{rate}, {most}");
        let too_many = most.checked_add(1);
        assert!(too_many.is_none_or(|burst| Limit::new(rate, burst).is_err()));
    }
}

#[test]
fn a_whole_burst_passes_at_any_instant_and_no_more() {
    for seed in 0..5000 {
        let mut draw = Draw::new(seed);
        let bucket = Bucket::with_clock(draw.limit(), Clock::Manual);
        bucket.set_time(draw.first_time()).unwrap();
        let burst = u64::from(bucket.limit().burst());
        let part = draw.up_to(burst);
        assert!(bucket.check(part).allowed(), "seed {seed}");
        assert!(bucket.check(burst - part).allowed(), "seed {seed}");
        assert!(!bucket.allow(), "seed {seed}");
    }
}

#[test]
fn a_retry_after_exactly_retry_after_passes() {
    let mut retries = 0;
    for seed in 0..2000 {
        let mut draw = Draw::new(seed);
        let (limit, mut now_ns) = (draw.limit(), draw.first_time());
        let limiter = manual(limit);
        limiter.set_time(now_ns).unwrap();
        for _ in 0..50 {
            let cost = draw.cost(&limit);
            let denial = Some(limiter.check("key", cost)).filter(|it| !it.allowed());
            let Some(wait) = denial.and_then(|it| it.retry_after()) else {
                continue;
            };
            now_ns += wait.as_nanos() as u64;
            if now_ns > MAX_TIME_NS {
                break;
            }
            limiter.set_time(now_ns).unwrap();
            assert!(limiter.check("key", cost).allowed(), "seed {seed}");
            retries += 1;
        }
    }
    assert!(retries > 10_000);
}

#[test]
fn asking_often_causes_no_drift() {
    // A token takes 142,857,142 and 6/7 ns, and the bucket is never full.
    let limiter = manual(Limit::new("7/s".parse().unwrap(), 2).unwrap());
    let (polls, step_ns) = (1_000_000, 99_999_989);
    let mut granted = limiter.take_up_to("key", 2);
    for poll in 1..=polls {
        limiter.set_time(poll * step_ns).unwrap();
        granted += u64::from(limiter.allow("key"));
    }
    assert_eq!(granted, 2 + 7 * polls * step_ns / 1_000_000_000);
    let until_full_ns = (granted * 1_000_000_000).div_ceil(7) - polls * step_ns;
    let reported_ns = limiter.peek("key", 0).reset_after().as_nanos() as u64;
    assert!(reported_ns.abs_diff(until_full_ns) <= 1);
}

#[test]
fn debt_stops_at_the_end_of_time() {
    for seed in 0..1000 {
        let mut draw = Draw::new(seed);
        let (limit, now_ns) = (draw.limit(), draw.first_time());
        let limiter = manual(limit);
        limiter.set_time(now_ns).unwrap();
        for _ in 0..3 {
            let until_full_ns = limiter.charge("key", u64::MAX).reset_after().as_nanos() as u64;
            assert!(
                until_full_ns.abs_diff(END_OF_TIME_NS - now_ns) <= 1,
                "seed {seed}"
            );
        }
        assert!(
            !limiter.reserve("key", 1, Duration::MAX).allowed(),
            "seed {seed}"
        );
        limiter.set_time(MAX_TIME_NS).unwrap();
        assert!(!limiter.allow("key"), "seed {seed}");
        let refund = spile::Operation::new("key", Action::Refund { tokens: u64::MAX });
        assert_eq!(limiter.apply(refund).remaining(), limit.burst());
    }
}

#[test]
fn a_batch_on_the_real_clock_counts_each_token_once() {
    let limit = Limit::new("1/day".parse().unwrap(), 5).unwrap();
    let limiter = Limiter::builder(limit).capacity(100).build().unwrap();
    let decisions = limiter.check_many(&["key"; 3]);
    let remaining: Vec<_> = decisions.iter().map(|each| each.remaining()).collect();
    assert_eq!(remaining, [4, 3, 2]);

    let actions = [Action::Reset, Action::Check { cost: 1 }];
    let mut decisions = [spile::Decision::default(); 2];
    limiter.apply_each(
        &actions.map(|it| spile::Operation::new("key", it)),
        &mut decisions,
    );
    assert_eq!(decisions[1].remaining(), 4);
}
