//! `spile_limit`.

use std::ffi::c_char;

use super::pointer::{output, required, text};
use super::status::{
    Failure, SPILE_ERROR_LIMIT, SPILE_ERROR_NULL, guard, guard_with, spile_error, spile_status,
};
use crate::{Limit, Rate, Terms};

/// As a burst: the rate's count, rounded up, so that "30/min" gives 30.
pub const SPILE_DEFAULT_BURST: i64 = -1;

/// A rate and a burst, worked out once. It is a plain value: copy it freely, and never free it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct spile_limit {
    /// Private.
    pub opaque: [u64; 4],
}

const _: () = assert!(size_of::<spile_limit>() == size_of::<Limit>());
const _: () = assert!(align_of::<spile_limit>() >= align_of::<Limit>());

/// The terms of a limit, for display.
#[repr(C)]
pub struct spile_limit_info {
    /// Tokens a second.
    pub per_second: f64,
    /// The most tokens that a bucket holds.
    pub burst: u64,
    /// The rate, spelt so that spile_limit_parse reads it, and NUL-terminated.
    pub rate: [c_char; 64],
}

impl spile_limit {
    pub(super) const UNSET: Self = Self { opaque: [0; 4] };

    pub(crate) fn of(limit: Limit) -> Self {
        Self {
            opaque: limit.to_words(),
        }
    }

    #[inline(always)]
    pub(crate) unsafe fn get<'a>(limit: *const Self) -> Result<&'a Limit, Failure> {
        // A `Limit` is these four words, and is safe to look at whatever they hold.
        let limit = required(limit.cast::<Limit>())?;
        if limit.is_intact() {
            Ok(limit)
        } else {
            Err(Failure::Status(SPILE_ERROR_LIMIT))
        }
    }

    /// NULL stands for the limiter's own limit.
    #[inline(always)]
    pub(crate) unsafe fn terms<'a>(limit: *const Self) -> Result<Terms<'a>, Failure> {
        if limit.is_null() {
            Ok(Terms::Default)
        } else {
            Self::get(limit).map(Terms::Limit)
        }
    }
}

pub(super) fn with_burst(rate: Rate, burst: i64) -> Result<Limit, Failure> {
    Ok(Limit::with_burst(
        rate,
        (burst != SPILE_DEFAULT_BURST).then_some(burst.into()),
    )?)
}

/// Reads a limit. `rate` is like "100/s", "2.5/s", "30/min", "5/15min", "1000/day", "10r/s" or
/// "100 per minute", from 1 a year to 2e9 a second. `burst` is SPILE_DEFAULT_BURST, or from 0
/// (which denies everything) to UINT32_MAX. An empty bucket must refill within ten years.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limit_parse(
    rate: *const c_char,
    burst: i64,
    limit: *mut spile_limit,
    error: *mut spile_error,
) -> spile_status {
    guard_with(error, || {
        let limit = output(limit, spile_limit::UNSET)?;
        let rate = text(rate, "rate")?.ok_or(Failure::Status(SPILE_ERROR_NULL))?;
        *limit = spile_limit::of(with_burst(rate.parse()?, burst)?);
        Ok(())
    })
}

/// The same from tokens a second, read as the simple fraction that the number stands for: 1.0 / 60
/// is exactly one a minute.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limit_per_second(
    rate: f64,
    burst: i64,
    limit: *mut spile_limit,
    error: *mut spile_error,
) -> spile_status {
    guard_with(error, || {
        let limit = output(limit, spile_limit::UNSET)?;
        *limit = spile_limit::of(with_burst(Rate::per_second(rate)?, burst)?);
        Ok(())
    })
}

/// Says what a limit is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limit_describe(
    limit: *const spile_limit,
    info: *mut spile_limit_info,
) -> spile_status {
    guard(|| {
        let info = output(
            info,
            spile_limit_info {
                per_second: 0.0,
                burst: 0,
                rate: [0; 64],
            },
        )?;
        let limit = spile_limit::get(limit)?;
        (info.per_second, info.burst) = (limit.rate().as_per_second(), limit.burst().into());
        for (place, byte) in info.rate[..63]
            .iter_mut()
            .zip(limit.rate().to_string().bytes())
        {
            *place = byte as c_char;
        }
        Ok(())
    })
}
