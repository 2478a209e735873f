//! The two readings of a request's path: as sent, and normalised.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};
use smallvec::SmallVec;

use super::words::{WINDOW, places_between, places_of, window_around};

/// Room for a path on the stack. Only an unusually long one goes to the heap.
pub(super) type PathBuffer = SmallVec<u8, 8192>;

/// What a client must escape in a path, besides bytes outside ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'#').add(b'%').add(b'?');

/// Splits a request target into its path and its query.
#[inline]
pub(super) fn split_target(target: &[u8]) -> (&[u8], &[u8]) {
    let (path, query) = match memchr::memchr(b'?', target) {
        Some(mark) => (&target[..mark], &target[mark + 1..]),
        None => (target, &[][..]),
    };
    match path {
        [b'/', ..] => (path, query),
        _ => (without_origin(path), query),
    }
}

/// Servers must accept `GET http://example.com/login`, and route it as `/login`.
#[cold]
fn without_origin(target: &[u8]) -> &[u8] {
    let Some(slash) = memchr::memchr(b'/', target) else {
        return target;
    };
    let (scheme, rest) = target.split_at(slash);
    match rest.strip_prefix(b"//") {
        _ if !scheme.ends_with(b":") => target,
        Some(rest) => memchr::memchr(b'/', rest).map_or(b"/", |slash| &rest[slash..]),
        None => rest,
    }
}

/// A path, and where its slashes are.
#[derive(Clone, Copy)]
pub(super) struct Split<'a> {
    pub bytes: &'a [u8],
    /// A bit for each slash in the first 64 bytes. Those past the path's end mean nothing.
    slashes: u64,
}

impl<'a> Split<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let starts = (0..bytes.len().min(64)).step_by(WINDOW);
        let slashes = starts.fold(0, |slashes, at| {
            let (start, lanes) = window_around(bytes, at);
            slashes | u64::from(places_of(lanes.into(), b'/')) << start
        });
        Self { bytes, slashes }
    }

    /// The same path in another letter case.
    pub fn respelt(self, bytes: &[u8]) -> Split<'_> {
        Split {
            bytes,
            slashes: self.slashes,
        }
    }

    /// The same path without a trailing slash, unless that is all there is.
    #[inline(always)]
    pub fn trimmed(self) -> Self {
        match self.bytes {
            [bytes @ .., b'/'] if !bytes.is_empty() => Self { bytes, ..self },
            _ => self,
        }
    }

    /// How many bytes there are from `start` to the next slash or the end.
    #[inline(always)]
    pub fn segment_len(&self, start: usize) -> usize {
        let rest = &self.bytes[start..];
        let ahead = self.slashes.unbounded_shr(start as u32);
        if self.bytes.len() > 64 && ahead == 0 {
            return memchr::memchr(b'/', rest).unwrap_or(rest.len());
        }
        rest.len().min(ahead.trailing_zeros() as usize)
    }
}

/// A path with no escape, doubled slash or dot segment, so that it is the same decoded or not, and
/// at most its case and a trailing slash set it apart from its normal form. Nearly every path is.
pub(super) struct Plain<'a> {
    pub path: Split<'a>,
    pub has_capitals: bool,
}

impl<'a> Plain<'a> {
    /// The path that `target` starts with, if it is certainly plain.
    #[inline(always)]
    pub fn of(target: &'a [u8], may_have_query: bool) -> Option<Self> {
        if target.first() != Some(&b'/') {
            return None;
        }
        let (mut at, mut capitals, mut all_slashes) = (0, 0, 0);
        let end = loop {
            let (start, bytes) = window_around(target, at);
            let lanes = bytes.into();
            let slashes = places_of(lanes, b'/');
            all_slashes |= u64::from(slashes).unbounded_shl(start as u32);
            // The bits above the window's count as odd, and so do the zeros after a short target.
            let odd = !places_between(lanes, b'&', b'~')
                | places_of(lanes, b'?')
                | slashes << 1 & (slashes | places_of(lanes, b'.'));
            let plain = odd.trailing_zeros() as usize;
            capitals |= places_between(lanes, b'A', b'Z') & (odd ^ (odd - 1));
            if plain < WINDOW || start + WINDOW == target.len() {
                break start + plain;
            }
            // Windows overlap, so that each pair of bytes is within one.
            at += WINDOW - 1;
        };
        let (bytes, rest) = target.split_at_checked(end)?;
        let path = Split {
            bytes,
            slashes: all_slashes,
        };
        let has_capitals = capitals != 0;
        rest.first()
            .is_none_or(|&next| may_have_query && next == b'?')
            .then_some(Self { path, has_capitals })
    }
}

/// Undoes a server's decoding, so that the path is not decoded twice.
pub(super) fn encode(decoded: &[u8], out: &mut PathBuffer) {
    for part in percent_encode(decoded, ESCAPED) {
        out.extend_from_slice_copy(part.as_bytes());
    }
}

/// Decodes once, merges slashes, resolves dot segments, drops a trailing slash and lowers the case.
pub(super) fn normalise(path: &[u8], out: &mut PathBuffer) {
    let path = memchr::memchr(b'#', path).map_or(path, |fragment| &path[..fragment]);
    out.push(b'/');
    for byte in percent_decode(path).chain(*b"/") {
        if byte != b'/' {
            out.push(byte.to_ascii_lowercase());
        } else if out.ends_with(b"/.") {
            out.pop();
        } else if out.ends_with(b"/..") {
            let parent = memchr::memrchr(b'/', &out[..out.len() - 3]).unwrap_or(0);
            out.truncate(parent + 1);
        } else if !out.ends_with(b"/") {
            out.push(b'/');
        }
    }
    if out.len() > 1 {
        out.pop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn normal(path: &[u8]) -> Vec<u8> {
        let mut out = PathBuffer::new();
        normalise(path, &mut out);
        out.to_vec()
    }

    #[test]
    fn normal_forms() {
        for (path, expected) in [
            ("", "/"),
            ("/", "/"),
            ("a", "/a"),
            ("//A///b/", "/a/b"),
            ("/a/./b/../c", "/a/c"),
            ("/../../a", "/a"),
            ("/a/..", "/"),
            ("/a/%2e%2E%2Fb", "/b"),
            ("/a/.../.b/c..", "/a/.../.b/c.."),
            ("/%2561", "/%61"),
            ("/%zz%", "/%zz%"),
            ("/a#b/../c", "/a"),
            ("/a%23b", "/a#b"),
        ] {
            assert_eq!(normal(path.as_bytes()), expected.as_bytes(), "{path}");
        }
    }

    #[test]
    fn a_plain_path_is_read_as_any_other_would_be() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut count = 0;
        for _ in 0..100_000 {
            let mut target = vec![b'/'];
            for _ in 0..random.usize(..100) {
                let common = b"abcdefghijklmnopqr/./"[random.usize(..21)];
                target.push(if random.u8(..50) == 0 {
                    random.u8(..)
                } else {
                    common
                });
            }
            let may_have_query = random.bool();
            if let Some(plain) = Plain::of(&target, may_have_query) {
                count += 1;
                let path = if may_have_query {
                    split_target(&target).0
                } else {
                    &target
                };
                assert_eq!(plain.path.bytes, path);
                for start in 0..=path.len() {
                    let expected = path[start..]
                        .iter()
                        .take_while(|&&byte| byte != b'/')
                        .count();
                    let found =
                        [plain.path, Split::new(path)].map(|split| split.segment_len(start));
                    assert_eq!(found, [expected; 2]);
                }
                assert_eq!(plain.has_capitals, path.iter().any(u8::is_ascii_uppercase));
                let mut encoded = PathBuffer::new();
                encode(path, &mut encoded);
                assert_eq!(*encoded, *path);
                assert_eq!(
                    normal(path),
                    plain.path.trimmed().bytes.to_ascii_lowercase()
                );
            }
        }
        assert!(count > 10_000);
    }
}
