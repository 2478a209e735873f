//! The `spile` command.

mod client;
mod limit;
mod replay;
mod stats;
mod store;
mod text;
mod validate;

use std::process::ExitCode;

use clap::Parser;

use client::Answer;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const LIMITED_STATUS: u8 = 1;
/// As clap uses for a bad command line.
const ERROR_STATUS: u8 = 2;

/// Try limits on your logs, and look into a live rate limiter
#[derive(Parser)]
#[command(name = "spile", version)]
#[command(after_help = "Exit status: 0 done or allowed, 1 limited, 2 an error.")]
enum Command {
    /// Show what a limit or a policy would have done to the traffic in access logs
    Replay(replay::Arguments),
    /// Check a policy file, and say what each rule will do
    Validate(validate::Arguments),
    /// Show a live store's counts and its most limited clients
    Stats(stats::Arguments),
    /// Take tokens from a key's bucket; exit with 1 if they are not there
    Check(client::CheckArguments),
    /// Show a client's buckets and change nothing; exit with 1 if it is limited
    Peek(client::PeekArguments),
    /// Fill a client's buckets, which lets it back in
    Reset(client::Arguments),
}

fn main() -> ExitCode {
    run(Command::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::from(ERROR_STATUS)
    })
}

fn run(command: Command) -> Result<ExitCode> {
    let done = |()| ExitCode::SUCCESS;
    let status = |answer| match answer {
        Answer::Allowed => ExitCode::SUCCESS,
        Answer::Limited => ExitCode::from(LIMITED_STATUS),
    };
    match command {
        Command::Replay(arguments) => replay::run(&arguments).map(done),
        Command::Validate(arguments) => validate::run(&arguments).map(done),
        Command::Stats(arguments) => stats::run(&arguments).map(done),
        Command::Check(arguments) => client::check(&arguments).map(status),
        Command::Peek(arguments) => client::peek(&arguments).map(status),
        Command::Reset(arguments) => client::reset(&arguments).map(done),
    }
}
