//! The HTTP policy, through its Rust and C interfaces.

mod allocation;
#[path = "../common/allocator.rs"]
mod allocator;
mod c_abi;
mod c_support;
mod cases;
mod clients;
#[path = "../common/mod.rs"]
mod common;
mod counting;
mod limits;
mod manual;
mod mistakes;
mod mutation;
mod redis;
mod reload;
mod routes;
#[path = "../servers/mod.rs"]
mod servers;
mod stores;
mod support;
