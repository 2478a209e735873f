//! The Rust and C checks beside governor. Arguments select the rows whose names contain them.

mod c_loops;
mod floors;
mod footprint;
mod harness;
mod keyed;
mod keyless;
mod operations;
mod peer;
mod shared;
mod traffic;

use harness::Harness;
use spile::{Builder, Limit, Limiter};
use traffic::Traffic;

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

fn main() {
    let mut harness = Harness::new();
    footprint::rows(&harness);
    keyed::rows(&mut harness);
    keyless::rows(&mut harness);
    floors::rows(&mut harness);
    shared::rows(&mut harness);
    operations::rows(&mut harness);
}
