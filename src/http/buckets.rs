//! Finds a client's buckets from what an operator knows of the client.

use std::collections::HashSet;
use std::fmt;

use super::key::{Key, Source};
use super::key_buffer::KeyBuffer;
use super::rules::Rules;
use super::{Policy, invalid};
use crate::address::AddressKey;
use crate::{Action, Decision, Error, Limit, Lineage, Operation, Terms};

/// One bucket that a client has, or would have, under a policy.
#[derive(Clone)]
pub struct ClientBucket {
    /// The rule's name.
    pub rule: String,
    /// The plan that the bucket is for.
    pub plan: Option<String>,
    /// What identifies the client, such as `header:x-api-key`.
    pub key: Key,
    /// The bucket's limit.
    pub limit: Limit,
    /// The tokens that a request takes.
    pub cost: u64,
    bucket: Vec<u8>,
    lineage: Lineage,
}

impl Policy {
    /// A client's buckets under every rule and plan, whatever the path.
    ///
    /// Each fact is an address, `global`, a value with its source (`user=ann`,
    /// `header:X-API-Key=abc`), or a bare value, which is tried as each source but the address. A
    /// key that joins sources needs a fact for each. Fails if the facts fit no key in the policy.
    pub fn buckets(&self, facts: &[impl AsRef<str>]) -> Result<Vec<ClientBucket>, Error> {
        let loaded = self.current();
        let rules = &loaded.rules;
        let facts: Vec<_> = facts
            .iter()
            .map(|fact| Fact::parse(fact.as_ref(), rules))
            .collect::<Result<_, _>>()?;
        let read = |source: &Source, out: &mut KeyBuffer| {
            let named = facts
                .iter()
                .find(|fact| fact.source.as_ref() == Some(source));
            let bare = || {
                facts.iter().find(|fact| {
                    fact.source.is_none() && !matches!(source, Source::Ip | Source::Global)
                })
            };
            out.extend_from_slice(named.or_else(bare).map_or(&[], |fact| &fact.value));
        };
        let mut seen = HashSet::new();
        let mut buckets = Vec::new();
        for (rule, limit) in rules
            .rules
            .iter()
            .flat_map(|rule| rule.limits.iter().map(move |limit| (rule, limit)))
        {
            let plans = limit
                .plans
                .keys()
                .filter_map(|plan| Some((Some(plan), limit.quota_for(plan.as_bytes())?)));
            for (plan, quota) in [(None, limit.quota)].into_iter().chain(plans) {
                for key in &limit.keys {
                    let mut bucket = KeyBuffer::new();
                    let (id, own) = (rules.quotas[quota].id, rules.quotas[quota].limit);
                    if key.write(id, &mut bucket, read) && seen.insert((bucket.to_vec(), own)) {
                        buckets.push(ClientBucket {
                            rule: rule.name.clone(),
                            plan: plan.cloned(),
                            key: key.clone(),
                            limit: own,
                            cost: limit.cost,
                            bucket: bucket.to_vec(),
                            lineage: loaded.lineages[quota].clone(),
                        });
                    }
                }
            }
        }
        if buckets.is_empty() {
            Err(no_such_client(rules))
        } else {
            Ok(buckets)
        }
    }

    /// Whether the bucket has the tokens for a request. Changes nothing.
    pub fn peek(&self, bucket: &ClientBucket) -> Decision {
        self.limiter
            .apply(bucket.operation(Action::Peek { cost: bucket.cost }))
    }

    /// Makes the bucket full.
    pub fn reset(&self, bucket: &ClientBucket) -> Decision {
        self.limiter.apply(bucket.operation(Action::Reset))
    }
}

impl ClientBucket {
    fn operation(&self, action: Action) -> Operation<'_> {
        Operation {
            key: &self.bucket,
            action,
            terms: Terms::Lineage(&self.lineage),
        }
    }
}

/// Leaves out the client's values, which may be secrets.
impl fmt::Debug for ClientBucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} by {} at {:?}", self.rule, self.key, self.limit)
    }
}

struct Fact {
    source: Option<Source>,
    value: Vec<u8>,
}

impl Fact {
    fn parse(text: &str, rules: &Rules) -> Result<Self, Error> {
        let text = text.trim();
        let named = text
            .split_once('=')
            .and_then(|(source, value)| Some((source.parse().ok()?, value)));
        let (source, value) = named.map_or((None, text), |(source, value)| (Some(source), value));
        // An IPv6 client is shown with its prefix length.
        let address = match value.split_once('/') {
            Some((network, length))
                if length.parse() == Ok(rules.ipv6_prefix) && network.contains(':') =>
            {
                network
            }
            _ => value,
        };
        Ok(
            match (
                source,
                AddressKey::parse(address.as_bytes(), rules.ipv6_prefix),
            ) {
                (None | Some(Source::Ip), Some(address)) => Self {
                    source: Some(Source::Ip),
                    value: address.as_ref().into(),
                },
                (Some(Source::Ip), None) => {
                    return Err(invalid(format!("{value:?} is not an address")));
                }
                (None, _) if value == "global" => Self {
                    source: Some(Source::Global),
                    value: Source::EVERYONE.into(),
                },
                (source, _) => Self {
                    source,
                    value: value.into(),
                },
            },
        )
    }
}

fn no_such_client(rules: &Rules) -> Error {
    let limits = rules.rules.iter().flat_map(|rule| &rule.limits);
    let mut keys: Vec<_> = limits
        .flat_map(|limit| &limit.keys)
        .map(Key::to_string)
        .collect();
    keys.sort();
    keys.dedup();
    invalid(match keys.is_empty() {
        true => "the policy has no limits".into(),
        false => format!(
            "that client fits none of the policy's keys, which are {}",
            keys.join(", ")
        ),
    })
}
