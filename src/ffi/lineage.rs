//! `spile_lineage`.

use super::limit::spile_limit;
use super::limiter::spile_limiter;
use super::pointer::{output, required};
use super::status::{Failure, SPILE_ERROR_LIMIT, guard, spile_status};
use crate::Lineage;

/// A limit together with those that it lately replaced, for limits given per call that change, such
/// as plans over a reload. It is a plain value: copy it freely, and never free it.
#[repr(C)]
pub struct spile_lineage {
    /// Private.
    pub opaque: [u64; 72],
}

/// What the opaque words hold.
#[repr(C)]
struct Marked {
    mark: u64,
    lineage: Lineage,
}

const FILLED_IN: u64 = u64::from_ne_bytes(*b"\xfflineage");
const _: () = assert!(size_of::<spile_lineage>() >= size_of::<Marked>());
const _: () = assert!(align_of::<spile_lineage>() >= align_of::<Marked>());

impl spile_lineage {
    #[inline]
    pub(super) unsafe fn get<'a>(lineage: *const Self) -> Result<&'a Lineage, Failure> {
        if *required(lineage.cast::<u64>())? != FILLED_IN {
            return Err(Failure::Status(SPILE_ERROR_LIMIT));
        }
        Ok(&(*lineage.cast::<Marked>()).lineage)
    }
}

/// Fills in `lineage` with `limit`, in force from now on. Spent tokens carry over from `earlier`,
/// which may be NULL or the same as `lineage`. A failure leaves `lineage` as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_succeed(
    limiter: *const spile_limiter,
    earlier: *const spile_lineage,
    limit: *const spile_limit,
    lineage: *mut spile_lineage,
) -> spile_status {
    guard(|| {
        let (limiter, limit) = (spile_limiter::get(limiter)?, *spile_limit::get(limit)?);
        let next = match earlier.is_null() {
            true => Lineage::new(limit),
            false => limiter.succeed(spile_lineage::get(earlier)?, limit),
        };
        output(lineage, spile_lineage { opaque: [0; 72] })?;
        lineage.cast::<Marked>().write(Marked {
            mark: FILLED_IN,
            lineage: next,
        });
        Ok(())
    })
}
