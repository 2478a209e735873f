//! The table under loom. `make loom` runs it, and `docs/verification.md` says what it shows.
//!
//! `races` lists the races, `scenario` runs one in a `world`, and `history` judges the result.

mod atomic;
#[cfg(test)]
mod explore;
#[cfg(test)]
mod history;
#[cfg(test)]
mod others;
#[cfg(test)]
mod races;
#[cfg(test)]
mod scenario;
#[cfg(test)]
mod world;

pub(crate) use ::loom::sync::atomic::fence;
pub(crate) use atomic::AtomicU64;
