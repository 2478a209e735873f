//! The C ABI. `preamble.h` states its conventions, and the doc comments here become the header.
//!
//! Each function runs its body through `guard`, which turns an error or a panic into a status,
//! and reads its pointers with the helpers in `pointer`.

#![allow(non_camel_case_types, reason = "the names are C's")]
#![allow(
    clippy::missing_safety_doc,
    reason = "preamble.h says what callers must uphold"
)]
#![allow(
    unsafe_op_in_unsafe_fn,
    reason = "every unsafe operation here follows a caller's pointer, on the terms of preamble.h"
)]

pub mod status;

pub mod limit;

pub mod decision;

pub mod options;

pub mod limiter;

pub mod operations;

pub mod batch;

pub mod lineage;

pub mod bucket;

pub mod direct;

pub mod pending;

#[cfg(feature = "http")]
pub mod policy;

#[cfg(feature = "http")]
pub mod metrics;

pub(crate) mod pointer;
