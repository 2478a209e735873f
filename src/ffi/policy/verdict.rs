//! `spile_verdict`.

use std::ffi::c_char;
use std::mem::{MaybeUninit, offset_of};

use crate::decision::NEVER;
use crate::ffi::status::{Failure, SPILE_ERROR_ARGUMENT, SPILE_ERROR_NULL};
use crate::http::{Giver, MAX_BODY_BYTES, MAX_NAME_BYTES, Policy, Response, Taken, Verdict};

/// Room for a response's headers.
pub const SPILE_MAX_RESPONSE_HEADERS: usize = 8;
/// Room for their text, the largest body and a rule's name.
pub const SPILE_VERDICT_TEXT_SIZE: usize = 5504;
// Two IETF headers with every byte of the name escaped, the content type, and the rule's name.
const _: () = assert!(SPILE_VERDICT_TEXT_SIZE >= MAX_BODY_BYTES + 8 * MAX_NAME_BYTES + 256);
/// In `remaining`: no enforced limit covers the request, or the store does not say.
pub const SPILE_UNKNOWN: u64 = 0xffff_ffff_ffff_ffff;

/// A part of a verdict's `text`. Unless it is empty, a NUL follows it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct spile_span {
    /// Where it starts.
    pub offset: u16,
    /// Its length, without the NUL.
    pub len: u16,
}

/// One header of a response. Both parts are ASCII.
#[repr(C)]
pub struct spile_response_header {
    /// Such as "Retry-After".
    pub name: spile_span,
    /// Its value.
    pub value: spile_span,
}

/// Whether a request may go ahead, and what to tell its client: add the headers to the response in
/// any case, and for a denial send the status and the body. It holds no pointers, and need not be
/// zeroed or freed. After a failed call it is a denial with status 500 and nothing to send.
#[repr(C)]
pub struct spile_verdict {
    /// Whether the request may go ahead.
    pub allowed: bool,
    /// Whether the store failed, so that `on_store_error` gave the answer.
    pub degraded: bool,
    /// The request goes ahead only because the rule that denied it is a dry run.
    pub would_deny: bool,
    /// spile_policy_take_warning has something to log.
    pub has_warning: bool,
    /// 200 if the request may go ahead.
    pub status: u16,
    /// How many of `headers` are filled in.
    pub header_count: u16,
    /// The first this many bytes of `text` are the headers: name, NUL, value, NUL, and so on.
    pub headers_len: u16,
    /// Zero.
    pub spare: u16,
    /// The body of a denial.
    pub body: spile_span,
    /// 0 if the request may go ahead, and SPILE_NEVER if waiting will not help.
    pub retry_after_ns: u64,
    /// Whole tokens left under the limit that the headers describe, or SPILE_UNKNOWN.
    pub remaining: u64,
    /// The name of the rule that denied, or that would have, cut to 128 bytes.
    pub rule: spile_span,
    /// For spile_policy_refund, which alone can read it. 0 if nothing was taken.
    pub taken: u32,
    /// From spile_respond: the position of the outcome that the headers describe.
    pub outcome: u32,
    /// Zero.
    pub reserved: [u32; 5],
    /// Where the headers are in `text`.
    pub headers: [MaybeUninit<spile_response_header>; SPILE_MAX_RESPONSE_HEADERS],
    /// The bytes that the spans refer to.
    pub text: [MaybeUninit<c_char>; SPILE_VERDICT_TEXT_SIZE],
}

impl spile_verdict {
    /// Where a verdict goes. It reads as a failure at once, so ask for it before anything can fail.
    #[inline(always)]
    pub(super) unsafe fn output<'a>(verdict: *mut Self) -> Result<&'a mut Self, Failure> {
        if verdict.is_null() {
            return Err(Failure::Status(SPILE_ERROR_NULL));
        }
        verdict
            .cast::<u8>()
            .write_bytes(0, offset_of!(Self, headers));
        let verdict = &mut *verdict;
        (verdict.status, verdict.retry_after_ns) = (500, NEVER);
        Ok(verdict)
    }

    #[inline]
    pub(super) fn fill(&mut self, policy: &Policy, verdict: &Verdict) {
        let denier = if verdict.allowed() {
            verdict.would_deny()
        } else {
            verdict.rule()
        };
        self.taken = bits_of(verdict.taken());
        self.degraded = verdict.degraded();
        self.would_deny = verdict.would_deny().is_some();
        self.has_warning = policy.has_warning();
        self.render(&verdict.response(), denier.map(|rule| rule.name.as_bytes()));
    }

    pub(super) fn render(&mut self, response: &Response, denier: Option<&[u8]>) {
        let mut text = Text {
            bytes: &mut self.text,
            len: 0,
        };
        let mut count = 0;
        response.each_header(
            #[inline(always)]
            |name, value| {
                self.headers[count].write(spile_response_header {
                    name: text.add(name.as_bytes()),
                    value: text.add(value),
                });
                count += 1;
            },
        );
        (self.header_count, self.headers_len) = (count as u16, text.len as u16);
        if response.status() != 200 {
            let start = text.len;
            response.write_body(|part| text.extend(part));
            self.body = text.end(start);
        }
        if let Some(name) = denier {
            self.rule = text.add(&name[..name.len().min(MAX_NAME_BYTES)]);
        }
        self.retry_after_ns = response
            .retry_after()
            .map_or(NEVER, |wait| wait.as_nanos() as u64);
        self.remaining = response.remaining().map_or(SPILE_UNKNOWN, u64::from);
        (self.status, self.allowed) = (response.status(), response.status() == 200);
    }
}

/// Two bits for each giver, and the seal above them.
#[inline(always)]
fn bits_of(taken: Taken) -> u32 {
    match taken.enforced as u32 | (taken.dry_run as u32) << 2 {
        0 => 0,
        givers => givers | taken.seal << 4,
    }
}

pub(super) fn taken_of(bits: u32) -> Result<Taken, Failure> {
    let givers = [Giver::Nobody, Giver::Store, Giver::Fallback];
    let giver = |shift: u32| givers.get((bits >> shift & 3) as usize).copied();
    match (giver(0), giver(2)) {
        (Some(enforced), Some(dry_run)) => Ok(Taken {
            enforced,
            dry_run,
            seal: bits >> 4,
        }),
        _ => Err(Failure::Status(SPILE_ERROR_ARGUMENT)),
    }
}

struct Text<'a> {
    bytes: &'a mut [MaybeUninit<c_char>; SPILE_VERDICT_TEXT_SIZE],
    len: usize,
}

impl Text<'_> {
    #[inline(always)]
    fn add(&mut self, part: &[u8]) -> spile_span {
        let start = self.len;
        self.extend(part);
        self.end(start)
    }

    #[inline(always)]
    fn extend(&mut self, part: &[u8]) {
        for (place, &byte) in self.bytes[self.len..][..part.len()].iter_mut().zip(part) {
            place.write(byte as c_char);
        }
        self.len += part.len();
    }

    #[inline(always)]
    fn end(&mut self, start: usize) -> spile_span {
        let span = spile_span {
            offset: start as u16,
            len: (self.len - start) as u16,
        };
        self.extend(b"\0");
        span
    }
}
