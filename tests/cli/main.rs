//! The `spile` command, run as users run it.

#![cfg(feature = "cli")]

mod log;
