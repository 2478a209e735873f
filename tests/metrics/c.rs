//! The C calls.

use std::ffi::CStr;
use std::ptr::{self, null, null_mut};

use serde_json::{Value, json};
use spile::ffi::limiter::spile_limiter;
use spile::ffi::metrics::*;
use spile::ffi::status::*;

use crate::small_limiter;

fn rule(limiter: *const spile_limiter, name: &str) -> spile_rule {
    let mut rule = 0;
    // SAFETY: the name has that length, and the limiter is alive.
    let status =
        unsafe { spile_limiter_rule(limiter, name.as_ptr().cast(), name.len(), &mut rule) };
    assert_eq!(status, SPILE_OK);
    rule
}

fn record(limiter: *const spile_limiter, rule: u32, what: u32, kind: u32, client: &str) -> i32 {
    // SAFETY: the client has that length, and the limiter is alive or NULL.
    unsafe {
        spile_limiter_record(
            limiter,
            rule,
            what,
            kind,
            client.as_ptr().cast(),
            client.len(),
        )
    }
}

fn report(limiters: &[*const spile_limiter]) -> Result<Value, spile_status> {
    let mut report = ptr::dangling_mut();
    let (query, count) = (c"format=json", limiters.len());
    // SAFETY: every length is that of its array, and a report is read only before it is freed.
    unsafe {
        let status = spile_limiters_report(
            limiters.as_ptr(),
            count,
            query.as_ptr(),
            11,
            null(),
            0,
            &mut report,
        );
        let json = report.as_ref().map(|report| {
            assert_eq!(CStr::from_ptr(report.content_type), c"application/json");
            let body = CStr::from_ptr(report.body).to_bytes();
            assert_eq!((report.content_type_len, report.body_len), (16, body.len()));
            serde_json::from_slice(body).unwrap()
        });
        spile_report_free(report);
        assert_eq!(json.is_some(), status == SPILE_OK);
        json.ok_or(status)
    }
}

#[test]
fn what_is_recorded_is_reported() {
    let limiters = [small_limiter(), small_limiter()];
    let [api, login] = limiters
        .each_ref()
        .map(|limiter| ptr::from_ref(limiter).cast());
    let over_long_key = "k".repeat(100_000);
    for (what, kind, client) in [
        (SPILE_RECORD_ALLOWED, SPILE_CLIENT_NAME, "not shown"),
        (SPILE_RECORD_LIMITED, SPILE_CLIENT_NONE, "not shown"),
        (
            SPILE_RECORD_LIMITED,
            SPILE_CLIENT_ADDRESS,
            "[2001:db8::1]:443",
        ),
        (SPILE_RECORD_LIMITED, SPILE_CLIENT_ADDRESS, "2001:db8::2"),
        (SPILE_RECORD_LIMITED, SPILE_CLIENT_SECRET, &over_long_key),
        (SPILE_RECORD_DRY_RUN, SPILE_CLIENT_NAME, "alice"),
    ] {
        assert_eq!(record(api, rule(api, "api"), what, kind, client), SPILE_OK);
    }
    rule(login, "login");
    let json = report(&[api, login]).unwrap();
    let rules = json!([
        {"name": "api", "allowed": 1, "limited": 4, "dry_run": 1},
        {"name": "login", "allowed": 0, "limited": 0, "dry_run": 0},
    ]);
    assert_eq!(json["rules"], rules);
    let clients = json["clients"]
        .as_array()
        .unwrap()
        .iter()
        .map(|client| &client["client"]);
    assert_eq!(
        Vec::from_iter(clients),
        ["2001:db8::/64", "alice", "kkkk…kkkk"]
    );
}

#[test]
fn bad_arguments_are_errors() {
    let limiter = small_limiter();
    let limiter = ptr::from_ref(&limiter).cast();
    assert_eq!(record(null(), 1, 0, 0, ""), SPILE_ERROR_NULL);
    for (rule, what, kind) in [(u32::MAX, 0, 0), (1, 3, 0), (1, 0, 4), (1, 1, 4)] {
        assert_eq!(record(limiter, rule, what, kind, ""), SPILE_ERROR_ARGUMENT);
    }
    assert_eq!(report(&[limiter, null()]), Err(SPILE_ERROR_NULL));
    assert_eq!(
        report(&vec![limiter; SPILE_MAX_REPORT_LIMITERS + 1]),
        Err(SPILE_ERROR_ARGUMENT)
    );
    // SAFETY: NULL is refused, not followed.
    unsafe {
        assert_eq!(
            spile_limiter_rule(limiter, null(), 0, null_mut()),
            SPILE_ERROR_NULL
        );
        assert_eq!(
            spile_limiter_record(limiter, 1, 1, 0, null(), 5),
            SPILE_ERROR_NULL
        );
    }
    let (text, len) = (c"x".as_ptr(), usize::MAX);
    // SAFETY: an absurd length is refused before anything is read.
    let statuses = unsafe {
        [
            spile_limiter_rule(limiter, text, len, &mut 0),
            spile_limiter_record(limiter, 1, 1, 0, text, len),
            spile_limiters_report(&limiter, 1, text, len, text, 1, &mut null_mut()),
            spile_limiters_report(&limiter, 1, text, 1, text, len, &mut null_mut()),
        ]
    };
    assert_eq!(statuses, [SPILE_ERROR_ARGUMENT; 4]);
}
