//! Which routes a request falls under, by both readings of its path.

use arrayvec::ArrayVec;

use super::path::{self, PathBuffer, Plain, Split};
use super::pattern::Pattern;
use super::router::{Asker, Router, RuleIndex};
use super::{MAX_PATH_BYTES, Request};

/// The longest name that DNS allows.
pub(super) const MAX_HOST_BYTES: usize = 253;

#[derive(Clone, Debug, Default)]
pub(super) struct Routes {
    as_sent: Router,
    normalised: Router,
    /// Some pattern is not in normal form, so even a plain path has to be looked up twice.
    routers_differ: bool,
    pub reads_path: bool,
    pub reads_host: bool,
}

/// The path is over [`MAX_PATH_BYTES`].
pub(super) struct PathTooLong;

impl Routes {
    /// Fails with an earlier rule that matches the same requests.
    pub fn insert(
        &mut self,
        pattern: &Pattern,
        hosts: &[String],
        methods: &[String],
        rule: RuleIndex,
    ) -> Result<(), RuleIndex> {
        self.routers_differ |= pattern.as_sent != pattern.normalised;
        self.reads_path = true;
        self.reads_host |= !hosts.is_empty();
        self.normalised
            .insert(&pattern.normalised, hosts, methods, rule)?;
        self.as_sent.insert(&pattern.as_sent, hosts, methods, rule)
    }

    /// The route for the normalised path, then the one for the path as sent.
    #[inline(always)]
    pub fn find(&self, request: &Request) -> Result<[Option<RuleIndex>; 2], PathTooLong> {
        if !self.reads_path {
            return Ok([None; 2]);
        }
        let mut host = ArrayVec::new();
        if self.reads_host {
            normalise_host(request.header(b"host"), &mut host);
        }
        let asker = Asker {
            host: &host,
            method: request.method,
        };
        match Plain::of(request.path, !request.path_is_decoded) {
            Some(plain) if plain.path.bytes.len() > MAX_PATH_BYTES => Err(PathTooLong),
            Some(plain)
                if plain.has_capitals
                    || plain.path.trimmed().bytes.len() < plain.path.bytes.len()
                    || self.routers_differ =>
            {
                Ok(self.find_plain(&plain, &asker))
            }
            Some(plain) => Ok([self.normalised.find_inline(plain.path, &asker); 2]),
            None => self.find_unusual(request, &asker),
        }
    }

    #[inline(never)]
    fn find_plain(&self, plain: &Plain, asker: &Asker) -> [Option<RuleIndex>; 2] {
        let mut lowered = PathBuffer::new();
        let mut normalised = plain.path.trimmed();
        if plain.has_capitals {
            lowered.extend_from_slice_copy(normalised.bytes);
            lowered.make_ascii_lowercase();
            normalised = normalised.respelt(&lowered);
        }
        self.find_both(normalised, plain.path, asker)
    }

    #[inline(never)]
    fn find_unusual(
        &self,
        request: &Request,
        asker: &Asker,
    ) -> Result<[Option<RuleIndex>; 2], PathTooLong> {
        let mut encoded = PathBuffer::new();
        let mut as_sent = request.bare_path();
        if as_sent.len() > MAX_PATH_BYTES {
            return Err(PathTooLong);
        }
        if request.path_is_decoded {
            path::encode(as_sent, &mut encoded);
            as_sent = &encoded;
        }
        let mut normalised = PathBuffer::new();
        path::normalise(as_sent, &mut normalised);
        Ok(self.find_both(Split::new(&normalised), Split::new(as_sent), asker))
    }

    #[inline]
    fn find_both(
        &self,
        normalised: Split,
        as_sent: Split,
        asker: &Asker,
    ) -> [Option<RuleIndex>; 2] {
        // One router for both readings stays warmer in the cache.
        let router = if self.routers_differ {
            &self.as_sent
        } else {
            &self.normalised
        };
        [
            self.normalised.find(normalised, asker),
            router.find(as_sent, asker),
        ]
    }
}

/// Lowers the case, and drops the port and a trailing dot. Of an overlong name the end is kept,
/// which still matches a wildcard.
fn normalise_host(header: &[u8], out: &mut ArrayVec<u8, { MAX_HOST_BYTES + 1 }>) {
    let end = match header {
        [b'[', ..] => memchr::memchr(b']', header).map(|bracket| bracket + 1),
        // A WSGI server joins repeated headers with commas.
        _ => memchr::memchr2(b':', b',', header),
    };
    let name = &header[..end.unwrap_or(header.len())];
    let name = name.trim_suffix(b".");
    let name = &name[name.len().saturating_sub(out.capacity())..];
    out.extend(name.iter().map(u8::to_ascii_lowercase));
}
