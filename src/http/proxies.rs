//! Finds the client's address behind trusted proxies.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net};

use super::request::{Request, pairs, unquote};
use crate::address::{self, AddressKey};

/// One end of a connection. Addresses are numbers here, which stay in registers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Hop {
    V4(u32),
    V6(u128),
    UnixSocket,
    Unknown,
}

impl Hop {
    #[inline(always)]
    fn parse(text: &[u8]) -> Self {
        match address::parse_ipv4(text) {
            Some(address) => Self::V4(address.to_bits()),
            None => Self::parse_other(text),
        }
    }

    #[inline(never)]
    fn parse_other(text: &[u8]) -> Self {
        match address::parse_ipv6(text) {
            Some(address) => Self::of(address),
            None if matches!(text, [] | [b'@' | b'/', ..]) || text.starts_with(b"unix:") => {
                Self::UnixSocket
            }
            None => Self::Unknown,
        }
    }

    fn of(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(address) => Self::V4(address.to_bits()),
            IpAddr::V6(address) => Self::V6(address.to_bits()),
        }
    }

    #[inline(always)]
    fn address(self) -> Option<IpAddr> {
        match self {
            Self::V4(bits) => Some(Ipv4Addr::from_bits(bits).into()),
            Self::V6(bits) => Some(Ipv6Addr::from_bits(bits).into()),
            Self::UnixSocket | Self::Unknown => None,
        }
    }

    #[inline(always)]
    pub fn key(self, ipv6_prefix: u8) -> Option<AddressKey> {
        self.address()
            .map(|address| AddressKey::new(address, ipv6_prefix))
    }

    fn is_private(self) -> bool {
        match self.address() {
            Some(IpAddr::V4(ip)) => ip.is_private() || ip.is_loopback() || ip.is_link_local(),
            Some(IpAddr::V6(ip)) => {
                ip.is_unique_local() || ip.is_loopback() || ip.is_unicast_link_local()
            }
            None => self == Self::UnixSocket,
        }
    }
}

/// A set of addresses: a policy's `trusted_proxies` or `exempt`.
#[derive(Clone, Debug, Default)]
pub struct Networks {
    /// Sorted and disjoint.
    networks: Vec<IpNet>,
    /// The same networks, as their first and last addresses.
    v4: Vec<[u32; 2]>,
    v6: Vec<[u128; 2]>,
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
        let (mut v4, mut v6) = (Vec::new(), Vec::new());
        for network in &networks {
            match network {
                IpNet::V4(net) => v4.push([net.network(), net.broadcast()].map(Ipv4Addr::to_bits)),
                IpNet::V6(net) => v6.push([net.network(), net.broadcast()].map(Ipv6Addr::to_bits)),
            }
        }
        Ok(Self {
            networks,
            v4,
            v6,
            unix,
        })
    }

    /// Whether the set holds nothing.
    pub fn is_empty(&self) -> bool {
        self.networks.is_empty() && !self.unix
    }

    /// Whether the set holds `address`.
    pub fn holds(&self, address: IpAddr) -> bool {
        self.contains(Hop::of(address))
    }

    #[inline(always)]
    pub(super) fn contains(&self, hop: Hop) -> bool {
        match hop {
            Hop::V4(address) => is_within(&self.v4, address),
            Hop::V6(address) => is_within(&self.v6, address),
            Hop::UnixSocket => self.unix,
            Hop::Unknown => false,
        }
    }
}

#[inline(always)]
fn is_within<T: Ord + Copy>(ranges: &[[T; 2]], address: T) -> bool {
    let place = ranges.partition_point(|&[_, last]| last < address);
    ranges
        .get(place)
        .is_some_and(|&[first, _]| first <= address)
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

#[derive(Clone, Debug)]
pub(super) struct Proxies {
    pub trusted: Networks,
    /// In lower case.
    pub header: String,
}

impl Proxies {
    /// The client, and whether the peer looks like a proxy that the policy forgot to trust.
    #[inline(always)]
    pub fn client(&self, request: &Request) -> (Hop, bool) {
        let peer = Hop::parse(request.peer);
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
        let mut client = peer;
        for line in request
            .lines(self.header.as_bytes())
            .rev()
            .filter(|line| !line.is_empty())
        {
            for entry in line.rsplit(|&byte| byte == b',') {
                match Hop::parse(self.address_in(entry)) {
                    Hop::UnixSocket | Hop::Unknown => return client,
                    hop if self.trusted.contains(hop) => client = hop,
                    hop => return hop,
                }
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
