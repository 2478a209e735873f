//! The atomics of the lock-free code, which loom replaces with its own.

#[cfg(not(loom))]
pub(crate) use std::sync::atomic::{AtomicU64, fence};

#[cfg(loom)]
pub(crate) use crate::table::loom::{AtomicU64, fence};
