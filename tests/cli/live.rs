//! `spile check`, `peek`, `reset` and `stats`, on stores that the tests use as a server would.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::{Value, json};
use spile::http::{Header, Policy, Request};
use spile::{Limit, Limiter};

use crate::sandbox::{SPILE, Sandbox};

const LIMIT: &str = "--store table --rate 1/day --burst 3";
const POLICY: &str = r#"
    store = "table"
    capacity = 1000
    default = { rate = "1/day", burst = 2, key = "header:X-API-Key" }
    route = [
        { name = "login\u202e", path = "/login", rate = "1/day" },
        { path = "/trial", rate = "1/day", dry_run = true },
    ]
"#;
const API_KEY: &str = "live_0123456789-secret-0123456789_wxyz";

fn open_limiter(sandbox: &Sandbox) -> Limiter {
    let builder = Limiter::builder(Limit::new("1/day".parse().unwrap(), 3).unwrap());
    builder
        .store(sandbox.path("table"))
        .capacity(1000)
        .build()
        .unwrap()
}

fn open_policy(sandbox: &Sandbox, text: &str) -> Policy {
    sandbox.write("spile.toml", text);
    Policy::load(sandbox.path("spile.toml")).unwrap()
}

/// How many of `count` requests pass.
fn send(policy: &Policy, count: usize, path: &str, peer: &str, api_key: &str) -> usize {
    let headers = [Header::new("X-API-Key", api_key)];
    let request = Request {
        headers: &headers,
        ..Request::new("GET", path, peer)
    };
    (0..count)
        .filter(|_| policy.decide(&request).allowed())
        .count()
}

#[test]
fn racing_scripts_get_exactly_the_burst() {
    let sandbox = Sandbox::new();
    let start = |_| {
        let mut command = sandbox.command(SPILE);
        command
            .args(["check", "job", "--capacity=10"])
            .args(LIMIT.split(' '));
        command.stdout(Stdio::null()).spawn().unwrap()
    };
    let scripts: Vec<Child> = (0..12).map(start).collect();
    let mut statuses = Vec::from_iter(
        scripts
            .into_iter()
            .map(|mut script| script.wait().unwrap().code().unwrap()),
    );
    statuses.sort();
    assert_eq!(statuses, [0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1]);
    let stats = sandbox.run("stats table --json").json();
    assert_eq!(
        [&stats["limited"], &stats["tracked"], &stats["capacity"]],
        [9, 1, 10]
    );
}

#[test]
fn an_operator_sees_why_a_client_is_limited_and_lets_it_back_in() {
    let sandbox = Sandbox::new();
    let limiter = open_limiter(&sandbox);
    let run = |command: &str| sandbox.run(&format!("{command} {LIMIT}"));
    assert!(limiter.allow("alice"));
    run("peek alice --cost 2").shows(0, &["allowed: 2 of 3 tokens left"]);
    run("check alice --cost 2").shows(0, &["allowed: 0 of 3 tokens left, full in"]);
    assert!(!limiter.allow("alice"));
    run("peek alice").shows(1, &["limited: 0 of 3 tokens left, retry in 2"]);
    run("check bob --cost 4").shows(1, &["the cost is more than the burst"]);
    run("peek alice --name other").shows(0, &["3 of 3", "--name, --rate and --burst"]);

    let json: Value = serde_json::from_str(&run("peek alice --json").stdout).unwrap();
    assert_eq!(
        (&json["allowed"], &json["remaining"]),
        (&json!(false), &json!(0))
    );
    assert!((80_000.0..=86_400.0).contains(&json["retry_after"].as_f64().unwrap()));
    run("reset alice").shows(0, &["reset: it had 0 of 3 tokens"]);
    assert_eq!(limiter.peek("alice", 1).remaining(), 3);
}

#[test]
fn a_key_of_any_bytes_can_be_named() {
    let sandbox = Sandbox::new();
    let limiter = open_limiter(&sandbox);
    let run = |command: &str| sandbox.run(&format!(r"{command} \x00a\xFF {LIMIT}"));
    assert!(limiter.check(b"\0a\xff", 3).allowed());
    run("peek").shows(0, &["3 of 3"]);
    run("peek --escaped").shows(1, &["0 of 3"]);
    run("reset --escaped").shows(0, &["it had 0 of 3"]);
    run("check --escaped").shows(0, &["2 of 3"]);
    assert_eq!(limiter.peek(b"\0a\xff", 1).remaining(), 2);
}

#[test]
fn a_reset_holds_after_the_limit_has_changed() {
    let sandbox = Sandbox::new();
    let policy = open_policy(&sandbox, POLICY);
    let (returns, stays_away) = ("192.0.2.1", "192.0.2.2");
    for client in [returns, stays_away] {
        assert_eq!(send(&policy, 3, "/", client, ""), 2);
    }
    sandbox.write("spile.toml", POLICY.replacen("1/day", "2/day", 1));
    policy.reload().unwrap();
    assert_eq!(send(&policy, 1, "/", returns, ""), 0);
    let run = |command, client| sandbox.run(&format!("{command} {client} --policy spile.toml"));
    run("peek", returns).shows(1, &["2/day, burst 2 0"]);
    for client in [returns, stays_away] {
        run("reset", client).shows(0, &[]);
        assert_eq!(send(&policy, 3, "/", client, ""), 2, "{client}");
    }
}

#[test]
fn looking_never_creates_or_changes_a_store() {
    let sandbox = Sandbox::new();
    sandbox.write("spile.toml", POLICY);
    let looks = [
        format!("peek alice {LIMIT}"),
        "peek 192.0.2.1 --policy spile.toml".into(),
        "stats table".into(),
        "stats --policy spile.toml".into(),
    ];
    let resets = [
        format!("reset alice {LIMIT}"),
        "reset 192.0.2.1 --policy spile.toml".into(),
    ];
    for line in looks.iter().chain(&resets) {
        sandbox.run(line).fails_naming(&["table"]);
        assert!(!sandbox.path("table").exists(), "{line}");
    }
    assert!(open_limiter(&sandbox).allow("alice"));
    let before = fs::read(sandbox.path("table")).unwrap();
    for line in &looks {
        sandbox.run(line).shows(0, &[]);
        assert!(fs::read(sandbox.path("table")).unwrap() == before, "{line}");
    }
}

#[test]
fn an_error_is_neither_allowed_nor_limited() {
    let sandbox = Sandbox::new();
    sandbox.write("notes.txt", "not a table\n".repeat(1000));
    sandbox.write(
        "memory.toml",
        "store = 'memory'\ndefault = { rate = '1/s' }",
    );
    let long_key = "k".repeat(70_000);
    for (line, cause) in [
        ("check a --rate 1/s", "--store"),
        ("check a --store table", "--rate"),
        ("peek a --store table", "--policy"),
        ("check a --rate 1/s --store memory", "inside one process"),
        ("peek 192.0.2.1 --policy memory.toml", "inside one process"),
        ("peek 192.0.2.1 --policy memory.toml --name a", "--name"),
        ("reset a b --rate 1/s --store table", "one KEY"),
        (&format!("check {long_key} {LIMIT}"), "65536"),
        ("stats redis+unix:///missing", "local_store"),
    ] {
        sandbox.run(line).fails_naming(&[cause]);
    }
    for line in ["stats notes.txt", "check a --rate 1/s --store notes.txt"] {
        sandbox.run(line).fails_naming(&["notes.txt"]);
    }
    assert_eq!(fs::read_dir(sandbox.path(".")).unwrap().count(), 2);
}

#[test]
fn a_policys_client_is_found_by_what_the_operator_knows() {
    let sandbox = Sandbox::new();
    let policy = open_policy(&sandbox, POLICY);
    let run = |command: &str| sandbox.run(&format!("{command} --policy spile.toml"));
    assert_eq!(send(&policy, 3, "/", "192.0.2.1", API_KEY), 2);
    assert_eq!(send(&policy, 3, "/login", "[2001:db8::1]:80", ""), 1);
    assert_eq!(send(&policy, 3, "/trial", "192.0.2.1", ""), 3);

    let by_key = run(&format!("peek {API_KEY}"));
    by_key.shows(
        1,
        &[
            "limited: 1 of 3 buckets",
            "default header:x-api-key 1/day, burst 2 0",
        ],
    );
    assert!(!by_key.stdout.contains("secret"));
    run("peek 2001:db8::99").shows(1, &[r"login\u{202e} ip"]);
    run("peek 192.0.2.1").shows(0, &["allowed: 1 of 3", "/trial (dry run)"]);

    run("reset 2001:db8::/64").shows(0, &["reset: 1 of 3"]);
    assert_eq!(send(&policy, 3, "/login", "2001:db8::1", ""), 1);
    assert_eq!(send(&policy, 3, "/", "192.0.2.1", API_KEY), 0);
    let before = run(&format!("reset header:X-API-Key={API_KEY} --json")).json();
    assert_eq!(
        (
            &before["before"][0]["rule"],
            &before["before"][0]["remaining"]
        ),
        (&json!("default"), &json!(0))
    );
    assert_eq!(send(&policy, 3, "/", "192.0.2.1", API_KEY), 2);
    run("peek user=ann").fails_naming(&["header:x-api-key, ip"]);
}

#[test]
fn a_table_that_is_sought_in_the_wrong_place_comes_with_advice() {
    let sandbox = Sandbox::new();
    sandbox.write("spile.toml", "default = { rate = '1/s' }");
    sandbox
        .run("stats spile.toml")
        .fails_naming(&["--policy spile.toml"]);
    sandbox
        .run("stats --policy spile.toml")
        .fails_naming(&["No such file", "each user"]);
    sandbox.write("spile.toml", "store = 'table'");
    let outcome = sandbox.run("stats --policy spile.toml");
    outcome.fails_naming(&["No such file"]);
    assert!(!outcome.stderr.contains("each user"));
}

#[test]
fn stats_shows_what_the_server_counted() {
    let sandbox = Sandbox::new();
    let policy = open_policy(&sandbox, POLICY);
    send(&policy, 7, "/", "192.0.2.1", API_KEY);
    send(&policy, 4, "/login", "192.0.2.1", "");
    send(&policy, 2, "/trial", "192.0.2.1", "");
    for store in ["table", "--policy spile.toml"] {
        let run = |format: &str| sandbox.run(&format!("stats {store}{format}"));
        let table = [
            "allowed 5\nlimited 8\ndry run 1\ntracked 3",
            "default 2 5 0\n",
            "login\\u{202e} 1 3 0\n",
            "header:x-api-key=live…wxyz default 5",
            "192.0.2.1 /trial (dry run) 1",
        ];
        run("").shows(0, &table);
        run(" --prometheus").shows(0, &["gateway_rate_limited_total{rule=\"default\"} 5\n"]);
        assert_eq!(run(" --json").json()["gateway.rate_limited_total"], 8);
    }
}

#[test]
fn watching_follows_the_store_until_nobody_reads() {
    let sandbox = Sandbox::new();
    let limiter = open_limiter(&sandbox);
    let mut command = sandbox.command(SPILE);
    command
        .args(["stats", "table", "--watch", "--json"])
        .stdout(Stdio::piped());
    let mut watcher = command.spawn().unwrap();
    let lines = BufReader::new(watcher.stdout.take().unwrap())
        .lines()
        .take(120);
    let mut limited =
        lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap()["limited"].take());
    assert_eq!(limited.next().unwrap(), 0);
    assert!(!limiter.check("alice", 4).allowed());
    assert!(limited.any(|count| count == 1));
    drop(limited);
    assert!(watcher.wait().unwrap().success());
}
