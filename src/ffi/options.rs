//! `spile_options`.

use std::ffi::{OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr::NonNull;
use std::time::Duration;

use super::limit::spile_limit;
use super::pointer::{c_bytes, choice, output, text};
use super::status::{Failure, guard_with, spile_error, spile_status};
use crate::{Builder, Clock, Limit, Limiter, OnStoreError, WhenFull};

/// The kernel's monotonic clock.
pub const SPILE_CLOCK_PRECISE: u32 = 0;
/// The same as of the kernel's last tick, 1 to 10 ms ago. It can be cheaper, and any span can
/// get up to one tick's worth of tokens more or fewer.
pub const SPILE_CLOCK_COARSE: u32 = 1;
/// Whatever the last set_time call said, starting at zero.
pub const SPILE_CLOCK_MANUAL: u32 = 2;

/// Past capacity, forget a bucket that is about to be full, and count it.
pub const SPILE_WHEN_FULL_EVICT: u32 = 0;
/// Past capacity, deny the newcomer.
pub const SPILE_WHEN_FULL_DENY: u32 = 1;

/// When a remote store fails, apply the same limit on this host's own table.
pub const SPILE_ON_STORE_ERROR_LOCAL: u32 = 0;
/// When a remote store fails, allow.
pub const SPILE_ON_STORE_ERROR_ALLOW: u32 = 1;
/// When a remote store fails, deny.
pub const SPILE_ON_STORE_ERROR_DENY: u32 = 2;

/// How to open a limiter. Only `size` and `rate` are needed:
/// `spile_options options = {.size = sizeof options, .rate = "2/s", .burst = 5};`
#[repr(C)]
pub struct spile_options {
    /// sizeof(spile_options).
    pub size: usize,
    /// As for spile_limit_parse.
    pub rate: *const c_char,
    /// Up to UINT32_MAX. 0 is the default, the rate's count rounded up; for none, see `deny_all`.
    pub burst: u64,
    /// A limit that was read before, in place of `rate`, `burst` and `deny_all`.
    pub limit: *const spile_limit,
    /// "memory" (the default) for this process, a file's path for every process on the host that
    /// opens it, or a Redis URL for every host.
    pub store: *const c_char,
    /// Keeps limiters that share a store apart. The default is empty.
    pub name: *const c_char,
    /// Shares a table file with this group, given by name or number. By default it is its owner's.
    pub group: *const c_char,
    /// With a Redis store, the file for this host's own table. By default each process has its own.
    pub local_store: *const c_char,
    /// How many buckets can be short of tokens within one millisecond, at 32 bytes each, up to a
    /// billion. The default is a million, or what an existing table has.
    pub capacity: u64,
    /// A bucket that has been full this long no longer counts as tracked. The default is ten minutes.
    pub idle_timeout_ns: u64,
    /// One deadline for a whole call to Redis. The default is 100 ms.
    pub timeout_ns: u64,
    /// Keeps the table in the caller's memory, which may be shared between processes and needs
    /// spile_memory_size bytes. Zeroed memory becomes a new table, and a table that is already there
    /// is used as it is. It must outlive the limiter. With a Redis store, it is this host's own table.
    pub memory: *mut c_void,
    /// The length of `memory`.
    pub memory_len: usize,
    /// A SPILE_CLOCK value.
    pub clock: u32,
    /// A SPILE_WHEN_FULL value.
    pub when_full: u32,
    /// A SPILE_ON_STORE_ERROR value.
    pub on_store_error: u32,
    /// Nonzero makes the burst 0, which denies everything.
    pub deny_all: u32,
}

pub(crate) fn clock_of(value: u32) -> Result<Clock, Failure> {
    choice(
        "clock",
        value,
        &[Clock::Precise, Clock::Coarse, Clock::Manual],
    )
}

impl spile_options {
    unsafe fn own_limit(&self) -> Result<Limit, Failure> {
        let burst = match (self.deny_all, self.burst) {
            (0, 0) => None,
            (0, burst) => Some(burst.into()),
            _ => Some(0),
        };
        match (text(self.rate, "rate")?, self.limit.is_null()) {
            (Some(rate), true) => Ok(Limit::with_burst(rate.parse()?, burst)?),
            (None, false) if burst.is_none() => spile_limit::get(self.limit).copied(),
            (None, true) => Err(Failure::argument("the options have no rate")),
            _ => Err(Failure::argument(
                "the options have both a limit and a rate or burst",
            )),
        }
    }

    pub(super) unsafe fn builder(&self) -> Result<Builder, Failure> {
        let on_error = [OnStoreError::Local, OnStoreError::Allow, OnStoreError::Deny];
        let mut builder = Limiter::builder(self.own_limit()?)
            .name(text(self.name, "name")?.unwrap_or_default())
            .clock(clock_of(self.clock)?)
            .when_full(choice(
                "when_full",
                self.when_full,
                &[WhenFull::Evict, WhenFull::Deny],
            )?)
            .on_store_error(choice("on_store_error", self.on_store_error, &on_error)?);
        if let Some(store) = c_bytes(self.store) {
            builder = builder.store(OsStr::from_bytes(store));
        }
        if let Some(path) = c_bytes(self.local_store) {
            builder = builder.local_store(OsStr::from_bytes(path));
        }
        if let Some(group) = text(self.group, "group")? {
            builder = builder.group(group);
        }
        if self.capacity != 0 {
            builder = builder.capacity(self.capacity);
        }
        if self.idle_timeout_ns != 0 {
            builder = builder.idle_timeout(Duration::from_nanos(self.idle_timeout_ns));
        }
        if self.timeout_ns != 0 {
            builder = builder.timeout(Duration::from_nanos(self.timeout_ns));
        }
        match NonNull::new(self.memory.cast()) {
            Some(memory) => Ok(builder.memory(memory, self.memory_len)),
            None if self.memory_len == 0 => Ok(builder),
            None => Err(Failure::argument(
                "the options have a memory_len but no memory",
            )),
        }
    }
}

/// How many bytes `memory` in spile_options needs for `capacity`, where 0 is the default capacity.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_memory_size(
    capacity: u64,
    len: *mut usize,
    error: *mut spile_error,
) -> spile_status {
    guard_with(error, || {
        let len = output(len, 0)?;
        *len = crate::memory_size(if capacity == 0 {
            crate::DEFAULT_CAPACITY
        } else {
            capacity
        })?;
        Ok(())
    })
}
