//! Whole runs held to their verdict: `done` only for a cluster that is well, and a halt only for the run's own harm.

mod defaults;
mod endings;
mod harm;
mod no_harm;

use std::time::Duration;

use ekslift_core::journal::Stop;
use ekslift_model::upgrade::Blocker;
use ekslift_sim::scenario::{Scenario, Spread, WorkloadSpec};
use ekslift_sim::{Fault, Kind, PodFailure};
use serde_json::json;

use super::world::World;
use super::{minutes, runbook};

fn light(name: &str, replicas: usize) -> WorkloadSpec {
    WorkloadSpec { millicpu: 100, spread: Spread::Nodes, ..WorkloadSpec::new(name, replicas) }
}

/// The runbook's cluster, with one more workload.
fn with(workload: WorkloadSpec) -> Scenario {
    let mut scenario = runbook();
    scenario.playbook.poll = Duration::from_secs(15);
    scenario.workloads.push(workload);
    scenario
}

/// As `kubectl rollout restart` does.
fn restart(world: &World, deployment: &str) {
    let annotations = json!({"kubectl.kubernetes.io/restartedAt": world.clock.now()});
    world.sim.patch(
        Kind::Deployment,
        deployment,
        json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}),
    );
}

fn image_harms(workload: &str, failure: PodFailure) -> Fault {
    Fault::NewImageHarms { image: format!("/{workload}:"), failure }
}

/// The halt's blocker on this object, which has to say these words.
#[track_caller]
fn names<'a>(stop: &'a Stop, object: &str, words: &str) -> &'a Blocker {
    let found = stop.blockers.iter().find(|it| it.object == object && it.message.contains(words));
    found.unwrap_or_else(|| panic!("nothing on {object} with {words:?} in {stop:#?}"))
}

async fn assert_halted_within_a_wave(world: &World) {
    // The witness needs a while to be sure of what had only just begun.
    world.pass(minutes(15)).await;
    let (harm, steps) = world.sim.harm().expect("the fault did no harm");
    assert!(steps <= 1, "{steps} steps after {harm:?}");
}
