//! The policy's responses and its rule for addresses, for a host that has limiters but no policy.

use std::ffi::c_char;
use std::io::Write;

use super::request::{MAX_FIELD_LEN, spile_bytes};
use super::steps::decision_of;
use super::verdict::spile_verdict;
use crate::MAX_ALL_OR_NOTHING;
use crate::address::{AddressKey, DEFAULT_IPV6_PREFIX};
use crate::ffi::decision::spile_decision;
use crate::ffi::limit::spile_limit;
use crate::ffi::pointer::{array, choice, output, outputs, required};
use crate::ffi::status::{
    Failure, SPILE_ERROR_ARGUMENT, guard, guard_with, spile_error, spile_status,
};
use crate::http::{HeaderStyle, Outcome, Responder, tightest};

/// X-RateLimit-Remaining, -Burst-Capacity, -Replenish-Rate and -Requested-Tokens.
pub const SPILE_HEADERS_X_RATELIMIT: u32 = 0;
/// The IETF draft's RateLimit and RateLimit-Policy.
pub const SPILE_HEADERS_IETF: u32 = 1;
/// None but a denial's Content-Type and Retry-After.
pub const SPILE_HEADERS_NONE: u32 = 2;

/// Room for the text of an address's key, and a NUL.
pub const SPILE_ADDRESS_KEY_SIZE: usize = 48;

/// How a response is written.
#[repr(C)]
pub struct spile_response_style {
    /// A SPILE_HEADERS value.
    pub headers: u32,
    /// The status of a denial, from 400 to 599. The default is 429.
    pub status: u32,
    /// The body of a denial, up to 4096 bytes. NULL `data` stands for the standard JSON.
    pub body: spile_bytes,
    /// The default is application/json.
    pub content_type: spile_bytes,
    /// Zero.
    pub reserved: [u64; 2],
}

/// What one limit said about a request.
#[repr(C)]
pub struct spile_outcome {
    /// The limit's name, for the IETF headers and the verdict's `rule`.
    pub name: spile_bytes,
    /// The limit that was asked.
    pub limit: *const spile_limit,
    /// The tokens that were asked for.
    pub cost: u64,
    /// The answer.
    pub decision: spile_decision,
}

impl spile_outcome {
    #[inline(always)]
    unsafe fn get(&self) -> Result<Outcome<'_>, Failure> {
        Ok(Outcome {
            name: self.name.get()?,
            limit: spile_limit::get(self.limit)?,
            cost: self.cost,
            decision: decision_of(&self.decision),
        })
    }
}

impl spile_response_style {
    unsafe fn responder(&self) -> Result<Responder<'_>, Failure> {
        if self.reserved != [0; 2] {
            return Err(Failure::Status(SPILE_ERROR_ARGUMENT));
        }
        let styles = [
            HeaderStyle::XRateLimit,
            HeaderStyle::Ietf,
            HeaderStyle::None,
        ];
        let mut responder = Responder::new(choice("headers", self.headers, &styles)?);
        if self.status != 0 {
            responder = responder.with_status(self.status.into())?;
        }
        if !self.body.data.is_null() {
            responder = responder.with_body(self.body.get()?)?;
        }
        if self.content_type.len != 0 {
            responder = responder.with_content_type(self.content_type.get()?)?;
        }
        Ok(responder)
    }
}

/// Writes the response to a request that `count` limits were asked about, as a policy would: from
/// the one that denied with the longest wait, or else the one with the fewest requests left. With
/// no outcomes the request is allowed, so that call checks a style. Nothing is allocated.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_respond(
    style: *const spile_response_style,
    outcomes: *const spile_outcome,
    count: usize,
    verdict: *mut spile_verdict,
    error: *mut spile_error,
) -> spile_status {
    guard_with(error, || {
        let (verdict, responder) = (
            spile_verdict::output(verdict)?,
            required(style)?.responder()?,
        );
        let outcomes = array(outcomes, count, MAX_ALL_OR_NOTHING)?;
        for each in outcomes {
            each.get()?;
        }
        let costs = outcomes
            .iter()
            .map(|each| (each.cost, decision_of(&each.decision)));
        let index = tightest(costs);
        let outcome = index.map(|index| outcomes[index].get()).transpose()?;
        verdict.outcome = index.unwrap_or(0) as u32;
        let denier = outcome
            .filter(|outcome| !outcome.decision.allowed)
            .map(|outcome| outcome.name);
        verdict.degraded = outcomes.iter().any(|each| each.decision.degraded);
        verdict.render(&responder.respond(outcome), denier);
        Ok(())
    })
}

/// Writes the client that an address stands for, as text such as "192.0.2.1" or "2001:db8::/64":
/// with no port, mapped IPv4 as IPv4, and IPv6 by prefix, where 0 means 64. `key` needs
/// SPILE_ADDRESS_KEY_SIZE bytes, and ends with a NUL. It is empty if `address` is not an address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_address_key(
    address: *const c_char,
    address_len: usize,
    ipv6_prefix: u32,
    key: *mut c_char,
    key_len: *mut usize,
) -> spile_status {
    guard(|| {
        let (key_len, key) = (
            output(key_len, 0),
            outputs(key.cast::<u8>(), SPILE_ADDRESS_KEY_SIZE, usize::MAX, 0)?,
        );
        let (key_len, address) = (key_len?, array(address.cast(), address_len, MAX_FIELD_LEN)?);
        let prefix = match ipv6_prefix {
            0 => DEFAULT_IPV6_PREFIX,
            1..=128 => ipv6_prefix as u8,
            _ => return Err(Failure::Status(SPILE_ERROR_ARGUMENT)),
        };
        let mut room = &mut *key;
        match AddressKey::parse(address, prefix) {
            None => {}
            // Dotted IPv4 has one spelling, so the usual peer is already its own key.
            Some(_) if !address.contains(&b':') => _ = room.write(address),
            Some(client) => _ = write!(room, "{client}"),
        }
        *key_len = SPILE_ADDRESS_KEY_SIZE - room.len();
        Ok(())
    })
}
