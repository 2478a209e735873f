//! `spile replay`: the logs are read once, into time order, and then played on a manual clock.

mod by_policy;
mod by_rate;
mod input;
mod logged;
mod progress;
mod recording;
mod report;

use std::path::PathBuf;

use clap::Args;

use crate::Result;
use crate::limit::{LimitArguments, Limits};
use crate::text::{print, print_json};

#[derive(Args)]
pub struct Arguments {
    /// Common or combined logs, plain or gzipped, in any order [default: standard input]
    #[arg(value_name = "LOG")]
    logs: Vec<PathBuf>,
    #[command(flatten)]
    limits: LimitArguments,
    /// How many of the most limited clients to list
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { logs, top, .. } = arguments;
    let report = match arguments.limits.limits()? {
        Limits::One(limit) => by_rate::replay(logs, limit, *top)?,
        Limits::Policy(path) => by_policy::replay(logs, path, *top)?,
    };
    if arguments.json {
        print_json(&report)?;
    } else {
        print(&report.to_text())?;
    }
    Ok(())
}
