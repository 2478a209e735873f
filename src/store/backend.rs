//! What a back end implements.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Reply, Request};

/// A place outside this host where buckets are kept.
///
/// A back end only reads and writes buckets atomically. The limiter supplies the arithmetic, the
/// deadline, the fallback, reconnection, shared round trips and the non-blocking calls.
pub trait Store: Send + Sync + 'static {
    /// Makes a connection that is ready for requests, giving up after about `timeout`.
    ///
    /// This runs on a background thread: once when the limiter is built, then in each process that
    /// uses it, and again after a connection fails. Keep threads, sockets and locks in the
    /// connection, not in the store, and it will survive a fork.
    fn connect(&self, timeout: Duration) -> Result<Box<dyn Connection>, StoreError>;
}

/// One process's way to a [`Store`]. One thread uses it at a time, and it may be a caller's.
pub trait Connection: Send {
    /// Carries out each request atomically and at most once, and returns their results in order by
    /// `deadline`.
    ///
    /// An error for the whole ends the connection. Until there is a new one, calls are answered at
    /// once by [`OnStoreError`](crate::OnStoreError).
    fn apply(
        &mut self,
        requests: &[Request],
        deadline: Instant,
    ) -> Result<Vec<Result<Reply, StoreError>>, StoreError>;

    /// Called twice a second, so that a dead connection is replaced before a caller meets it.
    fn keep_alive(&mut self, _deadline: Instant) -> Result<(), StoreError> {
        Ok(())
    }
}

/// A store's failure. Its message is shown to operators, so it must hold no secret.
#[derive(Clone, Debug)]
pub struct StoreError {
    message: Arc<str>,
    is_rejection: bool,
}

impl StoreError {
    /// A failure that may pass by itself. A limiter can be built in spite of it.
    pub fn outage(message: impl fmt::Display) -> Self {
        Self {
            message: message.to_string().into(),
            is_rejection: false,
        }
    }

    /// A failure that needs a change of settings, such as a wrong password. Building fails on it.
    pub fn rejection(message: impl fmt::Display) -> Self {
        Self {
            is_rejection: true,
            ..Self::outage(message)
        }
    }

    pub(crate) fn is_rejection(&self) -> bool {
        self.is_rejection
    }

    pub(crate) fn timed_out() -> Self {
        Self::outage("the store did not answer within the timeout")
    }

    pub(crate) fn no_thread(error: std::io::Error) -> Self {
        Self::outage(format_args!("cannot start a thread for the store: {error}"))
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for StoreError {}
