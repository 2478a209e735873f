//! The HTTP policy.
