//! Stores on other hosts: Redis, or any back end that implements [`Store`].
//!
//! A back end has one job, to apply [`Request`]s atomically. The rest is written once, here:
//! `remote` turns operations into requests and answers a flood from `denials`; `dispatcher` shares
//! round trips and rides out outages; `call` keeps the deadline; and `judge` turns replies, or
//! their absence, into decisions.

mod backend;
mod call;
mod carry;
mod denials;
mod dispatcher;
mod exchange;
mod fork;
mod judge;
mod pending;
pub(crate) mod process;
mod question;
#[cfg(feature = "redis")]
pub(crate) mod redis;
mod remote;
mod request;

pub use backend::{Connection, Store, StoreError};
pub use pending::{Pending, Started};
pub(crate) use remote::{Mode, Remote};
pub use request::{BucketKey, Reply, Request, Write};

#[cfg(all(doctest, feature = "redis"))]
#[doc = include_str!("../../docs/redis.md")]
struct Manual;
