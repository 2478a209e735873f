//! Who sent a request, and which routes it falls under.

use super::proxies::Hop;
use super::router::RuleIndex;
use super::routes::PathTooLong;
use super::{Request, Rules};

#[derive(Clone, Copy)]
pub(super) struct Subject {
    pub client: Hop,
    /// The peer looks like a proxy that the policy forgot to trust.
    pub forwarder_is_untrusted: bool,
    pub cover: Cover,
}

#[derive(Clone, Copy)]
pub(super) enum Cover {
    /// The client is exempt, or the policy is turned off.
    Exempt,
    /// The route or the default for the normalised path, then for the path as sent.
    Rules([Option<RuleIndex>; 2]),
    PathTooLong,
}

impl Subject {
    #[inline(always)]
    pub fn of(rules: &Rules, request: &Request) -> Self {
        if !rules.enabled {
            return Self {
                client: Hop::Unknown,
                forwarder_is_untrusted: false,
                cover: Cover::Exempt,
            };
        }
        // The routes come first, so that the address is parsed while their memory is on its way.
        let routes = rules.routes.find(request);
        let (client, forwarder_is_untrusted) = rules.proxies.client(request);
        let cover = match routes {
            _ if rules.exempt.contains(client) => Cover::Exempt,
            Ok([normalised, as_sent]) => {
                Cover::Rules([normalised.or(rules.default), as_sent.or(rules.default)])
            }
            Err(PathTooLong) => Cover::PathTooLong,
        };
        Self {
            client,
            forwarder_is_untrusted,
            cover,
        }
    }
}
