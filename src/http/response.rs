//! The status, headers and body that tell a client about a limit.

use core::fmt::NumBuffer;
use std::borrow::Cow;
use std::str::FromStr;
use std::time::Duration;

use arrayvec::ArrayVec;

use super::mistake::{Mistake, Place};
use super::{Config, MAX_BODY_BYTES, MAX_NAME_BYTES, rate_text};
use crate::decision::NEVER;
use crate::options::parse_choice;
use crate::{Decision, Error, ErrorKind, Limit};

const JSON: &str = "application/json";

/// A header's value. The longest is a name with every byte escaped, and two numbers.
type Value = ArrayVec<u8, { 3 * MAX_NAME_BYTES + 64 }>;

/// Which headers describe the limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HeaderStyle {
    /// `X-RateLimit-Remaining`, `-Burst-Capacity`, `-Replenish-Rate` and `-Requested-Tokens`.
    #[default]
    XRateLimit,
    /// The IETF draft's `RateLimit` and `RateLimit-Policy`.
    Ietf,
    /// None but a denial's `Retry-After`.
    None,
}

impl FromStr for HeaderStyle {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let choices = [
            ("x-ratelimit", Self::XRateLimit),
            ("ietf", Self::Ietf),
            ("none", Self::None),
        ];
        parse_choice("headers", text, &choices)
    }
}

/// What one limit said about a request.
#[derive(Clone, Copy, Debug)]
pub struct Outcome<'a> {
    /// The rule's name, for the IETF headers.
    pub name: &'a [u8],
    /// The limit that was asked.
    pub limit: &'a Limit,
    /// The tokens that were asked for.
    pub cost: u64,
    /// The store's answer.
    pub decision: Decision,
}

/// Which of several `(cost, decision)` pairs a response speaks of: the one that denied with the
/// longest wait, or else the one with the fewest requests left.
#[inline]
pub fn tightest(outcomes: impl Iterator<Item = (u64, Decision)>) -> Option<usize> {
    let slack = |&(_, (cost, decision)): &(usize, (u64, Decision))| match decision.allowed {
        false => (false, NEVER - decision.retry_after_ns),
        true => (
            true,
            u64::from(decision.remaining)
                .checked_div(cost)
                .unwrap_or(u64::MAX),
        ),
    };
    // Unlike `min_by_key`, this leaves a lone outcome's division undone.
    let tighter = |best, next| {
        if slack(&next) < slack(&best) {
            next
        } else {
            best
        }
    };
    outcomes.enumerate().reduce(tighter).map(|(index, _)| index)
}

/// How responses are written.
#[derive(Clone, Debug)]
pub struct Responder<'a> {
    headers: HeaderStyle,
    status: u16,
    body: Option<Cow<'a, [u8]>>,
    content_type: Cow<'a, [u8]>,
}

impl<'a> Responder<'a> {
    /// Denies with status 429 and the standard JSON body.
    pub fn new(headers: HeaderStyle) -> Self {
        Self {
            headers,
            status: 429,
            body: None,
            content_type: JSON.as_bytes().into(),
        }
    }

    /// Denies with another status.
    pub fn with_status(self, status: u64) -> Result<Self, Error> {
        match status {
            400..=599 => Ok(Self {
                status: status as u16,
                ..self
            }),
            _ => Err(Error::new(
                ErrorKind::Option,
                format!("the status {status} is not from 400 to 599"),
            )),
        }
    }

    /// Denies with another body.
    pub fn with_body(self, body: impl Into<Cow<'a, [u8]>>) -> Result<Self, Error> {
        let body = body.into();
        if body.len() > MAX_BODY_BYTES {
            return Err(Error::new(
                ErrorKind::Option,
                format!("a body is at most {MAX_BODY_BYTES} bytes"),
            ));
        }
        Ok(Self {
            body: Some(body),
            ..self
        })
    }

    /// Denies with a body that is not JSON.
    pub fn with_content_type(self, content_type: impl Into<Cow<'a, [u8]>>) -> Result<Self, Error> {
        let content_type = content_type.into();
        let is_printable = content_type.iter().all(|byte| (b' '..=b'~').contains(byte));
        if !is_printable || !(1..=MAX_NAME_BYTES).contains(&content_type.len()) {
            let message =
                format!("a content type is 1 to {MAX_NAME_BYTES} printable ASCII characters");
            return Err(Error::new(ErrorKind::Option, message));
        }
        Ok(Self {
            content_type,
            ..self
        })
    }

    pub(super) fn from_config(config: &Config) -> Result<Self, Mistake> {
        let at = |field| move |error| Place::top(field).mistake(error);
        let headers = config
            .headers
            .as_deref()
            .map(str::parse)
            .transpose()
            .map_err(at("headers"))?;
        let mut responder = Self::new(headers.unwrap_or_default());
        if let Some(status) = config.status {
            responder = responder.with_status(status).map_err(at("status"))?;
        }
        if let Some(body) = &config.body {
            responder = responder
                .with_body(body.clone().into_bytes())
                .map_err(at("body"))?;
            if serde_json::from_str::<serde::de::IgnoredAny>(body).is_err() {
                responder.content_type = b"text/plain; charset=utf-8".into();
            }
        }
        match &config.content_type {
            Some(text) => responder
                .with_content_type(text.clone().into_bytes())
                .map_err(at("content_type")),
            None => Ok(responder),
        }
    }

    /// The status of a denial.
    pub fn status(&self) -> u16 {
        self.status
    }

    /// The response to a request that `outcome` settled, or that no limit covered.
    pub fn respond(&'a self, outcome: Option<Outcome<'a>>) -> Response<'a> {
        let denial = outcome.filter(|outcome| !outcome.decision.allowed);
        Response {
            responder: self,
            denied_for_ns: denial.map(|outcome| outcome.decision.retry_after_ns),
            outcome,
            rate_text: None,
            knows_tokens: true,
        }
    }
}

/// What to send: the headers in any case, and the status and body for a denial.
#[derive(Clone, Copy, Debug)]
pub struct Response<'a> {
    pub(super) responder: &'a Responder<'a>,
    pub(super) denied_for_ns: Option<u64>,
    pub(super) outcome: Option<Outcome<'a>>,
    pub(super) rate_text: Option<&'a str>,
    /// A store that says only yes or no leaves the tokens in the bucket unknown.
    pub(super) knows_tokens: bool,
}

impl<'a> Response<'a> {
    /// 200 for a request that may go ahead.
    #[inline]
    pub fn status(&self) -> u16 {
        if self.denied_for_ns.is_some() {
            self.responder.status
        } else {
            200
        }
    }

    /// Whole tokens left under the limit that the headers describe, if there is one and its store says.
    #[inline]
    pub fn remaining(&self) -> Option<u32> {
        self.outcome
            .filter(|_| self.knows_tokens)
            .map(|outcome| outcome.decision.remaining)
    }

    /// Zero for a request that may go ahead, and `None` if waiting will not help.
    #[inline]
    pub fn retry_after(&self) -> Option<Duration> {
        Some(self.denied_for_ns.unwrap_or(0))
            .filter(|&wait| wait != NEVER)
            .map(Duration::from_nanos)
    }

    /// The number in `Retry-After`, if the request was denied and waiting will help.
    #[inline]
    pub fn retry_after_seconds(&self) -> Option<u64> {
        self.denied_for_ns
            .filter(|&wait| wait != NEVER)
            .map(|wait| whole_seconds(wait).max(1))
    }

    /// The headers, as names and values.
    pub fn headers(&self) -> Vec<(&'static str, String)> {
        let mut headers = Vec::new();
        self.each_header(|name, value| headers.push((name, String::from_utf8_lossy(value).into())));
        headers
    }

    /// Gives each header's name and value to `send`, without allocating. Values are ASCII.
    #[inline]
    pub fn each_header(&self, mut send: impl FnMut(&'static str, &[u8])) {
        if self.denied_for_ns.is_some() {
            send("Content-Type", &self.responder.content_type);
        }
        if let Some(seconds) = self.retry_after_seconds() {
            send(
                "Retry-After",
                seconds.format_into(&mut NumBuffer::new()).as_bytes(),
            );
        }
        match (self.responder.headers, &self.outcome) {
            (HeaderStyle::XRateLimit, Some(outcome)) => self.x_ratelimit_headers(outcome, send),
            (HeaderStyle::Ietf, Some(outcome)) => self.ietf_headers(outcome, send),
            _ => {}
        }
    }

    #[inline]
    fn x_ratelimit_headers(&self, outcome: &Outcome, mut send: impl FnMut(&'static str, &[u8])) {
        let mut digits = NumBuffer::new();
        if self.knows_tokens {
            send(
                "X-RateLimit-Remaining",
                outcome
                    .decision
                    .remaining
                    .format_into(&mut digits)
                    .as_bytes(),
            );
        }
        send(
            "X-RateLimit-Burst-Capacity",
            outcome.limit.burst().format_into(&mut digits).as_bytes(),
        );
        let rate = match self.rate_text {
            Some(text) => text,
            None => &rate_text::recall(outcome.limit),
        };
        send("X-RateLimit-Replenish-Rate", rate.as_bytes());
        send(
            "X-RateLimit-Requested-Tokens",
            outcome.cost.format_into(&mut NumBuffer::new()).as_bytes(),
        );
    }

    fn ietf_headers(&self, outcome: &Outcome, mut send: impl FnMut(&'static str, &[u8])) {
        let mut value = Value::new();
        push_quoted(&mut value, outcome.name);
        let name_length = value.len();
        if self.knows_tokens {
            push_parameter(&mut value, b'r', outcome.decision.remaining.into());
            // The draft asks that `Retry-After` point no earlier than `t`.
            match self.denied_for_ns {
                Some(_) => self.retry_after_seconds(),
                None => Some(whole_seconds(outcome.decision.reset_after_ns)),
            }
            .inspect(|&seconds| push_parameter(&mut value, b't', seconds));
            send("RateLimit", &value);
            value.truncate(name_length);
        }
        let window = whole_seconds(outcome.limit.refill_time().as_nanos() as u64);
        push_parameter(&mut value, b'q', outcome.limit.burst().into());
        push_parameter(&mut value, b'w', window.max(1));
        send("RateLimit-Policy", &value);
    }

    /// The body of a denial. Empty for a request that may go ahead.
    pub fn body(&self) -> Vec<u8> {
        let mut body = Vec::new();
        self.write_body(|part| body.extend_from_slice(part));
        body
    }

    /// Gives the body to `write` in parts, without allocating.
    #[inline]
    pub fn write_body(&self, mut write: impl FnMut(&[u8])) {
        if self.denied_for_ns.is_none() {
            return;
        }
        if let Some(body) = &self.responder.body {
            return write(body);
        }
        write(br#"{"error":"rate limit exceeded""#);
        if let Some(seconds) = self.retry_after_seconds() {
            write(br#","retryAfter":"#);
            write(seconds.format_into(&mut NumBuffer::new()).as_bytes());
        }
        write(b"}");
    }
}

fn whole_seconds(ns: u64) -> u64 {
    ns.div_ceil(1_000_000_000)
}

/// A structured field's string (RFC 9651) holds only printable ASCII, so the rest is percent-encoded.
fn push_quoted(value: &mut Value, name: &[u8]) {
    value.push(b'"');
    for &byte in name.iter().take(MAX_NAME_BYTES) {
        match byte {
            b'"' | b'\\' => value.extend([b'\\', byte]),
            b' '..=b'~' => value.push(byte),
            _ => value.extend(percent_encoding::percent_encode_byte(byte).bytes()),
        }
    }
    value.push(b'"');
}

fn push_parameter(value: &mut Value, name: u8, number: u64) {
    value.extend([b';', name, b'=']);
    value.extend(number.format_into(&mut NumBuffer::new()).bytes());
}
