//! Decides on requests: the two pure steps, with the store between them.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use arrayvec::ArrayVec;

use super::adjustment::Adjustment;
use super::loaded::{Batch, Loaded};
use super::operations::Operations;
use super::options::PolicyFile;
use super::settings::Settings;
use super::shortcut::Shortcut;
use super::subject::Subject;
use super::verdict::{Judgement, Verdict};
use super::warnings::Warnings;
use super::watch::Watch;
use super::{Config, MAX_OPERATIONS, Options, Request, RuleResult, Rules};
use crate::{Decision, Error, Limiter};

pub(super) type Decisions = ArrayVec<Decision, MAX_OPERATIONS>;

/// The version of a policy that a request is decided under.
pub(crate) struct Version(pub(super) Guard<Arc<Loaded>>);

/// Rules for HTTP requests, and the store that keeps their buckets. Threads share one.
pub struct Policy {
    pub(super) loaded: ArcSwap<Loaded>,
    pub(super) limiter: Arc<Limiter>,
    /// What the limiter was opened with.
    pub(super) settings: Settings,
    /// The overrides, which a reload applies again.
    pub(super) options: Options,
    pub(super) file: Option<PolicyFile>,
    pub(super) watch: Option<Watch>,
    pub(super) warnings: Warnings,
}

impl Policy {
    /// Reads a policy file and opens its store. [`Options`] has the other ways to.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Options::default().load(path)
    }

    /// A policy from the text of a file. It must name its store.
    pub fn from_toml(text: &str) -> Result<Self, Error> {
        Options::default().open(Rules::from_toml(text)?)
    }

    /// A policy built in code. It must name its store.
    pub fn new(config: &Config) -> Result<Self, Error> {
        Options::default().open(Rules::new(config)?)
    }

    /// Takes the request's tokens if every limit on it has them.
    ///
    /// On a table this never blocks, and allocates nothing unless the path or the keys run to
    /// several kilobytes.
    pub fn decide(&self, request: &Request) -> Verdict {
        self.decide_by(Version(self.current()), request)
    }

    /// [`decide`](Self::decide), telling `observe` what each rule that applied made of it.
    pub fn decide_and_observe(
        &self,
        request: &Request,
        observe: impl FnMut(RuleResult),
    ) -> Verdict {
        let (loaded, mut operations) = (self.current(), Operations::new());
        operations.fill(&loaded.rules, request);
        let judgement = self.ask_and_judge(&loaded, &operations);
        RuleResult::each(&loaded.rules, &operations, &judgement, observe);
        Verdict { loaded, judgement }
    }

    /// Gives back what `verdict` took for `request`, after a login that succeeded, say. It does
    /// nothing if a reload has since given the request other buckets or costs.
    pub fn refund(&self, request: &Request, verdict: Verdict) {
        self.adjust(request, Adjustment::Refund(verdict.judgement.taken));
    }

    /// Takes `tokens` more for a request, into debt if need be, from the limits that a request's
    /// own cost applies to. This is for a cost that is known only afterwards.
    pub fn charge(&self, request: &Request, tokens: u64) {
        self.adjust(request, Adjustment::Charge(tokens));
    }

    /// Calls `read` with the rules now in force.
    pub fn with_rules<T>(&self, read: impl FnOnce(&Rules) -> T) -> T {
        read(&self.current().rules)
    }

    /// The limiter behind the policy, for its statistics, its metrics and a manual clock.
    pub fn limiter(&self) -> &Limiter {
        &self.limiter
    }

    /// The store that is in use, which may hold a password.
    pub fn store(&self) -> &str {
        self.settings.store.as_deref().unwrap_or_default()
    }

    /// Whether [`take_warning`](Self::take_warning) has one. Cheap enough for every request.
    #[inline]
    pub fn has_warning(&self) -> bool {
        self.warnings.any()
    }

    /// Something to log: a sign that clients are not being told apart, which is given once, why a
    /// watched file was not loaded, or why the store is failing, at most once a minute.
    pub fn take_warning(&self) -> Option<String> {
        self.warnings.take(&self.limiter)
    }

    #[inline(always)]
    pub(super) fn current(&self) -> Guard<Arc<Loaded>> {
        if let Some(watch) = self.watch.as_ref().filter(|watch| watch.is_due()) {
            self.reload_if_changed(watch);
        }
        self.loaded.load()
    }

    /// `None` if the host gathered the request for other [`Needs`](super::Needs). 0 fits any.
    #[cfg(feature = "ffi")]
    #[inline]
    pub(crate) fn version_for(&self, needs_version: u32) -> Option<Version> {
        let loaded = self.current();
        (needs_version == 0 || needs_version == loaded.rules.needs.version)
            .then_some(Version(loaded))
    }

    #[inline(always)]
    pub(crate) fn decide_by(&self, Version(loaded): Version, request: &Request) -> Verdict {
        let subject = Subject::of(&loaded.rules, request);
        match Shortcut::take(&self.limiter, &loaded, &subject, request) {
            Some(judgement) => {
                if judgement.degraded {
                    self.warnings.store_failed();
                }
                Verdict { loaded, judgement }
            }
            None => self.decide_in_full(loaded, subject, request),
        }
    }

    #[inline(never)]
    fn decide_in_full(
        &self,
        loaded: Guard<Arc<Loaded>>,
        subject: Subject,
        request: &Request,
    ) -> Verdict {
        let mut operations = Operations::new();
        operations.fill_for(&loaded.rules, &subject, request);
        let judgement = self.ask_and_judge(&loaded, &operations);
        Verdict { loaded, judgement }
    }

    #[inline(always)]
    fn ask_and_judge(&self, loaded: &Loaded, operations: &Operations) -> Judgement {
        let (mut batch, mut decisions) = (Batch::new(), Decisions::new());
        loaded.checks(operations, &mut batch);
        let (enforced, dry) = batch.split_at(operations.enforced.min(batch.len()));
        if self.take_all(enforced, &mut decisions) && !dry.is_empty() {
            self.take_all(dry, &mut decisions);
        }
        self.judge(loaded, operations, &decisions)
    }

    /// Appends the decisions, and says whether all allowed.
    #[inline]
    fn take_all(&self, batch: &[crate::Operation], decisions: &mut Decisions) -> bool {
        match batch {
            [] => true,
            [only] => {
                let decision = self.limiter.apply(*only);
                decisions.push(decision);
                decision.allowed
            }
            _ => {
                let first = decisions.len();
                decisions.extend(batch.iter().map(|_| Decision::default()));
                self.limiter
                    .apply_all(batch, &mut decisions[first..])
                    .is_none()
            }
        }
    }

    /// The second step, and the counting that goes with it.
    #[inline(always)]
    fn judge(&self, loaded: &Loaded, operations: &Operations, decisions: &[Decision]) -> Judgement {
        let judgement = Judgement::new(&loaded.rules, operations, decisions);
        self.warnings.raise_once(operations.warnings);
        if judgement.degraded {
            self.warnings.store_failed();
        }
        super::results::count(&self.limiter, loaded, operations, &judgement);
        judgement
    }

    pub(super) fn conclude(
        &self,
        loaded: Guard<Arc<Loaded>>,
        operations: &Operations,
        decisions: &[Decision],
    ) -> Verdict {
        let judgement = self.judge(&loaded, operations, decisions);
        Verdict { loaded, judgement }
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Policy")
            .field("file", &self.file)
            .finish_non_exhaustive()
    }
}
