//! A policy that is wrong says where, and why.

use spile::http::{MAX_FILE_BYTES, MAX_ROUTES, Rules};

fn mistake(toml: &str) -> String {
    Rules::from_toml(toml).expect_err(toml).to_string()
}

fn expect(before: &str, table: &[(&str, usize, &str)]) {
    for (toml, line, cause) in table {
        let toml = format!("{before}{toml}");
        for text in [
            toml.clone(),
            format!("\u{feff}{}", toml.replace('\n', "\r\n")),
        ] {
            let message = mistake(&text);
            assert!(
                message.starts_with(&format!("line {line}: ")) && message.contains(cause),
                "{toml}\n=> {message}"
            );
        }
    }
}

#[test]
fn at_the_top() {
    expect(
        "# limits\n",
        &[
            (
                "stor = 'memory'",
                2,
                "unknown field `stor`; did you mean `store`?",
            ),
            ("[[routes]]", 2, "did you mean `route`?"),
            ("[DEFAULT]", 2, "did you mean `default`?"),
            ("zzz = 1", 2, "the fields here are enabled, "),
            ("rate = '1/s'", 2, "it belongs under [default]"),
            ("[route]\npath = '/a'", 2, "write [[route]]"),
            ("[[default]]\nrate = '1/s'", 2, "write [default]"),
            ("store = ''", 2, "the store is empty"),
            ("enabled = 'no'", 2, "expected a boolean"),
            ("capacity = 0", 2, "capacity"),
            ("clock = 'fast'", 2, "precise, coarse, manual"),
            ("timeout = '100'", 2, "such as \"100ms\""),
            ("idle_timeout = '-1s'", 2, "not a time"),
            (
                "exempt = [\n'10.0.0.0/8',\n'10.0.0.0/33']",
                4,
                "\"10.0.0.0/33\" is not an address",
            ),
            ("trusted_proxies = '10.0.0.1:80'", 2, "is not an address"),
            ("forwarded_header = 'a b'", 2, "name of a header"),
            ("ipv6_prefix = 129", 2, "1 to 128"),
            ("headers = 'all'", 2, "x-ratelimit, ietf, none"),
            ("status = 200", 2, "400 to 599"),
            (
                "content_type = \"a\\r\\nSet-Cookie: b\"",
                2,
                "printable ASCII",
            ),
        ],
    );
}

#[test]
fn in_a_rule() {
    expect(
        "[default]\n",
        &[
            ("burst = 5", 1, "`rate` is missing"),
            ("rate = 10/s", 2, "text needs quotes"),
            ("rate = “10/s”", 2, "straight quotes"),
            ("rate\u{a0}= '10/s'", 2, "non-breaking space"),
            ("rate = 1\rburst = 2", 2, "LF or CRLF"),
            ("```", 2, "Markdown fence"),
            ("rate = '10/fortnight'", 2, "10/fortnight"),
            ("rate = '2,5/s'", 2, "2,5/s"),
            ("rate = nan", 2, "NaN"),
            ("rate = true", 2, "expected a rate"),
            ("rate = 1\nrate = 2", 3, "duplicate key"),
            ("rate = 1\nBurst = 2", 3, "did you mean `burst`?"),
            ("rate = 1\nburst = -1", 3, "a whole number"),
            ("rate = 1\nburst = '5'", 3, "a whole number"),
            ("rate = 1\nburst = 4294967296", 3, "4294967296"),
            ("rate = 1\nstore = 'memory'", 3, "above the first"),
            ("rate = 1\npath = '/a'", 3, "`path` is for a [[route]]"),
            ("rate = 1\nname = \"a\\nb\"", 3, "control characters"),
            ("rate = 1\nkey = 'heder:A'", 3, "did you mean `header`?"),
            ("rate = 1\nkey = 'X-API-Key'", 3, "header:NAME"),
            ("rate = 1\nkey = ['cookie:']", 3, "needs a name"),
            ("rate = 1\nkey = 'global+ip'", 3, "cannot be joined"),
            (
                "rate = 1\nalso = [\n{ rate = 1 },\n{ rate = 'x' }]",
                5,
                "\"x\"",
            ),
            (
                "rate = 1\nalso = [{ rate = 1, dry_run = true }]",
                3,
                "`dry_run` is for a whole rule",
            ),
            (
                "rate = 1\n[default.plans.pro]\nburst = 1",
                3,
                "`rate` is missing",
            ),
            (
                "rate = 1\nplans = { pro = { rate = 2, cost = 1 } }",
                3,
                "unknown field `cost`",
            ),
            ("enabled = false\nrate = 'x'", 3, "\"x\""),
        ],
    );
}

#[test]
fn in_a_route() {
    expect(
        "[[route]]\nrate = 1\n",
        &[
            ("", 1, "needs a `path`"),
            ("path = 'api'", 3, "must start with"),
            ("path = '/api*'", 3, "a whole segment"),
            ("path = '/<int:id>'", 3, "a whole segment"),
            ("path = '/{id:[0-9]+}'", 3, "a whole segment"),
            ("path = '/**/a'", 3, "must come last"),
            ("path = '/a?b=1'", 3, "query"),
            ("path = '/a//b'", 3, "doubled"),
            ("path = '/a/../b'", 3, "normalised"),
            ("path = '/'\nmethods = 'GET, POST'", 4, "list several"),
            ("path = '/'\nmethods = ['*']", 4, "leave `methods` out"),
            (
                "path = '/'\nhosts = ['https://a.example']",
                4,
                "no scheme or port",
            ),
            (
                "path = '/a/{x}/*'\n[[route]]\nrate = 2\npath = '/A/:y/**'",
                6,
                "match the same requests (see line 3)",
            ),
            (
                "path = '/a'\n[[route]]\nrate = 2\npath = '/a/'",
                6,
                "match the same requests",
            ),
            (
                "path = '/'\nmethods = ['GET', 'PUT']\n[[route]]\nrate = 2\npath = '/'\nmethods = 'put'",
                7,
                "same requests",
            ),
            (
                "path = '/a'\nname = 'n'\n[[route]]\nrate = 2\npath = '/b'\nname = 'n'",
                6,
                "same rate and burst (see line 2)",
            ),
        ],
    );
}

#[test]
fn past_a_limit_of_size() {
    let routes = |count| {
        (0..count)
            .map(|index| format!("[[route]]\npath = '/{index}'\nrate = 1\n"))
            .collect::<String>()
    };
    assert_eq!(
        Rules::from_toml(&routes(MAX_ROUTES)).unwrap().rules.len(),
        MAX_ROUTES
    );
    let headers: String = (0..32)
        .map(|index| format!("[[route]]\npath = '/{index}'\nrate = 1\nkey = 'header:h{index}'\n"))
        .collect();
    for (toml, cause) in [
        (routes(MAX_ROUTES + 1), "at most 10000 routes"),
        ("#".repeat(MAX_FILE_BYTES + 1), "at most 4194304 bytes"),
        (
            format!("body = '{}'", "b".repeat(4097)),
            "at most 4096 bytes",
        ),
        (
            format!("[[route]]\nrate = 1\npath = '{}'", "/a".repeat(33)),
            "32 segments",
        ),
        (
            format!(
                "[default]\nrate = 1\nalso = [{}]",
                "{ rate = 1 },".repeat(8)
            ),
            "at most 7",
        ),
        (
            format!("[default]\nrate = 1\nkey = [{}]", "'user',".repeat(9)),
            "at most 8",
        ),
        ("[[always]]\nrate = 1\n".repeat(17), "at most 16"),
        (headers, "at most 32 different headers"),
        (format!("exempt = {}", "[".repeat(100_000)), "line 1"),
        (
            format!("[default]\n{}", "also = [{ ".repeat(100_000)),
            "line 2",
        ),
        (format!("[default{}]", ".also".repeat(100_000)), "line 1"),
    ] {
        let message = Rules::from_toml(&toml).map(drop).unwrap_err().to_string();
        assert!(
            message.contains(cause) && message.len() < 300,
            "{cause}: {message:.300}"
        );
    }
}

#[test]
fn a_file_that_is_not_a_policy_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let utf16 = |text: &str| {
        text.encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>()
    };
    for (bytes, cause) in [
        (utf16("\u{feff}[default]"), "line 1: the file is not UTF-8"),
        (utf16("[default]"), "UTF-16"),
        (b"\n# caf\xe9".to_vec(), "line 2: the file is not UTF-8"),
    ] {
        let path = folder.path().join("spile.toml");
        std::fs::write(&path, bytes).unwrap();
        let message = Rules::load(&path).unwrap_err().to_string();
        assert!(
            message.contains("spile.toml: ") && message.contains(cause),
            "{message}"
        );
    }
    assert!(
        Rules::load(folder.path())
            .unwrap_err()
            .to_string()
            .contains("not a regular file")
    );
    assert!(
        Rules::load(folder.path().join("none"))
            .unwrap_err()
            .to_string()
            .contains("No such file")
    );
}

#[test]
fn a_password_is_never_quoted() {
    for toml in [
        "store = redis://:hunter2@localhost",
        "store = \"redis://:hunter2@localhost",
        "stor = 'redis://:hunter2@localhost'",
        "store = ['redis://:hunter2@localhost']",
    ] {
        assert!(!mistake(toml).contains("hunter2"));
    }
    assert!(
        !format!(
            "{:?}",
            Rules::from_toml("store = 'redis://:hunter2@localhost'").unwrap()
        )
        .contains("hunter2")
    );
}
