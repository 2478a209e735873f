//! What makes a line a request: a client and a time.

use std::net::IpAddr;

use memchr::memchr;

use super::lines::MAX_LINE_BYTES;
use super::time::TimeParser;
use crate::address;

/// Longer than any time, so that a line full of brackets is still read in linear time.
const MAX_TIME_BYTES: usize = 48;

/// Who sent a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client<'a> {
    /// The peer's address.
    Address(IpAddr),
    /// A host name, where the server looks them up, or nginx's `unix:`.
    Name(&'a str),
}

/// A request. Its texts are as logged, with the server's escapes.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    /// Nanoseconds since the Unix epoch.
    pub time_ns: u64,
    /// Who sent it.
    pub client: Client<'a>,
    pub(super) before_client: &'a [u8],
    pub(super) client_text: &'a [u8],
    pub(super) after_client: &'a [u8],
    pub(super) after_time: &'a [u8],
}

/// Reads lines of the form `[PREFIX] CLIENT IDENT USER [TIME] …`. The prefix is a virtual host, or
/// whatever syslog or a container runtime put there.
#[derive(Default)]
pub struct LineParser {
    times: TimeParser,
}

impl LineParser {
    /// The request on `line`, if there is one.
    pub fn parse<'a>(&mut self, line: &'a [u8]) -> Option<Entry<'a>> {
        if line.len() > MAX_LINE_BYTES {
            return None;
        }
        // The user's name comes first and may hold brackets of its own.
        let (time_ns, head, after_time) = memchr::memchr_iter(b'[', line).find_map(|open| {
            let (head, rest) = (line[..open].strip_suffix(b" ")?, &line[open + 1..]);
            let close = memchr(b']', &rest[..rest.len().min(MAX_TIME_BYTES)])?;
            Some((self.times.parse(&rest[..close])?, head, &rest[close + 1..]))
        })?;
        let (client, start, end) = find_client(head)?;
        Some(Entry {
            time_ns,
            client,
            before_client: &head[..start],
            client_text: &head[start..end],
            after_client: &head[end..],
            after_time,
        })
    }
}

/// The last address before the ident field's `-`, or else the name just before it, and where it
/// is. What follows the dash is the user's name, which the client chooses.
fn find_client(head: &[u8]) -> Option<(Client<'_>, usize, usize)> {
    let mut last_address = None;
    let mut last_word = 0..0;
    let mut start = 0;
    for word in head.split(|&byte| byte == b' ') {
        let end = start + word.len();
        if word == b"-" {
            return last_address.or_else(|| {
                let name = str::from_utf8(&head[last_word.clone()]).ok()?;
                is_host_name(name.as_bytes()).then_some((
                    Client::Name(name),
                    last_word.start,
                    last_word.end,
                ))
            });
        }
        if let Some(address) = address::parse(word) {
            last_address = Some((Client::Address(address), start, end));
        }
        if !word.is_empty() {
            last_word = start..end;
        }
        start = end + 1;
    }
    last_address
}

fn is_host_name(word: &[u8]) -> bool {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b".-_".contains(byte);
    word == b"unix:"
        || word.len() <= 253
            && word.iter().all(is_allowed)
            && word.iter().any(u8::is_ascii_alphabetic)
}
