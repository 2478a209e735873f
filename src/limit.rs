//! A limit, and the unit of time that makes its arithmetic exact.
//!
//! Each limit has its own **tick**, a little under a nanosecond, chosen so that a millisecond and
//! a token are both whole numbers of ticks. Nothing is rounded after that, so nothing drifts.

use std::fmt;
use std::time::Duration;

use crate::hash::mix;
use crate::rate::YEAR_MS;
use crate::{Error, ErrorKind, Rate};

pub(crate) const NS_PER_MS: u64 = 1_000_000;
/// A millisecond has at most `1 << TICK_BITS` ticks, and at least half as many.
pub(crate) const TICK_BITS: u32 = 21;
/// Every stored time is earlier than this: about 139 years.
pub(crate) const END_OF_TIME_MS: u64 = 1 << 42;
pub(crate) const MAX_REFILL_MS: u64 = 10 * YEAR_MS as u64;
const RECIPROCAL_BITS: u32 = 63 + TICK_BITS;

/// A rate and a burst. A bucket starts with `burst` tokens, refills continuously at the rate,
/// and never holds more than `burst`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Limit {
    pub(crate) ticks_per_token: u64,
    pub(crate) ticks_per_ms: u32,
    burst: u32,
    /// Turns a division by `ticks_per_ms` into a multiplication.
    reciprocal: u64,
    /// A hash of the fields above that is the same in every build. Stored tables depend on it.
    pub(crate) id: u64,
}

impl Limit {
    pub(crate) const WORDS: usize = 4;

    /// A burst of 0 denies everything. An empty bucket must refill within ten years.
    ///
    /// A rate of over about two million tokens per period, in lowest terms, may run up to two
    /// parts in a million slow, and never fast.
    pub fn new(rate: Rate, burst: u32) -> Result<Self, Error> {
        if u128::from(burst) * rate.period_ms > rate.tokens.saturating_mul(MAX_REFILL_MS.into()) {
            let message = format!(
                "a burst of {burst} at {rate} takes over 10 years to refill: \
                 at that rate the burst can be from 0 to {}",
                rate.tokens * u128::from(MAX_REFILL_MS) / rate.period_ms
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let (ticks_per_ms, ticks_per_token) = choose_tick(rate);
        let reciprocal = (((1 << RECIPROCAL_BITS) - 1) / ticks_per_ms) as u64;
        let mut limit = Self {
            ticks_per_token: ticks_per_token as u64,
            ticks_per_ms: ticks_per_ms as u32,
            burst,
            reciprocal,
            id: 0,
        };
        limit.id = limit.digest();
        Ok(limit)
    }

    /// A limit whose burst is [`Rate::default_burst`].
    pub fn from_rate(rate: Rate) -> Result<Self, Error> {
        Self::with_burst(rate, None)
    }

    /// A limit from a burst as a user gave it: perhaps absent, perhaps out of range.
    pub fn with_burst(rate: Rate, burst: Option<i128>) -> Result<Self, Error> {
        let burst = burst.unwrap_or(rate.default_burst().into());
        let burst = u32::try_from(burst).map_err(|_| {
            let message = format!(
                "the burst {burst} is outside the supported range, 0 to {}",
                u32::MAX
            );
            Error::new(ErrorKind::Limit, message)
        })?;
        Self::new(rate, burst)
    }

    /// The rate that is enforced.
    pub fn rate(&self) -> Rate {
        let (tokens, period_ms) = (self.ticks_per_ms.into(), self.ticks_per_token.into());
        Rate::in_lowest_terms(tokens, period_ms, self.burst.into())
    }

    /// The most tokens that a bucket holds.
    #[inline]
    pub fn burst(&self) -> u32 {
        self.burst
    }

    /// How long an empty bucket takes to fill.
    pub fn refill_time(&self) -> Duration {
        Duration::from_nanos(self.ns_for(self.burst_ticks()))
    }

    #[inline]
    pub(crate) fn burst_ticks(&self) -> u64 {
        u64::from(self.burst) * self.ticks_per_token
    }

    /// The last tick that a word can hold.
    #[inline]
    pub(crate) fn last_tick(&self) -> u64 {
        END_OF_TIME_MS * u64::from(self.ticks_per_ms) - 1
    }

    /// The tick that a clock reading falls in.
    #[inline]
    pub(crate) fn tick_at(&self, ns: u64) -> u64 {
        let per_ms = u64::from(self.ticks_per_ms);
        ns / NS_PER_MS * per_ms + ns % NS_PER_MS * per_ms / NS_PER_MS
    }

    /// Rounded up, so that waiting this long is enough.
    #[inline(always)]
    pub(crate) fn ns_for(&self, ticks: u64) -> u64 {
        let round_up = u64::from(self.ticks_per_ms) - 1;
        let ns_for_few = |ticks| self.split(ticks * NS_PER_MS + round_up).0;
        // Up to an hour or so, the product fits.
        if ticks < 1 << 43 {
            return ns_for_few(ticks);
        }
        let (ms, rest) = self.split(ticks);
        ms * NS_PER_MS + ns_for_few(rest)
    }

    /// Whole milliseconds and the ticks left over. Exact below 2⁶³, which is past the end of time.
    #[inline]
    pub(crate) fn split(&self, ticks: u64) -> (u64, u64) {
        let ms = ((u128::from(ticks + 1) * u128::from(self.reciprocal)) >> RECIPROCAL_BITS) as u64;
        (ms, ticks - ms * u64::from(self.ticks_per_ms))
    }

    #[inline]
    pub(crate) fn to_words(self) -> [u64; Self::WORDS] {
        let small_fields = u64::from(self.burst) << 32 | u64::from(self.ticks_per_ms);
        [self.ticks_per_token, small_fields, self.reciprocal, self.id]
    }

    #[inline]
    pub(crate) fn from_words([ticks_per_token, small, reciprocal, id]: [u64; Self::WORDS]) -> Self {
        let (ticks_per_ms, burst) = (small as u32, (small >> 32) as u32);
        Self {
            ticks_per_token,
            ticks_per_ms,
            burst,
            reciprocal,
            id,
        }
    }

    /// Whether these bits came from [`Limit::new`], for a limit that C has held.
    #[cfg(feature = "ffi")]
    #[inline]
    pub(crate) fn is_intact(&self) -> bool {
        self.ticks_per_token != 0 && self.id == self.digest()
    }

    #[inline]
    fn digest(&self) -> u64 {
        let [ticks_per_token, small_fields, reciprocal, _] = self.to_words();
        mix(mix(ticks_per_token ^ reciprocal) ^ small_fields)
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, burst {}", self.rate(), self.burst)
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Limit({self})")
    }
}

/// Ticks per millisecond, from 2²⁰ to 2²¹, and ticks per token.
fn choose_tick(
    Rate {
        tokens, period_ms, ..
    }: Rate,
) -> (u128, u128) {
    let most = 1 << TICK_BITS;
    if tokens <= most {
        let scale = most / tokens;
        return (tokens * scale, period_ms * scale);
    }
    // No tick fits this rate exactly. Both roundings make it slower.
    let ticks_per_ms = most * period_ms / tokens * tokens / period_ms;
    (ticks_per_ms, (ticks_per_ms * period_ms).div_ceil(tokens))
}
