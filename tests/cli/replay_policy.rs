//! `spile replay --policy`.

use std::fs;

use serde_json::{Value, json};

use crate::sandbox::Sandbox;
use crate::traffic::{Model, Request, generate, log_of};

fn replay(policy: &str, log: &str) -> Value {
    let sandbox = Sandbox::new();
    sandbox.write("spile.toml", policy);
    sandbox.write("access.log", log);
    sandbox
        .run("replay access.log --policy spile.toml --json")
        .json()
}

fn rule(name: &str, requests: u64, allowed: u64, limited: u64, dry_run: u64) -> Value {
    json!({"name": name, "requests": requests, "allowed": allowed, "limited": limited, "dry_run": dry_run})
}

fn line(head: &str, target: &str, rest: &str) -> String {
    format!("{head} [01/Mar/2024:00:00:00 +0000] \"GET {target} HTTP/1.1\" 200 1 {rest}\n")
}

#[test]
fn each_rule_agrees_with_the_model() {
    let policy = r#"
        default = { rate = "10/min", burst = 20 }
        route = [
            { path = "/login", rate = "1/min", burst = 3 },
            { path = "/search", rate = "2/7s", burst = 2, dry_run = true },
        ]
    "#;
    let mut requests = generate(1, 20_000, 40);
    requests.retain(|request| !request.client.starts_with("host"));
    let count = |path: &str, tokens, seconds, burst| {
        let own = requests.iter().filter(|request| request.path == path);
        let counts = Model {
            tokens,
            seconds,
            burst,
        }
        .run(own)
        .into_values();
        counts.fold((0, 0), |sum, counts| {
            (sum.0 + counts.requests, sum.1 + counts.limited)
        })
    };
    let (default, login) = (count("/", 10, 60, 20), count("/login", 1, 60, 3));
    let search = count("/search?q=1", 2, 7, 2);
    assert!(default.1 > 0 && login.1 > 0 && search.1 > 0);

    let report = replay(policy, &log_of(requests.iter().rev()));
    let expected = json!([
        rule("default", default.0, default.0 - default.1, default.1, 0),
        rule("/login", login.0, login.0 - login.1, login.1, 0),
        rule("/search", search.0, search.0, 0, search.1),
    ]);
    assert_eq!(report["rules"], expected);
    assert_eq!(
        (&report["limited"], &report["dry_run"]),
        (&json!(default.1 + login.1), &json!(search.1))
    );
    assert_eq!(
        (&report["clients"], &report["notes"]),
        (&json!(32), &json!([]))
    );
}

#[test]
fn a_request_counts_in_each_rule_that_it_meets() {
    let policy = r#"
        route = [
            { name = "api", path = "/v1/**", rate = "2/day" },
            { name = "api", path = "/v2/**", rate = "2/day" },
            { path = "/health", enabled = false },
        ]
        always = [{ name = "everyone", rate = "3/day", key = "global" }]
    "#;
    let paths = ["/v1/a", "//V2/b", "/v1/c", "/health", "/other", "/other"];
    let report = replay(
        policy,
        &log_of(&paths.map(|path| Request::new(0, "192.0.2.1", path))),
    );
    assert_eq!(
        report["rules"],
        json!([rule("api", 3, 2, 1, 0), rule("everyone", 5, 3, 1, 0)])
    );
    assert_eq!(
        (&report["requests"], &report["allowed"]),
        (&json!(6), &json!(4))
    );
}

#[test]
fn keys_come_from_the_log_where_it_has_them_and_secrets_are_masked() {
    let policy = r#"
        trusted_proxies = ["10.0.0.0/8"]
        default = { rate = "1/day", key = ["user", "query:key", "header:User-Agent"] }
        route = [{ path = "/**", hosts = ["shop.example"], rate = "1/day" }]
    "#;
    let log = [
        line("a.example:443 10.0.0.1 - ann", "/", "").repeat(6),
        line("a.example:443 10.0.0.1 - -", "/?key=0123-secret-cdef", "").repeat(5),
        line(
            "a.example:443 10.0.0.1 - -",
            "/",
            r#""-" "\x22quoted\x22 agent/1""#,
        )
        .repeat(4),
        line(
            "a.example:443 10.0.0.1 - -",
            "/",
            r#""-" "-" "192.0.2.1, 10.0.0.2""#,
        )
        .repeat(3),
        line("shop.example:443 192.0.2.1 - -", "/", "").repeat(2),
    ];
    let report = replay(policy, &log.concat());
    let top = report["top"].as_array().unwrap().iter();
    let top = top.map(|client| {
        (
            client["client"].as_str().unwrap(),
            client["limited"].as_u64().unwrap(),
        )
    });
    let expected = [
        ("user=ann", 5),
        ("query:key=01…ef", 4),
        ("header:user-agent=\"q…/1", 3),
        ("192.0.2.1", 2),
        ("192.0.2.1", 1),
    ];
    assert_eq!(Vec::from_iter(top), expected);
    assert_eq!(
        (&report["missing_keys"], &report["notes"]),
        (&json!([]), &json!([]))
    );
}

#[test]
fn it_says_what_the_log_cannot_supply() {
    let policy = r#"
        enabled = false
        trusted_proxies = ["10.0.0.0/8"]
        route = [{ path = "/a", hosts = ["shop.example"], rate = "1/day" }]
        [default]
        rate = "1/day"
        key = ["header:X-API-Key", "cookie:session", "user"]
        plans = { pro = { rate = "9/s" } }
    "#;
    let log = line("192.0.2.1 - -", "/a", "").repeat(3) + &line("dialup.example - -", "/", "");
    let report = replay(policy, &log);
    assert_eq!(report["limited"], 2);
    assert_eq!(
        report["missing_keys"],
        json!(["user", "header:x-api-key", "cookie:session"])
    );
    let notes = report["notes"].to_string();
    for part in [
        "cookie:session",
        "plans",
        "`hosts`",
        "x-forwarded-for",
        "not enabled",
        "1 request is logged by name",
    ] {
        assert!(notes.contains(part), "no {part} in {notes}");
    }
}

#[test]
fn the_policys_own_store_and_capacity_play_no_part() {
    let sandbox = Sandbox::new();
    let policy = r#"
        store = "live"
        capacity = 1
        when_full = "deny"
        default = { rate = "1/day", key = "query:id" }
    "#;
    sandbox.write("spile.toml", policy);
    // One address hides many clients, so the first table that is tried is too small.
    let round =
        String::from_iter((0..20_000).map(|id| line("192.0.2.1 - -", &format!("/?id={id}"), "")));
    sandbox.write("access.log", round.repeat(2));
    let report = sandbox
        .run("replay access.log --policy spile.toml --json")
        .json();
    assert_eq!(
        report["rules"],
        json!([rule("default", 40_000, 20_000, 20_000, 0)])
    );
    assert_eq!(report["top"][0]["limited"], 1);
    assert_eq!(fs::read_dir(sandbox.path(".")).unwrap().count(), 2);
}

#[test]
fn a_bad_policy_is_reported_before_any_log_is_read() {
    let sandbox = Sandbox::new();
    sandbox.write("spile.toml", "[default]\nrate = \"1/s\"\nbrust = 5\n");
    sandbox
        .run("replay missing.log --policy spile.toml")
        .fails_naming(&["line 3", "burst"]);
    sandbox
        .run("replay --policy spile.toml --rate 1/s")
        .fails_naming(&["--policy", "--rate"]);
}
