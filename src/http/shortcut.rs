//! The commonest decision, made without gathering operations: one enforced limit, on an IPv4
//! address. It reaches the same bucket and the same verdict as the long way.

use std::net::Ipv4Addr;

use super::loaded::Loaded;
use super::proxies::Hop;
use super::results::write_address;
use super::subject::{Cover, Subject};
use super::verdict::{Judgement, Reported};
use super::{Request, Rule, Rules, Source};
use crate::address::AddressKey;
use crate::metrics::RuleId;
use crate::{Limiter, Lineage, Terms};

/// All that such a decision reads about its rule, in this order so that it spans two cache lines.
#[repr(C, align(128))]
pub(super) struct Shortcut {
    counter: RuleId,
    key_prefix: [u8; 8],
    cost: u64,
    quota: usize,
    lineage: Lineage,
}

impl Shortcut {
    pub fn new(rules: &Rules, rule: &Rule, lineages: &[Lineage], counter: RuleId) -> Option<Self> {
        let [limit] = &*rule.limits else { return None };
        let is_alone = rules.rules[rules.first_always..]
            .iter()
            .all(|always| always.limits.is_empty());
        let key = &limit.keys[0];
        let fits =
            is_alone && !rule.dry_run && limit.plans.is_empty() && key.sources() == [Source::Ip];
        fits.then(|| Self {
            counter,
            key_prefix: key.prefix(rules.quotas[limit.quota].id),
            cost: limit.cost,
            quota: limit.quota,
            lineage: lineages[limit.quota].clone(),
        })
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
        let mut key = [0; 12];
        key[..8].copy_from_slice(&shortcut.key_prefix);
        key[8..].copy_from_slice(&address.to_be_bytes());
        let cost = request.cost.unwrap_or(shortcut.cost);
        let decision = limiter.check_under(&key, cost, Terms::Lineage(&shortcut.lineage));
        let address = || Some(AddressKey::new(Ipv4Addr::from_bits(address).into(), 0));
        match decision.allowed {
            true => limiter.record_allowed(shortcut.counter),
            false => {
                limiter.record_limited(shortcut.counter, |label| write_address(address(), label))
            }
        }
        let quota = shortcut.quota;
        Some(Judgement::of_one(
            Reported {
                rule,
                quota,
                cost,
                decision,
            },
            subject.client,
        ))
    }
}
