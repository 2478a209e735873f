//! The time between a line's square brackets.

use std::ops::Range;

use jiff::Timestamp;

const NS_PER_SECOND: i64 = 1_000_000_000;

/// 1980 up to 2100. A time outside is a damaged line, and would not fit the limiter's clock.
const PLAUSIBLE_SECONDS: Range<i64> = 315_532_800..4_102_444_800;

/// Where `13:55:36` is in `10/Oct/2000:13:55:36 -0700`.
const CLOCK: Range<usize> = 12..20;
const COMMON_LENGTH: usize = 26;

/// Reads the common log format's times and ISO 8601's, both with an offset from UTC.
#[derive(Default)]
pub(super) struct TimeParser {
    last_day: Option<Day>,
}

/// Nearly every line has the date and offset of the one before, so only its clock is read.
struct Day {
    text: [u8; COMMON_LENGTH],
    midnight_ns: i64,
}

impl TimeParser {
    /// Nanoseconds since the Unix epoch.
    pub(super) fn parse(&mut self, text: &[u8]) -> Option<u64> {
        let known = self.last_day.as_ref().and_then(|day| day.time_ns(text));
        let time_ns = known.or_else(|| self.parse_in_full(text))?;
        PLAUSIBLE_SECONDS
            .contains(&(time_ns / NS_PER_SECOND))
            .then_some(time_ns.unsigned_abs())
    }

    fn parse_in_full(&mut self, text: &[u8]) -> Option<i64> {
        let is_iso = text.get(4) == Some(&b'-');
        let time = if is_iso {
            str::from_utf8(text).ok()?.parse().ok()?
        } else {
            Timestamp::strptime("%d/%b/%Y:%H:%M:%S%.f %z", text).ok()?
        };
        let time_ns = i64::try_from(time.as_nanosecond()).ok()?;
        if !is_iso {
            self.last_day = Day::of(text, time_ns);
        }
        Some(time_ns)
    }
}

impl Day {
    fn of(text: &[u8], time_ns: i64) -> Option<Self> {
        let text = text.try_into().ok()?;
        let midnight_ns = time_ns.checked_sub(since_midnight_ns(&text)?)?;
        Some(Self { text, midnight_ns })
    }

    fn time_ns(&self, text: &[u8]) -> Option<i64> {
        let text: &[u8; COMMON_LENGTH] = text.try_into().ok()?;
        if text[..CLOCK.start] != self.text[..CLOCK.start]
            || text[CLOCK.end..] != self.text[CLOCK.end..]
        {
            return None;
        }
        self.midnight_ns.checked_add(since_midnight_ns(text)?)
    }
}

fn since_midnight_ns(text: &[u8; COMMON_LENGTH]) -> Option<i64> {
    let [h, hh, b':', m, mm, b':', s, ss] = text[CLOCK] else {
        return None;
    };
    let number = |tens: u8, ones: u8, below: i64| {
        let digit = |byte: u8| byte.is_ascii_digit().then(|| i64::from(byte - b'0'));
        Some(digit(tens)? * 10 + digit(ones)?).filter(|&number| number < below)
    };
    let seconds = number(h, hh, 24)? * 3600 + number(m, mm, 60)? * 60 + number(s, ss, 60)?;
    Some(seconds * NS_PER_SECOND)
}
