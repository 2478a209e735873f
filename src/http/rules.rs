//! A policy's rules, checked and ready to decide on, with no store behind them.

use std::collections::BTreeMap;
use std::path::Path;

use super::key::{Key, Source, stable_hash};
use super::proxies::{Networks, Proxies};
use super::response::Responder;
use super::routes::Routes;
use super::settings::Settings;
use super::verdict::Taken;
use super::{Config, compile, invalid, text};
use crate::{Error, Limit};

/// What a policy says. Reading one opens no store, so this is also how to validate a file.
#[derive(Clone, Debug)]
pub struct Rules {
    /// `false` lets every request pass.
    pub enabled: bool,
    /// The default, then the routes, then the `always` rules, each in the order written.
    pub rules: Vec<Rule>,
    /// The clients that are never limited.
    pub exempt: Networks,
    /// How many leading bits of an IPv6 address name a client.
    pub ipv6_prefix: u8,
    /// What the host has to pass with each request.
    pub needs: Needs,
    /// How responses are written.
    pub responder: Responder<'static>,
    pub(super) settings: Settings,
    pub(super) proxies: Proxies,
    pub(super) routes: Routes,
    pub(super) default: Option<usize>,
    pub(super) first_always: usize,
    /// Every rate and burst in the policy. Limits refer to them by position.
    pub(super) quotas: Vec<Quota>,
}

/// The default, a route or an `always` rule.
#[derive(Clone, Debug)]
pub struct Rule {
    /// Its `name`, or else `default`, a route's methods, hosts and path, or `always` and its key.
    pub name: String,
    /// Which requests it is for.
    pub scope: Scope,
    /// Its denials are counted but not enforced.
    pub dry_run: bool,
    /// Its own limit, then those in `also`. Empty if the rule is not enabled.
    pub limits: Vec<RuleLimit>,
}

/// Which requests a rule is for.
#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    /// Those that match no route.
    Default,
    /// Those for which this is the most specific route.
    Route {
        /// As written.
        path: String,
        /// In upper case. Empty means any.
        methods: Vec<String>,
        /// In lower case. Empty means any.
        hosts: Vec<String>,
    },
    /// All but those of a route that is not enabled.
    Always,
}

/// One of a rule's limits.
#[derive(Clone, Debug)]
pub struct RuleLimit {
    /// The rate and burst for a request on none of the plans.
    pub limit: Limit,
    /// The limit for each plan, or `None` where the plan lifts it.
    pub plans: BTreeMap<String, Option<Limit>>,
    /// The tokens that a request takes.
    pub cost: u64,
    /// What identifies a client: the first of these that the request has.
    pub keys: Vec<Key>,
    /// Whether a cost given with the request replaces `cost`.
    pub(super) takes_request_cost: bool,
    pub(super) quota: usize,
    /// Sorted by plan.
    pub(super) plan_quotas: Vec<(Box<[u8]>, Option<usize>)>,
}

/// A rate and burst under one rule and plan: a family of buckets, one for each client.
#[derive(Clone, Debug)]
pub(super) struct Quota {
    /// Starts each bucket's key. It depends on names alone, so buckets outlive edits to the file.
    pub id: u64,
    /// Tells a rule's limits apart when a reload changes several.
    pub keys_id: u64,
    /// A short hash of all that decides a request's bucket and cost here. The limit is left out,
    /// since spent tokens follow a change of it.
    pub seal: u32,
    pub limit: Limit,
    /// Tokens a second, written out once because floats are slow to format.
    pub rate_text: String,
}

/// What a policy reads from a request, besides its method, path and peer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Needs {
    /// The headers' names, in lower case and sorted.
    pub headers: Vec<String>,
    /// Some limit is keyed by `user`.
    pub user: bool,
    /// Some limit has plans.
    pub plan: bool,
    /// Some limit is keyed by a query parameter.
    pub query: bool,
    /// Equal for equal needs, and never 0.
    pub version: u32,
}

impl Needs {
    /// Whether a request that was gathered for these has all that `other` names.
    pub(super) fn covers(&self, other: &Self) -> bool {
        (self.user >= other.user && self.plan >= other.plan && self.query >= other.query)
            && other.headers.iter().all(|name| self.headers.contains(name))
    }
}

impl Rules {
    /// Reads and checks a policy file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let rules = text::read_file(path).and_then(|text| Self::compile_toml(&text));
        rules.map_err(|cause| invalid(format!("{}: {cause}", path.display())))
    }

    /// Checks the text of a policy file.
    pub fn from_toml(text: &str) -> Result<Self, Error> {
        Self::compile_toml(text).map_err(invalid)
    }

    /// Checks a policy that another language built in code: the file's fields, as JSON.
    pub fn from_json(text: &str) -> Result<Self, Error> {
        Self::new(&text::parse_json(text).map_err(invalid)?)
    }

    /// Checks a policy built in code.
    pub fn new(config: &Config) -> Result<Self, Error> {
        compile::rules(config).map_err(|mistake| invalid(mistake.describe(None)))
    }

    fn compile_toml(text: &str) -> Result<Self, String> {
        compile::rules(&text::parse_toml(text)?).map_err(|mistake| mistake.describe(Some(text)))
    }

    /// The peers whose forwarded header is believed.
    pub fn trusted_proxies(&self) -> &Networks {
        &self.proxies.trusted
    }

    /// The header that trusted proxies put the client's address in, in lower case.
    pub fn forwarded_header(&self) -> &str {
        &self.proxies.header
    }

    /// The policy's `store`, which may hold a password.
    pub fn store(&self) -> Option<&str> {
        self.settings.store.as_deref()
    }

    pub(super) fn seal_quotas(&mut self) {
        let addressing = stable_hash(&format!("{:?}", (&self.proxies, self.ipv6_prefix)));
        for rule in &self.rules {
            for limit in &rule.limits {
                let terms = (limit.cost, limit.takes_request_cost, rule.dry_run);
                let plans = limit.plan_quotas.iter().filter_map(|&(_, quota)| quota);
                for quota in plans.chain([limit.quota]) {
                    let quota = &mut self.quotas[quota];
                    let text = format!("{:?}", (addressing, quota.id, quota.keys_id, terms));
                    quota.seal = (stable_hash(&text) % (1 << Taken::SEAL_BITS)) as u32;
                }
            }
        }
    }

    /// What it takes to route a request, and to find its buckets under `rules`.
    pub(super) fn needs_of<'a>(&self, rules: impl Iterator<Item = &'a Rule> + Clone) -> Needs {
        let mut needs = Needs::default();
        for source in rules.clone().flat_map(Rule::sources) {
            match source {
                Source::Global => {}
                Source::User => needs.user = true,
                Source::Query(_) => needs.query = true,
                Source::Header(name) => needs.headers.push(name.clone()),
                Source::Cookie(_) => needs.headers.push("cookie".into()),
                Source::Ip => needs.headers.push(self.proxies.header.clone()),
            }
        }
        needs
            .headers
            .extend((!self.exempt.is_empty()).then(|| self.proxies.header.clone()));
        needs
            .headers
            .extend(self.routes.reads_host.then(|| "host".into()));
        needs.headers.sort();
        needs.headers.dedup();
        needs.plan = rules
            .flat_map(|rule| &rule.limits)
            .any(|limit| !limit.plans.is_empty());
        needs.version = (stable_hash(&format!("{needs:?}")) as u32).max(1);
        needs
    }
}

impl Rule {
    /// Everything that the rule's keys are read from, with repeats.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.limits
            .iter()
            .flat_map(|limit| &limit.keys)
            .flat_map(Key::sources)
    }
}

impl RuleLimit {
    /// `None` if the plan lifts the limit.
    #[inline]
    pub(super) fn quota_for(&self, plan: &[u8]) -> Option<usize> {
        match self
            .plan_quotas
            .binary_search_by(|(name, _)| (**name).cmp(plan))
        {
            Ok(found) => self.plan_quotas[found].1,
            Err(_) => Some(self.quota),
        }
    }
}
