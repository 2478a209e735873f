use std::ptr::NonNull;

use spile::{Bucket, Clock};

use crate::cases::{action_of, assert_expected, bucket_cases, limit_of, run_bucket_cases};

#[test]
fn in_private_memory() {
    run_bucket_cases(|builder| builder);
}

#[test]
fn in_a_file() {
    let folder = tempfile::tempdir().unwrap();
    run_bucket_cases(|builder| builder.store(folder.path().join("table")));
}

#[test]
fn in_the_callers_memory() {
    let mut memory = vec![0u8; spile::memory_size(1000).unwrap()];
    let (len, start) = (memory.len(), NonNull::new(memory.as_mut_ptr()).unwrap());
    // SAFETY: the memory outlives every limiter, and nothing else touches it.
    run_bucket_cases(|builder| unsafe { builder.memory(start, len) });
}

#[test]
fn in_a_keyless_bucket() {
    for case in bucket_cases() {
        let mut bucket = Bucket::with_clock(limit_of(&case), Clock::Manual);
        for step in case["steps"].as_array().unwrap() {
            bucket.set_time(step["at_ns"].as_u64().unwrap()).unwrap();
            match (action_of(step), step.get("limit")) {
                (None, limit) => bucket.set_limit(limit_of(limit.unwrap())),
                (Some(action), None) => assert_expected(&case, step, bucket.apply(action)),
                // A limit given per call is another bucket's business.
                (Some(_), Some(_)) => {}
            }
        }
    }
}

#[test]
fn the_committed_header_is_the_generated_one() {
    let generated = include_str!(concat!(env!("OUT_DIR"), "/spile.h"));
    assert!(
        generated == include_str!("../../include/spile.h"),
        "run `make header`"
    );
}
