//! Checks a policy as written, and turns it into rules.

use std::collections::{BTreeMap, HashMap};

use super::config::{Config, RuleConfig};
use super::key::{Key, header_name, stable_hash};
use super::mistake::{Mistake, Place};
use super::proxies::{Networks, Proxies};
use super::rate_text;
use super::response::Responder;
use super::routes::Routes;
use super::rules::{Needs, Quota, Rule, RuleLimit, Rules, Scope};
use super::settings::Settings;
use super::{MAX_ALSO, MAX_ALWAYS_LIMITS, MAX_NAME_BYTES, MAX_NEEDED_HEADERS, MAX_ROUTES, scope};
use crate::address::DEFAULT_IPV6_PREFIX;
use crate::{Limit, Rate};

pub(super) fn rules(config: &Config) -> Result<Rules, Mistake> {
    if config.routes.len() > MAX_ROUTES {
        let place = Place::top("route").item(MAX_ROUTES);
        return Err(place.mistake(format!("a policy has at most {MAX_ROUTES} routes")));
    }
    let mut compiler = Compiler {
        config,
        rules: without_rules(config)?,
        places: Vec::new(),
        named: HashMap::new(),
    };
    if let Some(default) = &config.default {
        compiler.add_default(default, Place::top("default"))?;
    }
    for (index, route) in config.routes.iter().enumerate() {
        compiler.add_route(route, Place::top("route").item(index))?;
    }
    compiler.rules.first_always = compiler.rules.rules.len();
    for (index, always) in config.always.iter().enumerate() {
        compiler.add_always(always, Place::top("always").item(index))?;
    }
    let mut rules = compiler.rules;
    rules.seal_quotas();
    rules.needs = rules.needs_of(rules.rules.iter());
    if rules.needs.headers.len() > MAX_NEEDED_HEADERS {
        let message = format!("a policy reads at most {MAX_NEEDED_HEADERS} different headers");
        return Err(Place::top("route").mistake(message));
    }
    Ok(rules)
}

fn without_rules(config: &Config) -> Result<Rules, Mistake> {
    let networks = |field, entries| {
        Networks::parse(entries)
            .map_err(|(index, cause)| Place::top(field).item(index).mistake(cause))
    };
    let header = header_name(
        config
            .forwarded_header
            .as_deref()
            .unwrap_or("x-forwarded-for")
            .trim(),
    )
    .map_err(|cause| Place::top("forwarded_header").mistake(cause))?;
    let ipv6_prefix = match config.ipv6_prefix {
        None => DEFAULT_IPV6_PREFIX,
        Some(prefix @ 1..=128) => prefix as u8,
        Some(prefix) => {
            return Err(Place::top("ipv6_prefix")
                .mistake(format!("the prefix {prefix} is not from 1 to 128")));
        }
    };
    Ok(Rules {
        enabled: config.enabled.unwrap_or(true),
        rules: Vec::new(),
        exempt: networks("exempt", &config.exempt)?,
        ipv6_prefix,
        needs: Needs::default(),
        responder: Responder::from_config(config)?,
        settings: Settings::from_config(config)?,
        proxies: Proxies {
            trusted: networks("trusted_proxies", &config.trusted_proxies)?,
            header,
        },
        routes: Routes::default(),
        default: None,
        first_always: 0,
        quotas: Vec::new(),
    })
}

struct Compiler<'a> {
    config: &'a Config,
    rules: Rules,
    /// Where each rule was written.
    places: Vec<Place>,
    /// The first rule to be given each name, and its limit.
    named: HashMap<String, (usize, Limit)>,
}

/// What a limit has unless it says otherwise.
struct Inherited<'a> {
    keys: &'a [Key],
    cost: u64,
    takes_request_cost: bool,
}

impl Compiler<'_> {
    fn add_default(&mut self, config: &RuleConfig, place: Place) -> Result<(), Mistake> {
        refuse_route_fields(config, &place)?;
        self.rules.default = Some(self.rules.rules.len());
        let keys = parse_keys(config, &place)?;
        self.add(config, place, Scope::Default, "default".into(), &keys)
    }

    fn add_route(&mut self, config: &RuleConfig, place: Place) -> Result<(), Mistake> {
        let route = scope::Route::parse(config, &place)?;
        let index = self.rules.rules.len();
        if let Err(other) =
            self.rules
                .routes
                .insert(&route.pattern, &route.hosts, &route.methods, index)
        {
            let message = format!(
                "this route and {:?} match the same requests",
                self.rules.rules[other].name
            );
            return Err(place
                .field("path")
                .mistake(message)
                .against(&self.places[other].field("path")));
        }
        let keys = match &self.config.default {
            Some(default) if config.key.is_empty() => parse_keys(default, &Place::top("default"))?,
            _ => parse_keys(config, &place)?,
        };
        let name = route.name();
        self.add(config, place, route.into_scope(), name, &keys)
    }

    fn add_always(&mut self, config: &RuleConfig, place: Place) -> Result<(), Mistake> {
        refuse_route_fields(config, &place)?;
        let earlier = &self.rules.rules[self.rules.first_always..];
        let limits: usize = earlier.iter().map(|rule| rule.limits.len().max(1)).sum();
        if limits + 1 + config.also.len() > MAX_ALWAYS_LIMITS {
            return Err(place.mistake(format!(
                "a policy has at most {MAX_ALWAYS_LIMITS} `always` limits"
            )));
        }
        let keys = parse_keys(config, &place)?;
        self.add(
            config,
            place,
            Scope::Always,
            format!("always {}", keys[0]),
            &keys,
        )
    }

    fn add(
        &mut self,
        config: &RuleConfig,
        place: Place,
        scope: Scope,
        unnamed: String,
        keys: &[Key],
    ) -> Result<(), Mistake> {
        let name = match &config.name {
            Some(name) => check_name(name, &place.field("name"))?.into(),
            None => unnamed,
        };
        let enabled = config.enabled != Some(false);
        // A default with only a key is there for the routes to inherit.
        let only_a_key =
            scope == Scope::Default && !config.key.is_empty() && !has_limit_fields(config);
        let mut limits = Vec::new();
        if only_a_key {
            self.rules.default = None;
        } else if enabled || config.rate.is_some() {
            let inherited = Inherited {
                keys,
                cost: 1,
                takes_request_cost: scope != Scope::Always,
            };
            let quotas = self.rules.quotas.len();
            limits = self.limits(config, &place, &name, &inherited)?;
            if !enabled {
                limits.clear();
                self.rules.quotas.truncate(quotas);
            }
        }
        if let (Some(_), Some(own)) = (&config.name, limits.first()) {
            let (first, limit) = *self
                .named
                .entry(name.clone())
                .or_insert((self.places.len(), own.limit));
            if limit != own.limit {
                let message = format!(
                    "rules named {name:?} share buckets, so they need the same rate and burst"
                );
                return Err(place
                    .field("rate")
                    .mistake(message)
                    .against(&self.places[first].field("rate")));
            }
        }
        // Unlike a route, a default that is turned off does not lift the `always` rules.
        if scope == Scope::Default && !enabled {
            self.rules.default = None;
        }
        let dry_run = config.dry_run || self.config.dry_run;
        self.rules.rules.push(Rule {
            name,
            scope,
            dry_run,
            limits,
        });
        self.places.push(place);
        Ok(())
    }

    fn limits(
        &mut self,
        config: &RuleConfig,
        place: &Place,
        name: &str,
        inherited: &Inherited,
    ) -> Result<Vec<RuleLimit>, Mistake> {
        if config.also.len() > MAX_ALSO {
            return Err(place
                .field("also")
                .mistake(format!("`also` holds at most {MAX_ALSO} limits")));
        }
        let mut own = self.limit(config, place, name, inherited)?;
        own.takes_request_cost = inherited.takes_request_cost;
        let inherited = Inherited {
            cost: own.cost,
            ..*inherited
        };
        let mut limits = vec![own];
        for (index, also) in config.also.iter().enumerate() {
            let place = place.field("also").item(index);
            refuse_route_fields(also, &place)?;
            let rule_fields = [
                ("name", also.name.is_some()),
                ("enabled", also.enabled.is_some()),
                ("dry_run", also.dry_run),
                ("also", !also.also.is_empty()),
            ];
            refuse(
                rule_fields,
                &place,
                "a whole rule, not for a limit in `also`",
            )?;
            limits.push(self.limit(also, &place, name, &inherited)?);
        }
        Ok(limits)
    }

    fn limit(
        &mut self,
        config: &RuleConfig,
        place: &Place,
        name: &str,
        inherited: &Inherited,
    ) -> Result<RuleLimit, Mistake> {
        let keys = match config.key.is_empty() {
            true => inherited.keys.to_vec(),
            false => parse_keys(config, place)?,
        };
        let limit = parse_limit(config.rate.as_deref(), config.burst, place)?;
        let quota = self.add_quota(name, "", &keys, limit);
        let mut plans = BTreeMap::new();
        let mut plan_quotas = Vec::new();
        for (plan, config) in &config.plans {
            let place = place.field("plans").field(plan);
            check_name(plan, &place)?;
            let limit = match config.enabled {
                Some(false) => None,
                _ => Some(parse_limit(config.rate.as_deref(), config.burst, &place)?),
            };
            plans.insert(plan.clone(), limit);
            let quota = limit.map(|limit| self.add_quota(name, plan, &keys, limit));
            plan_quotas.push((plan.as_bytes().into(), quota));
        }
        Ok(RuleLimit {
            limit,
            plans,
            cost: config.cost.unwrap_or(inherited.cost),
            keys,
            takes_request_cost: inherited.takes_request_cost && config.cost.is_none(),
            quota,
            plan_quotas,
        })
    }

    fn add_quota(&mut self, name: &str, plan: &str, keys: &[Key], limit: Limit) -> usize {
        self.rules.quotas.push(Quota {
            id: stable_hash(&format!("{name}\n{plan}")),
            keys_id: stable_hash(&format!("{keys:?}")),
            seal: 0,
            limit,
            rate_text: rate_text::spell(&limit).to_string(),
        });
        self.rules.quotas.len() - 1
    }
}

fn has_limit_fields(config: &RuleConfig) -> bool {
    let numbers = config.rate.is_some() || config.burst.is_some() || config.cost.is_some();
    numbers || !config.plans.is_empty() || !config.also.is_empty()
}

fn parse_keys(config: &RuleConfig, place: &Place) -> Result<Vec<Key>, Mistake> {
    Key::parse_list(&config.key).map_err(|cause| place.field("key").mistake(cause))
}

fn parse_limit(rate: Option<&str>, burst: Option<u64>, place: &Place) -> Result<Limit, Mistake> {
    let rate = rate.ok_or_else(|| {
        place.mistake("`rate` is missing; to limit nothing here, write `enabled = false`")
    })?;
    let rate: Rate = rate
        .parse()
        .map_err(|error| place.field("rate").mistake(error))?;
    let field = if burst.is_some() { "burst" } else { "rate" };
    Limit::with_burst(rate, burst.map(i128::from))
        .map_err(|error| place.field(field).mistake(error))
}

fn check_name<'a>(name: &'a str, place: &Place) -> Result<&'a str, Mistake> {
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(char::is_control) {
        return Err(place.mistake(format!(
            "a name is 1 to {MAX_NAME_BYTES} bytes, with no control characters"
        )));
    }
    Ok(name)
}

fn refuse_route_fields(config: &RuleConfig, place: &Place) -> Result<(), Mistake> {
    let fields = [
        ("path", config.path.is_some()),
        ("methods", !config.methods.is_empty()),
        ("hosts", !config.hosts.is_empty()),
    ];
    refuse(fields, place, "a [[route]]")
}

fn refuse<const N: usize>(
    fields: [(&str, bool); N],
    place: &Place,
    owner: &str,
) -> Result<(), Mistake> {
    match fields.into_iter().find(|&(_, is_set)| is_set) {
        Some((field, _)) => Err(place
            .field(field)
            .mistake(format!("`{field}` is for {owner}"))),
        None => Ok(()),
    }
}
