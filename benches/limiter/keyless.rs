//! One global bucket, beside governor's direct limiter.

use std::hint::black_box;
use std::sync::atomic::AtomicU64;

use spile::{Bucket, Clock};

use crate::harness::{Harness, repeated};
use crate::{floors, generous, peer};

pub fn rows(harness: &mut Harness) {
    for (clock, name, goal) in [
        (Clock::Precise, "precise", "0.9"),
        (Clock::Coarse, "coarse", "2"),
        (Clock::Manual, "manual", "2"),
    ] {
        let work = format!("Rust, one global bucket, {name} clock");
        if harness.wants(&work) {
            let bucket = Bucket::with_clock(generous(), clock);
            let direct = governor::RateLimiter::direct(peer::quota(generous()));
            let ours = repeated(|| black_box(&bucket).allow());
            let theirs = repeated(|| black_box(&direct).check().is_ok());
            let word = AtomicU64::new(0);
            let floor = match clock {
                Clock::Precise => repeated(|| floors::precise_bucket(black_box(&word))),
                Clock::Coarse => repeated(|| floors::coarse_bucket(black_box(&word))),
                Clock::Manual => repeated(|| floors::manual_bucket(black_box(&word))),
            };
            harness.row_with_floor(&work, goal, ours, vec![("governor", theirs)], Some(floor));
        }
    }
}
