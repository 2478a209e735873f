//! Checks on keys, from Rust and from C, beside governor.

use std::hash::{BuildHasher, RandomState};

use spile::{Decision, Limit, Limiter};

use crate::floors::Bare;
use crate::harness::{Harness, PASS, Pass, Peer, pass, timed};
use crate::traffic::{Traffic, addresses};
use crate::{c_loops, generous, peer, strict, warmed};

#[derive(Clone, Copy)]
struct Load {
    limit: Limit,
    threads: usize,
    grants: usize,
}

/// Makes spile's pass.
type Caller = fn(Load, &Traffic) -> Pass<'_>;
type Requests = fn() -> Traffic;

fn rust(load: Load, traffic: &Traffic) -> Pass<'_> {
    let capacity = spile::DEFAULT_CAPACITY.max(traffic.clients.len() as u64);
    let limiter = warmed(Limiter::builder(load.limit).capacity(capacity), traffic);
    pass(&traffic.requests, load.threads, load.grants, move |key| {
        limiter.check(key, 1).allowed()
    })
}

fn rust_batch(load: Load, traffic: &Traffic) -> Pass<'_> {
    let limiter = warmed(Limiter::builder(load.limit), traffic);
    let mut decisions = [Decision::default(); 32];
    let mut count_grants = move |keys: &[String]| {
        limiter.check_many_into(keys, 1, &mut decisions);
        decisions.iter().filter(|each| each.allowed()).count()
    };
    Box::new(move || {
        timed(load.grants, || {
            traffic.requests.chunks(32).map(&mut count_grants).sum()
        })
    })
}

fn c(load: Load, traffic: &Traffic) -> Pass<'_> {
    c_loops::pass(c"spile_bench_check", load.limit, traffic)
}

fn c_allow(load: Load, traffic: &Traffic) -> Pass<'_> {
    c_loops::pass(c"spile_bench_allow", load.limit, traffic)
}

fn c_batch(load: Load, traffic: &Traffic) -> Pass<'_> {
    c_loops::pass(c"spile_bench_check_many", load.limit, traffic)
}

fn bare(load: Load, traffic: &Traffic) -> Pass<'_> {
    let table = Bare::new();
    pass(&traffic.requests, load.threads, PASS, move |key| {
        table.check(key)
    })
}

fn bare_batch(_: Load, traffic: &Traffic) -> Pass<'_> {
    let (table, (batches, _)) = (Bare::new(), traffic.requests.as_chunks());
    Box::new(move || {
        timed(PASS, || {
            batches.iter().map(|keys| table.check_many(keys)).sum()
        })
    })
}

fn governor<S>(load: Load, traffic: &Traffic) -> Peer<'_>
where
    S: BuildHasher + Clone + Default + Send + Sync + 'static,
{
    let limiter = peer::keyed::<S>(load.limit);
    let allow = move |key: &String| limiter.check_key(key).is_ok();
    assert!(traffic.clients.iter().all(&allow));
    let requests = &traffic.requests;
    ("governor", pass(requests, load.threads, load.grants, allow))
}

pub fn rows(harness: &mut Harness) {
    let allowed = Load {
        limit: generous(),
        threads: 1,
        grants: PASS,
    };
    let denied = Load {
        limit: strict(),
        grants: 0,
        ..allowed
    };
    let draining = Load {
        limit: Limit::new("1000/s".parse().unwrap(), 1_000_000_000).unwrap(),
        ..allowed
    };
    let two = |load| Load { threads: 2, ..load };
    let uniform = [
        ("Rust check, 1,000 keys", "2", rust as Caller, allowed, 1000),
        ("Rust check, 100,000 keys", "4", rust, allowed, 100_000),
        ("Rust check, 1,000,000 keys", "5", rust, allowed, 1_000_000),
        (
            "Rust check, 2 threads, 100,000 keys",
            "4",
            rust,
            two(allowed),
            100_000,
        ),
        (
            "Rust check_many of 32, 1,000,000 keys",
            "15",
            rust_batch,
            allowed,
            1_000_000,
        ),
        ("C check, 1,000 keys", "2", c, allowed, 1000),
        ("C check, 100,000 keys", "4", c, allowed, 100_000),
        ("C check, 1,000,000 keys", "5", c, allowed, 1_000_000),
        (
            "C check_many of 32, 1,000,000 keys",
            "15",
            c_batch,
            allowed,
            1_000_000,
        ),
        (
            "Rust check, 10,000,000 keys",
            "-",
            rust,
            allowed,
            10_000_000,
        ),
        ("C allow, 1,000 keys", "-", c_allow, allowed, 1000),
        (
            "Rust check, 1,000 keys, buckets not full",
            "-",
            rust,
            draining,
            1000,
        ),
        ("Rust check, denied, 1,000 keys", "-", rust, denied, 1000),
        (
            "Rust check, denied, 1,000,000 keys",
            "-",
            rust,
            denied,
            1_000_000,
        ),
        ("Rust check, 2 threads, one key", "-", rust, two(allowed), 1),
        (
            "Rust check, 2 threads, one key denied",
            "-",
            rust,
            two(denied),
            1,
        ),
    ];
    let others: [(_, Requests); 3] = [
        ("Rust check, Zipf over 1,000,000 keys", || {
            Traffic::zipf(1_000_000)
        }),
        ("Rust check, 100,000 keys of 4 bytes", || {
            Traffic::with_key_len(100_000, 4)
        }),
        ("Rust check, 100,000 keys of 200 bytes", || {
            Traffic::with_key_len(100_000, 200)
        }),
    ];
    let mut row = |work, goal, caller: Caller, load, requests: &dyn Fn() -> Traffic| {
        if harness.wants(work) {
            let traffic = requests();
            let peers = vec![
                governor::<RandomState>(load, &traffic),
                governor::<ahash::RandomState>(load, &traffic),
            ];
            let floor = if work.contains("check_many") {
                bare_batch
            } else {
                bare
            };
            let floor = (goal != "-" && work.starts_with("Rust")).then(|| floor(load, &traffic));
            harness.row_with_floor(work, goal, caller(load, &traffic), peers, floor);
        }
    };
    for (work, goal, caller, load, clients) in uniform {
        row(work, goal, caller, load, &|| Traffic::uniform(clients));
    }
    for (work, requests) in others {
        row(work, "-", rust, allowed, &requests);
    }
    new_keys_row(harness);
}

/// Each pass opens a new limiter, so both pay for getting their memory.
fn new_keys_row(harness: &mut Harness) {
    fn first_visits<'a, L: 'a>(
        keys: &'a [String],
        open: fn() -> L,
        allow: impl Fn(&L, &String) -> bool + 'a,
    ) -> Pass<'a> {
        Box::new(move || {
            let limiter = std::cell::LazyCell::new(open);
            timed(PASS, || {
                keys.iter().filter(|key| allow(&limiter, key)).count()
            })
        })
    }
    fn governor<S: BuildHasher + Clone + Default + 'static>(keys: &[String]) -> Peer<'_> {
        let open = || peer::keyed::<S>(strict());
        let pass = first_visits(keys, open, |limiter, key| limiter.check_key(key).is_ok());
        ("governor", pass)
    }

    let work = "Rust check, every key new";
    if harness.wants(work) {
        let keys = addresses(PASS);
        let open = || Limiter::new(strict()).unwrap();
        let ours = first_visits(&keys, open, |limiter, key| limiter.allow(key));
        let peers = vec![
            governor::<RandomState>(&keys),
            governor::<ahash::RandomState>(&keys),
        ];
        let floor = first_visits(&keys, Bare::new, |table, key| table.place(key));
        harness.row_with_floor(work, "3", ours, peers, Some(floor));
    }
}
