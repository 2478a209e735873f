//! The options that give a command its limits.

use std::path::{Path, PathBuf};

use clap::Args;
use spile::{Limit, Rate};

use crate::Result;

#[derive(Args)]
pub struct RateArguments {
    /// How fast tokens come back: 10/s, 30/min, 5/15min, 1000/day
    #[arg(long)]
    rate: Option<Rate>,
    /// How many tokens a full bucket holds [default: the rate's count]
    #[arg(long, value_name = "N")]
    burst: Option<u32>,
}

#[derive(Args)]
pub struct LimitArguments {
    #[command(flatten)]
    rate: RateArguments,
    /// Take the limits from a policy file instead
    #[arg(long, value_name = "FILE", conflicts_with_all = ["rate", "burst"])]
    policy: Option<PathBuf>,
}

pub enum Limits<'a> {
    One(Limit),
    Policy(&'a Path),
}

impl RateArguments {
    pub fn limit(&self) -> Result<Limit> {
        let rate = self
            .rate
            .ok_or("give the limit, as in --rate 10/s --burst 20")?;
        Ok(Limit::with_burst(rate, self.burst.map(i128::from))?)
    }
}

impl LimitArguments {
    pub fn limits(&self) -> Result<Limits<'_>> {
        match &self.policy {
            Some(path) => Ok(Limits::Policy(path)),
            None if self.rate.rate.is_none() => Err("give --rate RATE or --policy FILE".into()),
            None => self.rate.limit().map(Limits::One),
        }
    }
}
