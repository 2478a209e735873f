//! The Rust and C checks beside governor. Arguments select the rows whose names contain them.

mod c_loops;
mod footprint;
mod harness;
mod operations;
mod peer;
mod shared;
mod traffic;

use std::hash::{BuildHasher, RandomState};
use std::hint::black_box;

use harness::{Harness, PASS, Pass, pass, print_row, timed};
use spile::{Bucket, Builder, Clock, Decision, Limit, Limiter};
use traffic::{Traffic, addresses};

/// Under this limit every request is allowed.
fn generous() -> Limit {
    Limit::new("1000000000/s".parse().unwrap(), 1_000_000_000).unwrap()
}

/// Under this limit only a client's first request is.
fn strict() -> Limit {
    Limit::new("1/day".parse().unwrap(), 1).unwrap()
}

/// A limiter that has seen every client once.
fn warmed(builder: Builder, traffic: &Traffic) -> Limiter {
    let limiter = builder.build().unwrap();
    assert!(traffic.clients.iter().all(|client| limiter.allow(client)));
    limiter
}

#[derive(Clone, Copy)]
struct Load {
    limit: Limit,
    threads: usize,
    grants: usize,
}

fn governor_pass<S>(load: Load, traffic: &Traffic) -> Pass<'_>
where
    S: BuildHasher + Clone + Default + Send + Sync + 'static,
{
    let limiter = peer::keyed::<S>(load.limit);
    assert!(
        traffic
            .clients
            .iter()
            .all(|client| limiter.check_key(client).is_ok())
    );
    pass(&traffic.requests, load.threads, load.grants, move |key| {
        limiter.check_key(key).is_ok()
    })
}

/// The faster of governor's default hasher and ahash.
fn governor(
    harness: &mut Harness,
    work: &str,
    load: Load,
    traffic: &Traffic,
) -> Option<(&'static str, f64)> {
    let default = harness.time(
        work,
        "governor",
        governor_pass::<RandomState>(load, traffic),
    );
    let ahash = harness.time(
        work,
        "governor+ahash",
        governor_pass::<ahash::RandomState>(load, traffic),
    );
    Some(("governor", default.min(ahash)))
}

fn keyed_row(
    harness: &mut Harness,
    work: &str,
    goal: &str,
    load: Load,
    traffic: impl Fn() -> Traffic,
) {
    let work = format!("Rust check, {work}");
    if !harness.wants(&work) {
        return;
    }
    let traffic = traffic();
    let capacity = spile::DEFAULT_CAPACITY.max(traffic.clients.len() as u64);
    let limiter = warmed(Limiter::builder(load.limit).capacity(capacity), &traffic);
    let check = |key: &String| limiter.check(key, 1).allowed();
    let ours = harness.time(
        &work,
        "spile",
        pass(&traffic.requests, load.threads, load.grants, check),
    );
    print_row(
        &work,
        ours,
        governor(harness, &work, load, &traffic),
        "ns",
        goal,
    );
}

fn keyed_rows(harness: &mut Harness) {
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
    let two = |load| Load { threads: 2, ..load };
    keyed_row(harness, "1,000 keys", "2", allowed, || {
        Traffic::uniform(1000)
    });
    keyed_row(harness, "100,000 keys", "4", allowed, || {
        Traffic::uniform(100_000)
    });
    keyed_row(harness, "1,000,000 keys", "5", allowed, || {
        Traffic::uniform(1_000_000)
    });
    keyed_row(
        harness,
        "2 threads, 100,000 keys",
        "4",
        two(allowed),
        || Traffic::uniform(100_000),
    );
    keyed_row(harness, "10,000,000 keys", "-", allowed, || {
        Traffic::uniform(10_000_000)
    });
    keyed_row(harness, "Zipf over 1,000,000 keys", "-", allowed, || {
        Traffic::zipf(1_000_000)
    });
    keyed_row(harness, "4-byte keys, 100,000", "-", allowed, || {
        Traffic::with_key_len(100_000, 4)
    });
    keyed_row(harness, "200-byte keys, 100,000", "-", allowed, || {
        Traffic::with_key_len(100_000, 200)
    });
    keyed_row(harness, "denied, 1,000 keys", "-", denied, || {
        Traffic::uniform(1000)
    });
    keyed_row(harness, "denied, 1,000,000 keys", "-", denied, || {
        Traffic::uniform(1_000_000)
    });
    keyed_row(harness, "2 threads, one key", "-", two(allowed), || {
        Traffic::uniform(1)
    });
    keyed_row(
        harness,
        "2 threads, one key denied",
        "-",
        two(denied),
        || Traffic::uniform(1),
    );
}

fn batch_and_c_rows(harness: &mut Harness) {
    let load = Load {
        limit: generous(),
        threads: 1,
        grants: PASS,
    };
    let c_rows = [
        ("C check, 1,000 keys", c"spile_bench_check", 1000, "2"),
        ("C check, 100,000 keys", c"spile_bench_check", 100_000, "4"),
        (
            "C check, 1,000,000 keys",
            c"spile_bench_check",
            1_000_000,
            "5",
        ),
        (
            "C check_many of 32, 1,000,000 keys",
            c"spile_bench_check_many",
            1_000_000,
            "15",
        ),
    ];
    for (work, function, clients, goal) in c_rows {
        if harness.wants(work) {
            let traffic = Traffic::uniform(clients);
            let ours = harness.time(work, "spile", c_loops::pass(function, load.limit, &traffic));
            print_row(
                work,
                ours,
                governor(harness, work, load, &traffic),
                "ns",
                goal,
            );
        }
    }

    let work = "Rust check_many of 32, 1,000,000 keys";
    if harness.wants(work) {
        let traffic = Traffic::uniform(1_000_000);
        let limiter = warmed(Limiter::builder(load.limit), &traffic);
        let count_grants = |keys: &[String]| {
            let mut decisions = [Decision::default(); 32];
            limiter.check_many_into(keys, 1, &mut decisions);
            decisions
                .iter()
                .filter(|decision| decision.allowed())
                .count()
        };
        let batches = || timed(PASS, || traffic.requests.chunks(32).map(count_grants).sum());
        let ours = harness.time(work, "spile", Box::new(batches));
        print_row(
            work,
            ours,
            governor(harness, work, load, &traffic),
            "ns",
            "15",
        );
    }
}

/// Each pass starts on a new limiter, so both pay for first touching their memory.
fn new_keys_row(harness: &mut Harness) {
    fn first_visits<'a, L>(
        keys: &'a [String],
        open: fn() -> L,
        allow: fn(&L, &String) -> bool,
    ) -> Pass<'a>
    where
        L: 'a,
    {
        Box::new(move || {
            let limiter = open();
            timed(PASS, || {
                keys.iter().filter(|key| allow(&limiter, key)).count()
            })
        })
    }
    fn governor<S: BuildHasher + Clone + Default + 'static>(keys: &[String]) -> Pass<'_> {
        first_visits(
            keys,
            || peer::keyed::<S>(strict()),
            |limiter, key| limiter.check_key(key).is_ok(),
        )
    }

    let work = "Rust check, every key new";
    if harness.wants(work) {
        let keys = addresses(PASS);
        let ours = first_visits(
            &keys,
            || Limiter::new(strict()).unwrap(),
            |limiter, key| limiter.allow(key),
        );
        let ours = harness.time(work, "spile", ours);
        let default = harness.time(work, "governor", governor::<RandomState>(&keys));
        let ahash = harness.time(
            work,
            "governor+ahash",
            governor::<ahash::RandomState>(&keys),
        );
        print_row(
            work,
            ours,
            Some(("governor", default.min(ahash))),
            "ns",
            "3",
        );
    }
}

fn repeated<'a>(allow: impl Fn() -> bool + 'a) -> Pass<'a> {
    Box::new(move || timed(PASS, || (0..PASS).filter(|_| allow()).count()))
}

fn global_rows(harness: &mut Harness) {
    for (clock, name, goal) in [
        (Clock::Precise, "precise", "0.9"),
        (Clock::Coarse, "coarse", "2"),
        (Clock::Manual, "manual", "2"),
    ] {
        let work = format!("Rust, one global bucket, {name} clock");
        if harness.wants(&work) {
            let bucket = Bucket::with_clock(generous(), clock);
            let ours = harness.time(&work, "spile", repeated(|| black_box(&bucket).allow()));
            let direct = governor::RateLimiter::direct(peer::quota(generous()));
            let theirs = harness.time(
                &work,
                "governor",
                repeated(|| black_box(&direct).check().is_ok()),
            );
            print_row(&work, ours, Some(("governor", theirs)), "ns", goal);
        }
    }
}

/// What no check on the kernel's precise clock can be faster than.
fn floor_rows(harness: &mut Harness) {
    use std::sync::atomic::{AtomicU64, Ordering::AcqRel, Ordering::Acquire};

    let work = "Floor: reading the kernel's clock, then one compare-and-swap";
    if harness.wants(work) {
        let word = AtomicU64::new(0);
        let read_and_swap = || {
            let mut time = libc::timespec {
                tv_sec: 0,
                tv_nsec: 0,
            };
            // SAFETY: `time` is a timespec that the call may write to.
            unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
            let word = black_box(&word);
            word.compare_exchange(word.load(Acquire), time.tv_nsec as u64, AcqRel, Acquire)
                .is_ok()
        };
        print_row(
            work,
            harness.time(work, "floor", repeated(read_and_swap)),
            None,
            "ns",
            "-",
        );
    }
}

fn main() {
    let mut harness = Harness::new();
    footprint::rows(&harness);
    keyed_rows(&mut harness);
    batch_and_c_rows(&mut harness);
    new_keys_row(&mut harness);
    global_rows(&mut harness);
    floor_rows(&mut harness);
    shared::rows(&mut harness);
    operations::rows(&mut harness);
}
