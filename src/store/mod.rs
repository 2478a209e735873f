//! Stores on other hosts.
