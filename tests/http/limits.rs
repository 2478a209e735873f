//! Stacked limits, plans, costs and dry runs, and the responses that they lead to.

use spile::http::{Config, Header, Options, Policy, Request, RuleConfig, Rules};
use spile::metrics::Metrics;

use crate::support::{admitted, get, header, policy, set_ms, test_options};

#[test]
fn the_headers_come_from_the_tightest_limit() {
    let policy = policy(
        "[default]\nrate = '1/s'\nburst = 9\ncost = 3\nalso = [{ rate = '1/min', burst = 4, cost = 1 }]\n\
         [[always]]\nrate = '1/h'\nburst = 4",
    );
    let reported = || {
        let verdict = policy.decide(&get("/"));
        [
            "X-RateLimit-Burst-Capacity",
            "X-RateLimit-Remaining",
            "Retry-After",
        ]
        .map(|name| header(&verdict, name).unwrap_or_default())
    };
    // Six tokens at three a request are fewer requests than three tokens at one.
    assert_eq!(
        [reported(), reported(), reported(), reported()],
        [
            ["9", "6", ""],
            ["9", "3", ""],
            ["9", "0", ""],
            ["9", "0", "3"]
        ]
    );
    set_ms(&policy, 3000);
    assert_eq!([reported()[2].as_str(), &reported()[2]], ["", "3597"]);
    assert_eq!(policy.decide(&get("/")).rule().unwrap().name, "always ip");
}

#[test]
fn where_waiting_cannot_help_no_time_is_given() {
    for fields in ["burst = 0", "burst = 2\ncost = 3"] {
        let verdict = policy(&format!("[default]\nrate = '1/s'\n{fields}")).decide(&get("/"));
        assert_eq!(
            (verdict.response().status(), header(&verdict, "Retry-After")),
            (429, None)
        );
        assert_eq!(
            verdict.response().body(),
            br#"{"error":"rate limit exceeded"}"#
        );
    }
}

#[test]
fn the_other_header_styles() {
    let headers = |top: &str, name: &str, requests: usize| {
        let policy = policy(&format!(
            "{top}\n[default]\nname = '{name}'\nrate = '2/s'\nburst = 5"
        ));
        let verdict = (0..requests)
            .map(|_| policy.decide(&get("/")))
            .last()
            .unwrap();
        verdict
            .response()
            .headers()
            .iter()
            .map(|(name, value)| format!("{name}: {value}"))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        headers("headers = 'ietf'", "api", 1),
        [
            r#"RateLimit: "api";r=4;t=1"#,
            r#"RateLimit-Policy: "api";q=5;w=3"#
        ]
    );
    assert_eq!(
        headers("headers = 'IETF'", r#"a"\é"#, 6)[1..3],
        ["Retry-After: 1", r#"RateLimit: "a\"\\%C3%A9";r=0;t=1"#]
    );
    assert_eq!(headers("headers = 'none'", "api", 1), [""; 0]);
    assert_eq!(
        headers("headers = 'none'", "api", 6),
        ["Content-Type: application/json", "Retry-After: 1"]
    );
}

#[test]
fn the_rate_is_written_without_an_exponent() {
    for (rate, expected) in [
        ("2.5", "2.5"),
        ("'30/min'", "0.5"),
        ("2000000000", "2000000000"),
        ("'864/1000day'", "0.00001"),
    ] {
        let verdict = policy(&format!("[default]\nrate = {rate}")).decide(&get("/"));
        assert_eq!(
            header(&verdict, "X-RateLimit-Replenish-Rate").unwrap(),
            expected
        );
    }
}

#[test]
fn the_status_and_body_can_be_set() {
    for (top, content_type, body) in [
        ("body = '{\"a\": 1}'", "application/json", "{\"a\": 1}"),
        (
            "body = 'Slow down'",
            "text/plain; charset=utf-8",
            "Slow down",
        ),
        (
            "body = '<p>'\ncontent_type = 'text/html'",
            "text/html",
            "<p>",
        ),
    ] {
        let policy = policy(&format!("status = 503\n{top}\n[default]\nrate = '1/s'"));
        assert_eq!(policy.decide(&get("/")).response().body(), b"");
        let verdict = policy.decide(&get("/"));
        assert_eq!(
            (verdict.response().status(), verdict.response().body()),
            (503, body.into())
        );
        assert_eq!(header(&verdict, "Content-Type").unwrap(), content_type);
    }
}

#[test]
fn each_limit_has_its_own_plans() {
    let policy = policy(
        "[default]\nrate = '1/min'\nplans = { pro = { rate = '9/min' }, staff = { enabled = false } }\n\
         also = [{ rate = '3/day', plans = { staff = { rate = '7/day' } } }]",
    );
    let on = |plan: &str, peer| {
        admitted(
            &policy,
            &Request {
                plan: plan.as_bytes(),
                ..Request::new("GET", "/", peer)
            },
        )
    };
    assert_eq!(
        [
            on("", "1.1.1.1"),
            on("pro", "2.2.2.2"),
            on("staff", "3.3.3.3"),
            on("Pro", "4.4.4.4")
        ],
        [1, 3, 7, 1]
    );
}

#[test]
fn a_cost_from_the_host_reaches_only_the_limits_that_follow_the_rule() {
    let policy = policy(
        "[default]\nrate = '100/h'\ncost = 2\nalso = [{ rate = '100/day' }, { rate = '50/day', cost = 1 }]\n[[always]]\nrate = '10/day'",
    );
    let remaining = || {
        let buckets = policy.buckets(&["192.0.2.1"]).unwrap();
        buckets
            .iter()
            .map(|bucket| policy.peek(bucket).remaining())
            .collect::<Vec<_>>()
    };
    let request = Request {
        cost: Some(30),
        ..get("/")
    };
    let verdict = policy.decide(&request);
    assert_eq!(remaining(), [70, 70, 49, 9]);
    policy.charge(&request, 5);
    assert_eq!(remaining(), [65, 65, 49, 9]);
    policy.refund(&request, verdict);
    assert_eq!(remaining(), [95, 95, 50, 10]);
}

#[test]
fn a_denial_has_nothing_to_refund() {
    let policy = policy("[default]\nrate = '1/day'");
    policy.decide(&get("/"));
    policy.refund(&get("/"), policy.decide(&get("/")));
    assert_eq!(admitted(&policy, &get("/")), 0);
}

#[test]
fn a_dry_run_reports_without_touching_what_is_enforced() {
    let policy = policy("[default]\nrate = '2/day'\ndry_run = true\n[[always]]\nrate = '1/s'");
    let at = |ms| {
        set_ms(&policy, ms);
        let verdict = policy.decide(&get("/"));
        assert_eq!(header(&verdict, "X-RateLimit-Burst-Capacity").unwrap(), "1");
        (verdict.allowed(), verdict.would_deny().is_some())
    };
    // The refused requests cost the dry run nothing, and its denial still costs the other a token.
    assert_eq!(
        [at(0), at(0), at(0), at(1000)],
        [(true, false), (false, false), (false, false), (true, false)]
    );
    assert_eq!([at(2000), at(2000)], [(true, true), (false, false)]);

    set_ms(&policy, 3000);
    policy.refund(&get("/"), policy.decide(&get("/")));
    assert_eq!(at(3000), (true, true));
}

#[test]
fn a_dry_run_shows_the_client_nothing() {
    for (top, dry_run) in [("dry_run = true", false), ("", true)] {
        let policy = policy(&format!("{top}\n[default]\nrate = '1/day'"));
        for expected in [None, Some("default")] {
            let verdict = policy.decide(&Request {
                dry_run,
                ..get("/")
            });
            assert!(verdict.allowed() && verdict.response().headers().is_empty());
            assert_eq!(
                verdict.would_deny().map(|rule| rule.name.as_str()),
                expected
            );
        }
    }
}

#[test]
fn loading_overrides_enabled() {
    for (written, given, expected) in [
        (false, None, 100),
        (false, Some(true), 1),
        (true, Some(false), 100),
    ] {
        let rules =
            Rules::from_toml(&format!("enabled = {written}\n[default]\nrate = '1/day'")).unwrap();
        assert_eq!(
            admitted(
                &Options {
                    enabled: given,
                    ..test_options()
                }
                .open(rules)
                .unwrap(),
                &get("/")
            ),
            expected
        );
    }
}

#[test]
fn a_policy_can_be_built_in_code() {
    let mut config = Config {
        routes: vec![RuleConfig {
            burst: Some(3),
            ..RuleConfig::route("/a", "1/day")
        }],
        ..Config::default()
    };
    assert!(
        Policy::new(&config)
            .unwrap_err()
            .to_string()
            .contains("must name its `store`")
    );
    config.store = Some("memory".into());
    assert_eq!(admitted(&Policy::new(&config).unwrap(), &get("/a")), 3);
}

#[test]
fn the_most_limits_that_one_request_can_meet() {
    let also = |first: usize| {
        (first..first + 7)
            .map(|count| format!("{{ rate = '{count}/day' }},"))
            .collect::<String>()
    };
    let rule = |head: &str, rate: usize| {
        format!("{head}\nrate = '{rate}/day'\nalso = [{}]\n", also(rate + 1))
    };
    let rules = [
        ("[default]", 10),
        ("[[route]]\npath = '/a'", 20),
        ("[[always]]", 30),
        ("[[always]]", 5),
    ];
    let policy = policy(&rules.map(|(head, rate)| rule(head, rate)).concat());
    assert_eq!(
        policy.prepare(&get("/A")).checks().len(),
        spile::http::MAX_OPERATIONS
    );
    assert_eq!(admitted(&policy, &get("/A")), 5);
}

/// `decide` has a shortcut for a lone limit on an IPv4 address, and `decide_and_observe` has none.
#[test]
fn the_short_way_and_the_long_way_agree_and_share_buckets() {
    let toml = |burst: u32| {
        format!(
            "trusted_proxies = '10.0.0.1'\n[default]\nrate = '2/s'\nburst = {burst}\n\
             [[route]]\npath = '/a/**'\nrate = '1/s'\nburst = 6\ncost = 2"
        )
    };
    let (mixed, long) = (policy(&toml(3)), policy(&toml(3)));
    let mut random = fastrand::Rng::with_seed(6);
    let forwarded = [Header::new("X-Forwarded-For", "192.0.2.1")];
    for step in 0..5000 {
        for policy in [&mixed, &long] {
            set_ms(policy, step * 40);
            if step % 500 == 499 {
                policy
                    .update(|| Rules::from_toml(&toml(step as u32 % 7)))
                    .unwrap();
            }
        }
        let path = random.choice(["/", "/a/1", "/A/", "/b"]).unwrap();
        let peer = random
            .choice(["192.0.2.1:1", "::ffff:192.0.2.1", "10.0.0.1", "10.0.0.2"])
            .unwrap();
        let request = Request {
            headers: &forwarded[..random.usize(..2)],
            cost: random
                .choice([None, None, Some(0), Some(3), Some(9)])
                .unwrap(),
            ..Request::new("GET", path, peer)
        };
        let verdict = match random.u8(..4) {
            0 => mixed.decide_and_observe(&request, |_| {}),
            _ => mixed.decide(&request),
        };
        let expected = long.decide_and_observe(&request, |_| {});
        assert_eq!(format!("{verdict:?}"), format!("{expected:?}"));
        assert_eq!(mixed.take_warning(), long.take_warning());
    }
    let counts = |policy: &Policy| Metrics::of(&[policy.limiter()]).rules;
    assert_eq!(counts(&mixed), counts(&long));
}
