//! Catches two grants to one key that came too close together, on the real clock and under any load.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use spile::{Limit, Limiter};

pub const KEYS: usize = 512;
const PERIOD_NS: u64 = 2_000_000;
/// The precise clock may run a little behind the kernel's.
const CLOCK_ERROR_NS: u64 = 50_000;

/// It holds only atomics, so that processes can share one.
pub struct Witness {
    /// For each key, a time just before its latest grant.
    asked_ns: [AtomicU64; KEYS],
    pub grants: AtomicU64,
    pub too_soon: AtomicU64,
}

impl Witness {
    /// A bucket is full again, and its slot free, 2 ms after its one token is taken.
    pub fn limit() -> Limit {
        Limit::new("500/s".parse().unwrap(), 1).unwrap()
    }

    pub fn new() -> Self {
        Self {
            asked_ns: [const { AtomicU64::new(0) }; KEYS],
            grants: AtomicU64::new(0),
            too_soon: AtomicU64::new(0),
        }
    }

    /// Both grants fall between the earlier of their first readings and this one's second.
    pub fn check(&self, limiter: &Limiter, key: usize) {
        let asked_ns = monotonic_ns();
        if limiter.allow((key as u32).to_le_bytes()) {
            let other_ns = self.asked_ns[key].swap(asked_ns, AcqRel);
            let span_ns = monotonic_ns() - asked_ns.min(other_ns);
            self.too_soon
                .fetch_add((span_ns + CLOCK_ERROR_NS < PERIOD_NS).into(), Relaxed);
            self.grants.fetch_add(1, Relaxed);
        }
    }

    /// One check of a watched key, and two of new keys that may take a watched key's slot.
    pub fn churn(&self, limiter: &Limiter, rng: &mut fastrand::Rng) {
        // Every caller is on the same few keys at any moment, so that they race to place them.
        let in_turn = (monotonic_ns() / (2 * PERIOD_NS / KEYS as u64)) as usize;
        self.check(limiter, (in_turn + rng.usize(..2)) % KEYS);
        for _ in 0..2 {
            limiter.allow(rng.u64(..).to_le_bytes());
        }
    }
}

fn monotonic_ns() -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is a timespec that the call may write to.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
