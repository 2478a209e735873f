//! The rest of a request's line, which only a policy needs.

use std::borrow::Cow;

use super::entry::Entry;

/// Each text is as logged (see [`unescape`]), and empty where the line has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Details<'a> {
    /// The client.
    pub peer: &'a [u8],
    /// The virtual host before the client, as in Apache's `vhost_combined`.
    pub host: &'a [u8],
    /// The name given in basic authentication.
    pub user: &'a [u8],
    /// Empty, as the target is, where what the client sent was not HTTP.
    pub method: &'a [u8],
    /// The path and query.
    pub target: &'a [u8],
    /// The first quoted field after the request.
    pub referer: &'a [u8],
    /// The second.
    pub user_agent: &'a [u8],
    /// The third, which is `X-Forwarded-For` in the `main` format of nginx's stock configuration.
    pub forwarded_for: &'a [u8],
}

impl<'a> Entry<'a> {
    /// Reads the rest of the line.
    pub fn details(&self) -> Details<'a> {
        let mut rest = self.after_time;
        let [request, referer, user_agent, forwarded_for] =
            std::array::from_fn(|_| present(next_quoted(&mut rest).unwrap_or_default()));
        let (method, target) = split_request(request).unwrap_or_default();
        let prefix = self.before_client.trim_ascii();
        let (_ident, user) = split_word(self.after_client.trim_ascii());
        Details {
            peer: self.client_text,
            host: if prefix.contains(&b' ') { b"" } else { prefix },
            user: present(user),
            method,
            target,
            referer,
            user_agent,
            forwarded_for,
        }
    }
}

/// Servers log a dash for a missing value, and Apache two quotes for an empty name.
fn present(field: &[u8]) -> &[u8] {
    match field {
        b"-" | b"\"\"" => b"",
        _ => field,
    }
}

fn split_word(text: &[u8]) -> (&[u8], &[u8]) {
    let (word, rest) = text.split_at(memchr::memchr(b' ', text).unwrap_or(text.len()));
    (word, rest.trim_ascii_start())
}

fn split_request(request: &[u8]) -> Option<(&[u8], &[u8])> {
    let (method, rest) = split_word(request);
    let (target, _version) = split_word(rest);
    let is_method = |byte: &u8| byte.is_ascii_alphabetic() || b"-_".contains(byte);
    (method.iter().all(is_method) && !target.is_empty()).then_some((method, target))
}

fn next_quoted<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let inside = &rest[memchr::memchr(b'"', rest)? + 1..];
    let mut end = 0;
    while let Some(offset) = inside
        .get(end..)
        .and_then(|unread| memchr::memchr2(b'"', b'\\', unread))
    {
        end += offset;
        if inside[end] == b'"' {
            *rest = &inside[end + 1..];
            return Some(&inside[..end]);
        }
        end += 2;
    }
    // The line was cut short.
    *rest = b"";
    Some(inside)
}

/// The bytes that a server logged as `field`: nginx writes `\xHH`, Apache C's escapes as well.
pub fn unescape(field: &[u8]) -> Cow<'_, [u8]> {
    if !field.contains(&b'\\') {
        return Cow::Borrowed(field);
    }
    let mut bytes = Vec::with_capacity(field.len());
    let mut rest = field;
    while let [first, after_first @ ..] = rest {
        let (byte, after) = read_escape(rest).unwrap_or((*first, after_first));
        bytes.push(byte);
        rest = after;
    }
    Cow::Owned(bytes)
}

fn read_escape(text: &[u8]) -> Option<(u8, &[u8])> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16).map(|value| value as u8);
    Some(match text.strip_prefix(b"\\")? {
        [b'x', high, low, rest @ ..] => (hex(high)? << 4 | hex(low)?, rest),
        [byte @ (b'"' | b'\\'), rest @ ..] => (*byte, rest),
        [b'b', rest @ ..] => (0x08, rest),
        [b't', rest @ ..] => (b'\t', rest),
        [b'n', rest @ ..] => (b'\n', rest),
        [b'v', rest @ ..] => (0x0b, rest),
        [b'r', rest @ ..] => (b'\r', rest),
        _ => return None,
    })
}
