//! The HTTP policy, through its Rust and C interfaces.

mod c_abi;
mod cases;
mod support;
