//! Finds the most specific route for a path, a host and a method.
//!
//! Routes form a tree of path segments, so a lookup costs the same however many there are. The
//! routing crates don't fit: a path whose host or method doesn't match must fall back to the next
//! most specific path.

use std::hash::{Hash, Hasher};
use std::num::NonZeroU32;

use ahash::AHashMap;

use super::pattern::Segment;
use super::words::{WINDOW, lanes, places_of, window};

/// An index into a policy's rules.
pub(super) type RuleIndex = usize;

/// What tells apart the routes of one path.
pub(super) struct Asker<'a> {
    /// In lower case, without a port.
    pub host: &'a [u8],
    pub method: &'a [u8],
}

/// The tree is kept in a few flat arrays, so that thousands of routes fit in the cache.
#[derive(Debug)]
pub(super) struct Router {
    /// The root is first.
    nodes: Vec<Node>,
    literals: AHashMap<Edge, NonZeroU32>,
    /// Numbers the literal segments that do not fit in a window.
    long_literals: AHashMap<Box<[u8]>, u64>,
    choices: Vec<ByHost>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Node {
    has_literals: bool,
    one: Option<NonZeroU32>,
    /// The routes that end here.
    exact: Ending,
    /// The routes that cover this path and everything below it.
    rest: Ending,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Ending {
    #[default]
    None,
    /// One route, for any host and method.
    Rule(u16),
    /// A place in `choices`.
    Choice(u16),
}

const _: () = assert!(super::MAX_ROUTES < u16::MAX as usize);

/// A literal segment below a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Edge {
    /// The segment's bytes, or its number in `long_literals`.
    text: [u64; 2],
    len: u32,
    parent: u32,
}

impl Hash for Edge {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let [first, second] = self.text.map(u128::from);
        state.write_u128(first ^ second << 64 ^ u128::from(self.parent) << 96);
    }
}

/// The first `len` bytes of a window, for each `len`.
static MASKS: [[u64; 2]; WINDOW] = {
    let mut masks = [[0; 2]; WINDOW];
    let mut len = 0;
    while len < WINDOW {
        let mask = (1_u128 << (8 * len)) - 1;
        masks[len] = [mask as u64, (mask >> 64) as u64];
        len += 1;
    }
    masks
};

#[derive(Debug, Default)]
struct ByHost {
    /// `*.example.com` is kept as `.example.com`.
    named: AHashMap<Box<[u8]>, ByMethod>,
    any: ByMethod,
}

#[derive(Debug, Default)]
struct ByMethod {
    named: Vec<(Box<[u8]>, RuleIndex)>,
    any: Option<RuleIndex>,
}

impl Default for Router {
    fn default() -> Self {
        Self {
            nodes: vec![Node::default()],
            literals: AHashMap::new(),
            long_literals: AHashMap::new(),
            choices: Vec::new(),
        }
    }
}

impl Router {
    /// Adds a route. No hosts or no methods means any. Fails with a rule that it would tie with.
    pub fn insert(
        &mut self,
        segments: &[Segment],
        hosts: &[String],
        methods: &[String],
        rule: RuleIndex,
    ) -> Result<(), RuleIndex> {
        let mut index = 0;
        for segment in segments {
            let unused = NonZeroU32::MIN.saturating_add(self.nodes.len() as u32 - 1);
            let child = match segment {
                Segment::Literal(text) => {
                    let edge = self.edge_for(index, text);
                    self.nodes[index as usize].has_literals = true;
                    *self.literals.entry(edge).or_insert(unused)
                }
                Segment::One => *self.nodes[index as usize].one.get_or_insert(unused),
                Segment::Rest => break,
            };
            self.nodes.extend((child == unused).then(Node::default));
            index = child.get();
        }
        let node = &mut self.nodes[index as usize];
        let ending = match segments.last() {
            Some(Segment::Rest) => &mut node.rest,
            _ => &mut node.exact,
        };
        let any = match *ending {
            Ending::Choice(choice) => {
                return self.choices[usize::from(choice)].insert(hosts, methods, rule);
            }
            Ending::None if hosts.is_empty() && methods.is_empty() => {
                *ending = Ending::Rule(rule as u16);
                return Ok(());
            }
            Ending::None => None,
            Ending::Rule(earlier) => Some(earlier.into()),
        };
        let mut choice = ByHost::default();
        choice.any.any = any;
        choice.insert(hosts, methods, rule)?;
        *ending = Ending::Choice(self.choices.len() as u16);
        self.choices.push(choice);
        Ok(())
    }

    fn edge_for(&mut self, parent: u32, literal: &[u8]) -> Edge {
        let text = if literal.len() < WINDOW {
            window(literal, 0)
        } else {
            let unused = self.long_literals.len() as u64;
            [
                *self.long_literals.entry(literal.into()).or_insert(unused),
                0,
            ]
        };
        Edge {
            text,
            len: literal.len() as u32,
            parent,
        }
    }

    #[inline(never)]
    pub fn find(&self, path: &[u8], asker: &Asker) -> Option<RuleIndex> {
        self.find_inline(path, asker)
    }

    #[inline(always)]
    pub fn find_inline(&self, path: &[u8], asker: &Asker) -> Option<RuleIndex> {
        let start = match path {
            [] | [b'/'] => path.len() + 1,
            [b'/', ..] => 1,
            _ => 0,
        };
        self.descend(0, path, start, asker)
    }

    /// Follows the segments from `start`, of which there are none if that is past the end. It
    /// visits each node at most once, and recurses only where it may have to come back.
    #[inline(always)]
    fn descend(
        &self,
        mut index: u32,
        path: &[u8],
        mut start: usize,
        asker: &Asker,
    ) -> Option<RuleIndex> {
        loop {
            let node = &self.nodes[index as usize];
            let rest = || self.choose(node.rest, asker);
            if start > path.len() {
                return self.choose(node.exact, asker).or_else(rest);
            }
            if !node.has_literals && node.one.is_none() {
                return rest();
            }
            let bytes = window(path, start);
            let len = segment_len(bytes, &path[start..]);
            let mut literal = None;
            if node.has_literals {
                literal = self.literal(index, bytes, &path[start..][..len]);
            }
            let one = node.one.filter(|_| len > 0);
            start += len + 1;
            match (literal, one, node.rest) {
                (None, None, _) => return rest(),
                (Some(only), None, Ending::None) | (None, Some(only), Ending::None) => {
                    index = only.get();
                }
                _ => {
                    return self
                        .try_each([literal, one], path, start, asker)
                        .or_else(rest);
                }
            }
        }
    }

    #[inline(never)]
    fn try_each(
        &self,
        children: [Option<NonZeroU32>; 2],
        path: &[u8],
        start: usize,
        asker: &Asker,
    ) -> Option<RuleIndex> {
        let mut children = children.into_iter().flatten();
        children.find_map(|child| self.descend(child.get(), path, start, asker))
    }

    /// `bytes` is a window that starts with `segment`.
    #[inline(always)]
    fn literal(&self, parent: u32, bytes: [u64; 2], segment: &[u8]) -> Option<NonZeroU32> {
        let text = match MASKS.get(segment.len()) {
            Some(mask) => [bytes[0] & mask[0], bytes[1] & mask[1]],
            None => [self.long_literal(segment)?, 0],
        };
        let len = segment.len() as u32;
        self.literals.get(&Edge { text, len, parent }).copied()
    }

    #[inline(never)]
    fn long_literal(&self, segment: &[u8]) -> Option<u64> {
        self.long_literals.get(segment).copied()
    }

    #[inline(always)]
    fn choose(&self, ending: Ending, asker: &Asker) -> Option<RuleIndex> {
        match ending {
            Ending::None => None,
            Ending::Rule(rule) => Some(rule.into()),
            Ending::Choice(choice) => {
                self.choices[usize::from(choice)].find(asker.host, asker.method)
            }
        }
    }
}

/// The length of the segment that `rest` and its window `bytes` start with.
#[inline(always)]
fn segment_len(bytes: [u64; 2], rest: &[u8]) -> usize {
    let slash = (places_of(lanes(bytes), b'/') | 1 << WINDOW).trailing_zeros() as usize;
    match slash.min(rest.len()) {
        WINDOW => memchr::memchr(b'/', rest).unwrap_or(rest.len()),
        len => len,
    }
}

impl ByHost {
    fn insert(
        &mut self,
        hosts: &[String],
        methods: &[String],
        rule: RuleIndex,
    ) -> Result<(), RuleIndex> {
        if hosts.is_empty() {
            return self.any.insert(methods, rule);
        }
        hosts.iter().try_for_each(|host| {
            let host = host.trim_start_matches('*').as_bytes();
            self.named
                .entry(host.into())
                .or_default()
                .insert(methods, rule)
        })
    }

    #[inline(never)]
    fn find(&self, host: &[u8], method: &[u8]) -> Option<RuleIndex> {
        if self.named.is_empty() {
            return self.any.find(method);
        }
        let domains = memchr::memchr_iter(b'.', host).map(|dot| &host[dot..]);
        std::iter::once(host)
            .chain(domains)
            .find_map(|name| self.named.get(name)?.find(method))
            .or_else(|| self.any.find(method))
    }
}

impl ByMethod {
    fn insert(&mut self, methods: &[String], rule: RuleIndex) -> Result<(), RuleIndex> {
        if methods.is_empty() {
            return self.any.replace(rule).map_or(Ok(()), Err);
        }
        for method in methods {
            if let Some(other) = self.named(method.as_bytes()) {
                return Err(other);
            }
            self.named.push((method.as_bytes().into(), rule));
        }
        Ok(())
    }

    #[inline]
    fn find(&self, method: &[u8]) -> Option<RuleIndex> {
        if self.named.is_empty() {
            return self.any;
        }
        let as_get = || {
            method
                .eq_ignore_ascii_case(b"HEAD")
                .then(|| self.named(b"GET"))?
        };
        self.named(method).or_else(as_get).or(self.any)
    }

    /// Some frameworks route `post` as `POST`, so case must not be a way around a route.
    fn named(&self, method: &[u8]) -> Option<RuleIndex> {
        let found = self
            .named
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(method));
        found.map(|&(_, rule)| rule)
    }
}
