//! The cases that every language passes, on every store.

use serde_json::Value;
use spile::http::{Header, Options, Policy, Request, Rules, Verdict};

use crate::support::{PEER, header, set_ms, test_options};

/// `open` gets each case's number and policy.
pub fn run(open: impl Fn(usize, &str) -> Policy, decide: impl Fn(&Policy, &Request) -> Verdict) {
    let cases: Vec<Value> = serde_json::from_str(include_str!("../cases/http.json")).unwrap();
    assert!(!cases.is_empty());
    for (number, case) in cases.iter().enumerate() {
        let policy = open(number, case["policy"].as_str().unwrap());
        for (index, step) in case["requests"].as_array().unwrap().iter().enumerate() {
            if let Some(ms) = step["at_ms"].as_u64() {
                set_ms(&policy, ms);
            }
            let text = |field: &str, default: &'static str| step[field].as_str().unwrap_or(default);
            let headers: Vec<_> = (step["headers"].as_array().into_iter().flatten())
                .map(|line| Header::new(line[0].as_str().unwrap(), line[1].as_str().unwrap()))
                .collect();
            let request = Request {
                headers: &headers,
                user: text("user", "").as_bytes(),
                plan: text("plan", "").as_bytes(),
                ..Request::new(text("method", "GET"), text("path", "/"), text("peer", PEER))
            };
            expect(
                &decide(&policy, &request),
                step,
                &format!("{}, request {index}", case["name"]),
            );
        }
    }
}

fn expect(verdict: &Verdict, step: &Value, place: &str) {
    assert_eq!(verdict.response().status(), step["status"], "{place}");
    assert_eq!(verdict.allowed(), step["status"] == 200, "{place}");
    assert!(!verdict.degraded(), "{place}");
    for (name, value) in step["expect"].as_object().into_iter().flatten() {
        assert_eq!(
            header(verdict, name).as_deref(),
            value.as_str(),
            "{place}: {name}"
        );
    }
    if let Some(body) = step.get("body") {
        assert_eq!(
            &serde_json::from_slice::<Value>(&verdict.response().body()).unwrap(),
            body,
            "{place}"
        );
    }
}

pub fn open_on(store: String, toml: &str) -> Policy {
    Options {
        store: Some(store),
        ..test_options()
    }
    .open(Rules::from_toml(toml).unwrap())
    .unwrap()
}

#[test]
fn in_memory() {
    run(|_, toml| open_on("memory".into(), toml), Policy::decide);
}

#[test]
fn in_a_file() {
    let folder = tempfile::tempdir().unwrap();
    run(
        |number, toml| open_on(format!("{}/{number}", folder.path().display()), toml),
        Policy::decide,
    );
}

#[test]
fn saved_by_a_windows_editor() {
    let resave = |toml: &str| {
        format!(
            "\u{feff}\r\n# limits\r\n{}\r\n\r\n",
            toml.replace('\n', " \t\r\n")
        )
    };
    run(
        |_, toml| open_on("memory".into(), &resave(toml)),
        Policy::decide,
    );
}

#[test]
fn in_two_steps_with_another_limiter_between() {
    use spile::{Action, Decision, Operation};
    let decide = |policy: &Policy, request: &Request| {
        let prepared = policy.prepare(request);
        let checks: Vec<_> = prepared.checks().collect();
        let operations: Vec<_> = (checks.iter())
            .map(|check| {
                Operation::new(&check.key, Action::Check { cost: check.cost })
                    .with_limit(&check.limit)
            })
            .collect();
        let mut decisions = vec![Decision::default(); checks.len()];
        policy.limiter().apply_all(&operations, &mut decisions);
        policy.respond(prepared, &decisions)
    };
    run(|_, toml| open_on("memory".into(), toml), decide);
}
