//! Where the loop meets the gates.

use std::time::Duration;

use super::Observer;
use super::watch::Watch;
use crate::machine::{self, Course, Decision, Run};
use crate::model::*;
use crate::playbook::VersionData;

/// Samples that come this quickly are used with the same look at the cluster, which is costly to repeat.
const MOMENT: Duration = Duration::from_secs(1);

/// Decides, reading and sampling whatever that takes. Dropping it half way loses nothing.
pub(super) async fn decide(
    run: &Run,
    versions: &VersionData,
    observer: &mut Observer,
    seen: &mut Observation,
    watch: &mut Watch,
) -> Decision {
    let (clock, baseline) = (observer.clock().clone(), run.recorded.baseline.as_ref());
    tend(run, observer, watch).await;
    let mut has_looked = false;
    loop {
        seen.gates = Some(Ok(watch.standings()));
        match machine::decide(run, versions, seen, clock.now()) {
            // Only in idle time, so that the fence never waits for a gate.
            Ok(Decision::Wait(_) | Decision::Ask(_))
                if !has_looked && is_watched(run) && watch.symptoms_are_due() =>
            {
                has_looked = true;
                look(run, observer, seen, watch).await;
            }
            Ok(decision) => return decision,
            Err(Part::Gates) => {
                watch.ask();
                look(run, observer, seen, watch).await;
                watch.tend(observer, baseline).await;
                let _ = clock.within(MOMENT, watch.catch_up(baseline)).await;
            }
            Err(part) => Box::pin(observer.read(part, seen)).await,
        }
    }
}

/// `true` if there is something new to decide on.
pub(super) async fn tend(run: &Run, observer: &Observer, watch: &mut Watch) -> bool {
    if !is_watched(run) {
        watch.rest();
        return false;
    }
    watch.tend(observer, run.recorded.baseline.as_ref()).await
}

/// Nothing is sampled, and above all no command is run, until the checks have shown that this is the right cluster.
fn is_watched(run: &Run) -> bool {
    let is_checked =
        run.recorded.baseline.is_some() || run.plan.as_ref().is_some_and(|plan| !plan.is_blocked());
    is_checked && run.course == Course::Going && run.outcome.is_none()
}

async fn look(run: &Run, observer: &mut Observer, seen: &mut Observation, watch: &mut Watch) {
    let had_failures = seen.failures().next().is_some();
    while let Err(part) =
        watch.look(seen, run.recorded.baseline.as_ref(), run.judge(seen, observer.clock().now()))
    {
        // A rollback waits for no read that only a gate wants.
        if run.rollback.is_some() {
            return;
        }
        Box::pin(observer.read(part, seen)).await;
    }
    if !had_failures {
        seen.forget_failures();
    }
}
