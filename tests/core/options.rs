use std::time::Duration;

use spile::{Clock, ErrorKind, Limiter, MAX_CAPACITY, MAX_TIME_NS, WhenFull};

use crate::{SECOND_NS, limit, manual, small};

#[test]
fn a_bad_option_is_an_error_that_names_the_cause() {
    let builder = || Limiter::builder(limit("1/s", 1));
    for (builder, cause) in [
        (builder().capacity(0), "capacity 0 is outside"),
        (builder().capacity(MAX_CAPACITY + 1), "1 to 1000000000"),
        (builder().store(" "), "the store is empty"),
        (builder().name("n".repeat(65_537)), "at most 65536 bytes"),
    ] {
        let error = builder.build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Option);
        assert!(error.to_string().contains(cause), "{error}");
    }
    let error = "fine".parse::<Clock>().unwrap_err();
    assert_eq!(
        error.to_string(),
        r#"clock is one of precise, coarse, manual, not "fine""#
    );
    assert_eq!(" Deny ".parse(), Ok(WhenFull::Deny));
}

#[test]
fn names_keep_limiters_on_one_store_apart() {
    let folder = tempfile::tempdir().unwrap();
    let open = |name: &str| {
        let builder = small(limit("1/day", 1)).store(folder.path().join("table"));
        builder.name(name).build().unwrap()
    };
    assert!(open("a").allow("bc"));
    assert!(!open("a").allow("bc"));
    assert!(open("b").allow("bc"));
    assert!(open("ab").allow("c"));
}

#[test]
fn the_manual_clock_only_goes_forward_and_only_so_far() {
    let limiter = manual(limit("1/s", 1));
    limiter.set_time(5 * SECOND_NS).unwrap();
    assert!(limiter.allow("key"));
    limiter.set_time(0).unwrap();
    let retry_after = limiter.check("key", 1).retry_after();
    assert_eq!(retry_after, Some(Duration::from_secs(1)));
    assert!(limiter.set_time(MAX_TIME_NS + 1).is_err());
    limiter.set_time(MAX_TIME_NS).unwrap();
    assert!(limiter.allow("key") && !limiter.allow("key"));
    let on_the_kernels = small(limit("1/s", 1)).build().unwrap();
    assert!(on_the_kernels.set_time(1).is_err());
}

fn kernel_time(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is a timespec that the call may write to.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[test]
fn both_kernel_clocks_refill() {
    for (clock, source) in [
        (Clock::Precise, libc::CLOCK_MONOTONIC),
        (Clock::Coarse, libc::CLOCK_MONOTONIC_COARSE),
    ] {
        let limiter = small(limit("50/s", 1)).clock(clock).build().unwrap();
        let wait = std::iter::repeat_with(|| limiter.check("key", 1))
            .find(|decision| !decision.allowed())
            .and_then(|denial| denial.retry_after())
            .unwrap();
        assert!(wait <= Duration::from_millis(20));
        // A virtual machine's ticks can come late, so a sleep says little about the coarse clock.
        let due = kernel_time(source) + wait;
        while kernel_time(source) < due {
            std::thread::sleep(Duration::from_millis(1));
        }
        assert!(limiter.allow("key"), "{clock:?}");
    }
}

#[test]
fn a_full_table_evicts_or_denies_as_asked() {
    let flood = |when_full| {
        let builder = small(limit("1/h", 1)).clock(Clock::Manual);
        let limiter = builder.when_full(when_full).build().unwrap();
        let keys = (0..20_000u32).map(u32::to_le_bytes);
        let granted = keys.filter(|key| limiter.allow(key)).count() as u64;
        (granted, limiter.stats())
    };
    let (granted, stats) = flood(WhenFull::Evict);
    assert_eq!((granted, stats.limited), (20_000, 0));
    assert_eq!(stats.live + stats.evicted, granted);
    let (granted, stats) = flood(WhenFull::Deny);
    assert!((1000..20_000).contains(&granted));
    assert_eq!(
        (stats.live, stats.limited, stats.evicted),
        (granted, 20_000 - granted, 0)
    );
}

#[test]
fn a_bucket_is_tracked_until_it_has_been_full_for_the_idle_timeout() {
    let builder = small(limit("1/s", 5)).clock(Clock::Manual);
    let limiter = builder.idle_timeout(Duration::from_secs(10));
    let limiter = limiter.build().unwrap();
    limiter.check("brief", 1);
    limiter.check("long", 5);
    limiter.charge("in debt", 100);
    for (second, live, tracked) in [(0, 3, 3), (2, 2, 3), (12, 1, 2), (16, 1, 1), (111, 0, 0)] {
        limiter.set_time(second * SECOND_NS).unwrap();
        let stats = limiter.stats();
        assert_eq!((stats.live, stats.tracked), (live, tracked), "{second} s");
    }
}

#[test]
fn a_reset_by_a_newcomer_holds_for_a_limiter_that_changed_its_limit() {
    let folder = tempfile::tempdir().unwrap();
    let open = |limit| small(limit).store(folder.path().join("table")).build();
    let (old, new) = (limit("1/day", 2), limit("2/day", 2));
    let server = open(old).unwrap();
    assert!(server.check("reset", 2).allowed() && server.check("left", 2).allowed());
    server.set_limit(new);
    open(new).unwrap().reset("reset");
    assert!(server.check("reset", 2).allowed());
    assert!(!server.allow("left"));
}
