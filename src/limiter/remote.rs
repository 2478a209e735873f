//! Where a limiter meets a remote store.

use std::time::Duration;

use super::Limiter;
use crate::{Decision, Error, ErrorKind, OnStoreError, Operation};

#[derive(Clone)]
pub(super) struct RemoteOptions {
    pub(super) timeout: Duration,
    pub(super) on_store_error: OnStoreError,
}

impl Default for RemoteOptions {
    fn default() -> Self {
        Self {
            timeout: Duration::from_millis(100),
            on_store_error: OnStoreError::default(),
        }
    }
}

impl RemoteOptions {
    pub(super) fn open(&self, url: Option<&str>, _name: &str) -> Result<Option<Remote>, Error> {
        url.map(|_| {
            Err(Error::new(
                ErrorKind::Option,
                "this build has no remote stores",
            ))
        })
        .transpose()
    }
}

pub(crate) enum Remote {}

impl Remote {
    /// Does its own counting, like the limiter's local paths.
    pub(super) fn apply_each(&self, _: &Limiter, _: &[Operation<'_>], _: &mut [Decision]) {
        match *self {}
    }

    /// Every operation is a check or a reservation with a key that is not too long.
    pub(super) fn apply_all(
        &self,
        _: &Limiter,
        _: &[Operation<'_>],
        _: &mut [Decision],
    ) -> Option<usize> {
        match *self {}
    }

    pub(super) fn last_error(&self) -> Option<Error> {
        match *self {}
    }
}
