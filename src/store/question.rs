//! What a call remembers of its operations while the store is asked.

use std::time::Instant;

use crate::bucket::Step;
use crate::decision::NEVER;
use crate::lineage::Era;
use crate::table::Target;
use crate::{Action, Decision, Limiter, Lineage, MAX_KEY_LEN, Operation};

/// An operation without its key: enough to read a reply, or to ask this host's table.
pub(super) struct Question {
    pub(super) key_hash: u64,
    pub(super) era: Era,
    /// Present while spent tokens are being carried over.
    pub(super) lineage: Option<Box<Lineage>>,
    pub(super) action: Action,
    /// Its key is too long.
    pub(super) is_refused: bool,
    /// The earlier question of an all-or-nothing call that names the same bucket.
    pub(super) same_as: Option<usize>,
}

impl Question {
    pub(super) fn new(limiter: &Limiter, operation: &Operation<'_>, now_ns: u64) -> Self {
        let era = limiter.era_under(operation.terms);
        let is_refused = operation.key.len() > MAX_KEY_LEN;
        let inherits = now_ns < era.carry_until_ns;
        Self {
            key_hash: if is_refused {
                0
            } else {
                limiter.key_hash(operation.key)
            },
            era,
            lineage: inherits
                .then(|| Box::new(limiter.lineage_under(operation.terms, &era).into_owned())),
            action: operation.action,
            is_refused,
            same_as: None,
        }
    }

    /// The bucket's identity in this host's table.
    pub(super) fn id(&self) -> u64 {
        self.target().id
    }

    pub(super) fn target(&self) -> Target {
        Target::new(self.key_hash, &self.era)
    }

    pub(super) fn gives_back(&self) -> bool {
        self.action.gives_back()
    }

    pub(super) fn can_be_denied(&self) -> bool {
        !self.gives_back() && !matches!(self.action, Action::Charge { .. })
    }

    pub(super) fn apply_locally(&self, limiter: &Limiter, action: Action) -> Step {
        let (table, now_ns) = (limiter.table(), limiter.region.timer.now_ns());
        match &self.lineage {
            Some(lineage) => table.apply_under(self.key_hash, lineage, action, now_ns),
            None => table.apply(&self.target(), action, now_ns),
        }
    }

    /// This bucket's decision in an all-or-nothing call that took nothing.
    pub(super) fn look(&self, apply: impl FnOnce(Action) -> Step) -> Decision {
        let (cost, max_wait_ns) = self.demand();
        let peek = apply(Action::Peek { cost }).decision(&self.era.limit);
        Decision {
            allowed: peek.retry_after_ns != NEVER && peek.retry_after_ns <= max_wait_ns,
            ..peek
        }
    }

    pub(super) fn demand(&self) -> (u64, u64) {
        self.action.demand().unwrap_or((NEVER, 0))
    }
}

/// A reading of the limiter's clock, from which another thread can tell its later times.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub(super) now_ns: u64,
    pub(super) instant: Instant,
    pub(super) is_manual: bool,
}

impl Moment {
    pub(super) fn time_at(&self, later: Instant) -> u64 {
        let elapsed_ns = later.saturating_duration_since(self.instant).as_nanos() as u64;
        self.now_ns + if self.is_manual { 0 } else { elapsed_ns }
    }
}
