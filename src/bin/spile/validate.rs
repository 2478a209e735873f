//! `spile validate`: a policy's mistake, or what its rules will do. No store is opened.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use clap::Args;
use spile::Limit;
use spile::http::{Key, Rule, RuleLimit, Rules, Scope, Source};

use crate::text::{count, count_of, dry_run_mark, paragraphs, print, printable};
use crate::{Result, store};

/// Addresses from the documentation ranges, which no real proxy has.
const STRANGERS: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(203, 0, 113, 1)),
    IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1)),
];

#[derive(Args)]
pub struct Arguments {
    /// A policy file
    file: PathBuf,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let rules = Rules::load(&arguments.file)?;
    let count = count_of(rules.rules.len() as u64, "rule");
    let mut summary = vec![format!(
        "{} is valid, with {count}.",
        arguments.file.display()
    )];
    summary.extend(describe_policy(&rules));
    let explainer = Explainer::new(&rules);
    let parts = std::iter::once(summary).chain(rules.rules.iter().map(|rule| explainer.rule(rule)));
    let render = |lines: Vec<String>| lines.iter().map(|line| printable(line) + "\n").collect();
    print(&paragraphs(parts.map(render))).map(drop)
}

fn describe_policy(rules: &Rules) -> Vec<String> {
    let mut lines = vec![match rules.store() {
        None => {
            "Its buckets are in a table file of its own, shared by this user's processes.".into()
        }
        Some(store) if store::is_private(store) => {
            "Its buckets are in memory, so each process allows the whole limit.".into()
        }
        // A URL may hold a password.
        Some(store) if store::is_url(store) => "Its buckets are in Redis, for every host.".into(),
        Some(path) => format!("Its buckets are in {path}, for every process on the host."),
    }];
    if !rules.enabled {
        lines.push("It is not enabled, so every request passes.".into());
    }
    if !rules.rules.iter().any(|rule| rule.scope == Scope::Default) {
        let has_always = rules
            .rules
            .iter()
            .any(|rule| rule.scope == Scope::Always && !rule.limits.is_empty());
        let fate = if has_always {
            "meets only the `always` rules"
        } else {
            "is not limited"
        };
        lines.push(format!(
            "It has no default, so a request that matches no route {fate}."
        ));
    }
    if !rules.trusted_proxies().is_empty() {
        let (header, proxies) = (rules.forwarded_header(), rules.trusted_proxies());
        lines.push(format!("It believes {header} from {proxies}."));
    }
    if !rules.exempt.is_empty() {
        lines.push(format!("It never limits {}.", rules.exempt));
    }
    lines
}

struct Explainer<'a> {
    trusts_everyone: bool,
    /// The enforced `always` limits that no client can escape.
    backstops: Vec<(&'a Rule, &'a RuleLimit)>,
}

impl<'a> Explainer<'a> {
    fn new(rules: &'a Rules) -> Self {
        let trusts_everyone = STRANGERS
            .iter()
            .any(|&address| rules.trusted_proxies().holds(address));
        let mut explainer = Self {
            trusts_everyone,
            backstops: Vec::new(),
        };
        let always = rules
            .rules
            .iter()
            .filter(|rule| rule.scope == Scope::Always && !rule.dry_run);
        explainer.backstops = always
            .flat_map(|rule| explainer.firm_limits(rule))
            .collect();
        explainer
    }

    fn rule(&self, rule: &'a Rule) -> Vec<String> {
        let mut lines = vec![rule.name.clone() + dry_run_mark(rule.dry_run)];
        lines.push(format!("  For {}.", describe_scope(&rule.scope)));
        if rule.limits.is_empty() {
            lines.push(match rule.scope {
                Scope::Always => "  Not enabled.".into(),
                _ => "  Not enabled: these requests are not limited at all.".into(),
            });
        }
        for limit in &rule.limits {
            let cost = if limit.cost == 1 {
                String::new()
            } else {
                format!(", cost {}", limit.cost)
            };
            lines.push(format!(
                "  {}{cost}, {}:",
                limit.limit,
                describe_keys(&limit.keys)
            ));
            lines.push(format!(
                "    Admits {}.",
                most_admitted(limit.limit, limit.cost)
            ));
            lines.extend(limit.plans.iter().map(|(plan, own)| match own {
                Some(own) => format!(
                    "    On plan {plan}, {own}: admits {}.",
                    most_admitted(*own, limit.cost)
                ),
                None => format!("    On plan {plan} it does not apply."),
            }));
            lines.push(format!("    {}", self.escape(rule, limit)));
        }
        lines
    }

    fn escape(&self, rule: &'a Rule, limit: &RuleLimit) -> String {
        let Some(source) = self.forgeable_source(limit) else {
            return "A client cannot escape it by making up keys.".into();
        };
        let slowest = self
            .firm_limits(rule)
            .chain(self.backstops.iter().copied())
            .min_by(|a, b| requests_per_second(a.1).total_cmp(&requests_per_second(b.1)));
        let outcome = slowest.map_or("Nothing else holds it.".into(), |(rule, limit)| {
            format!("It is then held to {} by \"{}\".", limit.limit, rule.name)
        });
        let cause = if *source == Source::Ip {
            ", since everyone is a trusted proxy"
        } else {
            ""
        };
        format!("A client CAN ESCAPE it by making up values of {source}{cause}. {outcome}")
    }

    fn firm_limits<'s>(
        &'s self,
        rule: &'a Rule,
    ) -> impl Iterator<Item = (&'a Rule, &'a RuleLimit)> + 's {
        let is_firm = |limit: &&RuleLimit| limit.cost > 0 && self.forgeable_source(limit).is_none();
        rule.limits
            .iter()
            .filter(is_firm)
            .map(move |limit| (rule, limit))
    }

    /// One made-up part makes a new key, so joining it to the address does not help.
    fn forgeable_source<'l>(&self, limit: &'l RuleLimit) -> Option<&'l Source> {
        let mut sources = reachable(&limit.keys).iter().flat_map(Key::sources);
        sources.find(|&source| {
            source.is_chosen_by_client() || self.trusts_everyone && *source == Source::Ip
        })
    }
}

/// The choices up to the first that every request has.
fn reachable(keys: &[Key]) -> &[Key] {
    let is_last = |key: &Key| matches!(key.sources(), [Source::Ip | Source::Global]);
    keys.split_inclusive(is_last).next().unwrap_or_default()
}

fn requests_per_second(limit: &RuleLimit) -> f64 {
    limit.limit.rate().as_per_second() / limit.cost as f64
}

fn describe_keys(keys: &[Key]) -> String {
    let describe = |key: &Key| match key.sources() {
        [Source::Global] => "for everyone together".to_owned(),
        _ => format!("for each {key}"),
    };
    Vec::from_iter(reachable(keys).iter().map(describe)).join(", or else ")
}

fn describe_scope(scope: &Scope) -> String {
    let list = |before, names: &[String], after| match names {
        [] => String::new(),
        _ => format!("{before}{}{after}", names.join(", ")),
    };
    match scope {
        Scope::Default => "requests that match no route".into(),
        Scope::Always => "every request, on top of its route or the default".into(),
        Scope::Route {
            path,
            methods,
            hosts,
        } => {
            format!(
                "{}requests to {path}{}",
                list("", methods, " "),
                list(" on ", hosts, "")
            )
        }
    }
}

/// A full bucket, and all that flows in during the period that the rate is shown with.
fn most_admitted(limit: Limit, cost: u64) -> String {
    let burst = u64::from(limit.burst());
    if cost == 0 {
        return "everything, at a cost of 0".into();
    } else if cost > burst {
        return "nothing, since the cost is more than the burst".into();
    }
    let rate = limit.rate().to_string();
    let (tokens, period) = rate
        .split_once('/')
        .expect("a rate is shown as COUNT/PERIOD");
    let tokens: u128 = tokens.parse().expect("its count is whole");
    let in_period =
        u64::try_from((u128::from(burst) + tokens) / u128::from(cost)).unwrap_or(u64::MAX);
    let period = match period {
        "s" => "second",
        "min" => "minute",
        "h" => "hour",
        other => other,
    };
    format!(
        "at most {} at once, and {} in any {period}",
        count_of(burst / cost, "request"),
        count(in_period)
    )
}
