//! A replay under a policy, on a table of its own.

use std::path::{Path, PathBuf};

use ahash::{HashMap, HashSet};
use spile::address::AddressKey;
use spile::http::{Options, Policy, RuleResult, Rules};
use spile::log::Client;
use spile::metrics::ClientLabel;
use spile::{Clock, WhenFull};

use super::logged::{Fields, with_request};
use super::recording::{Recording, with_enough_capacity};
use super::report::{LimitedClient, PolicyReport, Report, RuleCounts, most_limited};
use crate::Result;
use crate::text::count_of;

pub fn replay(logs: &[PathBuf], path: &Path, top: usize) -> Result<Report> {
    let rules = Rules::load(path)?;
    let mut fields = Fields::needed_by(&rules);
    let mut peers = HashSet::default();
    let mut without_address = 0;
    let recording = Recording::read(logs, |entry, record| {
        match entry.client {
            Client::Address(address) => {
                _ = peers.insert(AddressKey::new(address, rules.ipv6_prefix))
            }
            Client::Name(_) => without_address += 1,
        }
        fields.encode(&entry.details(), record);
    })?;

    let buckets = peers.len() as u64;
    drop(peers);
    let tally = with_enough_capacity(buckets, |capacity| {
        let options = Options {
            store: Some("memory".into()),
            clock: Some(Clock::Manual),
            capacity: Some(capacity),
            // A denial for want of room would go unnoticed, unlike an eviction.
            when_full: Some(WhenFull::Evict),
            enabled: Some(true),
            ..Options::default()
        };
        let policy = options.load(path)?;
        let mut tally = policy.with_rules(Tally::new);
        let is_exact = recording.play(policy.limiter(), |record| tally.decide(&policy, record))?;
        tally
            .warnings
            .extend(std::iter::from_fn(|| policy.take_warning()));
        Ok(is_exact.then_some(tally))
    })?;

    let missing_keys = fields.missing_keys(&rules);
    let mut report = tally.into_report(recording, top, &missing_keys);
    report.notes.extend(fields.notes(&rules, &missing_keys));
    if without_address > 0 {
        let requests = count_of(without_address, "request");
        report.notes.push(format!(
            "the client of {requests} is logged by name, not by address"
        ));
    }
    if !rules.enabled {
        report
            .notes
            .push("the policy is not enabled, and was replayed as if it were".into());
    }
    Ok(report)
}

#[derive(Default)]
struct Tally {
    /// One for each name, since rules of one name share buckets.
    rules: Vec<RuleCounts>,
    /// For each of the policy's rules, its place in `rules`.
    places: Vec<usize>,
    /// The places of the rules that the request in hand has met.
    met: Vec<usize>,
    clients: HashSet<Option<AddressKey>>,
    /// By the label's identity, the rule's place and whether it is a dry run.
    denials: HashMap<(u64, usize, bool), (Box<str>, u64)>,
    warnings: Vec<String>,
}

impl Tally {
    fn new(rules: &Rules) -> Self {
        let mut tally = Self::default();
        let mut places = HashMap::default();
        for rule in &rules.rules {
            let place = *places.entry(&rule.name).or_insert(tally.rules.len());
            if place == tally.rules.len() {
                tally.rules.push(RuleCounts {
                    name: rule.name.clone(),
                    ..RuleCounts::default()
                });
            }
            tally.places.push(place);
        }
        let is_enabled = |index: &usize| !rules.rules[*index].limits.is_empty();
        for index in (0..rules.rules.len()).filter(is_enabled) {
            tally.rules[tally.places[index]].is_enabled = true;
        }
        tally
    }

    fn decide(&mut self, policy: &Policy, record: &[u8]) {
        self.met.clear();
        let verdict = with_request(record, |request| {
            policy.decide_and_observe(request, |result| self.observe(result))
        });
        for &place in &self.met {
            self.rules[place].requests += 1;
            self.rules[place].allowed += u64::from(verdict.allowed());
        }
        self.clients.insert(verdict.address());
    }

    fn observe(&mut self, result: RuleResult<'_>) {
        let place = self.places[result.index];
        if !self.met.contains(&place) {
            self.met.push(place);
        }
        if result.denied {
            let (counts, dry_run) = (&mut self.rules[place], result.rule().dry_run);
            *if dry_run {
                &mut counts.dry_run
            } else {
                &mut counts.limited
            } += 1;
            let mut label = ClientLabel::default();
            result.write_client(&mut label);
            let entry = self.denials.entry((label.identity(), place, dry_run));
            entry.or_insert_with(|| (label.as_str().into(), 0)).1 += 1;
        }
    }

    fn into_report(mut self, recording: Recording, top: usize, missing_keys: &[String]) -> Report {
        let limited = self.rules.iter().map(|rule| rule.limited).sum();
        let mut report = Report::new(recording, limited, self.clients.len() as u64);
        let enforced = self.denials.keys().filter(|(.., dry_run)| !dry_run);
        report.limited_clients =
            HashSet::from_iter(enforced.map(|(client, ..)| client)).len() as u64;
        let clients = self
            .denials
            .into_iter()
            .map(|((_, place, dry_run), (client, limited))| LimitedClient {
                client: client.into(),
                rule: Some(self.rules[place].name.clone()),
                dry_run,
                requests: None,
                limited,
            });
        report.top = most_limited(clients, top);
        self.rules.retain(|rule| rule.is_enabled);
        report.policy = Some(PolicyReport {
            dry_run: self.rules.iter().map(|rule| rule.dry_run).sum(),
            rules: self.rules,
            missing_keys: missing_keys.into(),
        });
        report.notes.extend(self.warnings);
        report
    }
}
