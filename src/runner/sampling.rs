//! Runs `decide` together with the reads and gate samples that it asks for.

use std::time::Duration;

use ekslift_core::machine;
use ekslift_core::machine::{Decision, Run};
use ekslift_model::{Observation, Query};
use ekslift_playbook::VersionData;

use super::Observer;
use crate::gate_sampler::GateSampler;

/// Samples that arrive within this time are used with the current observation, which is costly to repeat.
const MOMENT: Duration = Duration::from_secs(1);

/// Decides, reading and sampling whatever that takes. Dropping it half way loses nothing.
pub(super) async fn decide(
    run: &Run,
    versions: &VersionData,
    observer: &mut Observer,
    seen: &mut Observation,
    sampler: &mut GateSampler,
) -> Decision {
    let (clock, baseline) = (observer.clock().clone(), run.recorded.baseline.as_ref());
    poll(run, observer, sampler).await;
    let mut has_looked = false;
    loop {
        seen.gates = Some(Ok(sampler.gate_states()));
        match machine::decide(run, versions, seen, clock.now()) {
            // Sample the built-in gates only in idle time, so that the fence never waits for a gate.
            Ok(Decision::Wait(_) | Decision::Ask(_))
                if !has_looked && is_watched(run) && sampler.symptoms_are_due() =>
            {
                has_looked = true;
                look(run, observer, seen, sampler).await;
            }
            Ok(decision) => return decision,
            Err(Query::Gates) => {
                sampler.ask();
                look(run, observer, seen, sampler).await;
                sampler.poll(observer, baseline).await;
                let _ = clock.within(MOMENT, sampler.catch_up(baseline)).await;
            }
            Err(part) => observer.read(part, seen).await,
        }
    }
}

/// `true` if there is something new to decide on.
pub(super) async fn poll(run: &Run, observer: &Observer, sampler: &mut GateSampler) -> bool {
    if !is_watched(run) {
        sampler.rest();
        return false;
    }
    sampler.poll(observer, run.recorded.baseline.as_ref()).await
}

/// Nothing is sampled, and above all no command is run, until the checks have shown that this is the right cluster.
fn is_watched(run: &Run) -> bool {
    let is_checked =
        run.recorded.baseline.is_some() || run.planning.plan().is_some_and(|plan| !plan.is_blocked());
    is_checked && run.is_going() && run.lifecycle.outcome().is_none()
}

async fn look(run: &Run, observer: &mut Observer, seen: &mut Observation, sampler: &mut GateSampler) {
    let had_failures = seen.failures().next().is_some();
    while let Err(part) =
        sampler.look(seen, run.recorded.baseline.as_ref(), run.judge(seen, observer.clock().now()))
    {
        // A rollback waits for no read that only a gate wants.
        if run.is_rolling_back() {
            return;
        }
        observer.read(part, seen).await;
    }
    if !had_failures {
        seen.forget_failures();
    }
}
