//! Carrying spent tokens over a change of limit, on a remote store.
//!
//! The earlier limits' buckets are read first, in a round trip of their own. A lineage's times are
//! on this host's clock, so what is read is moved to that clock, and the result is moved back.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Instant;

use super::question::Moment;
use super::request::{BucketKey, Change, Update};
use super::{Reply, Request};
use crate::lineage::Start;
use crate::{Action, Limit, Lineage};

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
    /// `forgotten` has the buckets that earlier requests of the batch will have removed.
    pub(super) fn resolve(
        &self,
        request: &mut Request,
        reply: &Reply,
        trip: &Range<Instant>,
        forgotten: &mut HashSet<BucketKey>,
    ) {
        // The store read its clock at some time in between. Taking the earliest dates the change a
        // little late, which carries no debt that was not there.
        let (read_ns, latest_ns) = (self.began.time_at(trip.start), self.began.time_at(trip.end));
        let start = self.lineage.start(self.began.now_ns, |wanted| {
            let mut read = self
                .lineage
                .sources(self.began.now_ns)
                .zip(&self.sources)
                .zip(&reply.found[1..]);
            read.find(|((era, key), _)| era.tag == wanted.tag && !forgotten.contains(*key))
                .map_or(0, |(_, found)| {
                    move_tick(&wanted.limit, found.full_at, found.now_ns, read_ns)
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
        let would_inherit_again = match update.change {
            Change::Act(Action::Reset) => true,
            Change::Act(Action::Refund { .. }) => {
                start.is_some_and(|start| start.unless_from == u64::MAX)
            }
            _ => false,
        };
        if would_inherit_again {
            request.updates.extend(self.to_sources(Change::Forget));
            forgotten.extend(&self.sources);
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
