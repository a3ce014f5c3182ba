//! Detects the harm that an injected fault causes, and how many steps a client takes after that.
//!
//! It reads only the simulated cluster, so a run's own verdict can be checked against it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::{Turn, containers, harm};
use crate::objects::{Id, Node, Owner, Pod, keys};
use crate::world::World;
use crate::{Fault, PodFailure};

/// The first thing that worked before the upgrade, and that an injected fault kept from working.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Harm {
    pub since: Timestamp,
    /// How many updates and waves the client had begun by then.
    pub steps: usize,
    pub what: String,
}

/// The detector of harm to pods and nodes from injected faults.
#[derive(Default)]
pub struct HarmDetector {
    pub harm: Option<Harm>,
    /// The container images that have served on an old node, before any update that harms them began.
    proven_images: BTreeSet<String>,

    /// The current failures that have not yet lasted long enough to count as harm.
    suspects: BTreeMap<Id, Harm>,
    /// The owners that have had a pod on a node which the client released.
    moved: BTreeSet<Owner>,
}

pub fn has_a_fault_to_see(world: &World) -> bool {
    let is_planted = |fault: &Fault| {
        matches!(
            fault,
            Fault::NewImage { .. }
                | Fault::NewImageHarms { .. }
                | Fault::AddonHarms { .. }
                | Fault::PodsRefused { .. }
        )
    };
    world.witness.harm.is_none() && world.faults.0.iter().any(is_planted)
}

pub fn watch(turn: &mut Turn) {
    let mut witness = std::mem::take(&mut turn.world.witness);
    let (failures, mut before) = (failures(turn, &mut witness), std::mem::take(&mut witness.suspects));
    for (subject, what, must_last) in failures {
        let harm = before.remove(&subject).unwrap_or(Harm {
            since: turn.now,
            steps: turn.world.watcher.steps,
            what,
        });
        // A pod that is scaled away before it could have been expected to start has harmed nobody.
        if must_last.is_zero() || turn.waited("harm", &subject, must_last) {
            witness.harm = witness.harm.into_iter().chain([harm]).min_by_key(|harm| harm.since);
        } else {
            witness.suspects.insert(subject, harm);
        }
    }
    turn.world.witness = witness;
}

/// The current failures: each one's id, its description, and how long it must last to count as harm.
fn failures(turn: &Turn, witness: &mut HarmDetector) -> Vec<(Id, String, Duration)> {
    let lasting = turn.timings.lasting_harm;
    /// A Job that fails once or twice still gets its work done.
    const FAILURES_OF_A_JOB: usize = 3;
    let (objects, world, mut failures) = (turn.objects, &*turn.world, Vec::new());
    let mut failed_jobs = BTreeMap::<_, usize>::new();
    for pod in objects.pods.values() {
        let Some(node) = objects.nodes.get(&pod.node) else { continue };
        let is_exposed = harm::is_exposed(world, pod);
        if pod.serves() && node.minor < Some(world.scenario.target) && !is_exposed {
            witness.proven_images.insert(pod.image().into());
        }
        if world.watcher.has_released(&node.id) {
            witness.moved.extend(pod.owner.clone());
        }
        // Whether a Ready pod gets traffic does not depend on what it runs.
        let worked = |failure: &PodFailure| {
            witness.proven_images.contains(pod.image()) || *failure == PodFailure::NoTarget
        };
        let is_at_stake = !containers::crashes(world, pod) && !pod.deleting;
        let Some(failure) = harm::planted(world, pod, node).filter(|it| worked(it) && is_at_stake) else {
            continue;
        };
        let what = format!("{}: {failure:?}", pod.id);
        match failure {
            // A pod that is deleted at once leaves no evidence against the add-on update, so require 30 seconds.
            _ if is_exposed => failures.push((pod.uid().into(), what, Duration::from_secs(30))),
            PodFailure::Crash if pod.finished => {
                let failed = failed_jobs.entry(pod.image()).or_default();
                *failed += usize::from(pod.status()["phase"] == "Failed");
                failures
                    .extend((*failed >= FAILURES_OF_A_JOB).then(|| (pod.id.clone(), what, Duration::ZERO)));
            }
            PodFailure::Crash if pod.running && !pod.ready => {
                failures.push((pod.uid().into(), what, Duration::ZERO))
            }
            PodFailure::Crash => {}
            PodFailure::NoTarget if !pod.ready => {}
            PodFailure::NeverReady => {
                let warm_up = containers::behaviour(pod, keys::STARTS_IN).unwrap_or_default();
                failures.push((pod.uid().into(), what, lasting + 2 * warm_up));
            }
            _ => failures.push((pod.uid().into(), what, lasting)),
        }
    }
    let is_active = |pod: &&std::sync::Arc<Pod>| !pod.deleting && !pod.finished;
    for owner in &witness.moved {
        let is_refused = harm::is_refused(world, owner.1.rsplit('/').next().unwrap_or_default());
        if is_refused
            && objects.scale_of(owner).or(Some(objects.ledger.by_owner.size_of(owner)))
                > Some(objects.pods_of(owner).iter().filter(is_active).count())
        {
            failures.push((owner.1.clone(), format!("{}: its pods are refused", owner.1), lasting));
        }
    }
    for instance in world.instances.values().filter(|instance| instance.minor >= world.scenario.target) {
        let is_up = |node: &std::sync::Arc<Node>| {
            node.ready
                && node
                    .claim
                    .as_ref()
                    .and_then(|it| objects.claims.get(it))
                    .is_none_or(|claim| claim.initialized)
        };
        if !objects.nodes.get(&instance.node).is_some_and(is_up) {
            failures.push((
                instance.node.clone(),
                format!("{}: it does not come up", instance.node),
                lasting,
            ));
        }
    }
    failures
}
