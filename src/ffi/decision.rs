//! `spile_decision`, and the actions that lead to one.

use super::status::{Failure, SPILE_ERROR_ARGUMENT};
use crate::{Action, Decision};

/// In `retry_after_ns`: no wait will help. As `max_wait_ns`: wait however long it takes.
pub const SPILE_NEVER: u64 = 0xffff_ffff_ffff_ffff;

/// Take `tokens` if they are there. A denial takes nothing.
pub const SPILE_ACTION_CHECK: u32 = 0;
/// Say whether a check would pass, and change nothing.
pub const SPILE_ACTION_PEEK: u32 = 1;
/// Take `tokens` now, into debt, if they will be there within `max_wait_ns`.
pub const SPILE_ACTION_RESERVE: u32 = 2;
/// Take as many whole tokens as there are, at most `tokens`.
pub const SPILE_ACTION_TAKE_UP_TO: u32 = 3;
/// Take `tokens` whatever is there, into debt.
pub const SPILE_ACTION_CHARGE: u32 = 4;
/// Give `tokens` back, never above the burst.
pub const SPILE_ACTION_REFUND: u32 = 5;
/// Make the bucket full.
pub const SPILE_ACTION_RESET: u32 = 6;
/// Give back `tokens` that were taken for a request which then did not go ahead, less the refill
/// since, which others may have spent. `max_wait_ns` holds what spile_limiter_now_ns said before
/// they were taken.
pub const SPILE_ACTION_UNDO: u32 = 7;

/// The answer to an operation.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct spile_decision {
    /// How long until the tokens are there: a retry after exactly this long passes. It is 0 for a
    /// check that passed, the time to wait for a reservation, and SPILE_NEVER for a cost above the
    /// burst.
    pub retry_after_ns: u64,
    /// How long until the bucket is full.
    pub reset_after_ns: u64,
    /// How many tokens the operation took.
    pub taken: u64,
    /// Whole tokens left.
    pub remaining: u32,
    /// Whether the request may go ahead.
    pub allowed: bool,
    /// Whether the store failed, so that `on_store_error` gave the answer.
    pub degraded: bool,
    /// Zero.
    pub reserved: [u8; 10],
}

impl spile_decision {
    pub(crate) const DENIED: Self = Self::of(Decision::REFUSED);

    #[inline(always)]
    pub(crate) const fn of(decision: Decision) -> Self {
        let Decision {
            retry_after_ns,
            reset_after_ns,
            taken,
            remaining,
            allowed,
            degraded,
        } = decision;
        Self {
            retry_after_ns,
            reset_after_ns,
            taken,
            remaining,
            allowed,
            degraded,
            reserved: [0; 10],
        }
    }
}

#[inline(always)]
pub(crate) fn action_of(action: u32, tokens: u64, max_wait_ns: u64) -> Result<Action, Failure> {
    Ok(match action {
        SPILE_ACTION_CHECK => Action::Check { cost: tokens },
        SPILE_ACTION_PEEK => Action::Peek { cost: tokens },
        SPILE_ACTION_RESERVE => Action::Reserve {
            cost: tokens,
            max_wait_ns,
        },
        SPILE_ACTION_TAKE_UP_TO => Action::TakeUpTo { tokens },
        SPILE_ACTION_CHARGE => Action::Charge { tokens },
        SPILE_ACTION_REFUND => Action::Refund { tokens },
        SPILE_ACTION_RESET => Action::Reset,
        SPILE_ACTION_UNDO => Action::Undo {
            tokens,
            since_ns: max_wait_ns,
        },
        _ => return Err(Failure::Status(SPILE_ERROR_ARGUMENT)),
    })
}
