//! Requests as calls of `buckets.lua`, and its replies.

use std::collections::HashMap;

use redis::{Cmd, Value};

use crate::limit::{END_OF_TIME_MS, NS_PER_MS};
use crate::store::request::{Change, Found, MANUAL_CLOCK_GRACE, Update};
use crate::store::{BucketKey, Reply, Request};
use crate::{Action, Limit, MAX_TIME_NS};

const SOURCE: &str = include_str!("buckets.lua");
/// Goes in every key. Change it with the stored value or the digest: hosts of two versions then
/// keep a bucket each, where misreading one another's would leave the client with no limit at all.
const FORMAT_VERSION: &str = "v1:";

/// Numbered as in the script.
#[derive(Clone, Copy)]
enum Kind {
    Read,
    Take,
    TakeUpTo,
    Charge,
    GiveBack,
    Forget,
    Reset,
}

/// How a call names the script. A server that lacks it says so without running anything.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum By {
    Hash,
    Source,
}

pub(super) struct Script {
    hash: String,
    prefix: String,
}

impl Script {
    pub(super) fn new(prefix: String) -> Self {
        Self {
            hash: redis::Script::new(SOURCE).get_hash().into(),
            prefix: prefix + FORMAT_VERSION,
        }
    }

    pub(super) fn key(&self, key: &BucketKey) -> Vec<u8> {
        let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
        let digits = key
            .iter()
            .flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]);
        self.prefix.bytes().chain(digits).collect()
    }

    /// Commands that change nothing, and fail if the script would: on a replica, a server that is
    /// full or paused, or for a user who lacks a permission.
    pub(super) fn rehearsal(&self) -> Vec<Cmd> {
        let keys = [self.key(&[0; 16]), self.key(&[1; 16])];
        let nothing = "return 0";
        vec![
            redis::cmd("TIME"),
            redis::cmd("MGET").arg(&keys).take(),
            redis::cmd("SET")
                .arg(&keys[0])
                .arg(&["", "XX", "PX", "1"])
                .take(),
            redis::cmd("EVAL").arg(nothing).arg(0).take(),
            redis::cmd("EVALSHA")
                .arg(redis::Script::new(nothing).get_hash())
                .arg(0)
                .take(),
        ]
    }

    pub(super) fn call<'a>(&self, requests: impl IntoIterator<Item = &'a Request>, by: By) -> Cmd {
        let mut keys = Vec::new();
        let mut positions = HashMap::<_, _, ahash::RandomState>::default();
        let mut input = Vec::with_capacity(128);
        for request in requests {
            input.push(request.updates.len() as u8);
            input.push(request.manual_time_ns.is_some().into());
            if let Some(ns) = request.manual_time_ns {
                let grace_ms = MANUAL_CLOCK_GRACE.as_millis() as u64;
                let numbers = [grace_ms, ns / NS_PER_MS, ns % NS_PER_MS];
                push_numbers(&mut input, numbers.map(|number| number as f64));
            }
            for update in &request.updates {
                let position: u16 = *positions.entry(update.key).or_insert_with(|| {
                    keys.push(self.key(&update.key));
                    keys.len() as u16
                });
                input.extend(position.to_le_bytes());
                push_update(&mut input, update);
            }
        }
        let mut call = Cmd::with_capacity(keys.len() + 4, keys.len() * 64 + input.len() + 64);
        match by {
            By::Hash => call.arg("EVALSHA").arg(&self.hash),
            By::Source => call.arg("EVAL").arg(SOURCE),
        };
        call.arg(keys.len()).arg(keys).arg(input);
        call
    }
}

fn push_update(input: &mut Vec<u8>, update: &Update) {
    let limit = &update.limit;
    let ticks = |tokens: u64| tokens.saturating_mul(limit.ticks_per_token);
    let take = |cost: u64, max_wait_ns: u64| {
        if cost > limit.burst().into() {
            return (Kind::Take, 0, 1, 0);
        }
        let max_wait = limit.tick_at(max_wait_ns.min(END_OF_TIME_MS * NS_PER_MS));
        (Kind::Take, 0, ticks(cost), limit.burst_ticks() + max_wait)
    };
    let undo = |tokens: u64, since: u64| {
        let refilled_at = since.saturating_add(ticks(tokens));
        (Kind::GiveBack, 0, ticks(tokens), refilled_at)
    };
    let (kind, tokens, span, bound) = match update.change {
        Change::Act(Action::Peek { .. }) => (Kind::Read, 0, 0, 0),
        Change::Act(Action::Check { cost }) => take(cost, 0),
        Change::Act(Action::Reserve { cost, max_wait_ns }) => take(cost, max_wait_ns),
        Change::Act(Action::TakeUpTo { tokens }) => (
            Kind::TakeUpTo,
            tokens.min(limit.burst().into()),
            ticks(1),
            limit.burst_ticks(),
        ),
        Change::Act(Action::Charge { tokens }) => (Kind::Charge, 0, ticks(tokens), 0),
        Change::Act(Action::Refund { tokens }) => (Kind::GiveBack, 0, ticks(tokens), u64::MAX),
        Change::Act(Action::Reset) => (Kind::Reset, 0, limit.burst_ticks(), 0),
        Change::Act(Action::Undo { tokens, since_ns }) => {
            undo(tokens, limit.tick_at(since_ns.min(MAX_TIME_NS)))
        }
        Change::Undo { cost, since } => undo(cost, since),
        Change::Forget => (Kind::Forget, 0, 0, 0),
    };
    input.push(kind as u8);
    push_numbers(input, [limit.ticks_per_ms.into(), tokens as f64]);
    push_pairs(input, limit, [span, bound]);
    input.push(update.start.is_some().into());
    if let Some(start) = update.start {
        push_pairs(input, limit, [start.full_at, start.unless_from]);
    }
}

fn push_pairs(input: &mut Vec<u8>, limit: &Limit, pairs: [u64; 2]) {
    let per_ms = u64::from(limit.ticks_per_ms);
    for ticks in pairs {
        push_numbers(input, [(ticks / per_ms) as f64, (ticks % per_ms) as f64]);
    }
}

fn push_numbers(input: &mut Vec<u8>, numbers: impl IntoIterator<Item = f64>) {
    numbers
        .into_iter()
        .for_each(|number| input.extend(number.to_le_bytes()));
}

/// `None` if this is not what the script returns for these requests.
pub(super) fn read_reply<'a>(
    value: &Value,
    requests: impl IntoIterator<Item = &'a Request>,
) -> Option<Vec<Reply>> {
    let Value::BulkString(bytes) = value else {
        return None;
    };
    let mut numbers = bytes
        .as_chunks()
        .0
        .iter()
        .map(|&bytes| f64::from_le_bytes(bytes) as i64);
    let mut next_pair = |per_ms: u64, most: u64| {
        let whole = i128::from(numbers.next()?) * i128::from(per_ms) + i128::from(numbers.next()?);
        Some(whole.clamp(0, most.into()) as u64)
    };
    let server_ns = next_pair(NS_PER_MS, END_OF_TIME_MS * NS_PER_MS)?;
    let read = |request: &Request| {
        let now_ns = request.manual_time_ns.unwrap_or(server_ns);
        let found = request.updates.iter().map(|Update { limit, .. }| {
            Some(Found {
                full_at: next_pair(limit.ticks_per_ms.into(), limit.last_tick())?,
                now_ns,
            })
        });
        Some(Reply {
            found: found.collect::<Option<_>>()?,
        })
    };
    requests.into_iter().map(read).collect()
}
