//! The replay benchmark.

fn main() {}
