//! Statuses, messages and versions.

use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{Error, ErrorKind};

/// The version of the ABI in this header, which is also in the library's SONAME. It changes only
/// when a program that was built against an earlier header would stop working.
pub const SPILE_ABI_VERSION: u32 = 1;

/// SPILE_OK, or one of the SPILE_ERROR values. Their numbers are never reused.
pub type spile_status = i32;

/// The call did its work. Its answer may still be a denial.
pub const SPILE_OK: spile_status = 0;
/// A pointer that is needed is NULL.
pub const SPILE_ERROR_NULL: spile_status = 1;
/// An option or argument is out of range.
pub const SPILE_ERROR_ARGUMENT: spile_status = 2;
/// A rate or burst is unreadable or out of range, or a spile_limit was never filled in.
pub const SPILE_ERROR_LIMIT: spile_status = 3;
/// A key is longer than SPILE_MAX_KEY_LEN.
pub const SPILE_ERROR_KEY_TOO_LONG: spile_status = 4;
/// A store cannot be opened, or has failed.
pub const SPILE_ERROR_STORE: spile_status = 5;
/// A policy is unreadable or contradicts itself.
pub const SPILE_ERROR_POLICY: spile_status = 6;
/// A reload has changed what a policy needs to know of a request. Nothing was taken.
pub const SPILE_ERROR_STALE: spile_status = 7;
/// A fault in spile itself.
pub const SPILE_ERROR_INTERNAL: spile_status = 8;

/// Why a call failed.
#[repr(C)]
pub struct spile_error {
    /// UTF-8 and NUL-terminated. It never holds a password or a client's key.
    pub message: [c_char; 1024],
}

/// The ABI version of the library that is loaded, to compare with SPILE_ABI_VERSION.
#[unsafe(no_mangle)]
pub extern "C" fn spile_abi_version() -> u32 {
    SPILE_ABI_VERSION
}

/// The library's release, such as "0.1.0". The text lasts for ever.
#[unsafe(no_mangle)]
pub extern "C" fn spile_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// What a status means. The text lasts for ever.
#[unsafe(no_mangle)]
pub extern "C" fn spile_status_message(status: spile_status) -> *const c_char {
    meaning(status).as_ptr()
}

fn meaning(status: spile_status) -> &'static CStr {
    match status {
        SPILE_OK => c"success",
        SPILE_ERROR_NULL => c"a pointer that is needed is NULL",
        SPILE_ERROR_ARGUMENT => c"an option or argument is out of range",
        SPILE_ERROR_LIMIT => c"the limit is not valid",
        SPILE_ERROR_KEY_TOO_LONG => c"the key is longer than 65536 bytes",
        SPILE_ERROR_STORE => c"the store cannot be used",
        SPILE_ERROR_POLICY => c"the policy is not valid",
        SPILE_ERROR_STALE => c"the policy now needs other parts of the request",
        SPILE_ERROR_INTERNAL => c"a fault in spile itself",
        _ => c"an unknown status",
    }
}

/// Why a call failed. A bare status costs no allocation.
pub(crate) enum Failure {
    Status(spile_status),
    Explained(Box<Error>),
}

impl Failure {
    pub(crate) fn argument(message: impl Into<String>) -> Self {
        Error::new(ErrorKind::Option, message).into()
    }

    fn status(&self) -> spile_status {
        match self {
            Self::Status(status) => *status,
            Self::Explained(error) => match error.kind() {
                ErrorKind::Limit => SPILE_ERROR_LIMIT,
                ErrorKind::Option => SPILE_ERROR_ARGUMENT,
                ErrorKind::Store => SPILE_ERROR_STORE,
                ErrorKind::Policy => SPILE_ERROR_POLICY,
            },
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Explained(Box::new(error))
    }
}

impl spile_error {
    /// Cuts a message that is too long at the end of a character. `error` may be NULL.
    pub(crate) unsafe fn write(error: *mut Self, text: &str) {
        if error.is_null() {
            return;
        }
        let room = size_of::<Self>() - 1;
        let len = text.floor_char_boundary(room);
        error
            .cast::<u8>()
            .copy_from_nonoverlapping(text.as_ptr(), len);
        error.cast::<u8>().add(len).write(0);
    }
}

/// Runs the body of a call that takes no `spile_error`.
#[inline(always)]
pub(crate) fn guard(body: impl FnOnce() -> Result<(), Failure>) -> spile_status {
    // SAFETY: a NULL error is never written to.
    unsafe { guard_with(std::ptr::null_mut(), body) }
}

/// Runs the body of a call, and writes the message of a failure to `error` unless that is NULL.
#[inline(always)]
pub(crate) unsafe fn guard_with(
    error: *mut spile_error,
    body: impl FnOnce() -> Result<(), Failure>,
) -> spile_status {
    // A status comes out of the closure in a register, where a `Result` would go through memory.
    let status = || body().map_or_else(|failure| report(error, failure), |()| SPILE_OK);
    catch_unwind(AssertUnwindSafe(status))
        .unwrap_or_else(|_| report(error, Failure::Status(SPILE_ERROR_INTERNAL)))
}

#[cold]
unsafe fn report(error: *mut spile_error, failure: Failure) -> spile_status {
    match &failure {
        Failure::Status(status) => spile_error::write(error, &meaning(*status).to_string_lossy()),
        Failure::Explained(cause) => spile_error::write(error, &cause.to_string()),
    }
    failure.status()
}
