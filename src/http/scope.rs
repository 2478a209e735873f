//! Checks which requests a route is written for.

use std::net::Ipv6Addr;

use super::config::RuleConfig;
use super::key::is_token;
use super::mistake::{Mistake, Place};
use super::pattern::Pattern;
use super::routes::MAX_HOST_BYTES;
use super::rules::Scope;
use super::{MAX_ROUTE_HOSTS, MAX_ROUTE_METHODS};

pub(super) struct Route<'a> {
    path: &'a str,
    pub pattern: Pattern,
    pub methods: Vec<String>,
    pub hosts: Vec<String>,
}

impl<'a> Route<'a> {
    pub fn parse(config: &'a RuleConfig, place: &Place) -> Result<Self, Mistake> {
        let path = config
            .path
            .as_deref()
            .ok_or_else(|| place.mistake("a route needs a `path`"))?
            .trim();
        Ok(Self {
            path,
            pattern: Pattern::parse(path).map_err(|cause| place.field("path").mistake(cause))?,
            methods: parse_set(
                &config.methods,
                MAX_ROUTE_METHODS,
                &place.field("methods"),
                parse_method,
            )?,
            hosts: parse_set(
                &config.hosts,
                MAX_ROUTE_HOSTS,
                &place.field("hosts"),
                parse_host,
            )?,
        })
    }

    /// Such as `GET,POST api.example.com/orders/**`. No two routes of a policy get the same.
    pub fn name(&self) -> String {
        let name = format!(
            "{} {}{}",
            self.methods.join(","),
            self.hosts.join(","),
            self.path
        );
        name.trim_start().into()
    }

    pub fn into_scope(self) -> Scope {
        Scope::Route {
            path: self.path.into(),
            methods: self.methods,
            hosts: self.hosts,
        }
    }
}

fn parse_set(
    entries: &[String],
    most: usize,
    place: &Place,
    parse: fn(&str) -> Result<String, String>,
) -> Result<Vec<String>, Mistake> {
    if entries.len() > most {
        return Err(place.mistake(format!("this list holds at most {most} entries")));
    }
    let parsed = entries.iter().enumerate().map(|(index, entry)| {
        parse(entry.trim()).map_err(|cause| place.item(index).mistake(cause))
    });
    let mut set = parsed.collect::<Result<Vec<_>, _>>()?;
    set.sort();
    set.dedup();
    Ok(set)
}

fn parse_method(text: &str) -> Result<String, String> {
    match text.to_ascii_uppercase() {
        any if matches!(any.as_str(), "*" | "ANY" | "ALL") => Err(format!(
            "{text:?} is not a method; leave `methods` out to match any"
        )),
        method if is_token(&method) && !method.contains('|') => Ok(method),
        _ => Err(format!(
            "{text:?} is not a method; list several as [\"GET\", \"POST\"]"
        )),
    }
}

fn parse_host(text: &str) -> Result<String, String> {
    let host = text.trim_suffix('.').to_ascii_lowercase();
    let is_label = |label: &str| {
        !label.is_empty()
            && label
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
    };
    let is_name = host.trim_prefix("*.").split('.').all(is_label);
    let bracketed = host
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    let is_ipv6 = bracketed.is_some_and(|address| address.parse::<Ipv6Addr>().is_ok());
    if host.len() > MAX_HOST_BYTES || !(is_name || is_ipv6) {
        return Err(format!(
            "{text:?} is not a host such as \"api.example.com\" or \"*.example.com\", in ASCII and with no scheme or port"
        ));
    }
    Ok(host)
}
