//! A policy's decision beside a plain check on the same clients. Arguments select rows by their ids.

mod common;

use std::hint::black_box;
use std::mem::{MaybeUninit, zeroed};
use std::net::{IpAddr, Ipv4Addr};
use std::time::Instant;

use arc_swap::ArcSwap;
use common::{is_wanted, medians, print_row};
use spile::ffi::policy::decide::spile_policy_decide;
use spile::ffi::policy::request::{spile_bytes, spile_request};
use spile::http::{Header, Policy, Request, Rules};
use spile::{Limit, Limiter, address};
use wide::u8x16;

const PASS: usize = 400_000;
/// No client runs out, and no bucket fills up again, while the benchmark runs.
const GENEROUS: &str = "rate = '10/s'\nburst = 100000000";

struct Sent {
    path: String,
    peer: String,
}

/// Each client keeps to one route, so that every contender has as many buckets as clients.
fn traffic(clients: u32, routes: u32, spell: fn(String) -> String) -> Vec<Sent> {
    let mut random = fastrand::Rng::with_seed(1);
    let send = |_| {
        let client = random.u32(..clients);
        Sent {
            path: spell(format!(
                "/api/{}/{}",
                resource(client % routes),
                random.u32(..100_000)
            )),
            peer: Ipv4Addr::from((client + 1).wrapping_mul(0x9e37_79b1)).to_string(),
        }
    };
    (0..PASS.max(clients as usize)).map(send).collect()
}

fn resource(route: u32) -> String {
    let names = [
        "users", "orders", "invoices", "search", "files", "payments", "teams", "reports", "events",
        "tags",
    ];
    format!("{}-{:03}", names[route as usize % 10], route / 10)
}

fn toml(routes: u32, limit: &str, more: &str) -> String {
    let route = |route| {
        format!(
            "[[route]]\npath = '/api/{}/{{id}}'\n{limit}\n",
            resource(route)
        )
    };
    format!(
        "store = 'memory'\n{more}\n{}",
        (0..routes).map(route).collect::<String>()
    )
}

fn policy(routes: u32, limit: &str, key: &str, more: &str) -> Policy {
    // The default denies, so a request that missed its route is missing from the grants.
    let more = format!("{more}\n[default]\nkey = '{key}'\nrate = '1/s'\nburst = 0");
    Policy::from_toml(&toml(routes, limit, &more)).unwrap()
}

/// Nanoseconds for each request of a pass, which must grant `expected` of them.
fn pass(requests: &[Sent], expected: usize, allow: impl Fn(&Sent) -> bool) -> f64 {
    let start = Instant::now();
    let grants = requests.iter().filter(|sent| allow(sent)).count();
    let elapsed = start.elapsed();
    assert_eq!(grants, expected, "the wrong number of requests was granted");
    elapsed.as_nanos() as f64 / requests.len() as f64
}

impl Sent {
    fn request(&self) -> Request<'_> {
        Request::new("GET", &self.path, &self.peer)
    }
}

fn decide(policy: &Policy, request: &Request) -> bool {
    black_box(&policy.decide(black_box(request))).allowed()
}

fn decide_in_c(policy: &Policy, sent: &Sent) -> bool {
    let bytes = |text: &str| spile_bytes {
        data: text.as_ptr().cast(),
        len: text.len(),
    };
    let mut verdict = MaybeUninit::uninit();
    // SAFETY: zero is each field's default, a `spile_policy` is a `Policy`, and the call fills in
    // the verdict whatever happens.
    unsafe {
        let request = spile_request {
            method: bytes("GET"),
            path: bytes(&sent.path),
            peer: bytes(&sent.peer),
            ..zeroed()
        };
        spile_policy_decide(
            std::ptr::from_ref(policy).cast(),
            &request,
            verdict.as_mut_ptr(),
        );
        black_box(verdict.assume_init_ref()).allowed
    }
}

fn plain_check(requests: &[Sent], burst: u32) -> impl Fn() -> f64 {
    let limiter = Limiter::new(Limit::new("10/s".parse().unwrap(), burst).unwrap()).unwrap();
    move || {
        pass(
            requests,
            if burst == 0 { 0 } else { requests.len() },
            |sent| black_box(&limiter.check(&sent.peer, 1)).allowed(),
        )
    }
}

/// Where the last slash is in a path of up to 32 bytes, unless it has a query, an escape or a dot.
#[inline(always)]
fn last_slash(path: &[u8]) -> Option<usize> {
    let (Some(&head), Some(&tail)) = (path.first_chunk::<16>(), path.last_chunk::<16>()) else {
        return path.iter().rposition(|&byte| byte == b'/');
    };
    let places = |bytes, byte| u8x16::from(bytes).simd_eq(u8x16::splat(byte)).to_bitmask();
    let odd = |bytes| places(bytes, b'?') | places(bytes, b'%') | places(bytes, b'.');
    let last = places(tail, b'/').checked_ilog2()? as usize;
    (odd(head) | odd(tail) == 0).then_some(path.len() - 16 + last)
}

/// The least that any policy does: hold its rules against a reload, parse the address, scan the
/// path, look it up once, check and count. It knows that eight bytes tell these routes apart, and
/// has no patterns, no second reading of the path, no proxies and no verdict.
fn bare_policy(requests: &[Sent], routes: u32) -> impl Fn() -> f64 {
    let limit = Limit::new("10/s".parse().unwrap(), 100_000_000).unwrap();
    let limiter = Limiter::new(limit).unwrap();
    let name =
        |prefix: &[u8]| u64::from_le_bytes(*prefix.last_chunk().unwrap()) + prefix.len() as u64;
    let rule = |route| {
        let prefix = format!("/api/{}", resource(route));
        (name(prefix.as_bytes()), (route, limiter.rule(&prefix)))
    };
    let rules = ArcSwap::from_pointee(ahash::AHashMap::from_iter((0..routes).map(rule)));
    move || {
        pass(requests, requests.len(), |sent| {
            let (rules, path) = (rules.load(), sent.path.as_bytes());
            let (route, counter) = rules[&name(&path[..last_slash(path).unwrap()])];
            let Some(IpAddr::V4(client)) = address::parse(sent.peer.as_bytes()) else {
                return false;
            };
            let key = u64::from(route) << 32 | u64::from(client.to_bits());
            limiter.record_allowed(counter);
            black_box(&limiter.check(key.to_le_bytes(), 1)).allowed()
        })
    }
}

/// What a row found: our figure, the peer's name and figure, and their unit.
struct Race {
    ours: f64,
    peer: (&'static str, f64),
    unit: &'static str,
    /// The figure of [`bare_policy`], and its peer's.
    floor: Option<[f64; 2]>,
}

/// In nanoseconds, after one round to warm up.
fn warm_medians<const N: usize>(round: impl Fn() -> [f64; N]) -> [f64; N] {
    round();
    medians(round)
}

impl Race {
    fn new(ours: f64, peer: &'static str, theirs: f64) -> Self {
        Self {
            ours,
            peer: (peer, theirs),
            unit: "ns",
            floor: None,
        }
    }
}

fn race(ours: impl Fn() -> f64, peer: &'static str, theirs: impl Fn() -> f64) -> Race {
    let [ours, theirs] = warm_medians(|| [ours(), theirs()]);
    Race::new(ours, peer, theirs)
}

fn beside_a_check(requests: &[Sent], allow: impl Fn(&Sent) -> bool) -> Race {
    race(
        || pass(requests, requests.len(), &allow),
        "spile's own check",
        plain_check(requests, 100_000_000),
    )
}

fn by_address(clients: u32) -> Race {
    let (policy, requests) = (
        policy(100, GENEROUS, "ip", ""),
        traffic(clients, 100, |path| path),
    );
    let ours = || {
        pass(&requests, requests.len(), |sent| {
            decide(&policy, &sent.request())
        })
    };
    let (check, bare) = (
        plain_check(&requests, 100_000_000),
        bare_policy(&requests, 100),
    );
    let [ours, check, bare] = warm_medians(|| [ours(), check(), bare()]);
    Race {
        floor: Some([bare, check]),
        ..Race::new(ours, "spile's own check", check)
    }
}

fn respelt(spell: fn(String) -> String) -> Race {
    let policy = policy(100, GENEROUS, "ip", "");
    beside_a_check(&traffic(1000, 100, spell), |sent| {
        decide(&policy, &sent.request())
    })
}

fn beside_100_routes(routes: u32) -> Race {
    let among = |routes| {
        let policy = policy(routes, GENEROUS, "ip", "");
        let requests = traffic(10_000, routes, |path| path);
        move || pass(&requests, PASS, |sent| decide(&policy, &sent.request()))
    };
    race(among(routes), "100 routes", among(100))
}

fn with_headers(key: &str, more: &str) -> Race {
    let policy = policy(
        100,
        GENEROUS,
        key,
        &format!("trusted_proxies = '10.0.0.1'\n{more}"),
    );
    beside_a_check(&traffic(1000, 100, |path| path), |sent| {
        let headers = [
            Header::new("X-Forwarded-For", &sent.peer),
            Header::new("X-API-Key", &sent.peer),
        ];
        let request = Request::new("GET", &sent.path, "10.0.0.1:40000");
        decide(
            &policy,
            &Request {
                headers: &headers,
                ..request
            },
        )
    })
}

fn allowed_in_c() -> Race {
    let policy = policy(100, GENEROUS, "ip", "");
    beside_a_check(&traffic(1000, 100, |path| path), |sent| {
        decide_in_c(&policy, sent)
    })
}

fn denied_in_c() -> Race {
    let (policy, requests) = (
        policy(100, "rate = '10/s'\nburst = 0", "ip", ""),
        traffic(1000, 100, |path| path),
    );
    race(
        || pass(&requests, 0, |sent| decide_in_c(&policy, sent)),
        "spile's own check",
        plain_check(&requests, 0),
    )
}

fn reload() -> Race {
    let milliseconds = |routes| {
        let policy = policy(routes, GENEROUS, "ip", "");
        let texts = ["rate = '5/s'", GENEROUS].map(|limit| toml(routes, limit, ""));
        move || {
            let start = Instant::now();
            for text in &texts {
                policy.update(|| Rules::from_toml(text)).unwrap();
            }
            start.elapsed().as_secs_f64() * 1000.0 / texts.len() as f64
        }
    };
    Race {
        unit: "ms",
        ..race(milliseconds(10_000), "1,000 routes", milliseconds(1000))
    }
}

/// An id, the work, the goal, and what times it.
type Row = (&'static str, &'static str, &'static str, fn() -> Race);

const ROWS: [Row; 12] = [
    (
        "policy-1k",
        "Policy decision, 100 routes, 1,000 clients",
        "0.333",
        || by_address(1000),
    ),
    (
        "policy-1m",
        "Policy decision, 100 routes, 1,000,000 clients",
        "0.333",
        || by_address(1_000_000),
    ),
    (
        "policy-routes-1k",
        "Policy decision, 1,000 routes",
        "1",
        || beside_100_routes(1000),
    ),
    (
        "policy-routes-10k",
        "Policy decision, 10,000 routes",
        "-",
        || beside_100_routes(10_000),
    ),
    (
        "policy-capitals",
        "Policy decision, a path with capitals",
        "-",
        || respelt(|path| path + "Zq"),
    ),
    (
        "policy-escapes",
        "Policy decision, a path with escapes",
        "-",
        || respelt(|path| path + "%20a"),
    ),
    (
        "policy-proxy",
        "Policy decision, behind a proxy",
        "-",
        || with_headers("ip", ""),
    ),
    (
        "policy-header",
        "Policy decision, behind a proxy, by API key",
        "-",
        || with_headers("header:X-API-Key", ""),
    ),
    (
        "policy-stacked",
        "Policy decision, behind a proxy, by API key and by address",
        "-",
        || with_headers("header:X-API-Key", &format!("[[always]]\n{GENEROUS}")),
    ),
    (
        "policy-c",
        "Policy decision from C, with headers written",
        "-",
        allowed_in_c,
    ),
    (
        "policy-c-denied",
        "Policy denial from C, with the response written",
        "-",
        denied_in_c,
    ),
    ("policy-reload", "Policy reload, 10,000 routes", "-", reload),
];

fn main() {
    for (id, work, goal, run) in ROWS {
        if is_wanted(id) {
            let Race {
                ours,
                peer,
                unit,
                floor,
            } = run();
            print_row(id, work, ours, Some(peer), unit, goal);
            if let Some([bare, theirs]) = floor {
                print_row(
                    id,
                    &format!("Floor: {work}"),
                    bare,
                    Some((peer.0, theirs)),
                    unit,
                    "-",
                );
            }
        }
    }
}
