//! The HTTP policy, through its Rust and C interfaces.

mod allocation;
mod c_abi;
mod cases;
mod clients;
mod counting;
mod limits;
mod mistakes;
mod redis;
mod reload;
mod routes;
#[path = "../servers/mod.rs"]
mod servers;
mod stores;
mod support;
