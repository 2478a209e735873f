//! The choices that a limiter is built with.

use std::str::FromStr;

use crate::{Error, ErrorKind};

/// The capacity of a table, unless another is asked for.
pub const DEFAULT_CAPACITY: u64 = 1_000_000;
/// The largest capacity, which takes 32 GB.
pub const MAX_CAPACITY: u64 = 1_000_000_000;

pub(crate) fn check_capacity(capacity: u64) -> Result<(), Error> {
    if (1..=MAX_CAPACITY).contains(&capacity) {
        return Ok(());
    }
    let message =
        format!("the capacity {capacity} is outside the supported range, 1 to {MAX_CAPACITY}");
    Err(Error::new(ErrorKind::Option, message))
}

/// What happens to a new key when the table has no room for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WhenFull {
    /// Of the sixteen buckets whose place it could take, forget the one that will be full soonest.
    #[default]
    Evict,
    /// Deny the newcomer.
    Deny,
}

/// Who answers when a remote store fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnStoreError {
    /// The same limit, on this host's own table.
    #[default]
    Local,
    /// Everything is allowed.
    Allow,
    /// Everything is denied.
    Deny,
}

/// What opening may do to a table file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Access {
    /// Create it if it is missing.
    #[default]
    Create,
    /// Fail if it is missing.
    Existing,
    /// Fail if it is missing, and never write to it. For `peek` and `stats`.
    Look,
}

impl FromStr for WhenFull {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse_choice(
            "when_full",
            text,
            &[("evict", Self::Evict), ("deny", Self::Deny)],
        )
    }
}

impl FromStr for OnStoreError {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let choices = [
            ("local", Self::Local),
            ("allow", Self::Allow),
            ("deny", Self::Deny),
        ];
        parse_choice("on_store_error", text, &choices)
    }
}

/// Looks `text` up among `choices`, in any letter case.
pub(crate) fn parse_choice<T: Copy>(
    option: &str,
    text: &str,
    choices: &[(&str, T)],
) -> Result<T, Error> {
    let found = choices
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
    found.map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        let message = format!("{option} is one of {}, not {text:?}", names.join(", "));
        Error::new(ErrorKind::Option, message)
    })
}
