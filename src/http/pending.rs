//! Decisions that never block on a remote store.

use arc_swap::Guard;

use super::adjustment::Adjustment;
use super::loaded::Batch;
use super::policy::Version;
use super::{Policy, Prepared, Request, Verdict};
use crate::Decision;
use crate::store::{Pending, Started};

/// A decision whose questions have been sent to the store.
pub(crate) struct Asked {
    prepared: Prepared,
    decisions: Vec<Decision>,
    /// The enforced limits' call and the dry runs', unless they were answered at once.
    pub calls: [Option<Pending>; 2],
}

impl Policy {
    /// [`decide`](Self::decide) for any async runtime. It never blocks the thread.
    pub async fn decide_async(&self, request: &Request<'_>) -> Verdict {
        if !self.limiter.is_remote() {
            return self.decide(request);
        }
        let mut asked = self.ask(Version(self.current()), request);
        for call in asked.calls.iter_mut().flatten() {
            call.await;
        }
        self.finish(asked)
    }

    /// [`refund`](Self::refund) for any async runtime.
    pub async fn refund_async(&self, request: &Request<'_>, verdict: Verdict) {
        self.adjust_async(request, Adjustment::Refund(verdict.judgement.taken))
            .await;
    }

    /// [`charge`](Self::charge) for any async runtime.
    pub async fn charge_async(&self, request: &Request<'_>, tokens: u64) {
        self.adjust_async(request, Adjustment::Charge(tokens)).await;
    }

    async fn adjust_async(&self, request: &Request<'_>, adjustment: Adjustment) {
        if let Some(mut call) = self.start_adjustment(request, adjustment) {
            (&mut call).await;
            self.finish_adjustment(call);
        }
    }

    /// Dry runs are sent along with the enforced limits, so that one deadline covers both. They
    /// therefore also count a request that the store turns out to deny.
    pub(crate) fn ask(&self, version: Version, request: &Request) -> Asked {
        let prepared = Prepared::new(version, request);
        let mut decisions = Vec::new();
        let mut calls = [None, None];
        let mut batch = Batch::new();
        prepared.loaded.checks(&prepared.operations, &mut batch);
        let (enforced, dry) = batch.split_at(prepared.operations.enforced.min(batch.len()));
        for (call, batch) in calls
            .iter_mut()
            .zip([enforced, dry])
            .filter(|(_, batch)| !batch.is_empty())
        {
            let first = decisions.len();
            decisions.resize(first + batch.len(), Decision::REFUSED);
            match self.limiter.start_all(batch, &mut decisions[first..]) {
                Started::Pending(pending) => *call = Some(pending),
                Started::Done(None) => {}
                Started::Done(Some(_)) => break,
            }
        }
        drop(batch);
        Asked {
            prepared,
            decisions,
            calls,
        }
    }

    /// Blocks if a call is not ready.
    pub(crate) fn finish(&self, asked: Asked) -> Verdict {
        let Asked {
            prepared: Prepared { loaded, operations },
            mut decisions,
            calls,
        } = asked;
        for (call, first) in calls.into_iter().zip([0, operations.enforced]) {
            if let Some(call) = call {
                let count = call.operations();
                self.limiter.finish(call, &mut decisions[first..][..count]);
            }
        }
        self.conclude(Guard::from_inner(loaded), &operations, &decisions)
    }
}
