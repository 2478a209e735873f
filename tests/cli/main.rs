//! The `spile` command, run as users run it.

#![cfg(all(feature = "cli", feature = "redis"))]

#[path = "../common/mod.rs"]
mod common;
#[path = "../servers/mod.rs"]
mod servers;

mod live;
mod log;
mod manual;
mod remote;
mod replay;
mod replay_policy;
mod sandbox;
mod traffic;
mod validate;
