//! Calls that do not block.
