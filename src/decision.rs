//! The answer to an operation.

use std::time::Duration;

/// Stands for "never" in a wait.
pub(crate) const NEVER: u64 = u64::MAX;

/// The answer to an operation. The default is a denial that no wait will lift.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision {
    pub(crate) retry_after_ns: u64,
    pub(crate) reset_after_ns: u64,
    pub(crate) taken: u64,
    pub(crate) remaining: u32,
    pub(crate) allowed: bool,
    pub(crate) degraded: bool,
}

impl Decision {
    /// The answer to an operation that cannot be carried out at all.
    pub(crate) const REFUSED: Self = Self {
        retry_after_ns: NEVER,
        reset_after_ns: 0,
        taken: 0,
        remaining: 0,
        allowed: false,
        degraded: false,
    };

    /// Whether the request may go ahead.
    #[inline]
    pub fn allowed(&self) -> bool {
        self.allowed
    }

    /// Whole tokens left.
    #[inline]
    pub fn remaining(&self) -> u32 {
        self.remaining
    }

    /// How long until the tokens are there: a retry after exactly this long passes. It is zero
    /// for a check that passed, the time to wait for a reservation, and `None` for never.
    #[inline]
    pub fn retry_after(&self) -> Option<Duration> {
        (self.retry_after_ns != NEVER).then(|| Duration::from_nanos(self.retry_after_ns))
    }

    /// How long until the bucket is full.
    #[inline]
    pub fn reset_after(&self) -> Duration {
        Duration::from_nanos(self.reset_after_ns)
    }

    /// How many tokens the operation took.
    #[inline]
    pub fn taken(&self) -> u64 {
        self.taken
    }

    /// Whether the store failed, so that [`OnStoreError`](crate::OnStoreError) gave the answer.
    #[inline]
    pub fn degraded(&self) -> bool {
        self.degraded
    }

    /// Sleeps until a granted reservation is due.
    pub(crate) fn after_waiting(self) -> Self {
        if self.allowed {
            std::thread::sleep(Duration::from_nanos(self.retry_after_ns));
        }
        self
    }
}

impl Default for Decision {
    fn default() -> Self {
        Self::REFUSED
    }
}

/// The answer of [`Limiter::check_all`](crate::Limiter::check_all).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JointDecision {
    /// That of the bucket that denied with the longest wait, or else of the one with the fewest
    /// tokens left.
    pub decision: Decision,
    /// The position of the bucket that denied.
    pub denied_by: Option<usize>,
}

impl JointDecision {
    /// Picks the decision that speaks for all. No buckets at all allow everything.
    pub fn of(decisions: &[Decision], denied_by: Option<usize>) -> Self {
        let unlimited = Decision {
            allowed: true,
            remaining: u32::MAX,
            retry_after_ns: 0,
            ..Decision::REFUSED
        };
        let tightest = match denied_by {
            Some(index) => decisions.get(index).unwrap_or(&Decision::REFUSED),
            // A reservation is due only when its slowest bucket is.
            None => decisions
                .iter()
                .min_by_key(|each| (NEVER - each.retry_after_ns, each.remaining))
                .unwrap_or(&unlimited),
        };
        Self {
            decision: *tightest,
            denied_by,
        }
    }

    /// Whether every bucket gave its tokens.
    pub fn allowed(&self) -> bool {
        self.denied_by.is_none()
    }
}
