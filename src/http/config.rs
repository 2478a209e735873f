//! A policy as it is written, in a file or in code. Nothing here has been checked yet.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor};

/// A whole policy. Its fields are those of the file, and every one is optional.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a policy")]
pub struct Config {
    /// `false` lets every request pass.
    pub enabled: Option<bool>,
    /// Counts and reports denials, but lets every request pass.
    pub dry_run: bool,

    /// `memory`, the path of a table file, or a Redis URL.
    pub store: Option<String>,
    /// With Redis, the file for this host's own table.
    pub local_store: Option<String>,
    /// Keeps policies that share a store apart.
    pub name: Option<String>,
    /// How many buckets can be short of tokens at once.
    pub capacity: Option<u64>,
    /// `evict` or `deny`.
    pub when_full: Option<String>,
    /// How long a full bucket still counts as tracked, such as `10min`.
    pub idle_timeout: Option<String>,
    /// `precise`, `coarse` or `manual`.
    pub clock: Option<String>,
    /// The group that may also open a table file.
    pub group: Option<String>,
    /// The deadline for a decision on Redis, such as `100ms`.
    pub timeout: Option<String>,
    /// `local`, `allow` or `deny`.
    pub on_store_error: Option<String>,

    /// The addresses and networks whose forwarded header is believed, and `unix`.
    #[serde(deserialize_with = "list")]
    pub trusted_proxies: Vec<String>,
    /// The header that proxies put the client's address in.
    pub forwarded_header: Option<String>,
    /// The addresses and networks that are never limited.
    #[serde(deserialize_with = "list")]
    pub exempt: Vec<String>,
    /// How many leading bits of an IPv6 address name a client.
    pub ipv6_prefix: Option<u64>,

    /// `x-ratelimit`, `ietf` or `none`.
    pub headers: Option<String>,
    /// The status of a denial.
    pub status: Option<u64>,
    /// The body of a denial.
    pub body: Option<String>,
    /// The type of `body`, when it is neither JSON nor plain text.
    pub content_type: Option<String>,

    /// The rule for requests that match no route.
    pub default: Option<RuleConfig>,
    /// Rules that replace the default for some requests.
    #[serde(rename = "route")]
    pub routes: Vec<RuleConfig>,
    /// Rules that apply on top of the others.
    pub always: Vec<RuleConfig>,
}

/// The default, a route, an `always` rule, or an entry in the `also` of one of those.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table such as { rate = \"10/s\" }"
)]
pub struct RuleConfig {
    /// Names the rule's buckets and metrics.
    pub name: Option<String>,
    /// A route's path, such as `/api/**`.
    pub path: Option<String>,
    /// A route's methods. Empty means any.
    #[serde(deserialize_with = "list")]
    pub methods: Vec<String>,
    /// A route's hosts. Empty means any.
    #[serde(deserialize_with = "list")]
    pub hosts: Vec<String>,
    /// `false` leaves the rule's requests unlimited.
    pub enabled: Option<bool>,
    /// Counts and reports this rule's denials, but does not enforce them.
    pub dry_run: bool,
    /// Such as `10/s`.
    #[serde(deserialize_with = "rate")]
    pub rate: Option<String>,
    /// Defaults to the rate's count.
    pub burst: Option<u64>,
    /// The tokens that a request takes.
    pub cost: Option<u64>,
    /// What identifies a client: the first of these that the request has.
    #[serde(deserialize_with = "list")]
    pub key: Vec<String>,
    /// What replaces `rate` and `burst` for requests on a plan.
    pub plans: BTreeMap<String, PlanConfig>,
    /// Further limits, all of which a request must pass.
    pub also: Vec<RuleConfig>,
}

/// A limit for the requests on one plan.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table such as { rate = \"10/s\" }"
)]
pub struct PlanConfig {
    /// Such as `10/s`.
    #[serde(deserialize_with = "rate")]
    pub rate: Option<String>,
    /// Defaults to the rate's count.
    pub burst: Option<u64>,
    /// `false` lifts the limit for this plan.
    pub enabled: Option<bool>,
}

impl RuleConfig {
    /// A rule with this rate and nothing else set.
    pub fn new(rate: &str) -> Self {
        Self {
            rate: Some(rate.into()),
            ..Self::default()
        }
    }

    /// A route with this path and rate.
    pub fn route(path: &str, rate: &str) -> Self {
        Self {
            path: Some(path.into()),
            ..Self::new(rate)
        }
    }
}

fn rate<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    struct TextOrNumber;

    impl Visitor<'_> for TextOrNumber {
        type Value = String;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a rate such as \"10/s\"")
        }

        fn visit_str<E>(self, text: &str) -> Result<String, E> {
            Ok(text.into())
        }

        fn visit_i64<E>(self, number: i64) -> Result<String, E> {
            Ok(number.to_string())
        }

        fn visit_u64<E>(self, number: u64) -> Result<String, E> {
            Ok(number.to_string())
        }

        // The shortest decimal that reads back as this float is the one that was typed.
        fn visit_f64<E>(self, number: f64) -> Result<String, E> {
            Ok(number.to_string())
        }
    }

    deserializer.deserialize_any(TextOrNumber).map(Some)
}

fn list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    struct OneOrMany;

    impl<'de> Visitor<'de> for OneOrMany {
        type Value = Vec<String>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a string or a list of strings")
        }

        fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
            Ok(vec![text.into()])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
            Vec::deserialize(de::value::SeqAccessDeserializer::new(items))
        }
    }

    deserializer.deserialize_any(OneOrMany)
}
