//! The limiter benchmark.

fn main() {}
