//! The remote stores, against real servers.
#![cfg(all(feature = "redis", feature = "ffi"))]

#[path = "../cases/mod.rs"]
mod cases;
#[path = "../servers/mod.rs"]
mod servers;

mod answers;
mod c_calls;
mod custom;
mod failures;
mod host;
mod network;
mod opening;
mod traffic;

use spile::{Builder, Limit, Limiter};

/// So slow that no test sees a token arrive.
fn slow(burst: u32) -> Limit {
    Limit::new("1/h".parse().unwrap(), burst).unwrap()
}

/// A limiter that never times out.
fn builder(url: &str, limit: Limit) -> Builder {
    Limiter::builder(limit)
        .store(url)
        .capacity(10_000)
        .timeout(servers::PATIENCE)
}

fn open(url: &str, burst: u32) -> Limiter {
    builder(url, slow(burst)).build().unwrap()
}

/// Waits until the limiter has a connection, which under load can take longer than its timeout.
fn wait_for_service(limiter: &Limiter) {
    servers::wait_until("the store answers", || {
        !limiter.peek("any key", 1).degraded()
    });
}
