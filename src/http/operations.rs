//! The first pure step: from a request to the buckets that it must take tokens from.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::key::Key;
use super::key_buffer::KeyBuffer;
use super::proxies::Hop;
use super::rules::{RuleLimit, Rules};
use super::subject::{Cover, Subject};
use super::verdict::Taken;
use super::warnings::Warning;
use super::{MAX_CLIENT_BYTES, MAX_OPERATIONS, Request, Source};
use crate::address::AddressKey;

/// Tokens wanted from one bucket.
#[derive(Clone, Debug)]
pub(super) struct Demand {
    pub cost: u64,
    pub rule: usize,
    pub quota: usize,
    /// Where the bucket's key is in [`Operations::keys`].
    pub key: Range<usize>,
    /// Which of the rule's limits.
    pub limit: u8,
    /// Which of the limit's keys, unless the request had none of them.
    pub choice: Option<u8>,
}

/// Everything that the store is asked about one request. It is filled in place, being large.
pub(super) struct Operations {
    pub keys: KeyBuffer,
    /// The enforced demands, which are all or nothing, and then those of dry runs, which are too.
    pub demands: ArrayVec<Demand, MAX_OPERATIONS>,
    pub enforced: usize,
    /// The route or default that the request falls under, or else the first `always` rule.
    pub rule: Option<usize>,
    /// The rule for which the request was too large to read.
    pub oversized: Option<usize>,
    pub client: Hop,
    pub address: Option<AddressKey>,
    /// [`Warning`]s, as bits.
    pub warnings: u8,
    /// The host asked for a dry run.
    all_dry: bool,
    seals: u32,
}

impl Operations {
    #[inline]
    pub fn new() -> Self {
        Self {
            keys: KeyBuffer::new(),
            demands: ArrayVec::new(),
            enforced: 0,
            rule: None,
            oversized: None,
            client: Hop::Unknown,
            address: None,
            warnings: 0,
            all_dry: false,
            seals: 0,
        }
    }

    #[inline]
    pub fn key(&self, demand: &Demand) -> &[u8] {
        &self.keys[demand.key.clone()]
    }

    /// Changes, but for one time in 2²⁸, when a reload gives the request other buckets or costs.
    #[inline]
    pub fn seal(&self) -> u32 {
        self.seals % (1 << Taken::SEAL_BITS)
    }

    pub fn fill(&mut self, rules: &Rules, request: &Request) {
        self.fill_for(rules, &Subject::of(rules, request), request);
    }

    pub fn fill_for(&mut self, rules: &Rules, subject: &Subject, request: &Request) {
        self.all_dry = request.dry_run;
        self.client = subject.client;
        self.address = subject.client.key(rules.ipv6_prefix);
        let [normalised, as_sent] = match subject.cover {
            Cover::Exempt => return,
            Cover::PathTooLong => return self.refuse_path(rules),
            Cover::Rules(routes) => routes,
        };
        let mut is_disabled = self.add_route(rules, normalised, request);
        if as_sent != normalised {
            is_disabled &= self.add_route(rules, as_sent, request);
        }
        if !is_disabled {
            for always in rules.first_always..rules.rules.len() {
                self.add_rule(rules, always, request);
            }
        }
        if subject.forwarder_is_untrusted
            && self
                .demands
                .iter()
                .any(|demand| uses_address(rules, demand))
        {
            self.warnings |= Warning::UntrustedProxy.bit();
        }
    }

    /// The path might have matched any rule, so it is refused if any is enforced.
    #[cold]
    fn refuse_path(&mut self, rules: &Rules) {
        let limiting = rules
            .rules
            .iter()
            .enumerate()
            .filter(|(_, rule)| !rule.limits.is_empty());
        if let Some((index, _)) = limiting.min_by_key(|(_, rule)| rule.dry_run) {
            self.rule = Some(index);
            self.refuse(rules, index);
        }
    }

    #[cold]
    fn refuse(&mut self, rules: &Rules, rule: usize) {
        self.warnings |= Warning::Oversized.bit();
        if self
            .oversized
            .is_none_or(|earlier| rules.rules[earlier].dry_run)
        {
            self.oversized = Some(rule);
        }
    }

    /// Says whether the route is a disabled one.
    #[inline]
    fn add_route(&mut self, rules: &Rules, route: Option<usize>, request: &Request) -> bool {
        route.is_some_and(|route| {
            self.add_rule(rules, route, request);
            rules.rules[route].limits.is_empty()
        })
    }

    #[inline]
    fn add_rule(&mut self, rules: &Rules, rule: usize, request: &Request) {
        for (position, limit) in rules.rules[rule].limits.iter().enumerate() {
            self.rule.get_or_insert(rule);
            let Some(quota) = limit.quota_for(request.plan) else {
                continue;
            };
            self.seals = self.seals.wrapping_add(rules.quotas[quota].seal);
            let start = self.keys.len();
            let choice = self.write_key(limit, rules.quotas[quota].id, request);
            let key = start..self.keys.len();
            if key.len() > MAX_CLIENT_BYTES + size_of::<u64>() {
                self.keys.truncate(start);
                self.refuse(rules, rule);
                continue;
            }
            let cost = request
                .cost
                .filter(|_| limit.takes_request_cost)
                .unwrap_or(limit.cost);
            self.add(
                rules,
                Demand {
                    cost,
                    rule,
                    quota,
                    key,
                    limit: position as u8,
                    choice,
                },
            );
        }
    }

    #[inline]
    fn write_key(&mut self, limit: &RuleLimit, quota_id: u64, request: &Request) -> Option<u8> {
        let address = self.address.as_ref();
        let read = |source: &Source, out: &mut KeyBuffer| source.read(request, address, out);
        let choice = limit
            .keys
            .iter()
            .position(|key| key.write(quota_id, &mut self.keys, read));
        if choice.is_none() {
            self.keys.extend_from_slice(&quota_id.to_le_bytes());
            self.warnings |= Warning::NoAddress.bit();
        }
        choice.map(|choice| choice as u8)
    }

    /// A request takes from a bucket once, however many of its limits lead there.
    #[inline]
    fn add(&mut self, rules: &Rules, mut demand: Demand) {
        let all_dry = self.all_dry;
        let is_dry = |demand: &Demand| all_dry || rules.rules[demand.rule].dry_run;
        let twin = self.demands.iter().position(|other| {
            let (own, others) = (&rules.quotas[demand.quota], &rules.quotas[other.quota]);
            own.id == others.id && own.limit == others.limit && self.key(other) == self.key(&demand)
        });
        if let Some(twin) = twin {
            let strength = |demand: &Demand| (!is_dry(demand), demand.cost);
            let earlier = self.demands.remove(twin);
            self.enforced -= usize::from(!is_dry(&earlier));
            if strength(&earlier) >= strength(&demand) {
                demand = earlier;
            }
        }
        let is_enforced = !is_dry(&demand);
        self.demands.push(demand);
        if is_enforced {
            let last = self.demands.len() - 1;
            if last != self.enforced {
                self.demands.swap(self.enforced, last);
            }
            self.enforced += 1;
        }
    }

    /// Whether the request is denied whatever the store would say, which leaves nothing to ask it.
    #[inline]
    pub fn is_refused(&self, rules: &Rules) -> bool {
        self.oversized.is_some_and(|rule| !self.is_dry(rules, rule))
    }

    #[inline]
    pub fn is_dry(&self, rules: &Rules, rule: usize) -> bool {
        self.all_dry || rules.rules[rule].dry_run
    }
}

impl Demand {
    pub fn limit<'a>(&self, rules: &'a Rules) -> &'a RuleLimit {
        &rules.rules[self.rule].limits[usize::from(self.limit)]
    }

    /// What identified the client, unless nothing did.
    pub fn identity<'a>(&self, rules: &'a Rules) -> Option<&'a Key> {
        self.choice
            .map(|choice| &self.limit(rules).keys[usize::from(choice)])
    }
}

fn uses_address(rules: &Rules, demand: &Demand) -> bool {
    demand
        .identity(rules)
        .is_none_or(|key| key.sources().contains(&Source::Ip))
}
