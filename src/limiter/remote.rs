//! Where a limiter meets a remote store, and the calls that never block on one.

use std::sync::Arc;
use std::time::Duration;

use super::{Builder, Limiter};
pub(super) use crate::store::Remote;
use crate::store::{Mode, Pending, Started, Store};
use crate::{Action, Decision, Error, ErrorKind, OnStoreError, Operation};

const MAX_TIMEOUT: Duration = Duration::from_hours(1);

#[derive(Clone)]
pub(super) struct RemoteOptions {
    pub(super) timeout: Duration,
    pub(super) on_store_error: OnStoreError,
    custom: Option<Arc<dyn Store>>,
}

impl Default for RemoteOptions {
    fn default() -> Self {
        Self {
            timeout: Duration::from_millis(100),
            on_store_error: OnStoreError::default(),
            custom: None,
        }
    }
}

impl RemoteOptions {
    pub(super) fn open(&self, url: Option<&str>, name: &str) -> Result<Option<Remote>, Error> {
        if self.timeout.is_zero() || self.timeout > MAX_TIMEOUT {
            let message = format!(
                "the timeout must be above zero and at most an hour, not {:?}",
                self.timeout
            );
            return Err(Error::new(ErrorKind::Option, message));
        }
        let store = match (url, &self.custom) {
            (None, None) => return Ok(None),
            (None, Some(custom)) => Arc::clone(custom),
            (Some(url), None) => store_at(url)?,
            (Some(_), Some(_)) => {
                return Err(Error::new(
                    ErrorKind::Option,
                    "give a URL or a custom store, not both",
                ));
            }
        };
        Remote::open(store, name, self.timeout, self.on_store_error).map(Some)
    }
}

#[cfg(feature = "redis")]
fn store_at(url: &str) -> Result<Arc<dyn Store>, Error> {
    Ok(Arc::new(crate::store::redis::Redis::new(url)?))
}

#[cfg(not(feature = "redis"))]
fn store_at(_url: &str) -> Result<Arc<dyn Store>, Error> {
    Err(Error::new(
        ErrorKind::Option,
        "a URL as the store needs spile's `redis` feature",
    ))
}

impl Builder {
    /// Keeps the buckets in a back end of your own.
    pub fn custom_store(mut self, store: impl Store) -> Self {
        self.remote.custom = Some(Arc::new(store));
        self
    }
}

impl Limiter {
    /// [`check`](Self::check) for any async runtime. It never blocks the thread.
    pub async fn check_async(&self, key: impl AsRef<[u8]>, cost: u64) -> Decision {
        self.apply_async(Operation::new(key.as_ref(), Action::Check { cost }))
            .await
    }

    /// [`apply`](Self::apply) for any async runtime. Dropping the future cancels the operation,
    /// unless it has already been sent.
    pub async fn apply_async(&self, operation: Operation<'_>) -> Decision {
        let mut decision = [Decision::REFUSED];
        if let Some(mut pending) = self.start_each(&[operation], &mut decision) {
            (&mut pending).await;
            self.finish(pending, &mut decision);
        }
        decision[0]
    }

    /// [`apply_each`](Self::apply_each) without blocking. It either fills in the decisions, or
    /// returns a call to [`finish`](Self::finish).
    ///
    /// # Panics
    /// If there is not one decision for each operation.
    #[must_use]
    pub fn start_each(
        &self,
        operations: &[Operation<'_>],
        decisions: &mut [Decision],
    ) -> Option<Pending> {
        assert_eq!(operations.len(), decisions.len());
        let Some(remote) = &self.remote else {
            self.apply_each(operations, decisions);
            return None;
        };
        match remote.start(self, Mode::Each, operations, decisions) {
            Started::Done(_) => None,
            Started::Pending(pending) => Some(pending),
        }
    }

    /// [`apply_all`](Self::apply_all) without blocking.
    ///
    /// # Panics
    /// If there is not one decision for each operation.
    pub fn start_all(&self, operations: &[Operation<'_>], decisions: &mut [Decision]) -> Started {
        assert_eq!(operations.len(), decisions.len());
        let Some(remote) = &self.remote else {
            return Started::Done(self.apply_all(operations, decisions));
        };
        match self.refuse_all(operations, decisions) {
            None => remote.start(self, Mode::All, operations, decisions),
            refused => Started::Done(refused),
        }
    }

    /// Fills in the decisions of a call that this limiter started, blocking if it is not ready. For
    /// an all-or-nothing call, it returns the position that denied.
    ///
    /// # Panics
    /// If there is not one decision for each operation.
    pub fn finish(&self, pending: Pending, decisions: &mut [Decision]) -> Option<usize> {
        pending.finish(self, decisions)
    }
}
