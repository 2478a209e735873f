//! The metrics benchmark.

fn main() {}
