//! Seeded property tests against a token bucket in exact fractions.

mod carrying;
mod draw;
mod edges;
mod ideal;
mod walks;
