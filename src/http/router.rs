//! Finds the most specific route for a path, a host and a method.
//!
//! Routes form a tree of path segments, so a lookup costs the same however many there are. The
//! routing crates don't fit: a path whose host or method doesn't match must fall back to the next
//! most specific path.

use ahash::AHashMap;

use super::pattern::Segment;

/// An index into a policy's rules.
pub(super) type RuleIndex = usize;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Router {
    literals: AHashMap<Box<[u8]>, Router>,
    one: Option<Box<Router>>,
    /// The routes that end here.
    exact: ByHost,
    /// The routes that cover this path and everything below it.
    rest: ByHost,
}

#[derive(Debug, Default, PartialEq)]
struct ByHost {
    /// `*.example.com` is kept as `.example.com`.
    named: AHashMap<Box<[u8]>, ByMethod>,
    any: ByMethod,
}

#[derive(Debug, Default, PartialEq)]
struct ByMethod {
    named: Vec<(Box<[u8]>, RuleIndex)>,
    any: Option<RuleIndex>,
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
        let mut node = self;
        for segment in segments {
            node = match segment {
                Segment::Literal(text) => node.literals.entry(text.clone()).or_default(),
                Segment::One => node.one.get_or_insert_default(),
                Segment::Rest => return node.rest.insert(hosts, methods, rule),
            };
        }
        node.exact.insert(hosts, methods, rule)
    }

    /// `host` is in lower case, without a port.
    #[inline]
    pub fn find(&self, path: &[u8], host: &[u8], method: &[u8]) -> Option<RuleIndex> {
        let segments = path.strip_prefix(b"/").unwrap_or(path);
        self.descend((!segments.is_empty()).then_some(segments), host, method)
    }

    /// Recurses no deeper than the longest pattern, and visits each node at most once.
    fn descend(&self, segments: Option<&[u8]>, host: &[u8], method: &[u8]) -> Option<RuleIndex> {
        let deeper = match segments {
            None => self.exact.find(host, method),
            Some(segments) => {
                let (first, others) = match segments.iter().position(|&byte| byte == b'/') {
                    Some(slash) => (&segments[..slash], Some(&segments[slash + 1..])),
                    None => (segments, None),
                };
                let literal = self.literals.get(first);
                literal
                    .and_then(|node| node.descend(others, host, method))
                    .or_else(|| {
                        let node = self.one.as_ref().filter(|_| !first.is_empty())?;
                        node.descend(others, host, method)
                    })
            }
        };
        deeper.or_else(|| self.rest.find(host, method))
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

    #[inline]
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
