//! The other operations beside a plain check, to show any that is out of line.

use std::time::{Duration, Instant};

use spile::{Limit, Limiter};

use crate::harness::{Harness, PASS, pass, print_row};
use crate::traffic::Traffic;
use crate::{generous, warmed};

type Operation<'a> = &'a (dyn Fn(&Limiter, &String) -> bool + Sync);

pub fn rows(harness: &mut Harness) {
    let own = generous();
    let other = Limit::new("1000000/s".parse().unwrap(), 1_000_000_000).unwrap();
    let operations: [(&str, Operation<'_>); 6] = [
        ("check with every field read", &|limiter, key| {
            std::hint::black_box(limiter.check(key, 1)).allowed()
        }),
        ("peek", &|limiter, key| limiter.peek(key, 1).allowed()),
        ("reserve", &|limiter, key| {
            limiter.reserve(key, 1, Duration::from_secs(1)).allowed()
        }),
        ("refund", &|limiter, key| limiter.refund(key, 1).allowed()),
        ("a limit per call", &|limiter, key| {
            limiter.check_with(key, 1, &other).allowed()
        }),
        ("check_all of 2", &|limiter, key| {
            limiter
                .check_all(&[(key, own, 1), (key, other, 1)])
                .allowed()
        }),
    ];
    for (clients, size) in [(1000, "1,000"), (500_000, "500,000")] {
        let work = |name: &str| format!("Rust {name}, {size} keys");
        if !operations
            .iter()
            .any(|(name, _)| harness.wants(&work(name)))
        {
            continue;
        }
        let traffic = Traffic::uniform(clients);
        let limiter = warmed(Limiter::builder(own), &traffic);
        for (name, operation) in operations {
            let each = pass(&traffic.requests, 1, PASS, |key| operation(&limiter, key));
            let check = pass(&traffic.requests, 1, PASS, |key| limiter.allow(key));
            harness.row(&work(name), "-", each, vec![("spile's allow", check)]);
        }
    }
    // Spent tokens carry over for as long as the new limit takes to refill.
    for (when, rate) in [("after", "2000000000/s"), ("during", "1000/s")] {
        let work = format!("Rust allow {when} a change of limit, 1,000 keys");
        if harness.wants(&work) {
            let traffic = Traffic::uniform(1000);
            let [changed, plain] = [(); 2].map(|()| warmed(Limiter::builder(own), &traffic));
            changed.set_limit(Limit::new(rate.parse().unwrap(), 1_000_000).unwrap());
            let [changed, plain] = [changed, plain]
                .map(|limiter| pass(&traffic.requests, 1, PASS, move |key| limiter.allow(key)));
            harness.row(&work, "-", changed, vec![("spile's allow", plain)]);
        }
    }
    for (capacity, size) in [(1_000_000, "1,000,000"), (10_000_000, "10,000,000")] {
        let folder = tempfile::tempdir_in("/dev/shm").unwrap();
        let builder = Limiter::builder(own)
            .capacity(capacity)
            .store(folder.path().join("table"));
        let open = || builder.clone().build().unwrap();
        slow_row(harness, &format!("Creating a table file of {size}"), || {
            drop(open());
            std::fs::remove_file(folder.path().join("table")).unwrap();
        });
        let limiter = std::cell::LazyCell::new(open);
        slow_row(harness, &format!("Rust stats, capacity {size}"), || {
            assert_eq!(limiter.stats().capacity, capacity)
        });
        slow_row(harness, &format!("Opening a table file of {size}"), || {
            drop(open())
        });
    }
}

fn slow_row(harness: &Harness, work: &str, run: impl Fn()) {
    if harness.wants(work) {
        let mut times = [(); 5].map(|()| {
            let start = Instant::now();
            run();
            start.elapsed()
        });
        times.sort();
        print_row(work, times[2].as_secs_f64() * 1e6, None, "µs", "-");
    }
}
