//! What a host knows about a request.

use percent_encoding::percent_decode;

use super::path;
use super::words::is_name;

/// One line of a request's headers.
#[derive(Clone, Copy, Default)]
pub struct Header<'a> {
    /// In any letter case.
    pub name: &'a [u8],
    /// Spaces around it are ignored.
    pub value: &'a [u8],
}

impl<'a> Header<'a> {
    /// A header from strings or bytes.
    pub fn new(
        name: &'a (impl AsRef<[u8]> + ?Sized),
        value: &'a (impl AsRef<[u8]> + ?Sized),
    ) -> Self {
        Self {
            name: name.as_ref(),
            value: value.as_ref(),
        }
    }
}

/// A request to decide on. An empty field is an absent one.
#[derive(Clone, Copy, Default)]
pub struct Request<'a> {
    /// Such as `GET`.
    pub method: &'a [u8],
    /// The request target as the client sent it, with or without its query.
    pub path: &'a [u8],
    /// The server has already percent-decoded `path` and removed its query, as WSGI servers do.
    pub path_is_decoded: bool,
    /// The query, without the `?`, for a host that keeps it apart from the path.
    pub query: &'a [u8],
    /// The other end of the connection, with or without a port. A Unix socket is empty, `@`,
    /// `unix:` or a path.
    pub peer: &'a [u8],
    /// Every header, or just those in [`Needs::headers`](super::Needs::headers), in the order sent.
    pub headers: &'a [Header<'a>],
    /// Who the host has authenticated.
    pub user: &'a [u8],
    /// The client's plan. A plan that a limit doesn't list gets the limit itself.
    pub plan: &'a [u8],
    /// Replaces the cost of the route or the default. `always` rules keep theirs.
    pub cost: Option<u64>,
    /// Treat every rule as a dry run.
    pub dry_run: bool,
}

impl<'a> Request<'a> {
    /// A request with no headers, user or plan.
    pub fn new(
        method: &'a (impl AsRef<[u8]> + ?Sized),
        path: &'a (impl AsRef<[u8]> + ?Sized),
        peer: &'a (impl AsRef<[u8]> + ?Sized),
    ) -> Self {
        Self {
            method: method.as_ref(),
            path: path.as_ref(),
            peer: peer.as_ref(),
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn bare_path(&self) -> &'a [u8] {
        self.split_target().0
    }

    #[inline]
    fn split_target(&self) -> (&'a [u8], &'a [u8]) {
        match self.path_is_decoded {
            true => (self.path, b""),
            false => path::split_target(self.path),
        }
    }

    /// `name` is in lower case.
    #[inline]
    pub(super) fn lines(&self, name: &[u8]) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        let named = self
            .headers
            .iter()
            .filter(move |line| is_name(line.name, name));
        named.map(|line| line.value.trim_ascii())
    }

    #[inline]
    pub(super) fn header(&self, name: &[u8]) -> &'a [u8] {
        self.lines(name).next().unwrap_or_default()
    }

    pub(super) fn cookie(&self, name: &[u8]) -> &'a [u8] {
        let mut cookies = self.lines(b"cookie").flat_map(|line| pairs(line, b';'));
        let found = cookies.find(|(found, _)| found.trim_ascii() == name);
        unquote(found.unwrap_or_default().1.trim_ascii())
    }

    /// Decoded, so that respelling a value does not make a new client.
    pub(super) fn query_value(&self, name: &[u8]) -> impl Iterator<Item = u8> + use<'a> {
        let query = if self.query.is_empty() {
            self.split_target().1
        } else {
            self.query
        };
        let query = memchr::memchr(b'#', query).map_or(query, |fragment| &query[..fragment]);
        let found =
            pairs(query, b'&').find(|(found, _)| form_decode(found).eq(name.iter().copied()));
        form_decode(found.unwrap_or_default().1)
    }
}

/// The `name=value` pairs in a list.
pub(super) fn pairs(list: &[u8], separator: u8) -> impl Iterator<Item = (&[u8], &[u8])> {
    list.split(move |&byte| byte == separator)
        .map(|pair| match memchr::memchr(b'=', pair) {
            Some(equals) => (&pair[..equals], &pair[equals + 1..]),
            None => (pair, &[][..]),
        })
}

pub(super) fn unquote(value: &[u8]) -> &[u8] {
    match value {
        [b'"', inner @ .., b'"'] => inner,
        _ => value,
    }
}

fn form_decode(text: &[u8]) -> impl Iterator<Item = u8> {
    text.split(|&byte| byte == b'+')
        .enumerate()
        .flat_map(|(index, word)| {
            (index > 0)
                .then_some(b' ')
                .into_iter()
                .chain(percent_decode(word))
        })
}
