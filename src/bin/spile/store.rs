//! Opening a store that other processes use.

use std::path::Path;
use std::time::Duration;

use spile::http::{Options, Policy, Rules};
use spile::{Access, Builder, Decision, ErrorKind, Limit, Limiter};

use crate::Result;

/// A command has to connect first, and has no request waiting on it.
const REDIS_TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_TABLE_ADVICE: &str =
    "each user has a default table of its own, so run this as the user who starts the server";

pub fn builder(store: &str, limit: Limit, access: Access) -> Result<Builder> {
    require_shared(store)?;
    Ok(Limiter::builder(limit)
        .store(store)
        .access(access)
        .timeout(REDIS_TIMEOUT))
}

/// `store` overrides the policy's own.
pub fn open_policy(path: &Path, store: Option<&str>, access: Access) -> Result<Policy> {
    let options = Options {
        store: store.map(str::to_owned),
        timeout: Some(REDIS_TIMEOUT),
        access,
        ..Options::default()
    };
    let has_default_table =
        || store.is_none() && Rules::load(path).is_ok_and(|rules| rules.store().is_none());
    let policy = options.load(path).map_err(|error| match error.kind() {
        ErrorKind::Store if has_default_table() => format!("{error}; {DEFAULT_TABLE_ADVICE}"),
        _ => error.to_string(),
    })?;
    require_shared(policy.store())?;
    Ok(policy)
}

pub fn is_url(store: &str) -> bool {
    store.contains("://")
}

pub fn is_private(store: &str) -> bool {
    store.trim().eq_ignore_ascii_case("memory")
}

fn require_shared(store: &str) -> Result<()> {
    if is_private(store) {
        return Err(
            "the memory store is inside one process, out of a command's reach: \
                    use a table file or Redis"
                .into(),
        );
    }
    Ok(())
}

/// A command's own table is always fresh, so to fall back on it would let everything pass.
pub fn undegraded(limiter: &Limiter, decision: Decision) -> Result<Decision> {
    if !decision.degraded() {
        return Ok(decision);
    }
    let cause = limiter.last_error().map(|error| format!(": {error}"));
    Err(format!("the store did not answer{}", cause.unwrap_or_default()).into())
}
