//! The commonest decision, made without gathering operations: one enforced limit, on an IPv4
//! address. It reaches the same bucket and the same verdict as the long way.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use super::loaded::Loaded;
use super::proxies::Hop;
use super::results::write_address;
use super::subject::{Cover, Subject};
use super::verdict::{Judgement, Reported};
use super::{Request, Rule, Rules, Source};
use crate::address::AddressKey;
use crate::metrics::RuleId;
use crate::{Action, Limiter, Lineage, Operation, Terms};

/// What such a decision reads about its rule, kept small so that many rules stay in the cache.
#[derive(Clone)]
pub(super) struct Shortcut {
    key_prefix: [u8; 8],
    cost: u64,
    quota: u32,
    /// The first quota with an equal lineage, so that routes with one limit read one copy of it.
    lineage: u32,
    counter: RuleId,
    seal: u32,
}

impl Shortcut {
    /// One for each rule, or `None` where its requests must go the long way.
    pub fn for_each(rules: &Rules, lineages: &[Lineage], counters: &[RuleId]) -> Vec<Option<Self>> {
        let always = &rules.rules[rules.first_always..];
        let is_alone = always.iter().all(|rule| rule.limits.is_empty());
        let mut first_with = HashMap::new();
        let shortcut = |(rule, &counter): (&Rule, &RuleId)| {
            let [limit] = &*rule.limits else { return None };
            let key = &limit.keys[0];
            let fits = is_alone
                && !rule.dry_run
                && limit.plans.is_empty()
                && key.sources() == [Source::Ip];
            let first = *first_with.entry(limit.limit).or_insert(limit.quota);
            let is_equal = lineages[first] == lineages[limit.quota];
            fits.then(|| Self {
                key_prefix: key.prefix(rules.quotas[limit.quota].id),
                cost: limit.cost,
                quota: limit.quota as u32,
                lineage: if is_equal { first } else { limit.quota } as u32,
                counter,
                seal: rules.quotas[limit.quota].seal,
            })
        };
        rules.rules.iter().zip(counters).map(shortcut).collect()
    }

    /// Decides and counts, or returns `None` having done nothing.
    #[inline(always)]
    pub fn take(
        limiter: &Limiter,
        loaded: &Loaded,
        subject: &Subject,
        request: &Request,
    ) -> Option<Judgement> {
        let (Hop::V4(address), Cover::Rules([Some(rule), as_sent])) =
            (subject.client, subject.cover)
        else {
            return None;
        };
        if as_sent != Some(rule) || subject.forwarder_is_untrusted || request.dry_run {
            return None;
        }
        let shortcut = loaded.shortcuts[rule].as_ref()?;
        // The hash reads across the two parts, and would stall on two separate stores.
        let prefix = u128::from(u64::from_le_bytes(shortcut.key_prefix));
        let key = (prefix | u128::from(address.swap_bytes()) << 64).to_le_bytes();
        let cost = request.cost.unwrap_or(shortcut.cost);
        let lineage = &loaded.lineages[shortcut.lineage as usize];
        let decision = limiter.apply(Operation {
            key: &key[..12],
            action: Action::Check { cost },
            terms: Terms::Lineage(lineage),
        });
        let address = || Some(AddressKey::new(Ipv4Addr::from_bits(address).into(), 0));
        match decision.allowed {
            true => limiter.record_allowed(shortcut.counter),
            false => {
                limiter.record_limited(shortcut.counter, |label| write_address(address(), label))
            }
        }
        let quota = shortcut.quota as usize;
        Some(Judgement::of_one(
            Reported {
                rule,
                quota,
                cost,
                decision,
            },
            shortcut.seal,
            subject.client,
        ))
    }
}
