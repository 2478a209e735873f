//! A lock-free token-bucket rate limiter.

#[cfg(feature = "http")]
pub mod address;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod log;
pub mod store;
