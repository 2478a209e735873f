//! What identifies a client: `ip`, `header:NAME` and the rest, joined and listed.

use std::fmt;
use std::str::FromStr;

use arrayvec::ArrayVec;
use siphasher::sip::SipHasher13;

use super::key_buffer::KeyBuffer;
use super::mistake::suggestion;
use super::{MAX_KEY_CHOICES, MAX_NAME_BYTES, Request};
use crate::address::AddressKey;

/// Where one part of a client's identity is read from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// Nothing: everyone shares one bucket.
    Global,
    /// The user that the host has authenticated.
    User,
    /// A header, named in lower case.
    Header(String),
    /// A cookie.
    Cookie(String),
    /// A query parameter.
    Query(String),
    /// The client's address.
    Ip,
}

impl Source {
    /// The one value that `global` has.
    pub(super) const EVERYONE: &[u8] = b"*";

    /// Whether a client chooses the value itself, and so can make up new ones.
    pub fn is_chosen_by_client(&self) -> bool {
        matches!(self, Self::Header(_) | Self::Cookie(_) | Self::Query(_))
    }

    /// Appends the request's value, which is empty if it has none.
    #[inline]
    pub(super) fn read(
        &self,
        request: &Request,
        address: Option<&AddressKey>,
        out: &mut KeyBuffer,
    ) {
        out.extend_from_slice(match self {
            Self::Global => Self::EVERYONE,
            Self::User => request.user,
            Self::Header(name) => request.header(name.as_bytes()),
            Self::Cookie(name) => request.cookie(name.as_bytes()),
            Self::Query(name) => {
                let value = request.query_value(name.as_bytes());
                return value.for_each(|byte| out.extend_from_slice(&[byte]));
            }
            Self::Ip => address.map_or(&[], AddressKey::as_ref),
        });
    }
}

impl FromStr for Source {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once(':').unwrap_or((text, ""));
        let (kind, name) = (kind.trim().to_ascii_lowercase(), name.trim());
        if name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            return Err(format!(
                "a name in a key is at most {MAX_NAME_BYTES} printable bytes"
            ));
        }
        match (kind.as_str(), name) {
            ("global", "") => Ok(Self::Global),
            ("user", "") => Ok(Self::User),
            ("ip", "") => Ok(Self::Ip),
            ("header" | "cookie" | "query", "") => Err(format!(
                "the key {text:?} needs a name, as in \"{kind}:NAME\""
            )),
            ("header", _) => header_name(name).map(Self::Header),
            ("cookie", _) if name.contains([' ', ';', '=', ',']) => {
                Err(format!("{name:?} cannot be the name of a cookie"))
            }
            ("cookie", _) => Ok(Self::Cookie(name.into())),
            ("query", _) => Ok(Self::Query(name.into())),
            _ => Err(format!(
                "unknown key {text:?}{} A key is ip, user, global, header:NAME, cookie:NAME or query:NAME",
                suggestion(&kind, ["ip", "user", "global", "header", "cookie", "query"])
                    .map_or(".".into(), |nearest| format!("; did you mean `{nearest}`?"))
            )),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Global => f.write_str("global"),
            Self::User => f.write_str("user"),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Cookie(name) => write!(f, "cookie:{name}"),
            Self::Query(name) => write!(f, "query:{name}"),
            Self::Ip => f.write_str("ip"),
        }
    }
}

/// Whether `text` can be a header's name or a method, by RFC 9110.
pub(super) fn is_token(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
    (1..=MAX_NAME_BYTES).contains(&text.len()) && text.chars().all(allowed)
}

pub(super) fn header_name(text: &str) -> Result<String, String> {
    match is_token(text) {
        true => Ok(text.to_ascii_lowercase()),
        false => Err(format!("{text:?} cannot be the name of a header")),
    }
}

/// The same in every process and every build, since it ends up in shared stores.
pub(super) fn stable_hash(text: &str) -> u64 {
    SipHasher13::new().hash(text.as_bytes())
}

/// One entry in a `key` list: sources joined by `+`, all of which a request must have.
#[derive(Clone, Debug, PartialEq)]
pub struct Key {
    sources: Vec<Source>,
    /// Keeps values from different sources apart.
    id: u64,
}

impl Key {
    fn new(mut sources: Vec<Source>) -> Self {
        sources.sort();
        sources.dedup();
        let mut key = Self { sources, id: 0 };
        key.id = stable_hash(&key.to_string());
        key
    }

    /// Parses a list, and ends it with `ip` unless it already has an entry for every request.
    pub(super) fn parse_list(entries: &[String]) -> Result<Vec<Self>, String> {
        if entries.len() > MAX_KEY_CHOICES {
            return Err(format!("a key lists at most {MAX_KEY_CHOICES} choices"));
        }
        let mut keys = entries
            .iter()
            .map(|entry| Self::parse(entry))
            .collect::<Result<Vec<_>, _>>()?;
        if !keys
            .iter()
            .any(|key| matches!(*key.sources, [Source::Ip | Source::Global]))
        {
            keys.push(Self::new(vec![Source::Ip]));
        }
        Ok(keys)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let sources = text
            .split('+')
            .map(str::parse)
            .collect::<Result<Vec<_>, _>>()?;
        if sources.len() > MAX_KEY_CHOICES {
            return Err(format!("a key joins at most {MAX_KEY_CHOICES} sources"));
        }
        if sources.len() > 1 && sources.contains(&Source::Global) {
            return Err(format!(
                "in the key {text:?}, `global` cannot be joined to anything"
            ));
        }
        Ok(Self::new(sources))
    }

    /// What the key is made of.
    pub fn sources(&self) -> &[Source] {
        &self.sources
    }

    /// What the key of each bucket of `quota_id` starts with.
    #[inline]
    pub(super) fn prefix(&self, quota_id: u64) -> [u8; 8] {
        (quota_id ^ self.id).to_le_bytes()
    }

    /// Appends the key of a bucket of `quota_id`, with `read` appending each source's value.
    /// Appends nothing, and says so, if a value is empty.
    #[inline]
    pub(super) fn write(
        &self,
        quota_id: u64,
        out: &mut KeyBuffer,
        mut read: impl FnMut(&Source, &mut KeyBuffer),
    ) -> bool {
        let start = out.len();
        out.extend_from_slice(&self.prefix(quota_id));
        for source in &self.sources {
            let value_start = out.len();
            read(source, out);
            let length = out.len() - value_start;
            if length == 0 {
                out.truncate(start);
                return false;
            }
            // Lengths keep "ab" + "c" apart from "a" + "bc".
            if self.sources.len() > 1 {
                out.extend_from_slice(&(length as u32).to_le_bytes());
            }
        }
        true
    }

    /// The values that [`write`](Self::write) put in `bucket`.
    pub(super) fn values<'a>(&self, bucket: &'a [u8]) -> ArrayVec<&'a [u8], MAX_KEY_CHOICES> {
        let mut rest = &bucket[size_of::<u64>()..];
        if self.sources.len() == 1 {
            return [rest].into_iter().collect();
        }
        let mut values = ArrayVec::new();
        while let Some((before, length)) = rest.split_last_chunk() {
            let value;
            (rest, value) = before.split_at(before.len() - u32::from_le_bytes(*length) as usize);
            values.insert(0, value);
        }
        values
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sources: Vec<_> = self.sources.iter().map(Source::to_string).collect();
        f.pad(&sources.join("+"))
    }
}
