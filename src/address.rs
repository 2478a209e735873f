//! The rule that turns a peer's address into a client.
//!
//! The port is dropped, since every connection has a new one. IPv4-mapped IPv6 is IPv4. IPv6 is
//! grouped by prefix, since one subscriber holds a whole network.
//!
//! ```
//! use spile::address::{AddressKey, DEFAULT_IPV6_PREFIX};
//!
//! let key = AddressKey::parse(b"[2001:db8::7]:443", DEFAULT_IPV6_PREFIX).unwrap();
//! assert_eq!(key.to_string(), "2001:db8::/64");
//! ```

use std::fmt::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use arrayvec::ArrayString;

use crate::http::words::word;

/// How many leading bits of an IPv6 address name a client, unless a policy says otherwise.
pub const DEFAULT_IPV6_PREFIX: u8 = 64;

/// Reads `192.0.2.1`, `192.0.2.1:80`, `2001:db8::1`, `[2001:db8::1]:80` or `fe80::1%eth0`,
/// dropping the port and the zone. A mapped address comes back as IPv4.
#[inline]
pub fn parse(text: &[u8]) -> Option<IpAddr> {
    match parse_ipv4(text) {
        Some(address) => Some(IpAddr::V4(address)),
        None => parse_ipv6(text),
    }
}

/// Runs on every request, where the standard parser would cost more than the check itself. It
/// accepts the same addresses, with or without a port. Nothing branches on an octet's length, which
/// no processor could predict.
#[inline(always)]
pub(crate) fn parse_ipv4(text: &[u8]) -> Option<Ipv4Addr> {
    let mut faults = 0;
    let mut at = 0;
    let mut octets = 0;
    let mut ahead = 0;
    for index in 0..4 {
        // A word holds two octets and their dots.
        if index % 2 == 0 {
            ahead = word(text, at);
        }
        let (value, digits, is_canonical) = leading_octet(ahead as u32);
        ahead >>= 8 * digits;
        faults |= u8::from(!is_canonical) | if index < 3 { ahead as u8 ^ b'.' } else { 0 };
        ahead >>= 8;
        at += digits as usize + usize::from(index < 3);
        octets = octets << 8 | u32::from(value);
    }
    (faults == 0 && is_optional_port(text.get(at..)?)).then_some(Ipv4Addr::from_bits(octets))
}

/// The value of up to three digits at the start of `bytes`, how many there are, and whether they
/// are that value's one spelling, which rules out `256`, `01` and no digits at all.
#[inline(always)]
fn leading_octet(bytes: u32) -> (u8, u32, bool) {
    // Digits have this bit, and a dot and the zeros past the end do not. A colon has it too, and
    // adding 6 carries it out of its row.
    let others = (!bytes & 0x1010_1010) | (bytes.wrapping_add(0x0606_0606) & 0x4040_4040);
    let digits = (others | 1 << 31).trailing_zeros() / 8;
    let spelling = (u64::from(bytes) << (32 - 8 * digits)) as u32;
    let value = ((spelling & 0x0f0f_0f00).wrapping_mul(100 << 16 | 10 << 8 | 1) >> 24) as u8;
    (value, digits, SPELLINGS[usize::from(value)] == spelling)
}

/// Each octet's digits, with the last in the highest byte.
static SPELLINGS: [u32; 256] = {
    let mut spellings = [0; 256];
    let mut value = 0;
    while value < spellings.len() {
        let octet = value as u8;
        let hundreds = if octet < 100 { 0 } else { b'0' + octet / 100 };
        let tens = if octet < 10 {
            0
        } else {
            b'0' + octet / 10 % 10
        };
        spellings[value] = u32::from_le_bytes([0, hundreds, tens, b'0' + octet % 10]);
        value += 1;
    }
    spellings
};

#[inline]
fn is_optional_port(text: &[u8]) -> bool {
    match text {
        [] => true,
        [b':', digits @ ..] => {
            (1..=5).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit)
        }
        _ => false,
    }
}

pub(crate) fn parse_ipv6(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text).ok()?;
    let host = match text.strip_prefix('[') {
        Some(bracketed) => {
            let (host, port) = bracketed.split_once(']')?;
            is_optional_port(port.as_bytes()).then_some(host)?
        }
        None => text,
    };
    let host = host.split_once('%').map_or(host, |(host, _zone)| host);
    Some(host.parse::<Ipv6Addr>().ok()?.to_canonical())
}

/// A client as its address identifies it: usable as a limiter's key, and printed as `192.0.2.1`
/// or `2001:db8::/64`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AddressKey(Network);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Network {
    V4([u8; 4]),
    /// The masked address, then the prefix length.
    V6([u8; 17]),
}

impl AddressKey {
    /// The client at `address`. A prefix over 128 counts as 128.
    #[inline]
    pub fn new(address: IpAddr, ipv6_prefix: u8) -> Self {
        Self(match address.to_canonical() {
            IpAddr::V4(address) => Network::V4(address.octets()),
            IpAddr::V6(address) => {
                let prefix = ipv6_prefix.min(128);
                let host_bits = u128::MAX.checked_shr(prefix.into()).unwrap_or(0);
                let mut bytes = [prefix; 17];
                bytes[..16].copy_from_slice(&(address.to_bits() & !host_bits).to_be_bytes());
                Network::V6(bytes)
            }
        })
    }

    /// The client at an address written in any form that [`parse`] reads.
    #[inline]
    pub fn parse(text: &[u8], ipv6_prefix: u8) -> Option<Self> {
        parse(text).map(|address| Self::new(address, ipv6_prefix))
    }

    /// The key whose `as_ref()` is `bytes`.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        if let Ok(octets) = bytes.try_into() {
            return Some(Self(Network::V4(octets)));
        }
        bytes.try_into().ok().map(|bytes| Self(Network::V6(bytes)))
    }
}

impl AsRef<[u8]> for AddressKey {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        match &self.0 {
            Network::V4(bytes) => bytes,
            Network::V6(bytes) => bytes,
        }
    }
}

impl fmt::Display for AddressKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Network::V4(octets) => Ipv4Addr::from(octets).fmt(f),
            Network::V6([octets @ .., 128]) => Ipv6Addr::from(octets).fmt(f),
            Network::V6([octets @ .., prefix]) => {
                let mut text = ArrayString::<43>::new();
                write!(text, "{}/{prefix}", Ipv6Addr::from(octets))?;
                f.pad(&text)
            }
        }
    }
}

impl fmt::Debug for AddressKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(text: &str, prefix: u8) -> Option<String> {
        AddressKey::parse(text.as_bytes(), prefix).map(|key| key.to_string())
    }

    #[test]
    fn every_spelling_names_its_client() {
        for (text, prefix, expected) in [
            ("192.0.2.1", 64, "192.0.2.1"),
            ("192.0.2.1:4000", 64, "192.0.2.1"),
            ("0.0.0.0:0", 64, "0.0.0.0"),
            ("::ffff:192.0.2.1", 64, "192.0.2.1"),
            ("[::FFFF:c000:201]:80", 64, "192.0.2.1"),
            ("2001:DB8::1", 64, "2001:db8::/64"),
            ("[2001:db8::1]", 64, "2001:db8::/64"),
            ("[fe80::1%eth0]:80", 64, "fe80::/64"),
            ("2001:db8:1:2ff::1", 56, "2001:db8:1:200::/56"),
            ("2001:db8::1", 128, "2001:db8::1"),
            ("2001:db8::1", 0, "::/0"),
        ] {
            assert_eq!(client(text, prefix).as_deref(), Some(expected), "{text}");
            let key = AddressKey::parse(text.as_bytes(), prefix).unwrap();
            assert_eq!(AddressKey::from_bytes(key.as_ref()), Some(key));
        }
    }

    #[test]
    fn ipv4_is_read_as_the_standard_library_reads_it() {
        let agrees = |text: &[u8]| {
            let standard = String::from_utf8_lossy(text).parse().ok();
            assert_eq!(parse_ipv4(text), standard, "{}", text.escape_ascii());
        };
        for number in 0..1100 {
            for octet in [format!("{number}"), format!("0{number}")] {
                for shape in ["x.1.22.133", "1.x.2.3", "111.222.x.3", "1.2.3.x", "x.x.x.x"] {
                    agrees(shape.replace('x', &octet).as_bytes());
                }
            }
        }
        for (place, byte) in (0..12).flat_map(|place| (0..=255).map(move |byte| (place, byte))) {
            let mut text = *b"192.10.2.25.";
            text[place] = byte;
            if byte != b':' {
                agrees(&text);
                agrees(&text[..11]);
            }
        }
    }

    #[test]
    fn anything_else_is_no_address() {
        let texts = "@ unix: unknown 1.2.3 1.2.3.4.5 1.2.3.256 1.2.3.999 01.2.3.4 1.2.3.4: \
                     1.2.3.4:x [1.2.3.4] [::1 [::1]80 ::g";
        for text in texts.split(' ').chain([""]) {
            assert_eq!(client(text, 64), None, "{text}");
        }
    }
}
