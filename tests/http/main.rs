//! The HTTP policy, through its Rust and C interfaces.

mod allocation;
mod c_abi;
mod cases;
mod clients;
mod limits;
mod mistakes;
mod reload;
mod routes;
mod stores;
mod support;
