//! What a policy leaves in the metrics.

use spile::http::{Policy, Request, Rules};
use spile::metrics::Metrics;

use crate::support::{decide_with, get, policy};

fn metrics(policy: &Policy) -> serde_json::Value {
    serde_json::from_str(&Metrics::of(&[policy.limiter()]).to_json()).unwrap()
}

#[test]
fn each_request_is_counted_once_and_a_reload_keeps_the_counts() {
    let toml = "[default]\nrate = '2/day'\n[[route]]\npath = '/a'\nrate = '1/day'\ndry_run = true\n\
                [[route]]\npath = '/health'\nenabled = false\n[[always]]\nrate = '5/day'";
    let policy = policy(toml);
    for path in ["/", "/", "/", "/health", "/a", "/a", "/a", "/a"] {
        policy.decide(&get(path));
        policy.update(|| Rules::from_toml(toml)).unwrap();
    }
    let metrics = metrics(&policy);
    let counts = |name: &str| {
        let rule = metrics["rules"]
            .as_array()
            .unwrap()
            .iter()
            .find(|rule| rule["name"] == name)
            .unwrap();
        ["allowed", "limited", "dry_run"].map(|field| rule[field].as_u64().unwrap())
    };
    assert_eq!(
        [counts("default"), counts("/a"), counts("always ip")],
        [[2, 1, 0], [3, 0, 2], [0, 1, 0]]
    );
    assert_eq!(metrics["gateway.rate_limited_total"], 2);
}

#[test]
fn a_denied_client_is_sampled_with_its_secrets_masked() {
    const SECRET: &str = "sk-0123456789abcdefghij";
    for (key, shown) in [
        ("ip", "192.0.2.1"),
        ("user+ip", "user=ann + 192.0.2.1"),
        ("header:k", "header:k="),
        ("query:k+cookie:k", "cookie:k="),
        ("global", "everyone"),
    ] {
        let policy = policy(&format!("[default]\nrate = '1/day'\nkey = '{key}'"));
        let (path, cookie) = (format!("/?k={SECRET}"), format!("k={SECRET}"));
        for _ in 0..100 {
            decide_with(
                &policy,
                Request {
                    user: b"ann",
                    ..get(&path)
                },
                &[("k", SECRET), ("cookie", &cookie)],
            );
        }
        let metrics = metrics(&policy);
        let client = metrics["clients"][0]["client"].as_str().unwrap();
        assert!(
            client.starts_with(shown) && !client.contains(&SECRET[5..18]),
            "{client}"
        );
    }
}
