//! Short ways to call the policy as C does.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each is a call that the header allows"
)]

use std::ffi::CStr;
use std::mem::{MaybeUninit, zeroed};
use std::ptr::null_mut;

use spile::ffi::options::SPILE_CLOCK_MANUAL;
use spile::ffi::policy::{decide::*, handle::*, request::*, verdict::*};
use spile::ffi::status::*;

pub struct Handle(pub *mut spile_policy);

impl Drop for Handle {
    fn drop(&mut self) {
        unsafe { spile_policy_free(self.0) }
    }
}

pub fn options() -> spile_policy_options {
    let size = size_of::<spile_policy_options>();
    spile_policy_options {
        size,
        clock: SPILE_CLOCK_MANUAL,
        capacity: 1000,
        ..unsafe { zeroed() }
    }
}

pub fn message(error: &spile_error) -> String {
    unsafe { CStr::from_ptr(error.message.as_ptr()) }
        .to_string_lossy()
        .into()
}

pub fn parse(
    text: &str,
    format: u32,
    options: *const spile_policy_options,
) -> Result<Handle, (spile_status, String)> {
    let (mut policy, mut error) = (null_mut(), unsafe { zeroed() });
    match unsafe {
        spile_policy_parse(
            text.as_ptr().cast(),
            text.len(),
            format,
            options,
            &mut policy,
            &mut error,
        )
    } {
        SPILE_OK => Ok(Handle(policy)),
        status => Err((status, message(&error))),
    }
}

pub fn open(toml: &str) -> Handle {
    parse(toml, SPILE_FORMAT_TOML, &options()).unwrap()
}

pub fn bytes(text: &str) -> spile_bytes {
    spile_bytes {
        data: text.as_ptr().cast(),
        len: text.len(),
    }
}

pub fn request() -> spile_request {
    spile_request {
        method: bytes("GET"),
        path: bytes("/"),
        peer: bytes("192.0.2.1:1"),
        ..unsafe { zeroed() }
    }
}

pub fn pack(cost: u64, flags: u32, needs_version: u32, fields: &[&str]) -> Vec<u8> {
    let lengths = fields.iter().map(|field| field.len() as u32);
    let numbers = [flags, needs_version, fields.len() as u32]
        .into_iter()
        .chain(lengths);
    (cost
        .to_ne_bytes()
        .into_iter()
        .chain(numbers.flat_map(u32::to_ne_bytes)))
    .chain(fields.concat().into_bytes())
    .collect()
}

/// Starts from a verdict that says "allowed", so that a call that leaves it alone is caught.
pub fn call(
    fill: impl FnOnce(*mut spile_verdict) -> spile_status,
) -> (spile_status, spile_verdict) {
    let mut verdict = MaybeUninit::<spile_verdict>::uninit();
    unsafe { verdict.as_mut_ptr().write_bytes(1, 1) };
    (fill(verdict.as_mut_ptr()), unsafe { verdict.assume_init() })
}

pub fn decide(policy: &Handle, request: &spile_request) -> (spile_status, spile_verdict) {
    call(|verdict| unsafe { spile_policy_decide(policy.0, request, verdict) })
}

pub fn decide_packed(policy: &Handle, packed: &[u8]) -> (spile_status, spile_verdict) {
    call(|verdict| unsafe {
        spile_policy_decide_packed(policy.0, packed.as_ptr().cast(), packed.len(), verdict)
    })
}

pub fn text(verdict: &spile_verdict, span: spile_span) -> String {
    let part = &verdict.text[span.offset.into()..][..span.len.into()];
    String::from_utf8(
        part.iter()
            .map(|byte| unsafe { byte.assume_init() }.to_ne_bytes()[0])
            .collect(),
    )
    .unwrap()
}

pub fn headers(verdict: &spile_verdict) -> String {
    let lines = verdict.headers[..verdict.header_count.into()]
        .iter()
        .map(|header| unsafe { header.assume_init_ref() });
    let by_span: String = lines
        .map(|line| {
            format!(
                "{}\0{}\0",
                text(verdict, line.name),
                text(verdict, line.value)
            )
        })
        .collect();
    assert_eq!(
        by_span,
        text(
            verdict,
            spile_span {
                offset: 0,
                len: verdict.headers_len
            }
        )
    );
    by_span.replace('\0', " ")
}
