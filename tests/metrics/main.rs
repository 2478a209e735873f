//! Metrics: what is counted, and how it is served.

#![cfg(all(feature = "ffi", feature = "http"))]

mod c;
#[path = "../common/mod.rs"]
mod common;
mod counters;
mod page;
mod sample;
mod text;

use spile::{Builder, Limit, Limiter};

/// Two tokens, neither of which comes back during a test.
fn builder() -> Builder {
    Limiter::builder(Limit::new("1/day".parse().unwrap(), 2).unwrap())
}

fn small_limiter() -> Limiter {
    builder().capacity(1000).build().unwrap()
}

/// Checks and records a request, as a gateway does.
fn request(limiter: &Limiter, rule: &str, client: &str) -> bool {
    let rule = limiter.rule(rule);
    let allowed = limiter.allow(client);
    if allowed {
        limiter.record_allowed(rule);
    } else {
        limiter.record_limited(rule, |label| label.show(client.as_bytes()));
    }
    allowed
}
