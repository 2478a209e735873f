//! The two readings of a request's path: as sent, and normalised.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};
use smallvec::SmallVec;

/// Room for a path on the stack. Only an unusually long one goes to the heap.
pub(super) type PathBuffer = SmallVec<[u8; 8192]>;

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

/// Whether `path` is certainly its own normal form, decoded or not. Nearly every path is.
#[inline]
pub(super) fn is_plain(path: &[u8]) -> bool {
    let [b'/', rest @ ..] = path else {
        return false;
    };
    // No early exit, so that this compiles to vector instructions.
    let odd = path.iter().zip(rest).fold(false, |odd, (&before, &byte)| {
        odd | !(b'&'..=b'~').contains(&byte)
            | (b'?'..=b'Z').contains(&byte) & (byte != b'@')
            | (before == b'/') & ((byte == b'/') | (byte == b'.'))
    });
    !odd && rest.last() != Some(&b'/')
}

/// Undoes a server's decoding, so that the path is not decoded twice.
pub(super) fn encode(decoded: &[u8], out: &mut PathBuffer) {
    for part in percent_encode(decoded, ESCAPED) {
        out.extend_from_slice(part.as_bytes());
    }
}

/// Decodes once, merges slashes, resolves dot segments, drops a trailing slash and lowers the case.
pub(super) fn normalise(path: &[u8], out: &mut PathBuffer) {
    let path = memchr::memchr(b'#', path).map_or(path, |fragment| &path[..fragment]);
    out.push(b'/');
    for byte in percent_decode(path).chain([b'/']) {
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
    fn a_plain_path_is_changed_by_neither_encoding_nor_normalising() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut plain = 0;
        for _ in 0..100_000 {
            let mut path = vec![b'/'];
            for _ in 0..random.usize(..8) {
                let common = b"ab/./"[random.usize(..5)];
                path.push(if random.u8(..4) == 0 {
                    random.u8(..)
                } else {
                    common
                });
            }
            if is_plain(&path) {
                plain += 1;
                let mut encoded = PathBuffer::new();
                encode(&path, &mut encoded);
                assert_eq!(*encoded, *path);
                assert_eq!(normal(&path), path);
            }
        }
        assert!(plain > 10_000);
    }
}
