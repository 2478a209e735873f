//! A policy's decision beside a plain check on the same clients. Arguments select rows by their ids.

use std::hint::black_box;
use std::mem::{MaybeUninit, zeroed};
use std::net::Ipv4Addr;
use std::time::Instant;

use spile::ffi::policy::decide::spile_policy_decide;
use spile::ffi::policy::request::{spile_bytes, spile_request};
use spile::http::{Header, Policy, Request, Rules};
use spile::{Limit, Limiter};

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

/// Medians of five, interleaved, after one round to warm up.
fn medians(ours: impl Fn() -> f64, theirs: impl Fn() -> f64) -> [f64; 2] {
    let (mut ours, mut theirs): (Vec<_>, Vec<_>) = (0..6).map(|_| (ours(), theirs())).unzip();
    [&mut ours[1..], &mut theirs[1..]].map(|times| {
        times.sort_by(f64::total_cmp);
        times[2]
    })
}

fn print_row(work: &str, ours: impl Fn() -> f64, peer: &str, theirs: impl Fn() -> f64, goal: &str) {
    let [ours, theirs] = medians(ours, theirs);
    println!("{work}\t{ours:.1}\t{peer}\t{theirs:.1}\tns\t{goal}");
}

fn beside_a_check(work: &str, requests: &[Sent], goal: &str, allow: impl Fn(&Sent) -> bool) {
    print_row(
        work,
        || pass(requests, requests.len(), &allow),
        "spile's own check",
        plain_check(requests, 100_000_000),
        goal,
    );
}

fn by_address(work: &str, clients: u32, spell: fn(String) -> String, goal: &str) {
    let policy = policy(100, GENEROUS, "ip", "");
    beside_a_check(work, &traffic(clients, 100, spell), goal, |sent| {
        decide(&policy, &sent.request())
    });
}

fn beside_100_routes(work: &str, routes: u32, goal: &str) {
    let among = |routes| {
        let (policy, requests) = (
            policy(routes, GENEROUS, "ip", ""),
            traffic(10_000, routes, |path| path),
        );
        move || pass(&requests, PASS, |sent| decide(&policy, &sent.request()))
    };
    print_row(work, among(routes), "100 routes", among(100), goal);
}

fn with_headers(work: &str, key: &str, more: &str) {
    let policy = policy(
        100,
        GENEROUS,
        key,
        &format!("trusted_proxies = '10.0.0.1'\n{more}"),
    );
    beside_a_check(work, &traffic(1000, 100, |path| path), "-", |sent| {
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
    });
}

fn denied(work: &str) {
    let (policy, requests) = (
        policy(100, "rate = '10/s'\nburst = 0", "ip", ""),
        traffic(1000, 100, |path| path),
    );
    print_row(
        work,
        || pass(&requests, 0, |sent| decide_in_c(&policy, sent)),
        "spile's own check",
        plain_check(&requests, 0),
        "-",
    );
}

fn reload(work: &str) {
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
    let [ours, theirs] = medians(milliseconds(10_000), milliseconds(1000));
    println!("{work}\t{ours:.1}\t1,000 routes\t{theirs:.1}\tms\t-");
}

/// An id, the work, and what times it and prints the row that starts with those two.
type Row = (&'static str, &'static str, fn(&str));

const ROWS: [Row; 12] = [
    (
        "policy-1k",
        "Policy decision, 100 routes, 1,000 clients",
        |work| by_address(work, 1000, |path| path, "0.333"),
    ),
    (
        "policy-1m",
        "Policy decision, 100 routes, 1,000,000 clients",
        |work| by_address(work, 1_000_000, |path| path, "0.333"),
    ),
    (
        "policy-routes-1k",
        "Policy decision, 1,000 routes",
        |work| beside_100_routes(work, 1000, "1"),
    ),
    (
        "policy-routes-10k",
        "Policy decision, 10,000 routes",
        |work| beside_100_routes(work, 10_000, "-"),
    ),
    (
        "policy-capitals",
        "Policy decision, a path with capitals",
        |work| by_address(work, 1000, |path| path + "Zq", "-"),
    ),
    (
        "policy-escapes",
        "Policy decision, a path with escapes",
        |work| by_address(work, 1000, |path| path + "%20a", "-"),
    ),
    ("policy-proxy", "Policy decision, behind a proxy", |work| {
        with_headers(work, "ip", "")
    }),
    (
        "policy-header",
        "Policy decision, behind a proxy, by API key",
        |work| with_headers(work, "header:X-API-Key", ""),
    ),
    (
        "policy-stacked",
        "Policy decision, behind a proxy, by API key and by address",
        |work| with_headers(work, "header:X-API-Key", &format!("[[always]]\n{GENEROUS}")),
    ),
    (
        "policy-c",
        "Policy decision from C, with headers written",
        |work| {
            let policy = policy(100, GENEROUS, "ip", "");
            beside_a_check(work, &traffic(1000, 100, |path| path), "-", |sent| {
                decide_in_c(&policy, sent)
            });
        },
    ),
    (
        "policy-c-denied",
        "Policy denial from C, with the response written",
        denied,
    ),
    ("policy-reload", "Policy reload, 10,000 routes", reload),
];

fn main() {
    let filters: Vec<_> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with("--"))
        .collect();
    for (id, work, run) in ROWS {
        if filters.is_empty() || filters.iter().any(|filter| id.contains(filter)) {
            run(&format!("{id}\t{work}"));
        }
    }
}
