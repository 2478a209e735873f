//! governor, set up as its docs recommend.

use std::hash::BuildHasher;
use std::num::NonZeroU32;

use governor::state::keyed::DashMapStateStore;
use governor::{Quota, RateLimiter};
use spile::Limit;

pub type Keyed<S> =
    RateLimiter<String, DashMapStateStore<String, S>, governor::clock::DefaultClock>;

pub fn quota(limit: Limit) -> Quota {
    let quota = Quota::with_period(limit.refill_time() / limit.burst()).unwrap();
    quota.allow_burst(NonZeroU32::new(limit.burst()).unwrap())
}

pub fn keyed<S: BuildHasher + Clone + Default>(limit: Limit) -> Keyed<S> {
    RateLimiter::dashmap_with_hasher(quota(limit), S::default())
}
