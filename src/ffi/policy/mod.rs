//! The HTTP policy.

pub mod handle;

pub mod request;

pub mod verdict;

pub mod decide;

pub mod start;

pub mod steps;

pub mod respond;

pub(crate) use handle::spile_policy;
