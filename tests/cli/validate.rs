//! `spile validate`.

use std::fs;

use spile::Clock;
use spile::http::{Options, Request, Rules};

use crate::sandbox::{Outcome, Sandbox};

fn validate(policy: &str) -> Outcome {
    let sandbox = Sandbox::new();
    sandbox.write("spile.toml", policy);
    let outcome = sandbox.run("validate spile.toml");
    assert_eq!(
        fs::read_dir(sandbox.path(".")).unwrap().count(),
        1,
        "a store was made"
    );
    outcome
}

#[test]
fn a_mistake_is_explained_with_its_line() {
    validate("[default]\nrate = \"1/s\"\nbrust = 5\n").fails_naming(&[
        "spile.toml",
        "line 3",
        "burst",
    ]);
    validate("\n[default]\nrate = \"fast\"\n").fails_naming(&["line 3", "fast"]);
    Sandbox::new()
        .run("validate missing.toml")
        .fails_naming(&["missing.toml"]);
}

#[test]
fn the_most_admitted_is_what_a_greedy_client_gets() {
    for (rate, burst, cost, period, seconds) in [
        ("2/s", 5, 1, "second", 1),
        ("2/s", 5, 3, "second", 1),
        ("2.5/s", 4, 1, "minute", 60),
        ("5/15min", 6, 2, "hour", 3600),
        ("3/7s", 10, 1, "7s", 7),
    ] {
        let text = format!("default = {{ rate = '{rate}', burst = {burst}, cost = {cost} }}");
        let options = Options {
            clock: Some(Clock::Manual),
            capacity: Some(10),
            ..Options::default()
        };
        let policy = options.open(Rules::from_toml(&text).unwrap()).unwrap();
        let grab_at = |ms: u64| {
            policy.limiter().set_time(ms * 1_000_000).unwrap();
            let request = Request::new("GET", "/", "192.0.2.1");
            (0..)
                .take_while(|_| policy.decide(&request).allowed())
                .count()
        };
        let at_once = grab_at(0);
        let total = at_once
            + (1..=seconds * 10)
                .map(|tenth| grab_at(tenth * 100))
                .sum::<usize>();
        let (start, end) = (
            format!("at most {at_once} request"),
            format!("and {total} in any {period}."),
        );
        validate(&text).shows(0, &[&start, &end]);
    }
    validate("default = { rate = '1/s', burst = 0 }").shows(0, &["Admits nothing"]);
}

#[test]
fn it_says_whether_made_up_keys_escape_a_limit() {
    let by_key = "default = { rate = '1/s', key = 'header:X-API-Key' }\n";
    let unheld = "making up values of header:x-api-key. Nothing else holds it.";
    for (policy, expected) in [
        ("default = { rate = '1/s' }".to_owned(), "cannot escape"),
        (
            "default = { rate = '1/s', key = 'user' }".into(),
            "cannot escape",
        ),
        (
            "default = { rate = '1/s', key = ['ip', 'cookie:id'] }".into(),
            "cannot escape",
        ),
        (
            "default = { rate = '1/s', key = 'ip+query:id' }".into(),
            "making up values of query:id",
        ),
        (
            "trusted_proxies = ['0.0.0.0/0']\ndefault = { rate = '1/s' }".into(),
            "everyone is a trusted proxy",
        ),
        (by_key.into(), unheld),
        (
            by_key.to_owned() + "always = [{ rate = '9/s', dry_run = true }]",
            unheld,
        ),
        (
            by_key.to_owned()
                + "always = [{ rate = '9/s' }, { name = 'all', rate = '5/s', key = 'global' }]",
            "held to 5/s, burst 5 by \"all\"",
        ),
        (
            by_key.replace('}', ", also = [{ rate = '7/s', key = 'ip' }] }"),
            "held to 7/s, burst 7 by \"default\"",
        ),
    ] {
        validate(&policy).shows(0, &[expected]);
    }
}

#[test]
fn a_store_that_lacks_its_scheme_is_a_mistake() {
    for store in ["localhost:6379", "ann:hunter2@localhost"] {
        let outcome = validate(&format!("\nstore = '{store}'"));
        outcome.fails_naming(&["line 2", "no scheme"]);
        assert!(!outcome.stderr.contains("hunter2"));
    }
    validate("store = './odd:name'").shows(0, &["in ./odd:name, for every process"]);
}

#[test]
fn the_store_is_described_but_not_opened_and_its_password_not_shown() {
    validate("store = 'table'").shows(0, &["in table, for every process", "is not limited"]);
    validate("store = 'memory'\nenabled = false").shows(0, &["each process", "not enabled"]);
    let outcome = validate("store = 'redis+unix://ann:hunter2@/missing/socket'");
    outcome.shows(0, &["in Redis"]);
    assert!(!outcome.stdout.contains("hunter2"));
}
