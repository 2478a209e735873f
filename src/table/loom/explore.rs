//! Running a model to its end, whatever loom's environment variables say.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::atomic::LOADS_WRITE;

/// A thread that waited for another would run past this, and loom would fail the model.
const MOST_STEPS: usize = 3000;

/// Runs `model` in every order that switches away from a running thread at most `preemptions`
/// times. `SPILE_PREEMPTIONS`, such as `1,2`, replaces every model's bounds.
///
/// It does so twice. With plain loads, loom also tries the stale values that the orderings allow,
/// but it can miss a load that races a load and a swap. With loads as `fetch_add(0)` it cannot.
/// Each has its own bound, since stale values multiply the runs.
pub(super) fn explore(preemptions: [usize; 2], model: impl Fn() + Send + Sync + 'static) {
    let model = Arc::new(model);
    let preemptions = std::env::var("SPILE_PREEMPTIONS").map_or(preemptions, |bounds| {
        let (first, second) = bounds.split_once(',').expect("two bounds");
        [first, second].map(|bound| bound.parse().unwrap())
    });
    for (loads_write, preemptions) in [false, true].into_iter().zip(preemptions) {
        LOADS_WRITE.set(loads_write);
        let mut builder = ::loom::model::Builder::new();
        builder.preemption_bound = Some(preemptions);
        builder.max_branches = MOST_STEPS;
        // Loom passes a run that one of these cuts short.
        (builder.max_duration, builder.max_permutations) = (None, None);
        builder.checkpoint_file = None;

        let runs = Arc::new(AtomicUsize::new(0));
        let (model, counter) = (model.clone(), runs.clone());
        builder.check(move || {
            counter.fetch_add(1, Relaxed);
            model();
        });
        println!("{runs:?} runs, loads as fetch_add(0): {loads_write}");
    }
}
