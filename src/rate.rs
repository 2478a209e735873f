//! Rates as exact fractions, and their spellings.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::{Error, ErrorKind};

const DAY_MS: u128 = 86_400_000;
pub(crate) const YEAR_MS: u128 = 365 * DAY_MS;
const MAX_PER_MS: u128 = 2_000_000;
/// Keeps every product that a limit is worked out from within 128 bits.
const MAX_TERM: u128 = 1 << 96;
const MAX_SPELLING_LEN: usize = 100;

/// Each unit's length in milliseconds, and its names. The first name is the one that is printed.
const UNITS: [(u128, &[&str]); 7] = [
    (1, &["ms", "msec", "millisecond", "milliseconds"]),
    (1000, &["s", "sec", "secs", "second", "seconds"]),
    (60_000, &["min", "m", "mins", "minute", "minutes"]),
    (3_600_000, &["h", "hr", "hrs", "hour", "hours"]),
    (DAY_MS, &["day", "d", "days"]),
    (7 * DAY_MS, &["week", "w", "weeks"]),
    (YEAR_MS, &["year", "y", "years"]),
];

/// How fast a bucket refills: from 1 token a year (of 365 days) to 2·10⁹ a second.
///
/// It is parsed from `100/s`, `2.5/s`, `30/min`, `5/15min`, `1000/day`, `10r/s` or
/// `100 per minute`, in any letter case. A bare number means per second. Decimals are exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    /// With `period_ms`, in lowest terms.
    pub(crate) tokens: u128,
    pub(crate) period_ms: u128,
    /// The count as it was written, rounded up.
    default_burst: u128,
}

impl Rate {
    /// `tokens` in each `period`.
    pub fn new(tokens: u64, period: Duration) -> Result<Self, Error> {
        let count = Fraction(tokens.into(), 1);
        Self::of(count, Fraction(period.as_nanos(), 1_000_000))
            .ok_or_else(|| out_of_range(format_args!("{tokens} per {period:?}")))
    }

    /// The simple fraction that a float stands for, so `1.0 / 60.0` is exactly one a minute.
    pub fn per_second(tokens: f64) -> Result<Self, Error> {
        Fraction::simplest(tokens)
            .and_then(|count| Self::of(count, Fraction(1000, 1)))
            .ok_or_else(|| out_of_range(format_args!("{tokens:?} a second")))
    }

    /// The burst of a limit that names none: the rate's count, rounded up. `30/min` gives 30.
    pub fn default_burst(&self) -> u64 {
        self.default_burst.try_into().unwrap_or(u64::MAX)
    }

    /// Tokens a second, to the precision of a float.
    pub fn as_per_second(&self) -> f64 {
        (self.tokens * 1000) as f64 / self.period_ms as f64
    }

    /// Skips the range check, for a rate that was derived from a checked one.
    pub(crate) fn in_lowest_terms(tokens: u128, period_ms: u128, default_burst: u128) -> Self {
        let divisor = gcd(tokens, period_ms);
        Self {
            tokens: tokens / divisor,
            period_ms: period_ms / divisor,
            default_burst,
        }
    }

    fn of(count: Fraction, period_ms: Fraction) -> Option<Self> {
        let tokens = count.0.checked_mul(period_ms.1).filter(|&n| n > 0)?;
        let period_ms = count.1.checked_mul(period_ms.0).filter(|&n| n > 0)?;
        let rate = Self::in_lowest_terms(tokens, period_ms, count.0.div_ceil(count.1));
        let supported = rate.tokens.max(rate.period_ms) < MAX_TERM
            && rate.tokens <= rate.period_ms * MAX_PER_MS
            && rate.period_ms <= rate.tokens.saturating_mul(YEAR_MS);
        supported.then_some(rate)
    }
}

impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text.len() > MAX_SPELLING_LEN {
            let message = format!(
                "a rate is at most {MAX_SPELLING_LEN} bytes, not {}",
                text.len()
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let (count, period_ms) = read_spelling(text.to_ascii_lowercase().trim()).ok_or_else(|| {
            let message = format!(
                "{text:?} is not a rate: write one like 100/s, 2.5/s, 30/min, 5/15min or 1000/day, \
                 from 1/year to 2000000000/s and in at most 28 digits"
            );
            Error::new(ErrorKind::Limit, message)
        })?;
        Self::of(count, period_ms).ok_or_else(|| out_of_range(format_args!("{text:?}")))
    }
}

/// Prints a spelling that parses to the same rate, in the shortest unit that gives a whole count.
impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            tokens, period_ms, ..
        } = *self;
        let everyday_units = &UNITS[1..5];
        if let Some((ms, names)) = everyday_units.iter().find(|(ms, _)| ms % period_ms == 0) {
            return write!(f, "{}/{}", tokens * (ms / period_ms), names[0]);
        }
        match everyday_units.iter().rfind(|(ms, _)| period_ms % ms == 0) {
            Some((ms, names)) => write!(f, "{tokens}/{}{}", period_ms / ms, names[0]),
            None => write!(f, "{tokens}/{period_ms}ms"),
        }
    }
}

fn out_of_range(rate: fmt::Arguments<'_>) -> Error {
    let message = format!("the rate {rate} is outside the supported range, 1/year to 2000000000/s");
    Error::new(ErrorKind::Limit, message)
}

/// The count and the period in milliseconds.
fn read_spelling(text: &str) -> Option<(Fraction, Fraction)> {
    let (count, period) = text
        .split_once('/')
        .or(text.split_once("per"))
        .unwrap_or((text, "s"));
    let (count, noun) = split_number(count);
    let (periods, unit) = split_number(period);
    if !["", "r", "req", "request", "requests"].contains(&noun) {
        return None;
    }
    let (unit_ms, _) = UNITS.iter().find(|(_, names)| names.contains(&unit))?;
    let periods = Fraction::decimal(if periods.is_empty() { "1" } else { periods })?;
    Some((
        Fraction::decimal(count)?,
        Fraction(periods.0.checked_mul(*unit_ms)?, periods.1),
    ))
}

fn split_number(text: &str) -> (&str, &str) {
    let text = text.trim();
    let word = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    (&text[..text.len() - word.len()], word.trim_start())
}

/// A numerator and a denominator.
#[derive(Clone, Copy)]
struct Fraction(u128, u128);

impl Fraction {
    fn decimal(text: &str) -> Option<Self> {
        let (whole, decimals) = text.split_once('.').unwrap_or((text, ""));
        let digits: u128 = format!("{whole}{decimals}").parse().ok()?;
        let scale = 10u128.checked_pow(decimals.len() as u32)?;
        (digits < MAX_TERM).then_some(Self(digits, scale))
    }

    /// The first convergent of the continued fraction that rounds to `value`.
    fn simplest(value: f64) -> Option<Self> {
        // In this range, which holds every supported rate, the scaled float is a whole number.
        const SCALE: u128 = 1 << 90;
        if !(1e-9..1e10).contains(&value) {
            return None;
        }
        let mut rest = Self((value * SCALE as f64) as u128, SCALE);
        let (mut before, mut best) = (Self(0, 1), Self(1, 0));
        while rest.1 != 0 && best.0 as f64 / best.1 as f64 != value {
            let whole = rest.0 / rest.1;
            (before, best) = (
                best,
                Self(whole * best.0 + before.0, whole * best.1 + before.1),
            );
            rest = Self(rest.1, rest.0 - whole * rest.1);
        }
        Some(best)
    }
}

fn gcd(a: u128, b: u128) -> u128 {
    if b == 0 { a } else { gcd(b, a % b) }
}
