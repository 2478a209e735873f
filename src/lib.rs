//! A lock-free token-bucket rate limiter: one exact limit across threads, processes and hosts.
//!
//! ```
//! use spile::{Limit, Limiter};
//!
//! let limiter = Limiter::new(Limit::new("2/min".parse()?, 5)?)?;
//! assert!(limiter.allow("alice"));
//! assert_eq!(limiter.check("alice", 3).remaining(), 1);
//! assert!(!limiter.check("alice", 3).allowed());
//! # Ok::<(), spile::Error>(())
//! ```

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("spile runs on 64-bit Linux");

#[cfg(feature = "http")]
pub mod address;
mod bucket;
mod cell;
mod clock;
mod decision;
mod error;
#[cfg(feature = "ffi")]
#[doc(hidden)]
pub mod ffi;
mod hash;
#[cfg(feature = "http")]
pub mod http;
mod keyless;
mod limit;
mod limiter;
mod lineage;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod log;
pub mod metrics;
mod operation;
mod options;
mod rate;
mod region;
pub mod store;
mod sync;
mod table;

pub use clock::{Clock, MAX_TIME_NS};
pub use decision::{Decision, JointDecision};
pub use error::{Error, ErrorKind};
pub use keyless::Bucket;
pub use limit::Limit;
pub use limiter::{Builder, Limiter, Stats};
pub use lineage::Lineage;
pub use operation::{Action, MAX_ALL_OR_NOTHING, MAX_KEY_LEN, Operation, Terms};
pub use options::{Access, DEFAULT_CAPACITY, MAX_CAPACITY, OnStoreError, WhenFull};
pub use rate::Rate;
pub use region::file::remove_if_unused;
pub use region::memory_size;

#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/limiter.md")]
    struct Limiter;
    #[doc = include_str!("../docs/table-file.md")]
    struct TableFile;
}
