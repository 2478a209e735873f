//! Which routes a request falls under, by both readings of its path.

use arrayvec::ArrayVec;

use super::path::{self, PathBuffer};
use super::pattern::Pattern;
use super::router::{Router, RuleIndex};
use super::{MAX_PATH_BYTES, Request};

/// The longest name that DNS allows.
pub(super) const MAX_HOST_BYTES: usize = 253;

#[derive(Debug, Default)]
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
    #[inline]
    pub fn find(&self, request: &Request) -> Result<[Option<RuleIndex>; 2], PathTooLong> {
        if !self.reads_path {
            return Ok([None; 2]);
        }
        let path = request.bare_path();
        if path.len() > MAX_PATH_BYTES {
            return Err(PathTooLong);
        }
        let mut host = ArrayVec::new();
        if self.reads_host {
            normalise_host(request.header(b"host"), &mut host);
        }
        if !path::is_plain(path) {
            return Ok(self.find_unusual(request, path, &host));
        }
        let normalised = self.normalised.find(path, &host, request.method);
        Ok(match self.routers_differ {
            true => [normalised, self.as_sent.find(path, &host, request.method)],
            false => [normalised; 2],
        })
    }

    #[inline(never)]
    fn find_unusual(&self, request: &Request, path: &[u8], host: &[u8]) -> [Option<RuleIndex>; 2] {
        let mut encoded = PathBuffer::new();
        let mut as_sent = path;
        if request.path_is_decoded {
            path::encode(path, &mut encoded);
            as_sent = &encoded;
        }
        let mut normalised = PathBuffer::new();
        path::normalise(as_sent, &mut normalised);
        [
            self.normalised.find(&normalised, host, request.method),
            self.as_sent.find(as_sent, host, request.method),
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
    let name = name.strip_suffix(b".").unwrap_or(name);
    let name = &name[name.len().saturating_sub(out.capacity())..];
    out.extend(name.iter().map(u8::to_ascii_lowercase));
}
