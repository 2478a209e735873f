//! Whether a race can be explained by its calls having happened one at a time.
//!
//! The bucket here is its own few lines, in whole tokens at one a second.

use crate::Action;

/// Something that a thread did, as it bears on one key.
#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    /// The clock was set, in seconds.
    Time(u64),
    /// The limit was changed to one with this burst.
    Burst(u64),
    /// A call, and whether it was allowed.
    Answered(Action, bool),
    /// A call that may or may not have counted.
    InDoubt(Action),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Ideal {
    pub(super) now: u64,
    pub(super) burst: u64,
    pub(super) short: u64,
}

impl Ideal {
    fn apply(self, action: Action) -> (Self, bool) {
        let covers = |cost, wait| self.short + cost <= self.burst + wait;
        let take = |cost, allowed| (self.short + if allowed { cost } else { 0 }, allowed);
        let (short, allowed) = match action {
            Action::Check { cost } => take(cost, covers(cost, 0)),
            Action::Peek { cost } => take(0, covers(cost, 0)),
            Action::Charge { tokens } => take(tokens, true),
            Action::Refund { tokens } => (self.short.saturating_sub(tokens), true),
            Action::Reset => (0, true),
            _ => panic!("no race uses {action:?}"),
        };
        (Self { short, ..self }, allowed)
    }
}

/// One key's part in a race.
#[derive(Debug)]
pub(super) struct History {
    pub(super) start: Ideal,
    pub(super) before: Vec<Event>,
    pub(super) threads: Vec<Vec<Event>>,
    /// Tokens that a denied `check_all` may have held for a moment.
    pub(super) held: u64,
    /// Calls of `check_all`. One that loses a race keeps what has refilled since it took.
    pub(super) joint_calls: u64,
    /// There were more keys than slots, so one without a bucket may have been turned away.
    pub(super) crowded: bool,
    /// How short the bucket was found to be afterwards.
    pub(super) short_at_end: u64,
}

impl History {
    pub(super) fn is_explained(&self) -> bool {
        let threads: Vec<_> = self.threads.iter().map(Vec::as_slice).collect();
        let start = self
            .before
            .iter()
            .fold(vec![self.start], |buckets, &event| {
                let next = |bucket| self.outcomes(bucket, event);
                buckets.into_iter().flat_map(next).collect()
            });
        start.iter().any(|&start| self.can_finish(start, &threads))
    }

    fn can_finish(&self, bucket: Ideal, threads: &[&[Event]]) -> bool {
        if threads.iter().all(|events| events.is_empty()) {
            let kept = self.joint_calls.min(bucket.now);
            return (bucket.short..=bucket.short + kept).contains(&self.short_at_end);
        }
        (0..threads.len()).any(|index| {
            let mut rest = threads.to_vec();
            rest[index].split_off_first().is_some_and(|&event| {
                let outcomes = self.outcomes(bucket, event);
                outcomes.iter().any(|&next| self.can_finish(next, &rest))
            })
        })
    }

    /// What `bucket` can be after `event`: nothing, if the event cannot have come next.
    fn outcomes(&self, bucket: Ideal, event: Event) -> Vec<Ideal> {
        let Ideal { now, burst, short } = bucket;
        match event {
            Event::Time(later) => vec![Ideal {
                now: later.max(now),
                short: short.saturating_sub(later.saturating_sub(now)),
                burst,
            }],
            Event::Burst(burst) => vec![Ideal {
                short: short.min(burst),
                burst,
                now,
            }],
            Event::InDoubt(action) => vec![bucket, bucket.apply(action).0],
            Event::Answered(action, true) => {
                let (next, allowed) = bucket.apply(action);
                allowed.then_some(next).into_iter().collect()
            }
            Event::Answered(action, false) => {
                let at_worst = Ideal {
                    short: short + self.held,
                    ..bucket
                };
                let is_due = !at_worst.apply(action).1 || (self.crowded && short == 0);
                is_due.then_some(bucket).into_iter().collect()
            }
        }
    }
}
