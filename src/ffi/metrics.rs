//! Counting requests by rule, and answering a request for the status path.

use std::ffi::c_char;
use std::fmt::Write;

use super::limiter::spile_limiter;
use super::pointer::{array, choice, output};
use super::status::{Failure, SPILE_ERROR_ARGUMENT, guard, spile_status};
use crate::Limiter;
use crate::address::{AddressKey, DEFAULT_IPV6_PREFIX};
use crate::metrics::{Board, ClientLabel, Outcome, RuleId, respond};

/// The most limiters in one report.
pub const SPILE_MAX_REPORT_LIMITERS: usize = 4096;

/// A longer text is taken for a mistake, such as a length of -1, and is not read.
const MAX_TEXT_BYTES: usize = 1 << 30;

/// Where a store counts one rule's requests. It is good in every process that shares the store.
pub type spile_rule = u32;

/// What became of a request: one of the SPILE_RECORD values.
pub type spile_record = u32;
/// It passed.
pub const SPILE_RECORD_ALLOWED: spile_record = 0;
/// The rule refused it.
pub const SPILE_RECORD_LIMITED: spile_record = 1;
/// The rule would have refused it but for a dry run. If it passes, record it as allowed too.
pub const SPILE_RECORD_DRY_RUN: spile_record = 2;

/// How the status page may show a limited client: one of the SPILE_CLIENT values.
pub type spile_client_kind = u32;
/// A key that may be a secret. It is masked before it is stored.
pub const SPILE_CLIENT_SECRET: spile_client_kind = 0;
/// An address as text, shown as it is grouped. Anything else, such as "unix:", is shown as it is.
pub const SPILE_CLIENT_ADDRESS: spile_client_kind = 1;
/// Text that is no secret, shown as it is.
pub const SPILE_CLIENT_NAME: spile_client_kind = 2;
/// Not at all: the request is only counted.
pub const SPILE_CLIENT_NONE: spile_client_kind = 3;

/// The answer to a request for the status path. Send it with status 200 and
/// "Cache-Control: no-store". Both texts are NUL-terminated, and last until spile_report_free.
#[repr(C)]
pub struct spile_report {
    /// The value of Content-Type.
    pub content_type: *const c_char,
    /// Its length, without the NUL.
    pub content_type_len: usize,
    /// The page, the JSON or the Prometheus text, in UTF-8.
    pub body: *const c_char,
    /// Its length, without the NUL.
    pub body_len: usize,
}

/// A pointer to this is a pointer to its report.
#[repr(C)]
struct OwnedReport {
    report: spile_report,
    texts: [String; 2],
}

/// Finds the counters of the rule called `name`, for a host that has no policy to count for it.
/// Ask once, and keep the answer. Past 2,047 names in one store, rules share "(other rules)".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_rule(
    limiter: *const spile_limiter,
    name: *const c_char,
    name_len: usize,
    rule: *mut spile_rule,
) -> spile_status {
    guard(|| {
        let rule = output(rule, 0)?;
        let name = String::from_utf8_lossy(bytes(name, name_len)?);
        *rule = spile_limiter::get(limiter)?.rule(&name).number().into();
        Ok(())
    })
}

/// Counts a request under `rule`. Unless it was allowed, its client may go into the sample of the
/// most limited. This takes no lock and allocates nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_record(
    limiter: *const spile_limiter,
    rule: spile_rule,
    what: spile_record,
    client_kind: spile_client_kind,
    client: *const c_char,
    client_len: usize,
) -> spile_status {
    guard(|| {
        let board = spile_limiter::get(limiter)?.region.board();
        let rule = RuleId::from_number(rule.into()).ok_or(Failure::Status(SPILE_ERROR_ARGUMENT))?;
        let client = bytes(client, client_len)?;
        match (what, client_kind) {
            (SPILE_RECORD_ALLOWED, ..=SPILE_CLIENT_NONE) => board.record(rule, Outcome::Allowed),
            _ => record_any(board, rule, what, client_kind, client)?,
        }
        Ok(())
    })
}

/// Out of line, so that counting a grant reads none of these tables.
#[inline(never)]
fn record_any(
    board: &Board,
    rule: RuleId,
    what: spile_record,
    client_kind: spile_client_kind,
    client: &[u8],
) -> Result<(), Failure> {
    type Describe = fn(&mut ClientLabel, &[u8]);
    const OUTCOMES: [Outcome; 3] = [Outcome::Allowed, Outcome::Limited, Outcome::DryRun];
    const KINDS: [Option<Describe>; 4] = [
        Some(ClientLabel::mask),
        Some(show_address),
        Some(ClientLabel::show),
        None,
    ];
    let outcome = choice("what", what, &OUTCOMES)?;
    let describe = choice("client_kind", client_kind, &KINDS)?;
    // A key that was refused for its length is still a denial to count.
    let client = &client[..client.len().min(crate::MAX_KEY_LEN)];
    match describe.filter(|_| outcome != Outcome::Allowed) {
        Some(describe) => board.record_denial(rule, outcome, |label| describe(label, client)),
        None => board.record(rule, outcome),
    }
    Ok(())
}

fn show_address(label: &mut ClientLabel, text: &[u8]) {
    match AddressKey::parse(text, DEFAULT_IPV6_PREFIX) {
        Some(address) => write!(label, "{address}").unwrap_or_default(),
        None => label.show(text),
    }
}

/// Answers a request for the status path with the figures of `limiters` together, or sets
/// `*report` to NULL. For a policy, pass its spile_policy_limiter. It never waits for Redis.
///
/// `query` and `accept` are the request's query and Accept header; either may be empty.
/// format=html, json or prometheus in the query decides. Without one a browser gets the page, a
/// client that accepts JSON gets that, and any other gets Prometheus text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiters_report(
    limiters: *const *const spile_limiter,
    count: usize,
    query: *const c_char,
    query_len: usize,
    accept: *const c_char,
    accept_len: usize,
    report: *mut *mut spile_report,
) -> spile_status {
    guard(|| {
        let report = output(report, std::ptr::null_mut())?;
        let limiters = array(limiters, count, SPILE_MAX_REPORT_LIMITERS)?.iter();
        let limiters = limiters.map(|&limiter| spile_limiter::get(limiter));
        let limiters: Vec<&Limiter> = limiters.collect::<Result<_, _>>()?;
        let (query, accept) = (bytes(query, query_len)?, bytes(accept, accept_len)?);
        let response = respond(&limiters, query, accept);
        let texts = [response.content_type.to_owned(), response.body].map(|text| text + "\0");
        let [content_type, body] = &texts;
        let owned = OwnedReport {
            report: spile_report {
                content_type: content_type.as_ptr().cast(),
                content_type_len: content_type.len() - 1,
                body: body.as_ptr().cast(),
                body_len: body.len() - 1,
            },
            texts,
        };
        *report = Box::into_raw(Box::new(owned)).cast();
        Ok(())
    })
}

/// Frees a report, which may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_report_free(report: *mut spile_report) {
    guard(|| {
        if !report.is_null() {
            drop(Box::from_raw(report.cast::<OwnedReport>()));
        }
        Ok(())
    });
}

#[inline]
unsafe fn bytes<'a>(pointer: *const c_char, len: usize) -> Result<&'a [u8], Failure> {
    array(pointer.cast(), len, MAX_TEXT_BYTES)
}
