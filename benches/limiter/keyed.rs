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

/// A way to call spile, and the same for the bare table.
#[derive(Clone, Copy)]
struct Caller {
    spile: fn(Load, &Traffic) -> Pass<'_>,
    floor: fn(Load, &Traffic) -> Pass<'_>,
}

const RUST: Caller = Caller {
    spile: rust,
    floor: bare,
};
const RUST_BATCH: Caller = Caller {
    spile: rust_batch,
    floor: bare_batch,
};
const C: Caller = Caller {
    spile: c,
    floor: |_, traffic| c_loops::bare_pass(traffic),
};
const C_ALLOW: Caller = Caller {
    spile: c_allow,
    ..RUST
};
const C_BATCH: Caller = Caller {
    spile: c_batch,
    ..RUST_BATCH
};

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
    let table = Bare::new(&traffic.clients);
    pass(&traffic.requests, load.threads, PASS, move |key| {
        table.check(key.as_bytes()).is_some()
    })
}

fn bare_batch(_: Load, traffic: &Traffic) -> Pass<'_> {
    let (table, (batches, _)) = (Bare::new(&traffic.clients), traffic.requests.as_chunks());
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
        ("Rust check, 1,000 keys", "2", RUST, allowed, 1000),
        ("Rust check, 100,000 keys", "4", RUST, allowed, 100_000),
        ("Rust check, 1,000,000 keys", "5", RUST, allowed, 1_000_000),
        (
            "Rust check, 2 threads, 100,000 keys",
            "4",
            RUST,
            two(allowed),
            100_000,
        ),
        (
            "Rust check_many of 32, 1,000,000 keys",
            "15",
            RUST_BATCH,
            allowed,
            1_000_000,
        ),
        ("C check, 1,000 keys", "2", C, allowed, 1000),
        ("C check, 100,000 keys", "4", C, allowed, 100_000),
        ("C check, 1,000,000 keys", "5", C, allowed, 1_000_000),
        (
            "C check_many of 32, 1,000,000 keys",
            "15",
            C_BATCH,
            allowed,
            1_000_000,
        ),
        (
            "Rust check, 10,000,000 keys",
            "-",
            RUST,
            allowed,
            10_000_000,
        ),
        ("C allow, 1,000 keys", "-", C_ALLOW, allowed, 1000),
        (
            "Rust check, 1,000 keys, buckets not full",
            "-",
            RUST,
            draining,
            1000,
        ),
        ("Rust check, denied, 1,000 keys", "-", RUST, denied, 1000),
        (
            "Rust check, denied, 1,000,000 keys",
            "-",
            RUST,
            denied,
            1_000_000,
        ),
        ("Rust check, 2 threads, one key", "-", RUST, two(allowed), 1),
        (
            "Rust check, 2 threads, one key denied",
            "-",
            RUST,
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
            let floor = (goal != "-").then(|| (caller.floor)(load, &traffic));
            harness.row_with_floor(work, goal, (caller.spile)(load, &traffic), peers, floor);
        }
    };
    for (work, goal, caller, load, clients) in uniform {
        row(work, goal, caller, load, &|| Traffic::uniform(clients));
    }
    for (work, requests) in others {
        row(work, "-", RUST, allowed, &requests);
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
        let floor = first_visits(&keys, || Bare::new(&[]), |table, key| table.place(key));
        harness.row_with_floor(work, "3", ours, peers, Some(floor));
    }
}
