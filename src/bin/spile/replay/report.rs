//! What a replay found, as JSON or as text.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use jiff::Timestamp;
use serde::Serialize;

use super::input::SkippedLine;
use super::recording::Recording;
use crate::text::Align::{Left, Right};
use crate::text::{Table, count, count_of, dry_run_mark, figures, paragraphs, printable};

#[derive(Serialize)]
pub struct Report {
    requests: u64,
    allowed: u64,
    limited: u64,
    clients: u64,
    skipped: u64,
    from: String,
    to: String,
    #[serde(flatten)]
    pub policy: Option<PolicyReport>,
    pub limited_clients: u64,
    pub top: Vec<LimitedClient>,
    first_skipped: Option<SkippedLine>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct PolicyReport {
    pub dry_run: u64,
    pub rules: Vec<RuleCounts>,
    pub missing_keys: Vec<String>,
}

/// A request counts in each rule that it meets, and as limited in the one that refused it.
#[derive(Default, Serialize)]
pub struct RuleCounts {
    pub name: String,
    pub requests: u64,
    pub allowed: u64,
    pub limited: u64,
    pub dry_run: u64,
    #[serde(skip)]
    pub is_enabled: bool,
}

/// Under a policy a client has a rule, and otherwise a count of requests.
#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct LimitedClient {
    pub client: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests: Option<u64>,
    pub limited: u64,
}

/// The `top` that were limited most, in memory for no more than those.
pub fn most_limited(
    clients: impl Iterator<Item = LimitedClient>,
    top: usize,
) -> Vec<LimitedClient> {
    let mut kept = BinaryHeap::new();
    for client in clients {
        kept.push((Reverse(client.limited), client));
        if kept.len() > top {
            kept.pop();
        }
    }
    kept.into_sorted_vec()
        .into_iter()
        .map(|(_, client)| client)
        .collect()
}

impl Report {
    pub fn new(recording: Recording, limited: u64, clients: u64) -> Self {
        let Recording {
            contents,
            first_ns,
            last_ns,
            ..
        } = recording;
        let time = |ns: u64| {
            Timestamp::from_nanosecond(ns.into())
                .expect("read as one")
                .to_string()
        };
        Self {
            requests: contents.requests,
            allowed: contents.requests - limited,
            limited,
            clients,
            skipped: contents.skipped,
            from: time(first_ns),
            to: time(last_ns),
            policy: None,
            limited_clients: 0,
            top: Vec::new(),
            first_skipped: contents.first_skipped,
            notes: contents.notes,
        }
    }

    pub fn to_text(&self) -> String {
        let skipped = self
            .first_skipped
            .iter()
            .map(|SkippedLine { file, line, text }| {
                let lines = count_of(self.skipped, "unreadable line");
                format!(
                    "Skipped {lines}, starting at {file}:{line}:\n  {}\n",
                    printable(text)
                )
            });
        let notes = self
            .notes
            .iter()
            .map(|note| format!("Note: {}.\n", printable(note)));
        paragraphs([
            self.totals(),
            self.rules(),
            self.top(),
            skipped.chain(notes).collect(),
        ])
    }

    fn totals(&self) -> String {
        let with_share = |name, number| Some((name, number, share(number, self.requests)));
        let dry_run = self.policy.as_ref().map_or(0, |policy| policy.dry_run);
        let rows = [
            Some((
                "requests",
                self.requests,
                format!("from {} to {}", self.from, self.to),
            )),
            with_share("allowed", self.allowed),
            with_share("limited", self.limited),
            with_share("dry run", dry_run).filter(|_| dry_run > 0),
            Some((
                "clients",
                self.clients,
                format!("{} limited", count(self.limited_clients)),
            )),
            Some(("skipped", self.skipped, String::new())),
        ];
        figures(rows.into_iter().flatten())
    }

    fn rules(&self) -> String {
        let mut table = Table::new(&[
            ("RULE", Left),
            ("REQUESTS", Right),
            ("ALLOWED", Right),
            ("LIMITED", Right),
            ("DRY RUN", Right),
        ]);
        for rule in self.policy.iter().flat_map(|policy| &policy.rules) {
            let counts = [rule.requests, rule.allowed, rule.limited, rule.dry_run].map(count);
            table.row(std::iter::once(&rule.name).chain(&counts));
        }
        table.render()
    }

    fn top(&self) -> String {
        let middle = if self.policy.is_some() {
            ("RULE", Left)
        } else {
            ("REQUESTS", Right)
        };
        let mut table = Table::new(&[("MOST LIMITED", Left), middle, ("LIMITED", Right)]);
        for LimitedClient {
            client,
            rule,
            dry_run,
            requests,
            limited,
        } in &self.top
        {
            let middle = rule.clone().or(requests.map(count)).unwrap_or_default();
            table.row([client, &(middle + dry_run_mark(*dry_run)), &count(*limited)]);
        }
        table.render()
    }
}

/// Only none is 0%, and only all is 100%.
fn share(part: u64, whole: u64) -> String {
    let percent = 100.0 * part as f64 / whole as f64;
    match part {
        0 => "0%".into(),
        _ if part == whole => "100%".into(),
        _ if percent < 0.1 => "<0.1%".into(),
        _ if percent > 99.9 => ">99.9%".into(),
        _ => format!("{percent:.1}%"),
    }
}
