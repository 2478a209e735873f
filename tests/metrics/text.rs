//! JSON, Prometheus text, and which of them a request gets.

use std::io::Write;
use std::process::Command;

use serde_json::{Value, json};
use spile::metrics::{Metrics, respond};

use crate::common::stdout_of;
use crate::{builder, request, small_limiter};

const AWKWARD_NAMES: [&str; 8] = [
    "",
    "GET /api/{id}/**",
    "say \"hello\"",
    r"C:\new\",
    "two\nlines\r\t",
    "a\"} 1\ngateway_rate_limited_total{rule=\"b",
    "# TYPE, x=\"y\" }",
    "検索 🔍 <b>",
];

/// Debian's interpreter, which is the one that has its python3-prometheus-client.
const PYTHON: &str = "/usr/bin/python3";
const PARSE: &str = "
import json, sys
from prometheus_client.parser import text_string_to_metric_families as parse
text = open(sys.argv[1], encoding='utf-8', newline='').read()
print(json.dumps([[f.type, s.name, s.labels, int(s.value)] for f in parse(text) for s in f.samples]))
";

#[test]
fn a_prometheus_parser_reads_awkward_names_back() {
    let limiter = builder()
        .capacity(1000)
        .name("a \"store\"\n")
        .build()
        .unwrap();
    for (denials, name) in AWKWARD_NAMES.into_iter().enumerate() {
        (0..2 + denials).for_each(|_| _ = request(&limiter, name, name));
    }
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(respond(&[&limiter], b"", b"").body.as_bytes())
        .unwrap();
    let parsed = stdout_of(Command::new(PYTHON).args(["-c", PARSE]).arg(file.path()));
    let samples: Vec<Value> = serde_json::from_str(&parsed).unwrap();

    let by_rule = AWKWARD_NAMES
        .into_iter()
        .enumerate()
        .flat_map(|(denials, rule)| {
            [("limited", denials), ("allowed", 2), ("dry_run", 0)].map(|(name, value)| {
            json!(["counter", format!("gateway_rate_{name}_total"), {"rule": rule}, value])
        })
        });
    let by_store = [
        ("counter", "spile_denied_total", 28),
        ("gauge", "spile_buckets_tracked", 8),
        ("gauge", "spile_buckets_live", 8),
        ("gauge", "spile_buckets_capacity", 1000),
        ("counter", "spile_evicted_total", 0),
        ("counter", "spile_store_errors_total", 0),
        ("counter", "spile_degraded_total", 0),
    ]
    .map(|(kind, name, value)| json!([kind, name, {"store": "a \"store\"\n"}, value]));
    let expected: Vec<Value> = by_rule.chain(by_store).collect();
    assert_eq!(samples.len(), expected.len());
    for sample in expected {
        assert!(samples.contains(&sample), "no {sample} in {samples:#?}");
    }
}

#[test]
fn json_has_every_figure() {
    let limiter = small_limiter();
    (0..5).for_each(|_| _ = request(&limiter, "a\"b", "192.0.2.1"));
    let mut found: Value = serde_json::from_str(&Metrics::of(&[&limiter]).to_json()).unwrap();
    assert!(found["clients"][0]["seconds_ago"].take().as_u64().unwrap() < 300);
    let expected = json!({
        "gateway.rate_limited_total": 3, "allowed": 2, "limited": 3, "dry_run": 0,
        "tracked": 1, "capacity": 1000, "evicted": 0, "store_errors": 0, "degraded": 0,
        "warnings": [],
        "rules": [{"name": "a\"b", "allowed": 2, "limited": 3, "dry_run": 0}],
        "clients": [
            {"client": "192.0.2.1", "rule": "a\"b", "dry_run": false, "limited": 3, "seconds_ago": null},
        ],
        "stores": [{
            "name": "", "denied": 3, "tracked": 1, "live": 1, "capacity": 1000,
            "evicted": 0, "store_errors": 0, "degraded": 0,
        }],
    });
    assert_eq!(found, expected);
}

#[test]
fn the_query_and_then_the_accept_header_choose_the_format() {
    let limiter = small_limiter();
    let browser = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8";
    let scraper = "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5";
    let page = ("text/html; charset=utf-8", "<!doctype html>");
    let json = ("application/json", "{");
    let prometheus = ("text/plain; version=0.0.4; charset=utf-8", "# HELP");
    for (query, accept, (content_type, start)) in [
        ("", browser, page),
        ("", scraper, prometheus),
        ("", "*/*", prometheus),
        ("", "", prometheus),
        ("", "Application/JSON, text/plain, */*", json),
        ("token=1&format=JSON", browser, json),
        ("?format=prometheus", browser, prometheus),
        ("format=html", "", page),
        ("reformat=json&format=", browser, page),
    ] {
        let response = respond(&[&limiter], query.as_bytes(), accept.as_bytes());
        assert_eq!(response.content_type, content_type, "{query} {accept}");
        assert!(response.body.starts_with(start), "{query} {accept}");
    }
}
