//! Which rules a request falls under.

use std::fmt::Write;

use spile::http::{Header, MAX_PATH_BYTES, Policy, Request};

use crate::support::{PEER, admitted, get, header, policy};

/// A default, and a route for each `path [fields]`, named by its position.
fn routes(routes: &[&str]) -> Policy {
    let mut toml = "[default]\nrate = '1000/s'\n".to_owned();
    for (index, route) in routes.iter().enumerate() {
        let (path, fields) = route.split_once(' ').unwrap_or((route, ""));
        let fields = fields.replace("; ", "\n");
        writeln!(
            toml,
            "[[route]]\nname = '{index}'\npath = '{path}'\nrate = '1000/s'\n{fields}"
        )
        .unwrap();
    }
    policy(&toml)
}

fn applied(policy: &Policy, request: &Request) -> String {
    let mut names = Vec::new();
    policy.decide_and_observe(request, |result| names.push(result.rule().name.clone()));
    names.sort();
    names.join(" ")
}

fn expect(policy: &Policy, table: &[(&str, &str)]) {
    for (path, expected) in table {
        assert_eq!(applied(policy, &get(path)), *expected, "{path}");
    }
}

#[test]
fn the_path_decides_from_the_left() {
    expect(
        &routes(&[
            "/a/**", "/a/{id}", "/a/b", "/a/:id/c", "/a/b/*", "/*/b/c/d", "/", "/a",
        ]),
        &[
            ("/", "6"),
            ("/?x=/a", "6"),
            ("/a", "7"),
            ("/ab", "default"),
            ("/a/x", "1"),
            ("/a/b", "2"),
            ("/a/x/c", "3"),
            ("/a/x/y", "0"),
            ("/a/b/c", "4"),
            ("/a/b/c/d", "4"),
            ("/z/b/c/d", "5"),
            ("/z/b/c", "default"),
        ],
    );
}

#[test]
fn both_readings_apply() {
    expect(
        &routes(&["/login", "/Admin/*", "/posts/", "/café", "/files/**"]),
        &[
            ("/login?next=/", "0"),
            ("/login/.", "0 default"),
            ("/login#x", "0 default"),
            ("/%2e%2e/login", "0 default"),
            ("/%256cogin", "default"),
            ("/files/../login", "0 4"),
            ("http://example.com/login?a", "0"),
            ("http://example.com", "default"),
            ("http:/login", "0"),
            ("*", "default"),
            ("/Admin/x", "1"),
            ("/admin/x", "1 default"),
            ("/posts/", "2"),
            ("/posts", "2 default"),
            ("/caf%C3%A9", "3"),
            ("/café", "3 default"),
        ],
    );
}

#[test]
fn a_decoded_path_is_not_decoded_again() {
    let policy = routes(&["/login", "/café", "/a/*"]);
    for (path, expected) in [
        ("/%6cogin", "default"),
        ("/login?x", "default"),
        ("/café", "1"),
        ("/a/?/../../login", "0 2"),
    ] {
        assert_eq!(
            applied(
                &policy,
                &Request {
                    path_is_decoded: true,
                    ..get(path)
                }
            ),
            expected,
            "{path}"
        );
    }
}

#[test]
fn then_the_host_and_then_the_method() {
    let policy = routes(&[
        "/a",
        "/a methods = 'get'",
        "/a hosts = 'API.example.com.'",
        "/a hosts = ['*.example.com', '[::1]']; methods = ['POST', 'GET']",
        "/a/b methods = ['GET']",
        "/a/b methods = ['HEAD']",
        "/a/c hosts = ['other']",
        "/a/* methods = ['GET']",
    ]);
    let long_host = format!("{}.example.com", "a".repeat(400));
    for (method, host, path, expected) in [
        ("PUT", "", "/a", "0"),
        ("GET", "example.com", "/a", "1"),
        ("HEAD", "", "/a", "1"),
        ("GET", "api.EXAMPLE.com.:8443", "/a", "2"),
        ("post", "a.b.example.com", "/a", "3"),
        ("POST", &long_host, "/a", "3"),
        ("POST", "[::1]:80", "/a", "3"),
        ("PUT", "www.example.com", "/a", "0"),
        ("HEAD", "", "/a/b", "5"),
        ("GET", "api.example.com", "/a/c", "7"),
        ("PUT", "api.example.com", "/a/c", "default"),
    ] {
        let request = Request {
            headers: &[Header::new("Host", host)],
            ..Request::new(method, path, PEER)
        };
        assert_eq!(
            applied(&policy, &request),
            expected,
            "{method} {host} {path}"
        );
    }
}

#[test]
fn random_routes_agree_with_trying_each_in_turn() {
    // How well a pattern fits, segment by segment. The greatest is the most specific.
    fn fit(pattern: &[&str], path: &[&str]) -> Option<Vec<u8>> {
        let (rank, pattern, path) = match (pattern, path) {
            ([], []) => return Some(vec![1]),
            (["**"], _) => return Some(vec![0]),
            (["{x}", pattern @ ..], [_, path @ ..]) => (1, pattern, path),
            ([literal, pattern @ ..], [segment, path @ ..]) if literal == segment => {
                (2, pattern, path)
            }
            _ => return None,
        };
        Some([vec![rank], fit(pattern, path)?].concat())
    }
    // On both sides of the 16 bytes that are compared at once, and alike up to the last.
    let [c, d, e, f] = [
        "fifteen-letters",
        "fifteen-letters+",
        "a-segment-of-many-more-letters-1",
        "a-segment-of-many-more-letters-2",
    ];
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..200 {
        let mut segments = |choices: &[&'static str], may_end_open: bool| -> Vec<&str> {
            let open = (may_end_open && random.bool()).then_some("**");
            (0..random.usize(..4))
                .map(|_| choices[random.usize(..choices.len())])
                .chain(open)
                .collect()
        };
        let mut patterns: Vec<_> = (0..40)
            .map(|_| segments(&["a", "b", c, d, e, f, "{x}"], true))
            .collect();
        patterns.sort();
        patterns.dedup();
        let written: Vec<_> = patterns
            .iter()
            .map(|pattern| format!("/{}", pattern.join("/")))
            .collect();
        let policy = routes(&written.iter().map(String::as_str).collect::<Vec<_>>());
        for _ in 0..50 {
            let path = segments(&["a", "b", c, d, e, "a\0", "fifteen-letters-"], false);
            let best = patterns
                .iter()
                .enumerate()
                .filter_map(|(index, pattern)| Some((fit(pattern, &path)?, index)))
                .max();
            let expected = best.map_or("default".into(), |(_, index)| index.to_string());
            assert_eq!(
                applied(&policy, &get(&format!("/{}", path.join("/")))),
                expected,
                "{path:?} in {written:?}"
            );
        }
    }
}

#[test]
fn only_a_disabled_route_lifts_the_always_rules() {
    let toml = "[default]\nenabled = false\n[[route]]\npath = '/health'\nenabled = false\n[[always]]\nrate = '9/s'";
    expect(
        &policy(toml),
        &[
            ("/health", ""),
            ("/", "always ip"),
            ("/x/../health", "always ip"),
            ("/HEALTH", "always ip"),
        ],
    );
}

#[test]
fn rules_with_one_name_share_buckets_and_a_request_pays_once() {
    let route = |path, cost| {
        format!("[[route]]\nname = 'n'\npath = '{path}'\nrate = '9/day'\ncost = {cost}\n")
    };
    let policy = policy(&(route("/a/*", 1) + &route("/b", 3)));
    let remaining = |path| policy.decide(&get(path)).response().remaining();
    assert_eq!(
        [remaining("/a"), remaining("/b"), remaining("/a/../b")],
        [Some(8), Some(5), Some(2)]
    );
}

#[test]
fn a_default_can_give_routes_their_key_and_nothing_else() {
    let policy = policy("[default]\nkey = 'global'\n[[route]]\npath = '/a'\nrate = '1/day'");
    assert_eq!(
        (admitted(&policy, &get("/a")), admitted(&policy, &get("/b"))),
        (1, 100)
    );
    assert!(
        !policy
            .decide(&Request::new("GET", "/a", "198.51.100.2"))
            .allowed()
    );
}

#[test]
fn an_oversized_path_is_never_let_through() {
    let limited = "[[route]]\npath = '/login'\nrate = '1/day'";
    let padded = |len: usize| format!("{}login", "/".repeat(len - 5));
    let policy = policy(limited);
    assert_eq!(admitted(&policy, &get(&padded(MAX_PATH_BYTES))), 1);
    assert_eq!(policy.take_warning(), None);
    assert!(
        policy
            .decide(&get(&format!("/?{}", "q".repeat(1 << 20))))
            .allowed()
    );

    let verdict = policy.decide(&Request::new(
        "GET",
        &padded(MAX_PATH_BYTES + 1),
        "198.51.100.2",
    ));
    assert_eq!(
        (verdict.response().status(), header(&verdict, "Retry-After")),
        (429, None)
    );
    assert!(
        policy
            .take_warning()
            .unwrap()
            .contains("16384 bytes for a path")
    );

    let verdict = crate::support::policy(&format!("dry_run = true\n{limited}"))
        .decide(&get(&padded(1 << 20)));
    assert!(verdict.allowed() && verdict.would_deny().is_some());
}
