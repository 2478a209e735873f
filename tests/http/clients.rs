//! Who a request is from.

use spile::http::{MAX_CLIENT_BYTES, Policy, Request, Restriction};

use crate::support::{PEER, admitted, decide_with, get, policy};

fn once_by(key: &str) -> Policy {
    policy(&format!("[default]\nrate = '1/day'\nkey = {key}"))
}

#[test]
fn the_forwarded_header_is_read_from_the_right() {
    let policy = policy(
        "trusted_proxies = ['10.1.2.3/8', '::ffff:172.16.0.0/108', 'fd00::/8', '192.0.2.9', 'UNIX']",
    );
    for (peer, lines, expected) in [
        ("10.0.0.1", &[][..], Some("10.0.0.1")),
        ("11.0.0.0", &["1.1.1.1"], Some("11.0.0.0")),
        ("9.255.255.255", &["1.1.1.1"], Some("9.255.255.255")),
        ("10.255.255.255", &["1.1.1.1:99"], Some("1.1.1.1")),
        ("[::ffff:10.0.0.1]:1", &["1.1.1.1"], Some("1.1.1.1")),
        ("172.31.0.1", &["[2001:db8::1]:99"], Some("2001:db8::/64")),
        (
            "fd00::1",
            &["1.1.1.1", "2.2.2.2 ,192.0.2.9", "", "10.0.0.2"],
            Some("2.2.2.2"),
        ),
        ("10.0.0.1", &["10.0.0.3, 10.0.0.2"], Some("10.0.0.3")),
        (
            "10.0.0.1",
            &["1.1.1.1, unknown, 10.0.0.2"],
            Some("10.0.0.2"),
        ),
        ("10.0.0.1", &["1.1.1.1,"], Some("10.0.0.1")),
        ("", &["1.1.1.1"], Some("1.1.1.1")),
        ("@", &["1.1.1.1"], Some("1.1.1.1")),
        ("unix:/run/a", &["1.1.1.1"], Some("1.1.1.1")),
        ("unix:", &["junk"], None),
        ("testclient", &["1.1.1.1"], None),
    ] {
        let headers: Vec<_> = lines
            .iter()
            .map(|&line| ("X-Forwarded-For", line))
            .collect();
        let address = decide_with(&policy, Request::new("GET", "/", peer), &headers).address();
        assert_eq!(
            address.map(|address| address.to_string()).as_deref(),
            expected,
            "{peer} {lines:?}"
        );
    }
}

#[test]
fn another_header_can_carry_the_address() {
    for (name, value, expected) in [
        ("CF-Connecting-IP", "2001:db8:1:2::1", "2001:db8:1::/48"),
        (
            "Forwarded",
            r#"for=9.9.9.9, proto=https;For="[2001:db8:1::1]:4711""#,
            "2001:db8:1::/48",
        ),
        ("Forwarded", "for=9.9.9.9, for=_hidden", "192.0.2.1"),
    ] {
        let policy = policy(&format!(
            "trusted_proxies = '192.0.2.1'\nforwarded_header = '{name}'\nipv6_prefix = 48"
        ));
        let verdict = decide_with(
            &policy,
            get("/"),
            &[("X-Forwarded-For", "8.8.8.8"), (name, value)],
        );
        assert_eq!(verdict.address().unwrap().to_string(), expected);
    }
}

#[test]
fn exemption_goes_by_the_client_and_not_its_proxy_or_prefix() {
    let policy = policy(
        "trusted_proxies = '10.0.0.1'\nexempt = ['10.0.0.0/8', '2001:db8::1']\n[[always]]\nrate = '1/s'\nburst = 0",
    );
    for (peer, forwarded, exempt) in [
        ("10.0.0.5", "", true),
        ("10.0.0.1", "1.1.1.1", false),
        ("10.0.0.1", "2001:db8::1", true),
        ("2001:db8::2", "", false),
        ("1.1.1.1", "10.0.0.5", false),
    ] {
        let verdict = decide_with(
            &policy,
            Request::new("GET", "/", peer),
            &[("x-forwarded-for", forwarded)],
        );
        assert_eq!(
            (verdict.allowed(), verdict.response().headers().is_empty()),
            (exempt, exempt),
            "{peer}"
        );
    }
}

#[test]
fn respelling_a_value_makes_no_new_client() {
    let by_header = once_by("'Header: X-Key'");
    assert!(decide_with(&by_header, get("/"), &[("X-Key", "a")]).allowed());
    assert!(!decide_with(&by_header, get("/"), &[("x-key", " a\t"), ("X-Key", "b")]).allowed());

    let by_cookie = once_by("'cookie:id'");
    assert!(decide_with(&by_cookie, get("/"), &[("Cookie", "id=a=")]).allowed());
    assert!(
        !decide_with(
            &by_cookie,
            get("/"),
            &[("Cookie", "xid=b;ID=c"), ("cookie", "z; id=\"a=\" ; id=d")]
        )
        .allowed()
    );

    let by_query = once_by("'query:k'");
    assert!(by_query.decide(&get("/?k=a+b")).allowed());
    for path in ["/?kk=c&%6b=%61%20b&k=d", "/?k=a+b#c"] {
        assert!(!by_query.decide(&get(path)).allowed(), "{path}");
    }
    assert!(
        !by_query
            .decide(&Request {
                query: b"k=a b",
                ..get("/")
            })
            .allowed()
    );
    assert!(by_query.decide(&get("/?k=a%2Bb")).allowed());
}

#[test]
fn sources_and_joined_values_stay_apart() {
    let policy = once_by("['header:a+header:b', 'header:a', 'header:b', 'cookie:a', 'user']");
    let clients: [&[_]; 6] = [
        &[("a", "xy"), ("b", "z")],
        &[("a", "x"), ("b", "yz")],
        &[("a", "x")],
        &[("b", "x")],
        &[("cookie", "a=x")],
        &[],
    ];
    for expected in [true, false] {
        for headers in clients {
            assert_eq!(
                decide_with(
                    &policy,
                    Request {
                        user: b"x",
                        ..get("/")
                    },
                    headers
                )
                .allowed(),
                expected,
                "{headers:?}"
            );
        }
    }
    assert_eq!(admitted(&policy, &get("/")), 1);
}

#[test]
fn a_value_counts_to_its_last_byte_and_an_oversized_one_is_denied() {
    let policy = once_by("'header:a'");
    let allowed = |len: usize, last: &str| {
        decide_with(&policy, get("/"), &[("a", &("k".repeat(len - 1) + last))]).allowed()
    };
    assert_eq!(
        ["1", "2", "1"].map(|last| allowed(MAX_CLIENT_BYTES, last)),
        [true, true, false]
    );
    assert!(!allowed(MAX_CLIENT_BYTES + 1, "3") && !allowed(1 << 20, "4"));
    assert!(decide_with(&policy, get("/"), &[("unread", &"k".repeat(1 << 20))]).allowed());
}

#[test]
fn requests_with_no_address_share_a_bucket_and_are_reported_once() {
    let policy = once_by("'ip'");
    assert_eq!(
        ["", "@", "junk"].map(|peer| policy.decide(&Request::new("GET", "/", peer)).allowed()),
        [true, false, false]
    );
    assert!(policy.take_warning().unwrap().contains("no client address"));
    policy.decide(&Request::new("GET", "/", ""));
    assert_eq!(policy.take_warning(), None);
}

#[test]
fn a_private_peer_that_forwards_is_reported_if_its_address_is_used() {
    for (key, peer, reported) in [
        ("'ip'", "127.0.0.1", true),
        ("'ip'", PEER, false),
        ("'global'", "10.0.0.1", false),
    ] {
        let policy = once_by(key);
        decide_with(
            &policy,
            Request::new("GET", "/", peer),
            &[("X-Forwarded-For", "1.1.1.1")],
        );
        assert_eq!(
            policy
                .take_warning()
                .is_some_and(|warning| warning.contains("trusted_proxies")),
            reported
        );
    }
}

#[test]
fn a_host_hears_what_the_policy_needs() {
    let policy = policy(
        "[default]\nrate = '1/s'\nkey = 'query:k'\nplans.pro.rate = '2/s'\n\
         [[route]]\npath = '/a'\nhosts = 'h'\nrate = '1/s'\nalso = [{ rate = '9/h', key = 'user+header:X-A+cookie:c' }]",
    );
    let needs = policy.with_rules(|rules| rules.needs.clone());
    assert_eq!(needs.headers, ["cookie", "host", "x-a", "x-forwarded-for"]);
    assert!(needs.user && needs.plan && needs.query);
    assert!(
        policy
            .restrict(Restriction::NoUser)
            .unwrap_err()
            .to_string()
            .contains("\"h/a\" is keyed by `user`")
    );
}

#[test]
fn a_foreign_store_gets_only_single_limits_and_no_secrets() {
    for (toml, fits) in [
        (
            "[default]\nrate = '1/s'\n[[route]]\npath = '/a'\nrate = '2/s'",
            true,
        ),
        ("[[always]]\nrate = '1/s'", true),
        ("[default]\nrate = '1/s'\n[[always]]\nrate = '1/s'", false),
        ("[default]\nrate = '1/s'\nalso = [{ rate = '9/h' }]", false),
        ("[default]\nrate = '9/s'\ncost = 2", false),
    ] {
        assert_eq!(
            policy(toml).restrict(Restriction::SingleLimits).is_ok(),
            fits,
            "{toml}"
        );
    }
    let key = |name: &str, user: &str| {
        let policy = policy(&format!(
            "name = '{name}'\n[default]\nrate = '1/s'\nkey = 'user'"
        ));
        policy
            .prepare(&Request {
                user: user.as_bytes(),
                ..get("/")
            })
            .checks()
            .next()
            .unwrap()
            .key
    };
    assert!(key("a", "ann").iter().all(u8::is_ascii_hexdigit));
    assert!(
        key("a", "ann") == key("a", "ann")
            && key("a", "ann") != key("a", "bo")
            && key("a", "ann") != key("b", "ann")
    );
}

#[test]
fn an_operator_finds_a_client_and_lets_it_back_in() {
    let policy = policy(
        "[default]\nrate = '1/day'\nkey = 'header:X-Key'\nplans.pro.rate = '2/day'\n\
         [[route]]\npath = '/login'\nrate = '1/day'\nkey = 'user+ip'\n[[always]]\nrate = '99/day'\nkey = 'global'",
    );
    let found = |facts: &[&str]| {
        let buckets = policy.buckets(facts).unwrap();
        let describe = |b: &spile::http::ClientBucket| {
            format!("{} {} {}", b.rule, b.key, policy.peek(b).remaining())
        };
        buckets.iter().map(describe).collect::<Vec<_>>().join(", ")
    };
    let login = Request {
        user: b"ann",
        ..Request::new("GET", "/login", "[2001:db8::7]:1")
    };
    assert!(
        decide_with(&policy, get("/"), &[("x-key", "YQ==")]).allowed()
            && policy.decide(&login).allowed()
    );

    assert_eq!(
        found(&["YQ=="]),
        "default header:x-key 0, default header:x-key 2"
    );
    assert_eq!(found(&["header:X-KEY=YQ=="]), found(&["YQ=="]));
    assert_eq!(found(&["global"]), "always global global 97");
    assert_eq!(
        found(&["user=ann", "2001:db8::/64"]),
        "default ip 1, default ip 2, /login user+ip 0, /login ip 1"
    );
    let error = policy
        .buckets(&["cookie:id=secret"])
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("global, header:x-key, ip, user+ip") && !error.contains("secret"),
        "{error}"
    );

    for bucket in policy.buckets(&["ann", "2001:db8::9"]).unwrap() {
        policy.reset(&bucket);
    }
    assert_eq!(
        (admitted(&policy, &login), found(&["global"]).as_str()),
        (1, "always global global 96")
    );
}
