//! Finds the most specific route for a path, a host and a method.
//!
//! Routes form a tree of path segments, so a lookup costs the same however many there are. The
//! routing crates don't fit: a path whose host or method doesn't match must fall back to the next
//! most specific path.

use std::num::NonZeroU32;

use ahash::AHashMap;

use super::literals::Literals;
use super::path::Split;
use super::pattern::Segment;

/// An index into a policy's rules.
pub(super) type RuleIndex = usize;

/// What tells apart the routes of one path.
pub(super) struct Asker<'a> {
    /// In lower case, without a port.
    pub host: &'a [u8],
    pub method: &'a [u8],
}

/// The tree is kept in a few flat arrays, so that thousands of routes fit in the cache.
#[derive(Clone, Debug)]
pub(super) struct Router {
    /// The root is first.
    nodes: Vec<Node>,
    literals: Literals,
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

#[derive(Clone, Debug, Default)]
struct ByHost {
    /// `*.example.com` is kept as `.example.com`.
    named: AHashMap<Box<[u8]>, ByMethod>,
    any: ByMethod,
}

#[derive(Clone, Debug, Default)]
struct ByMethod {
    named: Vec<(Box<[u8]>, RuleIndex)>,
    any: Option<RuleIndex>,
}

impl Default for Router {
    fn default() -> Self {
        Self {
            nodes: vec![Node::default()],
            literals: Literals::default(),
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
                    self.nodes[index as usize].has_literals = true;
                    self.literals.get_or_insert(index, text, unused)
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

    #[inline(never)]
    pub fn find(&self, path: Split, asker: &Asker) -> Option<RuleIndex> {
        self.find_inline(path, asker)
    }

    #[inline(always)]
    pub fn find_inline(&self, path: Split, asker: &Asker) -> Option<RuleIndex> {
        let start = match path.bytes {
            [] | [b'/'] => path.bytes.len() + 1,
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
        path: Split,
        mut start: usize,
        asker: &Asker,
    ) -> Option<RuleIndex> {
        loop {
            let node = &self.nodes[index as usize];
            if start > path.bytes.len() {
                match self.choose(node.exact, asker) {
                    None => return self.choose(node.rest, asker),
                    found => return found,
                }
            }
            let len = path.segment_len(start);
            let mut literal = None;
            if node.has_literals {
                literal = self.literals.get(index, path.bytes, start, len);
            }
            let one = node.one.filter(|_| len > 0);
            start += len + 1;
            let below = match (literal, one, node.rest) {
                (Some(only), None, Ending::None) | (None, Some(only), Ending::None) => {
                    index = only.get();
                    continue;
                }
                (None, None, _) => None,
                _ => self.try_each([literal, one], path, start, asker),
            };
            // Not `or_else`, whose closure is set up on every turn of the loop.
            return if below.is_some() {
                below
            } else {
                self.choose(node.rest, asker)
            };
        }
    }

    #[inline(never)]
    fn try_each(
        &self,
        children: [Option<NonZeroU32>; 2],
        path: Split,
        start: usize,
        asker: &Asker,
    ) -> Option<RuleIndex> {
        let mut children = children.into_iter().flatten();
        children.find_map(|child| self.descend(child.get(), path, start, asker))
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
