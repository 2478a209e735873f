//! The figures of one or more limiters at a moment.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::board::{Board, Counter, this_second};
use crate::{Limiter, Stats};

const MOST_CLIENTS: usize = 20;
const NEARLY_FULL_PERCENT: u64 = 80;
const WARNING_SECONDS: u64 = 60;

/// Ever longer looks at a table, in groups of eight slots. The last covers the default capacity.
const LOOKS: [u64; 3] = [2048, 24_576, 262_144];
/// Finding this many buckets makes an estimate good to a few percent.
const ENOUGH_BUCKETS: u64 = 1000;

/// Counts are since the store was made, over every process that shares it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "http", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Metrics {
    /// Requests that passed. `None` without rules, since a plain check counts only denials.
    pub allowed: Option<u64>,
    /// Requests that rules refused, and the denied calls of stores that have no rules.
    pub limited: u64,
    /// Requests that a dry run would have refused.
    pub dry_run: u64,
    /// The sum of [`StoreMetrics::tracked`].
    pub tracked: u64,
    /// The sum of [`StoreMetrics::capacity`].
    pub capacity: u64,
    /// The sum of [`StoreMetrics::evicted`].
    pub evicted: u64,
    /// The sum of [`StoreMetrics::store_errors`].
    pub store_errors: u64,
    /// The sum of [`StoreMetrics::degraded`].
    pub degraded: u64,
    /// What needs an operator's attention, as sentences.
    pub warnings: Vec<String>,
    /// By name. Rules of one name in several stores are added up.
    pub rules: Vec<RuleMetrics>,
    /// The twenty most limited in the last five to ten minutes, most first.
    pub clients: Vec<ClientMetrics>,
    /// One for each table, however many of the limiters share it.
    pub stores: Vec<StoreMetrics>,
}

/// The requests of one rule.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "http", derive(serde::Serialize))]
#[non_exhaustive]
pub struct RuleMetrics {
    /// The rule's name.
    pub name: String,
    /// Those that passed.
    pub allowed: u64,
    /// Those that it refused.
    pub limited: u64,
    /// Those that it would have refused but for a dry run.
    pub dry_run: u64,
}

/// A client that was limited lately.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "http", derive(serde::Serialize))]
#[non_exhaustive]
pub struct ClientMetrics {
    /// Its address or user, or its masked key.
    pub client: String,
    /// The rule that limited it.
    pub rule: String,
    /// Whether it was only a dry run that did.
    pub dry_run: bool,
    /// How often. This is an estimate when denials or clients are many.
    pub limited: u64,
    /// Since the last denial that was sampled.
    pub seconds_ago: u64,
}

/// One table, and the remote store behind it if there is one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "http", derive(serde::Serialize))]
#[non_exhaustive]
pub struct StoreMetrics {
    /// The name of the first limiter that uses it, numbered if another store has that name.
    pub name: String,
    /// Calls that were denied, under a rule or not, dry runs included.
    pub denied: u64,
    /// Buckets that were short of tokens within the idle timeout.
    pub tracked: u64,
    /// Buckets that are short of tokens now. This is what capacity bounds.
    pub live: u64,
    /// How many buckets can be live at once.
    pub capacity: u64,
    /// Buckets that were forgotten while short of tokens, for want of room.
    pub evicted: u64,
    /// Calls to a remote store that failed.
    pub store_errors: u64,
    /// Decisions that [`OnStoreError`](crate::OnStoreError) made.
    pub degraded: u64,
}

impl Metrics {
    /// The figures of `limiters` together. So as not to hold up a server, more than about a
    /// thousand buckets in a large table are estimated from a part of it.
    pub fn of(limiters: &[&Limiter]) -> Self {
        Self::gather(limiters, estimate)
    }

    /// The same with every bucket counted, in a few milliseconds for each million of capacity.
    pub fn exact(limiters: &[&Limiter]) -> Self {
        Self::gather(limiters, Limiter::stats)
    }

    fn gather(limiters: &[&Limiter], stats_of: fn(&Limiter) -> Stats) -> Self {
        let mut metrics = Self::default();
        let mut rules = BTreeMap::new();
        for (index, limiter) in limiters.iter().enumerate() {
            let shares_table = |other: &&Limiter| other.region.identity == limiter.region.identity;
            if !limiters[..index].iter().any(shares_table) {
                let store =
                    StoreMetrics::new(metrics.unused_name(&limiter.name), stats_of(limiter));
                metrics.add_store(limiter, store, &mut rules);
            }
        }
        metrics.rules = rules.into_values().collect();
        for rule in &metrics.rules {
            add(metrics.allowed.get_or_insert(0), rule.allowed);
            add(&mut metrics.limited, rule.limited);
            add(&mut metrics.dry_run, rule.dry_run);
        }
        let most_first = |client: &ClientMetrics| Reverse(client.limited);
        metrics
            .clients
            .sort_by(|a, b| (most_first(a), a).cmp(&(most_first(b), b)));
        metrics.clients.truncate(MOST_CLIENTS);
        metrics
    }

    fn unused_name(&self, name: &str) -> String {
        let numbered = (2..).map(|number| format!("{name}#{number}"));
        let mut names = std::iter::once(name.to_owned()).chain(numbered);
        let unused = names.find(|name| self.stores.iter().all(|store| store.name != *name));
        unused.unwrap_or_default()
    }

    fn add_store(
        &mut self,
        limiter: &Limiter,
        store: StoreMetrics,
        rules: &mut BTreeMap<String, RuleMetrics>,
    ) {
        let board = limiter.region.board();
        let mut counted = board.rules.read().peekable();
        if counted.peek().is_none() {
            add(&mut self.limited, store.denied);
        }
        for (name, [allowed, limited, dry_run]) in counted {
            let entry = rules.entry(name.clone());
            let rule = entry.or_insert(RuleMetrics {
                name,
                ..RuleMetrics::default()
            });
            add(&mut rule.allowed, allowed);
            add(&mut rule.limited, limited);
            add(&mut rule.dry_run, dry_run);
        }
        add(&mut self.tracked, store.tracked);
        add(&mut self.capacity, store.capacity);
        add(&mut self.evicted, store.evicted);
        add(&mut self.store_errors, store.store_errors);
        add(&mut self.degraded, store.degraded);
        self.clients.extend(limited_clients(board));
        self.warnings.extend(store.warnings(limiter));
        self.stores.push(store);
    }
}

impl StoreMetrics {
    fn new(name: String, stats: Stats) -> Self {
        Self {
            name,
            denied: stats.limited,
            tracked: stats.tracked,
            live: stats.live,
            capacity: stats.capacity,
            evicted: stats.evicted,
            store_errors: stats.store_errors,
            degraded: stats.degraded,
        }
    }

    fn warnings(&self, limiter: &Limiter) -> Vec<String> {
        let lately = |counter| limiter.region.board().rose_within(counter, WARNING_SECONDS);
        let which = if self.name.is_empty() {
            String::new()
        } else {
            format!(" of \"{}\"", self.name)
        };
        let mut warnings = Vec::new();
        if lately(Counter::Evicted) {
            warnings.push(format!(
                "The table{which} ran out of room in the last minute, and forgot clients that were \
                 short of tokens. It needs more capacity."
            ));
        } else if self.live * 100 >= self.capacity * NEARLY_FULL_PERCENT {
            warnings.push(format!(
                "The table{which} is nearly full: {} buckets are short of tokens, and its capacity \
                 is {}.",
                self.live, self.capacity
            ));
        }
        if lately(Counter::StoreErrors) || lately(Counter::Degraded) {
            let cause = limiter
                .last_error()
                .map(|error| format!(" The last error: {error}"));
            warnings.push(format!(
                "The store{which} has been failing in the last minute, so limits may not hold \
                 across hosts.{}",
                cause.unwrap_or_default()
            ));
        }
        warnings
    }
}

/// The fuller the table, the less of it needs reading.
fn estimate(limiter: &Limiter) -> Stats {
    let groups = limiter.region.lines().len() as u64 / 2;
    let mut stats = Stats::default();
    for look in LOOKS {
        stats = limiter.stats_from(look as usize);
        if look >= groups || stats.tracked * look / groups >= ENOUGH_BUCKETS {
            break;
        }
    }
    stats
}

/// Adds up each client's tallies, of which it has one for each period.
fn limited_clients(board: &Board) -> impl Iterator<Item = ClientMetrics> {
    let now = this_second();
    let mut clients = HashMap::new();
    for tally in board.sample.read(now) {
        let Some(rule) = board.rules.name(tally.rule) else {
            continue;
        };
        let client = clients.entry(tally.tag).or_insert(ClientMetrics {
            client: tally.label,
            rule,
            dry_run: tally.dry_run,
            limited: 0,
            seconds_ago: u64::MAX,
        });
        client.limited += tally.denials;
        client.seconds_ago = client
            .seconds_ago
            .min(now.saturating_sub(tally.last_second));
    }
    clients.into_values()
}

/// A damaged table can hold any counts.
fn add(total: &mut u64, count: u64) {
    *total = total.saturating_add(count);
}
