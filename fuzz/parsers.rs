//! What must hold for any input to each parser. `make fuzz` and the seeded tests both use this.

use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;

use spile::address::{self, AddressKey};
use spile::http::{Header, Options, Policy, Request, Rules};
use spile::log::{LineParser, unescape};
use spile::{Clock, Limit, Rate};

pub struct Parser {
    pub name: &'static str,
    /// Panics on a fault, and otherwise says whether the input got past the parser.
    pub check: fn(&[u8]) -> bool,
    pub seeds: &'static [&'static str],
}

pub const ALL: [Parser; 6] = [
    Parser {
        name: "rate",
        check: rate,
        seeds: &[
            "100/s",
            "2.5r/s",
            "5/15min",
            "1000 per Day",
            "2000000000",
            "1/365d",
            "0.001/ms",
            "0.000012020000020999909",
        ],
    },
    Parser {
        name: "policy",
        check: policy,
        seeds: &[
            EVERY_FIELD,
            "[[route]]\npath='/a/*/b/'\nrate=2.5\n[[always]]\nrate='9/h'\nburst=0",
        ],
    },
    Parser {
        name: "address",
        check: address,
        seeds: &[
            "192.0.2.1",
            "10.200.0.255:443",
            "[2001:db8::1%1]:80",
            "::ffff:1.2.3.4",
        ],
    },
    Parser {
        name: "path",
        check: path,
        seeds: &[
            "/login",
            "/a/../%6Cogin/",
            "//x/%2e%2E/LOGIN?a#b",
            "/login/./x/..",
            "/health",
        ],
    },
    Parser {
        name: "request",
        check: request,
        seeds: &[
            "GET\n/a/1?k=%41+b\n10.0.0.1:1\nann\npro\nhost\na.example.com:1\nforwarded\nfor=\"[::1]\";by=x, for=10.0.0.2\ncookie\nc=\"1\"; d\nx-key\nk",
        ],
    },
    Parser {
        name: "log",
        check: log,
        seeds: &[
            r#"192.0.2.1 - ann [10/Oct/2024:13:55:36 -0700] "GET /a\x22?b HTTP/1.1" 200 5 "-" "curl/8 \"x\"""#,
            r#"example.com:443 2001:db8::1 - - [29/Feb/2024:23:59:59 +1400] "\x16\x03" 400 0"#,
        ],
    },
];

const EVERY_FIELD: &str = r#"
store = "memory"
timeout = "50ms"
trusted_proxies = ["10.0.0.0/8", "::ffff:0:0/97", "unix"]
forwarded_header = "Forwarded"
exempt = "192.0.2.10"
ipv6_prefix = 56
headers = "ietf"
status = 503
[default]
rate = "1000/s"
key = ["header:X-Key", "cookie:c+query:k", "user"]
plans = { pro = { rate = "5/min", burst = 9 }, staff = { enabled = false } }
[[route]]
name = "é\""
path = "/a/{id}/**"
methods = ["GET"]
hosts = ["*.example.com"]
rate = "2/s"
cost = 2
key = "user+cookie:c+query:k"
also = [{ rate = "1000/day", key = "ip" }]
[[always]]
rate = 50
dry_run = true
"#;

fn open(rules: Rules) -> Result<Policy, spile::Error> {
    Options {
        clock: Some(Clock::Manual),
        capacity: Some(100),
        ..Options::default()
    }
    .open(rules)
}

/// A rate reads back from its own spelling, and a limit never runs faster than it.
fn rate(input: &[u8]) -> bool {
    let Ok(rate) = String::from_utf8_lossy(input).parse::<Rate>() else {
        return false;
    };
    let per_second = rate.as_per_second();
    assert!((3.1e-8..=2e9).contains(&per_second));
    assert_eq!(
        rate.to_string().parse::<Rate>().unwrap().as_per_second(),
        per_second
    );
    if let Ok(limit) = Limit::from_rate(rate) {
        assert!(
            (1.0 - 2.1e-6..=1.0 + 1e-12).contains(&(limit.rate().as_per_second() / per_second))
        );
    }
    true
}

/// A mistake has a line. A policy without one can decide, and can be reloaded.
fn policy(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let rules = match Rules::from_toml(&text) {
        Ok(rules) => rules,
        Err(error) => {
            assert!(error.to_string().starts_with("line "), "{error}");
            return false;
        }
    };
    let Ok(policy) = open(rules) else {
        return false;
    };
    for path in ["/", "/a/1/b/", "/A/%31"] {
        respond(&policy, &Request::new("GET", path, "192.0.2.1"));
    }
    policy.update(|| Rules::from_toml(&text)).unwrap();
    true
}

/// Whatever the standard library reads as an address is the same one here.
fn address(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let (parsed, standard) = (
        address::parse(input),
        text.parse::<IpAddr>()
            .or(text.parse::<SocketAddr>().map(|both| both.ip()))
            .ok(),
    );
    let has_long_port = text
        .rsplit_once(':')
        .is_some_and(|(_, port)| port.len() > 5);
    if (standard.is_some() && !has_long_port) || !text.contains(':') {
        assert_eq!(parsed, standard.map(|address| address.to_canonical()));
    }
    let key = AddressKey::parse(input, 128);
    key.inspect(|key| {
        assert_eq!(
            AddressKey::parse(key.to_string().as_bytes(), 128),
            Some(*key)
        )
    })
    .is_some()
}

/// Any spelling of `/login` is limited, and only `/health` as sent escapes the default.
fn path(input: &[u8]) -> bool {
    static POLICY: LazyLock<Policy> = LazyLock::new(|| {
        let toml = "[default]\nrate = 1\n[[route]]\npath = '/login'\nrate = 1\n[[route]]\npath = '/health'\nenabled = false";
        open(Rules::from_toml(toml).unwrap()).unwrap()
    });
    let mut rules = Vec::new();
    POLICY.decide_and_observe(&Request::new("GET", input, "192.0.2.1"), |result| {
        rules.push(result.rule().name.clone())
    });
    if !input.starts_with(b"/") {
        return false;
    }
    let before = |ends: &[u8]| input.split(|byte| ends.contains(byte)).next().unwrap();
    let is_login = segments(before(b"?#")) == [b"login"];
    assert_eq!(rules.iter().any(|name| name == "/login"), is_login);
    assert_eq!(rules.is_empty(), before(b"?") == b"/health");
    is_login
}

/// A path's normal form, worked out the slow and obvious way.
fn segments(mut path: &[u8]) -> Vec<Vec<u8>> {
    let mut decoded = Vec::new();
    while let [first, rest @ ..] = path {
        let digit = |index: usize| char::from(*rest.get(index)?).to_digit(16);
        let escaped = digit(0).zip(digit(1)).filter(|_| *first == b'%');
        decoded.push(escaped.map_or(*first, |(high, low)| (high * 16 + low) as u8));
        path = &rest[if escaped.is_some() { 2 } else { 0 }..];
    }
    let mut segments = Vec::new();
    for segment in decoded.split(|&byte| byte == b'/') {
        match segment {
            b"" | b"." => {}
            b".." => drop(segments.pop()),
            _ => segments.push(segment.to_ascii_lowercase()),
        }
    }
    segments
}

/// The lines are the method, path, peer, user and plan, and then headers' names and values.
fn request(input: &[u8]) -> bool {
    static POLICY: LazyLock<Policy> =
        LazyLock::new(|| open(Rules::from_toml(EVERY_FIELD).unwrap()).unwrap());
    let lines: Vec<_> = input.split(|&byte| byte == b'\n').collect();
    let Some((&[method, path, peer, user, plan], rest)) = lines.split_first_chunk() else {
        return false;
    };
    let headers: Vec<_> = rest
        .as_chunks()
        .0
        .iter()
        .map(|&[name, value]| Header { name, value })
        .collect();
    for path_is_decoded in [false, true] {
        respond(
            &POLICY,
            &Request {
                user,
                plan,
                headers: &headers,
                path_is_decoded,
                ..Request::new(method, path, peer)
            },
        );
    }
    true
}

/// Nothing in a policy or a request can break out of a response's header.
fn respond(policy: &Policy, request: &Request) {
    let verdict = policy.decide(request);
    assert_eq!(verdict.allowed(), verdict.response().status() == 200);
    verdict
        .response()
        .each_header(|_, value| assert!(value.iter().all(|byte| (b' '..=b'~').contains(byte))));
    policy.refund(request, verdict);
}

/// A line reads the same whatever came before it.
fn log(input: &[u8]) -> bool {
    let mut used = LineParser::default();
    used.parse(ALL[5].seeds[0].as_bytes()).unwrap();
    let [fresh, later] = [LineParser::default(), used].map(|mut parser| parser.parse(input));
    assert_eq!(format!("{fresh:?}"), format!("{later:?}"));
    fresh
        .inspect(|entry| assert!(unescape(entry.details().target).len() <= input.len()))
        .is_some()
}
