//! The token bucket in exact fractions, and how far an answer may be from it.

use num_rational::BigRational;
use num_traits::{ToPrimitive, Zero};
use spile::{Action, Decision, Limit};

pub type Exact = BigRational;

/// On the manual clock, which starts a millisecond into the 2⁴² that a table can count.
pub const END_OF_TIME_NS: u64 = ((1 << 42) - 1) * 1_000_000;

pub fn exact(number: impl Into<u128>) -> Exact {
    Exact::from_integer(number.into().into())
}

/// The tokens a nanosecond that `limit` says it enforces. `edges` ties that to what was asked for.
pub fn per_ns(limit: &Limit) -> Exact {
    let spelling = limit.rate().to_string();
    let (tokens, period) = spelling.split_once('/').unwrap();
    let (count, unit) = period.split_at(period.find(char::is_alphabetic).unwrap());
    let unit_ms: u64 = match unit {
        "ms" => 1,
        "s" => 1000,
        "min" => 60_000,
        "h" => 3_600_000,
        "day" => 86_400_000,
        other => panic!("unknown unit {other}"),
    };
    let number = |text: &str| exact(text.parse::<u128>().unwrap());
    let count = if count.is_empty() { "1" } else { count };
    number(tokens) / (number(count) * exact(unit_ms * 1_000_000))
}

/// A bucket that checks each answer, and then follows it.
///
/// While every time is a whole millisecond, answers must be equal to its own. Otherwise they may be
/// a nanosecond of refill off, however many came before.
#[derive(Clone, Debug)]
pub struct Ideal {
    limit: Limit,
    per_ns: Exact,
    spent: Exact,
    now_ns: u64,
    is_rounded: bool,
    /// Tokens of rounding that came from earlier limits.
    inherited: Exact,
}

impl Ideal {
    pub fn new(limit: Limit) -> Self {
        Self {
            limit,
            per_ns: per_ns(&limit),
            spent: Exact::zero(),
            now_ns: 0,
            is_rounded: false,
            inherited: Exact::zero(),
        }
    }

    pub fn limit(&self) -> Limit {
        self.limit
    }

    pub fn set_time(&mut self, now_ns: u64) {
        if now_ns > self.now_ns {
            self.give_back(exact(now_ns - self.now_ns) * &self.per_ns);
            self.now_ns = now_ns;
        }
        self.is_rounded |= !now_ns.is_multiple_of(1_000_000);
    }

    pub fn set_limit(&mut self, limit: Limit) {
        if limit != self.limit {
            self.inherited = self.slack();
            (self.limit, self.per_ns) = (limit, per_ns(&limit));
            self.inherited += &self.per_ns;
            self.spent = self.spent.clone().min(self.burst());
        }
    }

    /// Checks `decision` as the answer to `action`, and does what it says was done.
    pub fn follow(&mut self, action: Action, decision: Decision) -> Result<(), String> {
        let taken = match action {
            Action::Check { cost } => self.reserve(cost, 0, decision)?,
            Action::Reserve { cost, max_wait_ns } => self.reserve(cost, max_wait_ns, decision)?,
            Action::Peek { cost } => self.reserve(cost, 0, decision).map(|_| 0)?,
            Action::TakeUpTo { tokens } => {
                let (least, most) = self.remaining();
                let is_right = (least.min(tokens)..=most.min(tokens)).contains(&decision.taken());
                self.require(is_right, "taken")?;
                decision.taken()
            }
            Action::Charge { tokens } => self
                .require(decision.allowed(), "allowed")
                .map(|()| tokens)?,
            Action::Refund { tokens } => {
                self.give_back(exact(tokens));
                0
            }
            Action::Reset => {
                (self.spent, self.inherited) = (Exact::zero(), Exact::zero());
                0
            }
            Action::Undo { .. } => unreachable!("no walk draws one"),
        };
        self.require(decision.taken() == taken, "taken")?;
        self.spent += exact(taken);
        if self.spent >= self.most_debt() {
            (self.spent, self.is_rounded) = (self.most_debt(), true);
        }
        let (least, most) = self.remaining();
        let remaining = decision.remaining().into();
        self.require((least..=most).contains(&remaining), "remaining")?;
        self.require(
            self.refills_in(&self.spent, decision.reset_after().as_nanos()),
            "reset_after",
        )
    }

    /// Says how many tokens the decision should have taken.
    fn reserve(&self, cost: u64, max_wait_ns: u64, decision: Decision) -> Result<u64, String> {
        let Some(wait) = decision.retry_after() else {
            let is_hopeless = cost > self.limit.burst().into() && !decision.allowed();
            return self.require(is_hopeless, "never").map(|()| 0);
        };
        self.require(cost <= self.limit.burst().into(), "never")?;
        let needed = &self.spent + exact(cost);
        let lacking = (&needed - self.burst()).max(Exact::zero());
        self.require(self.refills_in(&lacking, wait.as_nanos()), "retry_after")?;

        let affordable = (self.burst() + exact(max_wait_ns) * &self.per_ns).min(self.most_debt());
        if decision.allowed() {
            self.require(needed <= affordable + self.slack(), "the grant")?;
            Ok(cost)
        } else {
            self.require(needed > affordable - self.slack(), "the denial")?;
            Ok(0)
        }
    }

    fn give_back(&mut self, tokens: Exact) {
        self.spent -= tokens;
        if &self.spent + self.slack() < Exact::zero() {
            self.inherited = Exact::zero();
        }
        self.spent = self.spent.clone().max(Exact::zero());
    }

    fn burst(&self) -> Exact {
        exact(self.limit.burst())
    }

    fn most_debt(&self) -> Exact {
        exact(END_OF_TIME_NS - self.now_ns) * &self.per_ns
    }

    fn slack(&self) -> Exact {
        match self.is_rounded {
            true => &self.inherited + &self.per_ns,
            false => self.inherited.clone(),
        }
    }

    /// The least and the most that it may be.
    fn remaining(&self) -> (u64, u64) {
        let whole = |tokens: Exact| tokens.min(self.burst()).floor().to_u64().unwrap_or(0);
        let tokens = self.burst() - &self.spent;
        (whole(&tokens - self.slack()), whole(tokens + self.slack()))
    }

    /// Whether `ns` is the time that `tokens` take, rounded up.
    fn refills_in(&self, tokens: &Exact, ns: u128) -> bool {
        let excess = exact(ns) * &self.per_ns - tokens;
        excess >= -self.slack() && excess < &self.per_ns + self.slack()
    }

    fn require(&self, holds: bool, what: &str) -> Result<(), String> {
        let Self {
            limit,
            spent,
            now_ns,
            ..
        } = self;
        let complaint = || format!("{what} is wrong: {spent} spent of {limit} at {now_ns} ns");
        holds.then_some(()).ok_or_else(complaint)
    }
}
