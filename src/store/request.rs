//! What a store is asked, and what it answers.

use std::time::Duration;

use crate::bucket::{Step, step};
use crate::lineage::Start;
use crate::{Action, Limit};

/// A manual clock may stand still while the store's runs on, so its buckets are kept this much longer.
pub(super) const MANUAL_CLOCK_GRACE: Duration = Duration::from_hours(1);

/// Names a bucket: a cryptographic digest of the limiter's name, the client's key and the limit.
pub type BucketKey = [u8; 16];

/// Changes to one or more different buckets, to be made together or not at all.
#[derive(Clone, Debug)]
pub struct Request {
    pub(crate) updates: Vec<Update>,
    /// Stands in for the store's clock.
    pub(crate) manual_time_ns: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Update {
    pub(crate) key: BucketKey,
    pub(crate) limit: Limit,
    pub(crate) change: Change,
    /// What is carried over from earlier limits, on the store's clock.
    pub(crate) start: Option<Start>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    Act(Action),
    /// Leaves no word behind that could be carried over.
    Forget,
    /// [`Action::Undo`] for tokens that were taken at the store's tick `since`.
    #[cfg(feature = "redis")]
    Undo {
        cost: u64,
        since: u64,
    },
}

impl Change {
    pub(crate) const READ: Self = Self::Act(Action::Peek { cost: 0 });
    /// Takes nothing, but writes what is carried over.
    #[cfg(feature = "redis")]
    pub(crate) const LOOK: Self = Self::Act(Action::Check { cost: 0 });
}

/// The answer to a [`Request`], from [`Request::apply`].
#[derive(Clone, Debug)]
pub struct Reply {
    /// One for each update.
    pub(crate) found: Vec<Found>,
}

/// A bucket before its update, with what was carried over. The decision follows from this.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Found {
    pub(crate) full_at: u64,
    pub(crate) now_ns: u64,
}

impl Found {
    pub(crate) fn step(self, limit: &Limit, action: Action) -> Step {
        step(limit, action, self.full_at, limit.tick_at(self.now_ns))
    }
}

/// A bucket's new value, from [`Request::apply`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Write {
    /// The bucket.
    pub key: BucketKey,
    /// What to store. It is below 2⁶³.
    pub value: u64,
    /// How long the value is needed.
    pub keep_for: Duration,
}

impl Request {
    /// The buckets that this request reads, and may write.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &BucketKey> {
        self.updates.iter().map(|update| &update.key)
    }

    /// Works out the reply and what to write, from the store's time and the values it holds.
    ///
    /// `now` is the time since any moment in the last century that all hosts agree on. Reading it,
    /// reading the values and making the writes must be one atomic step.
    pub fn apply(
        &self,
        now: Duration,
        mut stored: impl FnMut(&BucketKey) -> Option<u64>,
    ) -> (Reply, Vec<Write>) {
        let now_ns = self.manual_time_ns.unwrap_or(now.as_nanos() as u64);
        let grace = self
            .manual_time_ns
            .map_or(Duration::ZERO, |_| MANUAL_CLOCK_GRACE);
        let (mut found, mut passes) = (Vec::new(), true);
        let (mut if_passed, mut if_denied) = (Vec::new(), Vec::new());
        for update in &self.updates {
            let Update {
                key,
                limit,
                change,
                start,
            } = update;
            let stored = stored(key).unwrap_or(0).min(limit.last_tick());
            let (full_at, now) = (
                start.map_or(stored, |start| start.raise(stored)),
                limit.tick_at(now_ns),
            );
            found.push(Found { full_at, now_ns });
            let write = |value: u64| {
                // A bucket that expired before its carry had refilled would inherit it again.
                let needed_until = value.max(start.map_or(0, |start| start.full_at));
                let keep_for = Duration::from_nanos(limit.ns_for(needed_until.saturating_sub(now)));
                Write {
                    key: *key,
                    value,
                    keep_for: keep_for + grace,
                }
            };
            match *change {
                Change::Act(action) if action.is_peek() => {}
                // Another host may be carrying debts over from a limit that this one never had. That
                // lasts one refill at most, and spares a bucket written since the change.
                Change::Act(Action::Reset) => if_passed.push(Write {
                    keep_for: Duration::from_nanos(limit.ns_for(limit.burst_ticks())) + grace,
                    ..write(now)
                }),
                Change::Act(action) => {
                    let step = step(limit, action, full_at, now);
                    let carried = (full_at > stored.max(now)).then_some(full_at);
                    passes &= step.allowed;
                    if_passed.extend(step.write.or(carried).map(write));
                    if_denied.extend(carried.map(write));
                }
                Change::Forget => if_passed.push(write(0)),
                #[cfg(feature = "redis")]
                Change::Undo { .. } => {
                    unreachable!("only a Cluster connection makes these, for its script")
                }
            }
        }
        let writes = if passes { if_passed } else { if_denied };
        (Reply { found }, writes)
    }
}
