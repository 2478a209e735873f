//! What a log can tell a policy about a request, and what it cannot.

use std::collections::BTreeSet;

use arrayvec::ArrayVec;
use spile::http::{Header, Request, Rule, Rules, Scope, Source};
use spile::log::{Details, unescape};

/// No field holds one, since it ends a line.
const SEPARATOR: u8 = b'\n';

/// After its peer, method and target, a record has the user and then these headers.
const HEADERS: [&str; 4] = ["host", "referer", "user-agent", "x-forwarded-for"];
const OPTIONAL: usize = 1 + HEADERS.len();

/// Which optional fields the policy reads, and which of those some line had.
pub struct Fields {
    needs_query: bool,
    needed: [bool; OPTIONAL],
    found: [bool; OPTIONAL],
}

impl Fields {
    pub fn needed_by(rules: &Rules) -> Self {
        let needs = &rules.needs;
        let needed = std::array::from_fn(|index| match index.checked_sub(1) {
            None => needs.user,
            Some(header) => needs.headers.iter().any(|name| name == HEADERS[header]),
        });
        Self {
            needs_query: needs.query,
            needed,
            found: [false; OPTIONAL],
        }
    }

    /// Leaves out what the policy does not read, to keep the sorter's file small.
    pub fn encode(&mut self, details: &Details<'_>, record: &mut Vec<u8>) {
        let Details {
            peer,
            method,
            target,
            user,
            host,
            referer,
            user_agent,
            forwarded_for,
        } = *details;
        let query_start = memchr::memchr(b'?', target).filter(|_| !self.needs_query);
        for field in [peer, method, &target[..query_start.unwrap_or(target.len())]] {
            record.extend_from_slice(field);
            record.push(SEPARATOR);
        }
        for (index, field) in [user, host, referer, user_agent, forwarded_for]
            .into_iter()
            .enumerate()
        {
            if self.needed[index] {
                self.found[index] |= !field.is_empty();
                record.extend_from_slice(field);
            }
            record.push(SEPARATOR);
        }
    }

    /// The policy's key sources that no line supplied.
    pub fn missing_keys(&self, rules: &Rules) -> Vec<String> {
        let is_missing = |source: &&Source| match source {
            Source::Global | Source::Ip | Source::Query(_) => false,
            Source::User => !self.found[0],
            Source::Header(name) => !self.found_header(name),
            Source::Cookie(_) => true,
        };
        let missing: BTreeSet<_> = rules
            .rules
            .iter()
            .flat_map(Rule::sources)
            .filter(is_missing)
            .collect();
        missing.into_iter().map(Source::to_string).collect()
    }

    /// Where the replay has to differ from live traffic.
    pub fn notes(&self, rules: &Rules, missing_keys: &[String]) -> Vec<String> {
        let mut notes = Vec::new();
        let mut lacks =
            |what: &str, outcome| notes.push(format!("the log cannot supply {what}, so {outcome}"));
        if !missing_keys.is_empty() {
            lacks(
                &missing_keys.join(", "),
                "clients went by their next key, in the end their address",
            );
        }
        if rules.needs.plan {
            lacks("plans", "every request was on none");
        }
        let has_hosts =
            |rule: &Rule| matches!(&rule.scope, Scope::Route { hosts, .. } if !hosts.is_empty());
        if rules.rules.iter().any(has_hosts) && !self.found_header("host") {
            lacks("the host", "no request matched a route that has `hosts`");
        }
        if !rules.trusted_proxies().is_empty() && !self.found_header(rules.forwarded_header()) {
            lacks(
                rules.forwarded_header(),
                "each logged address was taken as the client",
            );
        }
        notes
    }

    fn found_header(&self, name: &str) -> bool {
        HEADERS
            .iter()
            .zip(&self.found[1..])
            .any(|(header, &found)| found && *header == name)
    }
}

/// Calls `decide` with the request that [`Fields::encode`] made `record` of.
pub fn with_request<T>(record: &[u8], decide: impl FnOnce(&Request<'_>) -> T) -> T {
    let mut fields = record.split(|&byte| byte == SEPARATOR).map(unescape);
    let [peer, method, target, user, values @ ..]: [_; 3 + OPTIONAL] =
        std::array::from_fn(|_| fields.next().unwrap_or_default());
    let present = HEADERS
        .iter()
        .zip(&values)
        .filter(|(_, value)| !value.is_empty());
    let headers: ArrayVec<_, OPTIONAL> = present
        .map(|(name, value)| Header::new(name, value))
        .collect();
    decide(&Request {
        headers: &headers,
        user: &user,
        ..Request::new(&method, &target, &peer)
    })
}
