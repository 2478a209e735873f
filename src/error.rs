//! What can go wrong when reading a limit or opening a store. A check itself always answers.

use std::fmt;

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A rate or burst is unreadable or out of range.
    Limit,
    /// An option or argument is not one that is supported.
    Option,
    /// A store cannot be opened, or has failed.
    Store,
    /// A policy is unreadable or contradicts itself.
    Policy,
}

/// An error whose message names the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// Makes an error. The message must hold no password and no client's key.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
