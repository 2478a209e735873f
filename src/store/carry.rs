//! Carrying spent tokens over a change of limit, on a remote store.
//!
//! The earlier limits' buckets are read first, in a round trip of their own. A lineage's times are
//! on this host's clock, so what is read is moved to that clock, and the result is moved back.
//! An undo's time is moved to the store's clock in the same way.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::question::Moment;
use super::request::{BucketKey, Change, Update};
use super::{Reply, Request};
use crate::bucket::step;
use crate::lineage::Start;
use crate::{Limit, Lineage};

/// The buckets that were read, as the batch's requests so far will have left them.
#[derive(Default)]
pub(super) struct Forecast {
    values: HashMap<BucketKey, u64>,
    store_time: Duration,
}

impl Forecast {
    fn learn(&mut self, keys: impl Iterator<Item = BucketKey>, reply: &Reply) {
        for (key, found) in keys.zip(&reply.found) {
            self.values.entry(key).or_insert(found.full_at);
            self.store_time = Duration::from_nanos(found.now_ns);
        }
    }

    pub(super) fn advance(&mut self, request: &Request) {
        let (_, writes) = request.apply(self.store_time, |key| self.values.get(key).copied());
        for write in writes {
            self.values
                .entry(write.key)
                .and_modify(|value| *value = write.value);
        }
    }
}

/// What one update of a request may inherit.
pub(super) struct Carry {
    /// The update's position in its request.
    pub(super) position: usize,
    pub(super) lineage: Lineage,
    /// The buckets of the lineage's [sources](Lineage::sources), in order.
    pub(super) sources: Vec<BucketKey>,
    pub(super) began: Moment,
}

impl Carry {
    /// Reads the bucket itself, for its server's clock, and then the sources.
    pub(super) fn reading(&self, request: &Request) -> Request {
        let own = Update {
            change: Change::READ,
            ..request.updates[self.position]
        };
        let updates = [own]
            .into_iter()
            .chain(self.to_sources(Change::READ))
            .collect();
        Request {
            updates,
            manual_time_ns: request.manual_time_ns,
        }
    }

    /// Completes the request with the reply to a [`reading`](Self::reading) that took the span `trip`.
    pub(super) fn resolve(
        &self,
        request: &mut Request,
        reply: &Reply,
        trip: &Range<Instant>,
        forecast: &mut Forecast,
    ) {
        let own = request.updates[self.position].key;
        forecast.learn([own].into_iter().chain(self.sources.iter().copied()), reply);
        // The store read its clock at some time in between. Taking the earliest dates the change a
        // little late, which carries no debt that was not there.
        let (read_ns, latest_ns) = (self.began.time_at(trip.start), self.began.time_at(trip.end));
        let start = self.lineage.start(self.began.now_ns, |wanted| {
            let mut read = self
                .lineage
                .sources(self.began.now_ns)
                .zip(&self.sources)
                .zip(&reply.found[1..]);
            read.find(|((era, _), _)| era.tag == wanted.tag)
                .map_or(0, |((_, key), found)| {
                    move_tick(&wanted.limit, forecast.values[key], found.now_ns, read_ns)
                })
        });

        let update = &mut request.updates[self.position];
        let to_store =
            |tick, local_ns| move_tick(&update.limit, tick, local_ns, reply.found[0].now_ns);
        update.start = start.map(|start| Start {
            full_at: to_store(start.full_at, read_ns),
            // Early, so that a refund just after the change is not taken for a leftover.
            unless_from: to_store(start.unless_from, latest_ns),
        });
        if let Change::Act(action) = update.change
            && action.gives_back()
        {
            // Early too, so that an undo misses none of the refill.
            let action = action.on_clock(latest_ns, reply.found[0].now_ns);
            update.change = Change::Act(action);
            // As on a table, what was given back must not be inherited again.
            let stored = forecast.values[&own];
            let full_at = update.start.map_or(stored, |start| start.raise(stored));
            let now = update.limit.tick_at(reply.found[0].now_ns);
            let is_always_raised = self.lineage.current().carried_from == u64::MAX;
            if is_always_raised || step(&update.limit, action, full_at, now).short == 0 {
                request.updates.extend(self.to_sources(Change::Forget));
            }
        }
    }

    fn to_sources(&self, change: Change) -> impl Iterator<Item = Update> {
        let sources = self.lineage.sources(self.began.now_ns).zip(&self.sources);
        sources.map(move |(era, &key)| Update {
            key,
            limit: era.limit,
            change,
            start: None,
        })
    }
}

/// The same moment on a clock that reads `to_ns` when the first reads `from_ns`. Zero (no bucket)
/// and `u64::MAX` (never) are the same on every clock.
fn move_tick(limit: &Limit, tick: u64, from_ns: u64, to_ns: u64) -> u64 {
    match tick {
        0 | u64::MAX => tick,
        _ => (tick + limit.tick_at(to_ns)).saturating_sub(limit.tick_at(from_ns)),
    }
}
