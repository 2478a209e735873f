//! Finds the client's address behind trusted proxies.

use std::fmt;
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

use super::request::{Request, pairs, unquote};
use crate::address;

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Hop {
    Address(IpAddr),
    UnixSocket,
    Unknown,
}

impl Hop {
    #[inline]
    fn of_peer(peer: &[u8]) -> Self {
        match address::parse(peer) {
            Some(address) => Self::Address(address),
            None if matches!(peer, [] | [b'@' | b'/', ..]) || peer.starts_with(b"unix:") => {
                Self::UnixSocket
            }
            None => Self::Unknown,
        }
    }

    fn is_private(self) -> bool {
        match self {
            Self::Address(IpAddr::V4(ip)) => {
                ip.is_private() || ip.is_loopback() || ip.is_link_local()
            }
            Self::Address(IpAddr::V6(ip)) => {
                ip.is_unique_local() || ip.is_loopback() || ip.is_unicast_link_local()
            }
            Self::UnixSocket => true,
            Self::Unknown => false,
        }
    }
}

/// A set of addresses: a policy's `trusted_proxies` or `exempt`.
#[derive(Debug, Default)]
pub struct Networks {
    /// Sorted and disjoint.
    networks: Vec<IpNet>,
    unix: bool,
}

impl Networks {
    /// Fails with the position of the bad entry.
    pub(super) fn parse(entries: &[String]) -> Result<Self, (usize, String)> {
        let mut networks = Vec::new();
        let mut unix = false;
        for (index, entry) in entries.iter().map(|entry| entry.trim()).enumerate() {
            if entry.eq_ignore_ascii_case("unix") {
                unix = true;
                continue;
            }
            networks.push(parse_network(entry).ok_or_else(|| {
                (
                    index,
                    format!(
                        "{entry:?} is not an address, a network such as \"10.0.0.0/8\", or \"unix\""
                    ),
                )
            })?);
        }
        let mut networks = IpNet::aggregate(&networks);
        networks.sort_unstable();
        Ok(Self { networks, unix })
    }

    /// Whether the set holds nothing.
    pub fn is_empty(&self) -> bool {
        self.networks.is_empty() && !self.unix
    }

    /// Whether the set holds `address`.
    pub fn holds(&self, address: IpAddr) -> bool {
        self.contains(Hop::Address(address.to_canonical()))
    }

    #[inline]
    pub(super) fn contains(&self, hop: Hop) -> bool {
        match hop {
            Hop::Address(address) => {
                let after = self
                    .networks
                    .partition_point(|network| network.addr() <= address);
                self.networks[..after]
                    .last()
                    .is_some_and(|network| network.contains(&address))
            }
            Hop::UnixSocket => self.unix,
            Hop::Unknown => false,
        }
    }
}

impl fmt::Display for Networks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let networks = self.networks.iter().map(IpNet::to_string);
        let entries: Vec<_> = networks.chain(self.unix.then(|| "unix".into())).collect();
        f.write_str(&entries.join(", "))
    }
}

fn parse_network(text: &str) -> Option<IpNet> {
    let (address, prefix) = text
        .split_once('/')
        .map_or((text, None), |(a, p)| (a, Some(p)));
    let address: IpAddr = address.parse().ok()?;
    let network = match prefix {
        Some(prefix) => IpNet::new(address, prefix.parse().ok()?).ok()?,
        None => address.into(),
    };
    // Mapped clients are read as IPv4, so a mapped network has to be too.
    Some(match address.to_canonical() {
        IpAddr::V4(mapped) if address.is_ipv6() => {
            Ipv4Net::new(mapped, network.prefix_len().checked_sub(96)?)
                .ok()?
                .into()
        }
        _ => network,
    })
}

#[derive(Debug)]
pub(super) struct Proxies {
    pub trusted: Networks,
    /// In lower case.
    pub header: String,
}

impl Proxies {
    /// The client, and whether the peer looks like a proxy that the policy forgot to trust.
    #[inline]
    pub fn client(&self, request: &Request) -> (Hop, bool) {
        let peer = Hop::of_peer(request.peer);
        if self.trusted.contains(peer) {
            return (self.behind(peer, request), false);
        }
        (
            peer,
            !request.header(self.header.as_bytes()).is_empty() && peer.is_private(),
        )
    }

    /// Each proxy appends the address it saw, so only the right end of the list can be believed.
    fn behind(&self, peer: Hop, request: &Request) -> Hop {
        let lines = request
            .lines(self.header.as_bytes())
            .filter(|line| !line.is_empty());
        let mut client = peer;
        for entry in lines
            .rev()
            .flat_map(|line| line.rsplit(|&byte| byte == b','))
        {
            let Some(address) = address::parse(self.address_in(entry)) else {
                break;
            };
            client = Hop::Address(address);
            if !self.trusted.contains(client) {
                break;
            }
        }
        client
    }

    /// An entry of RFC 7239's `Forwarded` is a list of parameters; any other is a bare address.
    fn address_in<'a>(&self, entry: &'a [u8]) -> &'a [u8] {
        if self.header != "forwarded" {
            return entry.trim_ascii();
        }
        let found =
            pairs(entry, b';').find(|(name, _)| name.trim_ascii().eq_ignore_ascii_case(b"for"));
        unquote(found.unwrap_or_default().1.trim_ascii())
    }
}
