//! Random limits, actions and times, from the whole supported range and thick at its edges.

use std::time::Duration;

use fastrand::Rng;
use spile::{Action, Limit, MAX_TIME_NS, Rate};

pub const YEAR_NS: u64 = 365 * 86_400 * 1_000_000_000;

pub struct Draw {
    pub rng: Rng,
    /// Times are multiples of this.
    grain_ns: u64,
}

impl Draw {
    /// Even seeds keep to whole milliseconds, where no answer may be rounded.
    pub fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            grain_ns: if seed.is_multiple_of(2) { 1_000_000 } else { 1 },
        }
    }

    /// From 0 to `most`, with each order of magnitude as likely as any other.
    pub fn up_to(&mut self, most: u64) -> u64 {
        let shift = self.rng.u32(0..=most.checked_ilog2().unwrap_or(0));
        self.rng.u64(0..=most >> shift)
    }

    /// Tokens, and the nanoseconds that they take.
    pub fn fraction(&mut self) -> (u64, u64) {
        const SECOND: u64 = 1_000_000_000;
        let edges = [
            (1, YEAR_NS),
            (2 * SECOND, SECOND),
            (2 * SECOND - 1, SECOND),
            (1 << 21, 1001 * SECOND),
            ((1 << 21) + 1, SECOND),
            ((1 << 20) + 1, 1_000_000),
            ((1 << 30) + 1, 1_024_000_000),
        ];
        loop {
            let (tokens, period_ns) = match self.rng.u8(0..8) {
                0 => self.rng.choice(edges).unwrap(),
                1..4 => (self.up_to(10_000), self.up_to(86_400) * SECOND),
                _ => (self.up_to(u64::MAX), self.up_to(u64::MAX)),
            };
            let (tokens_wide, period_wide) = (u128::from(tokens), u128::from(period_ns));
            let is_supported = tokens > 0
                && tokens_wide <= 2 * period_wide
                && period_wide <= tokens_wide * u128::from(YEAR_NS);
            if is_supported {
                return (tokens, period_ns);
            }
        }
    }

    pub fn limit(&mut self) -> Limit {
        let (tokens, period_ns) = self.fraction();
        let most = most_burst(tokens, period_ns);
        let burst = match self.rng.u8(0..16) {
            0 => 0,
            1 | 2 => most,
            3..8 => self.rng.u32(1..=10),
            _ => self.up_to(most.into()) as u32,
        };
        Limit::new(rate(tokens, period_ns), burst).unwrap()
    }

    pub fn cost(&mut self, limit: &Limit) -> u64 {
        let burst = u64::from(limit.burst());
        match self.rng.u8(0..16) {
            0 => 0,
            1 => burst,
            2 => burst + 1,
            3 => self.rng.choice([u64::MAX, 1 << 63, 1 << 32]).unwrap(),
            4..8 => 1,
            8..12 => self.rng.u64(0..=burst),
            _ => self.up_to(burst),
        }
    }

    /// A check or a reservation.
    pub fn demand(&mut self, limit: &Limit) -> Action {
        let cost = self.cost(limit);
        let max_wait_ns = match self.rng.u8(0..8) {
            0 => u64::MAX,
            1 | 2 => self.up_to(refill_ns(limit)),
            _ => return Action::Check { cost },
        };
        Action::Reserve { cost, max_wait_ns }
    }

    pub fn action(&mut self, limit: &Limit) -> Action {
        let tokens = self.cost(limit);
        match self.rng.u8(0..16) {
            0 => Action::Reset,
            1 | 2 => Action::Refund { tokens },
            3 => Action::Charge { tokens },
            4 | 5 => Action::TakeUpTo { tokens },
            6 | 7 => Action::Peek { cost: tokens },
            _ => self.demand(limit),
        }
    }

    pub fn first_time(&mut self) -> u64 {
        let ns = match self.rng.u8(0..4) {
            0 => 0,
            1 => MAX_TIME_NS - self.up_to(MAX_TIME_NS),
            _ => self.up_to(MAX_TIME_NS),
        };
        ns - ns % self.grain_ns
    }

    /// Mostly a little after `now_ns`, by the standards of `limit`. Now and then it is earlier.
    pub fn next_time(&mut self, now_ns: u64, limit: &Limit) -> u64 {
        let ns = match self.rng.u8(0..32) {
            0 => now_ns - self.up_to(now_ns),
            1 => now_ns + self.up_to(MAX_TIME_NS),
            2..12 => now_ns,
            12..20 => now_ns + self.rng.u64(0..=refill_ns(limit) / 2),
            _ => now_ns + self.up_to(refill_ns(limit) + self.grain_ns),
        };
        let ns = ns.min(MAX_TIME_NS);
        ns - ns % self.grain_ns
    }
}

pub fn rate(tokens: u64, period_ns: u64) -> Rate {
    Rate::new(tokens, Duration::from_nanos(period_ns)).unwrap()
}

/// What refills in ten years.
pub fn most_burst(tokens: u64, period_ns: u64) -> u32 {
    let most = u128::from(tokens) * u128::from(10 * YEAR_NS) / u128::from(period_ns);
    most.try_into().unwrap_or(u32::MAX)
}

fn refill_ns(limit: &Limit) -> u64 {
    limit.refill_time().as_nanos() as u64
}
