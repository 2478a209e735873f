//! What can be asked of a bucket.

use crate::{Limit, Lineage};

/// The longest key, in bytes. A longer one is denied for good.
pub const MAX_KEY_LEN: usize = 65_536;
/// The most buckets that one all-or-nothing call takes from. More are denied for good.
pub const MAX_ALL_OR_NOTHING: usize = 64;

/// What to do with a bucket. All but `Undo` have a method of the same name on
/// [`Limiter`](crate::Limiter).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants' docs cover their fields")]
pub enum Action {
    /// Take `cost` tokens if they are there.
    Check { cost: u64 },
    /// Say whether `Check` would pass, and change nothing.
    Peek { cost: u64 },
    /// Take `cost` tokens now, into debt, if they will be there within `max_wait_ns`.
    Reserve { cost: u64, max_wait_ns: u64 },
    /// Take as many whole tokens as there are, at most `tokens`.
    TakeUpTo { tokens: u64 },
    /// Take `tokens` whatever is there, into debt.
    Charge { tokens: u64 },
    /// Give `tokens` back, never above the burst.
    Refund { tokens: u64 },
    /// Make the bucket full.
    Reset,
    /// Give back `tokens` that were taken for a request which then did not go ahead, less the
    /// refill since `since_ns`, which others may have spent. Read that from
    /// [`Limiter::now_ns`](crate::Limiter::now_ns) before taking them.
    Undo { tokens: u64, since_ns: u64 },
}

impl Action {
    pub(crate) fn reserve(cost: u64, max_wait: std::time::Duration) -> Self {
        Self::Reserve {
            cost,
            max_wait_ns: max_wait.as_nanos().try_into().unwrap_or(u64::MAX),
        }
    }

    /// The cost and the longest wait, for the actions that can be part of an all-or-nothing call.
    #[inline]
    pub(crate) fn demand(self) -> Option<(u64, u64)> {
        match self {
            Self::Check { cost } => Some((cost, 0)),
            Self::Reserve { cost, max_wait_ns } => Some((cost, max_wait_ns)),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn gives_back(self) -> bool {
        matches!(self, Self::Refund { .. } | Self::Reset | Self::Undo { .. })
    }

    /// The same action for a clock that reads `to_ns` when this one's reads `from_ns`.
    pub(crate) fn on_clock(mut self, from_ns: u64, to_ns: u64) -> Self {
        if let Self::Undo { since_ns, .. } = &mut self {
            *since_ns = since_ns.saturating_add(to_ns).saturating_sub(from_ns);
        }
        self
    }

    #[inline]
    pub(crate) fn is_peek(self) -> bool {
        matches!(self, Self::Peek { .. })
    }
}

/// The limit that an operation is under.
#[derive(Clone, Copy, Debug, Default)]
pub enum Terms<'a> {
    /// The limiter's own.
    #[default]
    Default,
    /// A limit given for this call, which has its own buckets.
    Limit(&'a Limit),
    /// A limit that carries spent tokens over from those it replaced.
    Lineage(&'a Lineage),
}

/// One action on one key's bucket.
#[derive(Clone, Copy)]
pub struct Operation<'a> {
    /// Any bytes, up to [`MAX_KEY_LEN`].
    pub key: &'a [u8],
    /// What to do.
    pub action: Action,
    /// Under which limit.
    pub terms: Terms<'a>,
}

impl<'a> Operation<'a> {
    /// An operation under the limiter's own limit.
    #[inline]
    pub fn new(key: &'a (impl AsRef<[u8]> + ?Sized), action: Action) -> Self {
        Self {
            key: key.as_ref(),
            action,
            terms: Terms::Default,
        }
    }

    /// The same operation under another limit.
    #[inline]
    #[must_use]
    pub fn with_limit(self, limit: &'a Limit) -> Self {
        Self {
            terms: Terms::Limit(limit),
            ..self
        }
    }
}
