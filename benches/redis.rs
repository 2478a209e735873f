//! Checks on one Redis server, beside go-redis/redis_rate. An argument selects rows by their id.

mod common;
#[path = "../tests/servers/mod.rs"]
mod servers;

use std::process::Command;
use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use common::{is_wanted, medians, print_row};
use servers::{PATIENCE, Server};
use spile::{Limit, Limiter};

/// Built by `make bench-redis`.
const PEER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/redis-peer");
/// On keys of their own, as in the peer. They connect, load the script and fault memory in.
const WARM_UP_CHECKS: usize = 1000;

#[derive(Clone, Copy)]
struct Row {
    id: &'static str,
    work: &'static str,
    callers: usize,
    /// For each caller.
    checks: usize,
    keys: usize,
    burst: u32,
    /// How many times as many checks spile makes, so that its run is long enough to time.
    scale: usize,
    goal: &'static str,
}

const ALLOWED: Row = Row {
    id: "",
    work: "",
    callers: 1,
    checks: 5000,
    keys: 1000,
    burst: 10_000,
    scale: 1,
    goal: "-",
};
const ROWS: [Row; 4] = [
    Row {
        id: "redis-1",
        work: "1 caller",
        goal: "1",
        ..ALLOWED
    },
    Row {
        id: "redis-4",
        work: "4 concurrent callers",
        callers: 4,
        checks: 2500,
        ..ALLOWED
    },
    Row {
        id: "redis-50",
        work: "50 concurrent callers",
        callers: 50,
        checks: 400,
        goal: "2",
        ..ALLOWED
    },
    Row {
        id: "redis-flood",
        work: "one client flooding",
        keys: 1,
        burst: 5,
        scale: 200,
        goal: "100",
        ..ALLOWED
    },
];

impl Row {
    /// Nanoseconds for each check, from a run whose grants must be right.
    fn figure(&self, checks: usize, (elapsed_ns, granted): (f64, usize)) -> f64 {
        let total = self.callers * checks;
        assert_eq!(
            granted,
            total.min(self.keys * self.burst as usize),
            "{}",
            self.work
        );
        elapsed_ns / total as f64
    }

    fn time_spile(&self, server: &Server) -> f64 {
        let limit = Limit::new("1/h".parse().unwrap(), self.burst).unwrap();
        let limiter = Limiter::builder(limit)
            .store(server.url())
            .timeout(PATIENCE)
            .build()
            .unwrap();
        let keys: Vec<_> = (0..self.keys)
            .map(|i| format!("10.{}.{}.{}", i >> 16, i >> 8 & 255, i & 255))
            .collect();
        let checks = self.checks * self.scale;
        let [warm, go] = [(); 2].map(|()| Barrier::new(self.callers + 1));
        let call = || {
            for _ in 0..WARM_UP_CHECKS / self.callers {
                limiter.check(format!("warm-up {}", fastrand::u32(..)), 1);
            }
            warm.wait();
            go.wait();
            (0..checks)
                .filter(|_| {
                    limiter
                        .check(&keys[fastrand::usize(..keys.len())], 1)
                        .allowed()
                })
                .count()
        };
        let outcome = thread::scope(|scope| {
            let callers: Vec<_> = (0..self.callers).map(|_| scope.spawn(call)).collect();
            warm.wait();
            let start = Instant::now();
            go.wait();
            let granted = callers
                .into_iter()
                .map(|caller| caller.join().unwrap())
                .sum();
            (start.elapsed().as_nanos() as f64, granted)
        });
        assert_eq!(limiter.last_error(), None);
        self.figure(checks, outcome)
    }

    fn time_peer(&self, server: &Server) -> f64 {
        let numbers = [self.callers, self.checks, self.keys, self.burst as usize]
            .map(|each| each.to_string());
        let output = Command::new(PEER)
            .arg(server.address())
            .args(numbers)
            .output()
            .expect("run `make bench-redis`");
        assert!(output.status.success(), "{output:?}");
        let text = String::from_utf8(output.stdout).unwrap();
        let (elapsed_ns, granted) = text.trim().split_once(' ').unwrap();
        self.figure(
            self.checks,
            (elapsed_ns.parse().unwrap(), granted.parse().unwrap()),
        )
    }
}

/// Nanoseconds for a round trip in which the server does next to nothing.
fn time_bare_script(server: &Server) -> f64 {
    let client = redis::Client::open(server.url()).unwrap();
    let (mut connection, script) = (
        client.get_connection().unwrap(),
        redis::Script::new("return 1"),
    );
    let start = Instant::now();
    let answers = (0..ALLOWED.checks).map(|_| script.invoke::<usize>(&mut connection).unwrap());
    assert_eq!(answers.sum::<usize>(), ALLOWED.checks);
    start.elapsed().as_nanos() as f64 / ALLOWED.checks as f64
}

fn main() {
    let server = Server::start();
    for row in ROWS.iter().filter(|row| is_wanted(row.id)) {
        let has_floor = row.id == "redis-1";
        let [spile, peer, floor] = medians(|| {
            server.run("FLUSHALL");
            [
                row.time_spile(&server),
                row.time_peer(&server),
                if has_floor {
                    time_bare_script(&server)
                } else {
                    0.0
                },
            ]
        });
        let work = format!("Redis, {}", row.work);
        let peer = Some(("go-redis/redis_rate", peer));
        print_row(row.id, &work, spile, peer, "ns", row.goal);
        if has_floor {
            let work = format!("Floor: {work}");
            print_row(row.id, &work, floor, peer, "ns", "-");
        }
    }
}
