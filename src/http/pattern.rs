//! A route's path, as written in a policy.

use percent_encoding::{CONTROLS, percent_decode_str, utf8_percent_encode};

use super::{MAX_PATTERN_BYTES, MAX_PATTERN_SEGMENTS};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Segment {
    Literal(Box<[u8]>),
    /// Any one segment that is not empty.
    One,
    /// The path so far and everything below it. Always last.
    Rest,
}

/// A pattern in the form that each reading of a request's path is compared with.
#[derive(Debug)]
pub(super) struct Pattern {
    pub as_sent: Vec<Segment>,
    pub normalised: Vec<Segment>,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let Some(path) = text.strip_prefix('/') else {
            return Err(format!("the path {text:?} must start with \"/\""));
        };
        let count = path.split('/').count();
        if text.len() > MAX_PATTERN_BYTES || count > MAX_PATTERN_SEGMENTS {
            return Err(format!(
                "a route's path is at most {MAX_PATTERN_BYTES} bytes and {MAX_PATTERN_SEGMENTS} segments"
            ));
        }
        let mut pattern = Self {
            as_sent: Vec::new(),
            normalised: Vec::new(),
        };
        if !path.is_empty() {
            for (index, segment) in path.split('/').enumerate() {
                pattern
                    .push(segment, index + 1 == count)
                    .map_err(|cause| format!("in the path {text:?}, {cause}"))?;
            }
        }
        Ok(pattern)
    }

    fn push(&mut self, text: &str, is_last: bool) -> Result<(), String> {
        let wildcard = match text {
            "*" | "**" if is_last => Segment::Rest,
            "**" => return Err("\"**\" must come last; an inner \"*\" matches one segment".into()),
            "*" => Segment::One,
            _ if is_parameter(text) => Segment::One,
            _ => return self.push_literal(text, is_last),
        };
        self.as_sent.push(wildcard.clone());
        self.normalised.push(wildcard);
        Ok(())
    }

    fn push_literal(&mut self, text: &str, is_last: bool) -> Result<(), String> {
        if text.contains(['*', '{', '}', '<', '>']) || text.starts_with(':') {
            return Err(format!(
                "{text:?} is not understood: a wildcard is a whole segment, one of *, **, {{name}} and :name"
            ));
        }
        if text.contains(['?', '#']) {
            return Err("there is a query or a fragment, but routes match the path alone".into());
        }
        if text.trim() != text || text.contains(char::is_control) {
            return Err(format!("{text:?} has a stray space or control character"));
        }
        let decoded: Box<[u8]> = percent_decode_str(text)
            .map(|b| b.to_ascii_lowercase())
            .collect();
        if matches!(&*decoded, b"." | b"..") || decoded.contains(&b'/') {
            return Err(format!("{text:?} is gone once a path is normalised"));
        }
        if text.is_empty() && !is_last {
            return Err("a slash is doubled".into());
        }
        let encoded = utf8_percent_encode(text, const { &CONTROLS.add(b' ') }).to_string();
        self.as_sent
            .push(Segment::Literal(encoded.into_bytes().into()));
        if !text.is_empty() {
            self.normalised.push(Segment::Literal(decoded));
        }
        Ok(())
    }
}

fn is_parameter(text: &str) -> bool {
    let braced = text
        .strip_prefix('{')
        .and_then(|rest| rest.strip_suffix('}'));
    braced.or(text.strip_prefix(':')).is_some_and(|name| {
        !name.is_empty()
            && name
                .chars()
                .all(|c| c.is_alphanumeric() || c == '_' || c == '-')
    })
}
