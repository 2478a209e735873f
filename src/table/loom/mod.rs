//! Loom's view of the table.

pub(crate) use ::loom::sync::atomic::{AtomicU64, fence};
