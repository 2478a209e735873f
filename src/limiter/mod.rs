//! The limiter: a bucket for each key.

mod batch;
pub(crate) mod builder;
mod dispatch;
mod lookahead;
pub(crate) mod published;
pub(crate) mod remote;
mod used_limits;

use std::time::Duration;

pub use builder::Builder;
use published::Published;
use remote::Remote;
use used_limits::UsedLimits;

use crate::hash::KeyHasher;
use crate::lineage::Sharing;
use crate::metrics::Counter;
use crate::region::Region;
use crate::table::Table;
use crate::{Action, Decision, Error, JointDecision, Limit, Lineage, Operation, Terms, WhenFull};

/// A token bucket for each key, in fixed memory. Threads share it by reference.
///
/// Most callers want [`allow`](Self::allow), or [`check`](Self::check) when a request has a cost
/// or the client should be told when to retry. To slow a caller down rather than turn it away, use
/// [`wait`](Self::wait). [`apply`](Self::apply) does any of them under a limit given per call.
///
/// A bucket belongs to the limiter's name, a key and a limit. Below capacity, any number of threads
/// and processes get no more than `burst + rate × time` from it. A key is any bytes up to
/// [`MAX_KEY_LEN`](crate::MAX_KEY_LEN); a longer one is denied for good.
pub struct Limiter {
    own: Published,
    used_limits: UsedLimits,
    name_hash: u64,
    pub(crate) name: String,
    when_full: WhenFull,
    idle_timeout: Duration,
    pub(crate) region: Region,
    pub(crate) remote: Option<Remote>,
}

/// The figures of a limiter's table, over every limiter and process that shares it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Calls that were denied. A peek is not counted.
    pub limited: u64,
    /// Buckets that were forgotten while short of tokens, for want of room.
    pub evicted: u64,
    /// Calls to a remote store that failed.
    pub store_errors: u64,
    /// Decisions that [`OnStoreError`](crate::OnStoreError) made.
    pub degraded: u64,
    /// Buckets that are short of tokens now. This is what capacity bounds.
    pub live: u64,
    /// Buckets that were short of tokens within the idle timeout.
    pub tracked: u64,
    /// How many buckets can be live at once.
    pub capacity: u64,
}

impl Limiter {
    /// A limiter in this process's memory, with every option at its default.
    pub fn new(limit: Limit) -> Result<Self, Error> {
        Self::builder(limit).build()
    }

    /// Starts on a limiter whose own limit is `limit`.
    pub fn builder(limit: Limit) -> Builder {
        Builder::new(limit)
    }

    /// Takes one token if it is there. This is the cheapest call.
    #[inline]
    pub fn allow(&self, key: impl AsRef<[u8]>) -> bool {
        self.check(key, 1).allowed
    }

    /// Takes `cost` tokens if they are there. A denial takes nothing.
    #[inline(always)]
    pub fn check(&self, key: impl AsRef<[u8]>, cost: u64) -> Decision {
        self.apply(Operation::new(&key, Action::Check { cost }))
    }

    /// [`check`](Self::check) under `limit`, which has its own buckets.
    #[inline]
    pub fn check_with(&self, key: impl AsRef<[u8]>, cost: u64, limit: &Limit) -> Decision {
        self.apply(Operation::new(&key, Action::Check { cost }).with_limit(limit))
    }

    /// Says whether [`check`](Self::check) would pass, and changes nothing.
    pub fn peek(&self, key: impl AsRef<[u8]>, cost: u64) -> Decision {
        self.apply(Operation::new(&key, Action::Peek { cost }))
    }

    /// Takes `cost` tokens now, into debt, if they will be there within `max_wait`. The caller
    /// should then wait for [`Decision::retry_after`].
    pub fn reserve(&self, key: impl AsRef<[u8]>, cost: u64, max_wait: Duration) -> Decision {
        self.apply(Operation::new(&key, Action::reserve(cost, max_wait)))
    }

    /// Reserves, and if that is granted sleeps until the tokens are there.
    pub fn wait(&self, key: impl AsRef<[u8]>, cost: u64, max_wait: Duration) -> Decision {
        self.reserve(key, cost, max_wait).after_waiting()
    }

    /// Takes as many whole tokens as there are, at most `tokens`, and says how many.
    pub fn take_up_to(&self, key: impl AsRef<[u8]>, tokens: u64) -> u64 {
        self.apply(Operation::new(&key, Action::TakeUpTo { tokens }))
            .taken
    }

    /// Takes `tokens` whatever is there, into debt, for a cost that is known only afterwards.
    pub fn charge(&self, key: impl AsRef<[u8]>, tokens: u64) -> Decision {
        self.apply(Operation::new(&key, Action::Charge { tokens }))
    }

    /// Gives `tokens` back, never above the burst.
    pub fn refund(&self, key: impl AsRef<[u8]>, tokens: u64) -> Decision {
        self.apply(Operation::new(&key, Action::Refund { tokens }))
    }

    /// Makes the bucket full.
    pub fn reset(&self, key: impl AsRef<[u8]>) -> Decision {
        self.apply(Operation::new(&key, Action::Reset))
    }

    /// Takes one token for each key on its own, several times faster than one by one in a large
    /// table. [`check_many_into`](Self::check_many_into) does it without allocating.
    pub fn check_many<K: AsRef<[u8]>>(&self, keys: &[K]) -> Vec<Decision> {
        let mut decisions = vec![Decision::REFUSED; keys.len()];
        self.check_many_into(keys, 1, &mut decisions);
        decisions
    }

    /// Takes `cost` tokens for each key on its own.
    ///
    /// # Panics
    /// If there is not one decision for each key.
    pub fn check_many_into<K: AsRef<[u8]>>(
        &self,
        keys: &[K],
        cost: u64,
        decisions: &mut [Decision],
    ) {
        assert_eq!(keys.len(), decisions.len());
        let answer = |index, decision| decisions[index] = decision;
        self.check_each(keys.iter().map(K::as_ref), cost, Terms::Default, answer);
    }

    /// Takes from each `(key, limit, cost)`, or from none. See [`apply_all`](Self::apply_all).
    pub fn check_all<K: AsRef<[u8]>>(&self, checks: &[(K, Limit, u64)]) -> JointDecision {
        // One more than the most, so that too many are refused rather than left out.
        const ROOM: usize = crate::MAX_ALL_OR_NOTHING + 1;
        let mut operations = arrayvec::ArrayVec::<_, ROOM>::new();
        let mut decisions = arrayvec::ArrayVec::<_, ROOM>::new();
        for (key, limit, cost) in checks.iter().take(ROOM) {
            operations.push(Operation::new(key, Action::Check { cost: *cost }).with_limit(limit));
            decisions.push(Decision::REFUSED);
        }
        let denied_by = self.apply_all(&operations, &mut decisions);
        JointDecision::of(&decisions, denied_by)
    }

    /// The limiter's own limit.
    pub fn limit(&self) -> Limit {
        self.own.current().limit
    }

    /// Changes the limiter's own limit while it runs. Each key's new bucket starts with what its
    /// old one is short now, capped at the new burst.
    pub fn set_limit(&self, limit: Limit) {
        let alone = self.remote.is_none() && matches!(self.region.hasher, KeyHasher::Private(_));
        let sharing = match (alone, self.used_limits.may_have(limit.id)) {
            (false, _) => Sharing::Others,
            (true, true) => Sharing::Earlier,
            (true, false) => Sharing::None,
        };
        self.own
            .update(|lineage| lineage.then(limit, self.region.timer.now_ns(), sharing));
    }

    /// Carries spent tokens over from the limit of `earlier`, a limiter on the same store that this
    /// one replaces, as when a server reloads its configuration.
    pub fn inherit(&self, earlier: &Self) {
        let earlier = earlier.own.lineage();
        self.own.update(|own| self.succeed(&earlier, *own.limit()));
    }

    /// `lineage` with `limit` in force from now on.
    #[must_use]
    pub fn succeed(&self, lineage: &Lineage, limit: Limit) -> Lineage {
        lineage.then(limit, self.region.timer.now_ns(), Sharing::Others)
    }

    /// Moves the manual clock forward, as far as [`MAX_TIME_NS`](crate::MAX_TIME_NS). An earlier
    /// time is ignored.
    pub fn set_time(&self, ns: u64) -> Result<(), Error> {
        self.region.timer.set(ns)
    }

    /// The time on the limiter's clock, for [`Action::Undo`]. Its origin is arbitrary.
    pub fn now_ns(&self) -> u64 {
        // The exact time could be later than the reading that a check then takes its tokens at.
        self.region.timer.recent_ns()
    }

    /// Whether the store is on another host, so that a call can block for up to the timeout.
    pub fn is_remote(&self) -> bool {
        self.remote.is_some()
    }

    /// The latest failure of a remote store.
    pub fn last_error(&self) -> Option<Error> {
        self.remote.as_ref()?.last_error()
    }

    /// Reads the whole table, which takes a few milliseconds for each million of capacity.
    pub fn stats(&self) -> Stats {
        self.stats_from(usize::MAX)
    }

    /// With the numbers of buckets estimated from at most `most_groups` of the table.
    pub(crate) fn stats_from(&self, most_groups: usize) -> Stats {
        let idle_ms = self.idle_timeout.as_millis().try_into().unwrap_or(u64::MAX);
        let (live, tracked) = self.table().census(idle_ms, most_groups);
        let total = |counter| self.region.board().total(counter);
        Stats {
            limited: total(Counter::Limited),
            evicted: total(Counter::Evicted),
            store_errors: total(Counter::StoreErrors),
            degraded: total(Counter::Degraded),
            live,
            tracked,
            capacity: self.region.capacity,
        }
    }

    #[inline]
    pub(crate) fn table(&self) -> Table<'_> {
        self.region.table(self.when_full)
    }
}

impl std::fmt::Debug for Limiter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("Limiter");
        fields
            .field("name", &self.name)
            .field("limit", &self.limit())
            .finish_non_exhaustive()
    }
}
