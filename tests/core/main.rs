//! The limiter as a Rust program uses it.

#[path = "../cases/mod.rs"]
mod cases;
mod shared_cases;
