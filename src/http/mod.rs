//! The HTTP policy: may this request pass, and what should be sent back?
//!
//! ```
//! use spile::http::{Policy, Request};
//!
//! let policy = Policy::from_toml(r#"
//!     store = "memory"
//!     [default]
//!     rate = "1/min"
//! "#)?;
//! let request = Request::new("GET", "/", "192.0.2.1:4000");
//! assert!(policy.decide(&request).allowed());
//! assert_eq!(policy.decide(&request).response().status(), 429);
//! # Ok::<(), spile::Error>(())
//! ```
//!
//! A [`Config`] is a policy as written. Checking it gives [`Rules`], and opening their store gives
//! a [`Policy`]. A decision is two pure steps with the store between them: from the request to
//! operations, and from their outcomes to a [`Verdict`].

mod adjustment;
mod buckets;
mod compile;
mod config;
mod default_table;
mod key;
mod key_buffer;
mod literals;
mod loaded;
mod mistake;
mod operations;
mod options;
mod path;
mod pattern;
mod pending;
mod policy;
mod prepared;
mod proxies;
mod rate_text;
mod reload;
mod request;
mod response;
mod results;
mod router;
mod routes;
mod rules;
mod scope;
mod settings;
mod shortcut;
mod subject;
mod text;
mod verdict;
mod warnings;
mod watch;
pub(crate) mod words;

pub use buckets::ClientBucket;
pub use config::{Config, PlanConfig, RuleConfig};
pub use key::{Key, Source};
pub use options::Options;
pub use policy::Policy;
pub use prepared::{Check, Prepared};
pub use proxies::Networks;
pub use reload::Restriction;
pub use request::{Header, Request};
pub use response::{HeaderStyle, Outcome, Responder, Response, tightest};
pub use results::RuleResult;
pub use rules::{Needs, Rule, RuleLimit, Rules, Scope};
pub use verdict::Verdict;
#[cfg(feature = "ffi")]
pub(crate) use {
    adjustment::{Adjustment, Stale},
    pending::Asked,
    policy::Version,
    verdict::{Giver, Taken},
};

use crate::{Error, ErrorKind};

/// The largest policy, in bytes.
pub const MAX_FILE_BYTES: usize = 4 << 20;
/// The most routes in a policy.
pub const MAX_ROUTES: usize = 10_000;
/// The longest path, in bytes and without its query. A policy with routes denies a longer one.
pub const MAX_PATH_BYTES: usize = 16_384;
/// The longest value that identifies a client, in bytes. A request with a longer one is denied.
pub const MAX_CLIENT_BYTES: usize = 16_384;
/// The largest body of a denial, in bytes.
pub const MAX_BODY_BYTES: usize = 4096;
/// The longest name of a rule, plan, header, cookie or query parameter, in bytes.
pub const MAX_NAME_BYTES: usize = 128;
/// The most different headers that a policy reads.
pub const MAX_NEEDED_HEADERS: usize = 32;
/// The most buckets that one request takes from: two routes' and the `always` rules'.
pub const MAX_OPERATIONS: usize = 2 * (1 + MAX_ALSO) + MAX_ALWAYS_LIMITS;

const MAX_ALSO: usize = 7;
const MAX_ALWAYS_LIMITS: usize = 16;
const MAX_KEY_CHOICES: usize = 8;
const MAX_PATTERN_BYTES: usize = 1024;
const MAX_PATTERN_SEGMENTS: usize = 32;
const MAX_ROUTE_HOSTS: usize = 256;
const MAX_ROUTE_METHODS: usize = 16;

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Policy, message)
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/policy.md")]
struct Manual;
