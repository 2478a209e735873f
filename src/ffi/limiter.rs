//! `spile_limiter`: opening it, changing it and looking at it.

use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;

use super::limit::spile_limit;
use super::options::spile_options;
use super::pointer::{c_bytes, output, read_sized, required, write_sized};
use super::status::{Failure, SPILE_ERROR_NULL, guard, guard_with, spile_error, spile_status};
use crate::{Limiter, Stats};

/// A token bucket for each key, in fixed memory. After a fork, a limiter in "memory" is a separate
/// copy in each process, and any other is still shared.
pub struct spile_limiter(());

impl spile_limiter {
    #[inline(always)]
    pub(crate) unsafe fn get<'a>(limiter: *const Self) -> Result<&'a Limiter, Failure> {
        required(limiter.cast())
    }
}

/// The figures of a limiter's table, over every limiter and process that shares it.
#[repr(C)]
pub struct spile_stats {
    /// sizeof(spile_stats), set by the caller.
    pub size: usize,
    /// Calls that were denied. A peek is not counted.
    pub limited: u64,
    /// Buckets that were forgotten while short of tokens, for want of room.
    pub evicted: u64,
    /// Calls to a remote store that failed.
    pub store_errors: u64,
    /// Decisions that `on_store_error` made.
    pub degraded: u64,
    /// Buckets that are short of tokens now. This is what capacity bounds.
    pub live: u64,
    /// Buckets that were short of tokens within the idle timeout.
    pub tracked: u64,
    /// How many buckets can be live at once.
    pub capacity: u64,
}

/// Opens a limiter, or sets `*limiter` to NULL. It fails on a bad option, a table file that cannot
/// be used, or a password or certificate that Redis rejects, but not on an outage.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_new(
    options: *const spile_options,
    limiter: *mut *mut spile_limiter,
    error: *mut spile_error,
) -> spile_status {
    guard_with(error, || {
        let limiter = output(limiter, std::ptr::null_mut())?;
        *limiter = Box::into_raw(Box::new(read_sized(options)?.builder()?.build()?)).cast();
        Ok(())
    })
}

/// Frees a limiter, which may be NULL. A shared store keeps its buckets.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_free(limiter: *mut spile_limiter) {
    guard(|| {
        if !limiter.is_null() {
            drop(Box::from_raw(limiter.cast::<Limiter>()));
        }
        Ok(())
    });
}

/// Gets the limiter's own limit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_limit(
    limiter: *const spile_limiter,
    limit: *mut spile_limit,
) -> spile_status {
    guard(|| {
        let limit = output(limit, spile_limit::UNSET)?;
        *limit = spile_limit::of(spile_limiter::get(limiter)?.limit());
        Ok(())
    })
}

/// Changes the limiter's own limit while it runs. Each key's new bucket starts with what its old
/// one is short now, capped at the new burst.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_set_limit(
    limiter: *const spile_limiter,
    limit: *const spile_limit,
) -> spile_status {
    guard(|| {
        spile_limiter::get(limiter)?.set_limit(*spile_limit::get(limit)?);
        Ok(())
    })
}

/// Carries spent tokens over in the same way from the limit of `earlier`, a limiter on the same
/// store that this one replaces, as when a server reloads its configuration.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_inherit(
    limiter: *const spile_limiter,
    earlier: *const spile_limiter,
) -> spile_status {
    guard(|| {
        spile_limiter::get(limiter)?.inherit(spile_limiter::get(earlier)?);
        Ok(())
    })
}

/// Moves the manual clock forward, as far as about 129 years. An earlier time is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_set_time(
    limiter: *const spile_limiter,
    ns: u64,
    error: *mut spile_error,
) -> spile_status {
    guard_with(error, || Ok(spile_limiter::get(limiter)?.set_time(ns)?))
}

/// The time on the limiter's clock, for SPILE_ACTION_UNDO. Its origin is arbitrary. NULL gives 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_now_ns(limiter: *const spile_limiter) -> u64 {
    spile_limiter::get(limiter).map_or(0, Limiter::now_ns)
}

/// Whether the store is on another host, so that a call can block for up to the timeout.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_is_remote(limiter: *const spile_limiter) -> bool {
    spile_limiter::get(limiter).is_ok_and(Limiter::is_remote)
}

/// Returns SPILE_OK if the store has never failed, and otherwise its latest failure. An outage does
/// not fail a check, which `on_store_error` answers with `degraded` set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_last_error(
    limiter: *const spile_limiter,
    error: *mut spile_error,
) -> spile_status {
    guard_with(error, || {
        spile_limiter::get(limiter)?
            .last_error()
            .map_or(Ok(()), |last| Err(last.into()))
    })
}

/// Reads the whole table, which takes a few milliseconds for each million of capacity.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_stats(
    limiter: *const spile_limiter,
    stats: *mut spile_stats,
) -> spile_status {
    guard(|| {
        let Stats {
            limited,
            evicted,
            store_errors,
            degraded,
            live,
            tracked,
            capacity,
        } = spile_limiter::get(limiter)?.stats();
        let size = size_of::<spile_stats>();
        write_sized(
            stats,
            &spile_stats {
                size,
                limited,
                evicted,
                store_errors,
                degraded,
                live,
                tracked,
                capacity,
            },
        )
    })
}

/// Removes the table file at `path` if no process has it open and no bucket in it is short of
/// tokens, and says whether it did. A process that opens it meanwhile gets a new one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_remove_if_unused(
    path: *const c_char,
    removed: *mut bool,
    error: *mut spile_error,
) -> spile_status {
    guard_with(error, || {
        let removed = output(removed, false)?;
        let path = c_bytes(path).ok_or(Failure::Status(SPILE_ERROR_NULL))?;
        *removed = crate::remove_if_unused(OsStr::from_bytes(path))?;
        Ok(())
    })
}
