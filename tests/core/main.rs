//! The limiter as a Rust program uses it.

#[path = "../cases/mod.rs"]
mod cases;
#[path = "../common/mod.rs"]
mod common;
mod limits;
mod operations;
mod options;
mod shared_cases;

use common::limit;
use spile::{Clock, Limit, Limiter};

const SECOND_NS: u64 = 1_000_000_000;

fn small(limit: Limit) -> spile::Builder {
    Limiter::builder(limit).capacity(1000)
}

fn manual(limit: Limit) -> Limiter {
    small(limit).clock(Clock::Manual).build().unwrap()
}
