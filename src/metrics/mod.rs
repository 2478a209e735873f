//! What an operator can see of a limiter.

mod board;

pub(crate) use board::{Board, Counter};
