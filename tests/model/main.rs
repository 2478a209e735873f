//! Seeded property tests against a token bucket in exact fractions.

mod carrying;
#[path = "../common/mod.rs"]
mod common;
mod draw;
mod edges;
mod ideal;
mod walks;
