//! `spile check`, `peek` and `reset`: one client's buckets in a live store.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::Args;
use serde_json::{Value, json};
use spile::http::{ClientBucket, Policy};
use spile::log::unescape;
use spile::{Access, Builder, Decision, Limit, Limiter, MAX_KEY_LEN};

use crate::limit::{LimitArguments, Limits, RateArguments};
use crate::text::Align::{Left, Right};
use crate::text::{Table, count, count_of, dry_run_mark, duration, paragraphs, print, print_json};
use crate::{Result, store};

pub enum Answer {
    Allowed,
    Limited,
}

#[derive(Args)]
struct CommonArguments {
    /// A table file or a Redis URL; with --policy, instead of the policy's own
    #[arg(long)]
    store: Option<String>,
    /// The limiter's name, which for an nginx zone is the zone's
    #[arg(long)]
    name: Option<String>,
    /// Read \xHH in KEY as a byte, for a key that cannot be typed
    #[arg(long)]
    escaped: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct CheckArguments {
    /// Whose bucket
    key: OsString,
    #[command(flatten)]
    rate: RateArguments,
    /// How many tokens to take
    #[arg(long, value_name = "N", default_value_t = 1)]
    cost: u64,
    #[command(flatten)]
    common: CommonArguments,
    /// The capacity of a table file that has to be created [default: 1000000]
    #[arg(long, value_name = "N")]
    capacity: Option<u64>,
    /// The group to share a new table file with
    #[arg(long)]
    group: Option<String>,
}

#[derive(Args)]
pub struct Arguments {
    /// The key; with --policy, what you know of the client: an address, a key's value, user=NAME,
    /// header:NAME=VALUE or global
    #[arg(value_name = "KEY", required = true)]
    keys: Vec<OsString>,
    #[command(flatten)]
    limits: LimitArguments,
    #[command(flatten)]
    common: CommonArguments,
}

#[derive(Args)]
pub struct PeekArguments {
    #[command(flatten)]
    client: Arguments,
    /// How many tokens to ask about
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "policy")]
    cost: u64,
}

pub fn check(arguments: &CheckArguments) -> Result<Answer> {
    let CheckArguments {
        key, cost, common, ..
    } = arguments;
    let (key, limit) = (common.key(key)?, arguments.rate.limit()?);
    let mut builder = common.builder(limit, Access::Create)?;
    if let Some(capacity) = arguments.capacity {
        builder = builder.capacity(capacity);
    }
    if let Some(group) = &arguments.group {
        builder = builder.group(group);
    }
    let limiter = builder.build()?;
    let decision = store::undegraded(&limiter, limiter.check(key, *cost))?;
    common.print(
        &to_json(limit, decision),
        &(describe(limit, decision) + "\n"),
    )?;
    Ok(answer(decision.allowed()))
}

pub fn peek(PeekArguments { client, cost }: &PeekArguments) -> Result<Answer> {
    let allowed = match client.limits.limits()? {
        Limits::One(limit) => {
            let (limiter, key) = client.open_one(limit, Access::Look)?;
            let decision = store::undegraded(&limiter, limiter.peek(key, *cost))?;
            let text = format!("{}\n{}", describe(limit, decision), hint_if_full(decision));
            client.common.print(&to_json(limit, decision), &text)?;
            decision.allowed()
        }
        Limits::Policy(path) => {
            let (_, buckets) = client.open_policy(path, Access::Look)?;
            let allowed = buckets
                .iter()
                .all(|found| found.decision.allowed() || found.dry_run);
            let verdict = if allowed { "allowed" } else { "limited" };
            let json = json!({"allowed": allowed, "buckets": buckets_to_json(&buckets)});
            client.common.print(
                &json,
                &describe_buckets(verdict, "short of tokens", &buckets),
            )?;
            allowed
        }
    };
    Ok(answer(allowed))
}

/// Prints the buckets as they were, so that a wrong key or limit does not pass for a success.
pub fn reset(client: &Arguments) -> Result<()> {
    match client.limits.limits()? {
        Limits::One(limit) => {
            let (limiter, key) = client.open_one(limit, Access::Existing)?;
            let before = store::undegraded(&limiter, limiter.peek(&key, 1))?;
            store::undegraded(&limiter, limiter.reset(key))?;
            let text = format!(
                "reset: it had {}\n{}",
                tokens(limit, before),
                hint_if_full(before)
            );
            client
                .common
                .print(&json!({"before": to_json(limit, before)}), &text)
        }
        Limits::Policy(path) => {
            let (policy, buckets) = client.open_policy(path, Access::Existing)?;
            for found in &buckets {
                store::undegraded(policy.limiter(), policy.reset(&found.bucket))?;
            }
            let text = describe_buckets("reset", "filled, from this state", &buckets);
            client
                .common
                .print(&json!({"before": buckets_to_json(&buckets)}), &text)
        }
    }
}

/// One of a client's buckets under a policy, and a peek at it.
struct Found {
    bucket: ClientBucket,
    dry_run: bool,
    decision: Decision,
}

impl Arguments {
    fn open_one(&self, limit: Limit, access: Access) -> Result<(Limiter, Cow<'_, [u8]>)> {
        let [key] = self.keys.as_slice() else {
            return Err(
                "give one KEY, in quotes if it has spaces; several go with --policy".into(),
            );
        };
        Ok((
            self.common.builder(limit, access)?.build()?,
            self.common.key(key)?,
        ))
    }

    fn open_policy(&self, path: &Path, access: Access) -> Result<(Policy, Vec<Found>)> {
        if self.common.name.is_some() {
            return Err("--name does not go with --policy, whose file gives the name".into());
        }
        let fact = |key| {
            let text = String::from_utf8(self.common.key(key)?.into_owned());
            Ok(text.map_err(|_| "with --policy, a KEY must be UTF-8")?)
        };
        let facts: Vec<String> = self.keys.iter().map(fact).collect::<Result<_>>()?;
        let policy = store::open_policy(path, self.common.store.as_deref(), access)?;
        let enforced: HashSet<String> = policy.with_rules(|rules| {
            let enforced = rules
                .rules
                .iter()
                .filter(|rule| rules.enabled && !rule.dry_run);
            enforced.map(|rule| rule.name.clone()).collect()
        });
        let look = |bucket: ClientBucket| {
            let decision = store::undegraded(policy.limiter(), policy.peek(&bucket))?;
            Ok(Found {
                dry_run: !enforced.contains(&bucket.rule),
                bucket,
                decision,
            })
        };
        let buckets = policy
            .buckets(&facts)?
            .into_iter()
            .map(look)
            .collect::<Result<_>>()?;
        Ok((policy, buckets))
    }
}

impl CommonArguments {
    fn builder(&self, limit: Limit, access: Access) -> Result<Builder> {
        let store = self
            .store
            .as_ref()
            .ok_or("give --store: a table file or a Redis URL")?;
        Ok(store::builder(store, limit, access)?.name(self.name.clone().unwrap_or_default()))
    }

    fn key<'a>(&self, typed: &'a OsString) -> Result<Cow<'a, [u8]>> {
        let key = if self.escaped {
            unescape(typed.as_bytes())
        } else {
            typed.as_bytes().into()
        };
        if key.len() > MAX_KEY_LEN {
            return Err(format!("a key is at most {MAX_KEY_LEN} bytes, not {}", key.len()).into());
        }
        Ok(key)
    }

    fn print(&self, json: &Value, text: &str) -> Result<()> {
        if self.json {
            print_json(json)
        } else {
            print(text)
        }
        .map(drop)
    }
}

fn answer(allowed: bool) -> Answer {
    if allowed {
        Answer::Allowed
    } else {
        Answer::Limited
    }
}

fn is_full(decision: Decision) -> bool {
    decision.reset_after().is_zero()
}

fn hint_if_full(decision: Decision) -> &'static str {
    if !is_full(decision) {
        return "";
    }
    "If you expected fewer: a bucket is found only by its own key, --name, --rate and --burst.\n"
}

fn tokens(limit: Limit, decision: Decision) -> String {
    let remaining = count(decision.remaining().into());
    format!("{remaining} of {}", count_of(limit.burst().into(), "token"))
}

fn describe(limit: Limit, decision: Decision) -> String {
    let tokens = tokens(limit, decision);
    let state = match decision.retry_after() {
        _ if decision.allowed() => format!("allowed: {tokens} left"),
        Some(wait) => format!("limited: {tokens} left, retry in {}", duration(wait)),
        None => format!("limited: {tokens} left, and the cost is more than the burst"),
    };
    if is_full(decision) {
        state
    } else {
        format!("{state}, full in {}", duration(decision.reset_after()))
    }
}

/// A policy can have thousands of rules, so full buckets are only counted.
fn describe_buckets(outcome: &str, state_of_listed: &str, buckets: &[Found]) -> String {
    let mut table = Table::new(&[
        ("RULE", Left),
        ("KEY", Left),
        ("LIMIT", Left),
        ("TOKENS", Right),
        ("RETRY IN", Right),
        ("FULL IN", Right),
    ]);
    let is_listed = |found: &&Found| !is_full(found.decision) || !found.decision.allowed();
    let listed: Vec<&Found> = buckets.iter().filter(is_listed).collect();
    for Found {
        bucket,
        dry_run,
        decision,
    } in &listed
    {
        let plan = bucket.plan.as_ref().map(|plan| format!(" (plan {plan})"));
        table.row([
            bucket.rule.clone() + &plan.unwrap_or_default() + dry_run_mark(*dry_run),
            bucket.key.to_string(),
            bucket.limit.to_string(),
            count(decision.remaining().into()),
            match decision.retry_after() {
                _ if decision.allowed() => "-".into(),
                wait => wait.map_or("never".into(), duration),
            },
            duration(decision.reset_after()),
        ]);
    }
    let all = count_of(buckets.len() as u64, "bucket");
    let summary = format!("{outcome}: {} of {all} {state_of_listed}\n", listed.len());
    paragraphs([summary, table.render()])
}

/// Times are in seconds, and a `retry_after` of null is never.
fn to_json(limit: Limit, decision: Decision) -> Value {
    json!({
        "allowed": decision.allowed(),
        "remaining": decision.remaining(),
        "retry_after": decision.retry_after().map(|wait| wait.as_secs_f64()),
        "reset_after": decision.reset_after().as_secs_f64(),
        "rate": limit.rate().to_string(),
        "burst": limit.burst(),
    })
}

fn buckets_to_json(buckets: &[Found]) -> Value {
    let one = |Found {
                   bucket,
                   dry_run,
                   decision,
               }: &Found| {
        let mut json = to_json(bucket.limit, *decision);
        json["rule"] = json!(bucket.rule);
        json["plan"] = json!(bucket.plan);
        json["key"] = json!(bucket.key.to_string());
        json["dry_run"] = json!(dry_run);
        json
    };
    buckets.iter().map(one).collect()
}
