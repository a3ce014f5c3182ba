//! Deployments, DaemonSets, StatefulSets, and a stand-in for every other owner of pods.

use std::cmp::Reverse;
use std::sync::Arc;

use super::{pods, report};
use crate::Kind;
use crate::actors::Turn;
use crate::objects::{Amount, Objects, Pod, Verb, Workload, Write, id_of};

/// Counts of a workload's pods that are neither terminating nor finished.
struct PodCounts<'a> {
    workload: &'a Workload,
    objects: &'a Objects,
    total: usize,
    current: usize,
    ready: usize,
}

impl<'a> PodCounts<'a> {
    fn of(workload: &'a Workload, objects: &'a Objects) -> Self {
        let owner_pods = objects.ledger.by_owner.of(&workload.key);
        Self {
            workload,
            objects,
            total: owner_pods.pods,
            current: owner_pods.current(workload),
            ready: owner_pods.ready,
        }
    }

    fn pods(&self, current: bool) -> Vec<&'a Arc<Pod>> {
        let is_wanted =
            |pod: &&Arc<Pod>| !pod.deleting && !pod.finished && self.workload.is_at(&pod.revision) == current;
        self.objects.pods_of(&self.workload.key).iter().filter(is_wanted).collect()
    }

    fn has_outdated(&self) -> bool {
        self.current < self.total
    }

    /// Deletes the outdated pods that are unready, and up to `spare` of those that are Ready.
    fn retire(&self, turn: &mut Turn, spare: usize) {
        if self.has_outdated() {
            let (ready, unready): (Vec<_>, Vec<_>) = self.pods(false).into_iter().partition(|pod| pod.ready);
            for pod in unready.into_iter().chain(ready.into_iter().take(spare)) {
                turn.send(pod, Verb::Delete);
            }
        }
    }

    fn report(&self, turn: &mut Turn) {
        let counts = [
            ("replicas", self.total),
            ("updatedReplicas", self.current),
            ("readyReplicas", self.ready),
            ("availableReplicas", self.ready),
        ];
        report(turn, self.workload, &counts);
    }
}

pub fn run_deployments(turn: &mut Turn) {
    let objects = turn.objects;
    turn.each_workload(&objects.deployments, |turn, deployment| run_deployment(turn, deployment));
}

fn run_deployment(turn: &mut Turn, deployment: &Workload) {
    let objects = turn.objects;
    let (pod_counts, wanted) = (PodCounts::of(deployment, objects), deployment.replicas);
    pod_counts.report(turn);
    if !pod_counts.has_outdated() && pod_counts.current == wanted {
        return;
    }

    let strategy = &deployment.spec()["strategy"];
    let limit = |key| Amount::read(&strategy["rollingUpdate"][key]).unwrap_or(Amount::Percent(25));
    let is_outdated = |pod: &Arc<Pod>| !pod.finished && !deployment.is_at(&pod.revision);
    if strategy["type"] == "Recreate" && objects.pods_of(&deployment.key).iter().any(is_outdated) {
        return pod_counts.retire(turn, usize::MAX);
    }
    let surge = limit("maxSurge").rounded_up(wanted);
    let may_lose = limit("maxUnavailable").rounded_down(wanted).max(usize::from(surge == 0));
    let missing =
        wanted.saturating_sub(pod_counts.current).min((wanted + surge).saturating_sub(pod_counts.total));
    for _ in 0..missing {
        let prefix = format!("{}-{}", deployment.name(), pods::revision_of(deployment, objects));
        let pod = pods::of_workload(deployment, &turn.world.generate_name(&prefix), objects);
        turn.write(Write::create(Kind::Pod, pod));
    }
    pod_counts.retire(turn, (pod_counts.ready + may_lose).saturating_sub(wanted));

    if pod_counts.current > wanted {
        let mut current = pod_counts.pods(true);
        current.sort_by_key(|pod| (Reverse(pod.ready), pod.node.is_empty()));
        current.iter().skip(wanted).for_each(|pod| turn.send(pod, Verb::Delete));
    }
}

pub fn run_stateful_sets(turn: &mut Turn) {
    let objects = turn.objects;
    turn.each_workload(&objects.stateful_sets, |turn, set| run_stateful_set(turn, set));
}

fn run_stateful_set(turn: &mut Turn, set: &Workload) {
    let (objects, spec) = (turn.objects, set.spec());
    let pod_counts = PodCounts::of(set, objects);
    pod_counts.report(turn);
    let number = |value: &serde_json::Value| value.as_u64().unwrap_or_default().min(1 << 31) as usize;
    let first = number(&spec["ordinals"]["start"]);
    let (end, in_order) = (first + set.replicas, spec["podManagementPolicy"] != "Parallel");
    let pod =
        |ordinal: usize| objects.pods.get(&id_of(set.namespace(), &format!("{}-{ordinal}", set.name())));

    let mut all_ready = true;
    for ordinal in first..end {
        match pod(ordinal) {
            Some(pod) if pod.serves() => continue,
            Some(pod) if pod.finished && !pod.deleting => turn.send(pod, Verb::Delete),
            Some(_) => {}
            None => turn.write(Write::create(Kind::Pod, pods::of_stateful_set(set, ordinal, objects))),
        }
        all_ready = false;
        // With `OrderedReady`, one pod that is not Ready keeps all the later ones from coming back.
        if in_order {
            break;
        }
    }
    if !all_ready {
        return;
    }
    let strategy = &spec["updateStrategy"];
    let surplus = (end..first + pod_counts.total).rev().find_map(pod).filter(|pod| !pod.deleting);
    let rolled = (first + number(&strategy["rollingUpdate"]["partition"])..end).rev();
    let outdated = || rolled.filter_map(pod).find(|pod| !set.is_at(&pod.revision));
    let rolls = pod_counts.has_outdated() && strategy["type"] != "OnDelete";
    if let Some(pod) = surplus.or_else(|| rolls.then(outdated).flatten()) {
        turn.send(pod, Verb::Delete);
    }
}

pub fn run_daemon_sets(turn: &mut Turn) {
    let objects = turn.objects;
    for set in objects.daemon_sets.values() {
        let owner_pods = objects.ledger.by_owner.of(&set.key);
        for node in &owner_pods.unserved {
            let mut pod = pods::of_workload(set, &turn.world.generate_name(set.name()), objects);
            pod["spec"]["nodeName"] = node.to_string().into();
            turn.write(Write::create(Kind::Pod, pod));
        }

        let (pod_counts, wanted) = (PodCounts::of(set, objects), owner_pods.nodes_wanted());
        let strategy = &set.spec()["updateStrategy"];
        if pod_counts.has_outdated() && strategy["type"] != "OnDelete" {
            let may_lose = Amount::read(&strategy["rollingUpdate"]["maxUnavailable"]);
            let may_lose = may_lose.map_or(1, |limit| limit.rounded_up(wanted)).max(1);
            pod_counts.retire(turn, (pod_counts.ready + may_lose).saturating_sub(wanted));
        }
        let counts = [
            ("desiredNumberScheduled", wanted),
            ("currentNumberScheduled", pod_counts.total),
            ("updatedNumberScheduled", pod_counts.current),
            ("numberReady", pod_counts.ready),
            ("numberAvailable", pod_counts.ready),
            ("numberUnavailable", wanted.saturating_sub(pod_counts.ready)),
            ("numberMisscheduled", 0),
        ];
        report(turn, set, &counts);
    }
}

/// Jobs, bare ReplicaSets and operators are taken to replace each pod that they lose with one like it.
pub fn run_other_owners(turn: &mut Turn) {
    let objects = turn.objects;
    for pod in objects.ledger.by_owner.lost() {
        if !pod.needs.volume {
            let prefix = pod.name().rsplit_once('-').map_or(pod.name(), |(prefix, _)| prefix);
            let name = turn.world.generate_name(prefix);
            turn.write(pods::successor(pod, &name));
        } else if !objects.pods.contains_key(&pod.id) {
            // A pod with a volume keeps its name, as a StatefulSet's pod does.
            turn.write(pods::successor(pod, pod.name()));
        }
    }
}
