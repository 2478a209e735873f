use std::time::Duration;

use spile::{ErrorKind, Limit, Rate};

#[test]
fn every_spelling_gives_its_rate_and_default_burst() {
    for (text, printed, burst) in [
        ("100/s", "100/s", 100),
        ("100", "100/s", 100),
        ("2.5/s", "150/min", 3),
        (".5/s", "30/min", 1),
        ("0.1", "6/min", 1),
        ("30/min", "30/min", 30),
        ("30/m", "30/min", 30),
        ("30r/m", "30/min", 30),
        ("5/15min", "20/h", 5),
        ("1000/day", "1000/day", 1000),
        ("10r/s", "10/s", 10),
        ("10R/S", "10/s", 10),
        ("100 per minute", "100/min", 100),
        ("100 Requests Per 2 Hours", "50/h", 100),
        (" 7 / week\r\n", "1/day", 7),
        ("1/year", "1/365day", 1),
        ("3/7ms", "3000/7s", 3),
        (
            "0.000012020000020999909",
            "12020000020999909/1000000000000000000000s",
            1,
        ),
        ("2000000000/s", "2000000000/s", 2_000_000_000),
    ] {
        let rate: Rate = text.parse().unwrap();
        let expected: Rate = printed.parse().unwrap();
        assert_eq!(rate.to_string(), expected.to_string(), "{text:?}");
        assert_eq!(rate.as_per_second(), expected.as_per_second(), "{text:?}");
        assert_eq!(Limit::from_rate(rate).unwrap().burst(), burst, "{text:?}");
    }
}

#[test]
fn a_bad_rate_is_an_error_that_names_it_and_the_range() {
    for text in [
        "",
        "fast",
        "NaN",
        "inf",
        "-1/s",
        "+1/s",
        "1e3/s",
        "1,000/s",
        "1/month",
        "1/s/s",
        "1..2/s",
        "10/",
        "/s",
        "0/s",
        "1/0s",
        "0.9/year",
        "2000000001/s",
        "123456789012345678901234567890/s",
        "1/9999999999999999999999999999year",
    ] {
        let error = text.parse::<Rate>().unwrap_err();
        let message = error.to_string();
        assert_eq!(error.kind(), ErrorKind::Limit);
        assert!(message.contains(&format!("{text:?}")), "{message}");
        assert!(message.contains("1/year to 2000000000/s"), "{message}");
    }
    let error = "1".repeat(1 << 20).parse::<Rate>().unwrap_err();
    assert_eq!(
        error.to_string(),
        "a rate is at most 100 bytes, not 1048576"
    );
}

#[test]
fn a_float_or_a_duration_gives_the_exact_rate() {
    for (per_second, text) in [(1.0 / 60.0, "1/min"), (0.1, "6/min"), (1.0 / 3.0, "20/min")] {
        assert_eq!(Rate::per_second(per_second).unwrap().to_string(), text);
    }
    for bad in [0.0, -1.0, f64::NAN, f64::INFINITY, 3e9, 1e-8] {
        assert!(Rate::per_second(bad).is_err(), "{bad}");
    }
    let rate = Rate::new(3, Duration::from_micros(1500)).unwrap();
    assert_eq!(rate.to_string(), "2000/s");
    assert!(Rate::new(1, Duration::ZERO).is_err());
}

#[test]
fn a_burst_must_fit_and_refill_within_ten_years() {
    let (yearly, fast) = ("1/year".parse().unwrap(), "1000/s".parse().unwrap());
    assert_eq!(
        Limit::new(yearly, 10).unwrap().refill_time(),
        Duration::from_secs(3650 * 86_400)
    );
    let message = Limit::new(yearly, 11).unwrap_err().to_string();
    assert!(message.contains("burst of 11") && message.contains("0 to 10"));
    assert_eq!(Limit::new(fast, u32::MAX).unwrap().burst(), u32::MAX);
    for burst in [-1, 1 << 32] {
        let message = Limit::with_burst(fast, Some(burst))
            .unwrap_err()
            .to_string();
        assert!(
            message.contains(&format!("{burst} is outside")),
            "{message}"
        );
    }
}
