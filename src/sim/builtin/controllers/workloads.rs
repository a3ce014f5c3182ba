//! Deployments, DaemonSets and StatefulSets. A Deployment's pods name a ReplicaSet, but none is stored.

use std::cmp::Reverse;
use std::sync::Arc;

use serde_json::Value;

use super::report;
use crate::sim::actors::Turn;
use crate::sim::objects::{Amount, Kind, Node, Pod, Taint, Verb, Workload, Write, id_of, keys};

fn new_pod(workload: &Workload, name: &str, node: Option<&Node>) -> Write {
    let (mut owner, mut revision_label) = (workload.as_owner(), keys::REVISION_HASH);
    owner["controller"] = true.into();
    if workload.kind == Kind::Deployment {
        owner["kind"] = "ReplicaSet".into();
        owner["name"] = format!("{}-{}", workload.name(), workload.revision).into();
        revision_label = keys::TEMPLATE_HASH;
    }
    // Admission has seen to it that the template's parts are objects.
    let mut pod = workload.spec()["template"].clone();
    let metadata = &mut pod["metadata"];
    metadata["name"] = name.into();
    metadata["namespace"] = workload.namespace().into();
    metadata["labels"][revision_label] = workload.revision.as_str().into();
    metadata["ownerReferences"] = Value::Array(vec![owner]);
    if let Some(node) = node {
        pod["spec"]["nodeName"] = node.name().into();
    }
    Write::create(Kind::Pod, pod)
}

/// A workload's pods that are not terminating.
#[derive(Default)]
struct Census<'a> {
    current: Vec<&'a Arc<Pod>>,
    outdated: Vec<&'a Arc<Pod>>,
    ready: usize,
}

impl<'a> Census<'a> {
    fn of(workload: &Workload, turn: &Turn<'a>) -> Self {
        let mut census = Self::default();
        for pod in turn.objects.pods_of(&workload.key) {
            if !pod.deleting {
                census.ready += usize::from(pod.ready);
                if pod.revision == workload.revision {
                    census.current.push(pod)
                } else {
                    census.outdated.push(pod)
                }
            }
        }
        census
    }

    fn total(&self) -> usize {
        self.current.len() + self.outdated.len()
    }

    /// Deletes the outdated pods that are unready, and up to `spare` of those that are Ready.
    fn retire(&self, turn: &mut Turn, spare: usize) {
        let (ready, unready): (Vec<_>, Vec<_>) = self.outdated.iter().partition(|pod| pod.ready);
        unready
            .into_iter()
            .chain(ready.into_iter().take(spare))
            .for_each(|pod: &Arc<Pod>| turn.send(pod, Verb::Delete));
    }

    fn report(&self, turn: &mut Turn, workload: &Workload) {
        let counts = [
            ("replicas", self.total()),
            ("updatedReplicas", self.current.len()),
            ("readyReplicas", self.ready),
            ("availableReplicas", self.ready),
        ];
        report(turn, workload, &counts);
    }
}

pub fn run_deployments(turn: &mut Turn) {
    let objects = turn.objects;
    for deployment in objects.deployments.values() {
        let (mut census, wanted) = (Census::of(deployment, turn), deployment.replicas);
        census.report(turn, deployment);
        if census.outdated.is_empty() && census.current.len() == wanted {
            continue;
        }

        let strategy = &deployment.spec()["strategy"];
        let limit = |key| Amount::read(&strategy["rollingUpdate"][key]).unwrap_or(Amount::Percent(25));
        let is_outdated = |pod: &Arc<Pod>| pod.revision != deployment.revision;
        if strategy["type"] == "Recreate" && objects.pods_of(&deployment.key).iter().any(is_outdated) {
            census.retire(turn, usize::MAX);
            continue;
        }
        let surge = limit("maxSurge").rounded_up(wanted);
        let may_lose = limit("maxUnavailable").rounded_down(wanted).max(usize::from(surge == 0));
        let missing =
            wanted.saturating_sub(census.current.len()).min((wanted + surge).saturating_sub(census.total()));
        for _ in 0..missing {
            let name = turn.world.generate_name(&format!("{}-{}", deployment.name(), deployment.revision));
            turn.write(new_pod(deployment, &name, None));
        }
        census.retire(turn, (census.ready + may_lose).saturating_sub(wanted));

        census.current.sort_by_key(|pod| (Reverse(pod.ready), pod.node.is_empty()));
        census.current.iter().skip(wanted).for_each(|pod| turn.send(pod, Verb::Delete));
    }
}

pub fn run_stateful_sets(turn: &mut Turn) {
    let objects = turn.objects;
    for set in objects.stateful_sets.values() {
        let census = Census::of(set, turn);
        census.report(turn, set);
        let name = |ordinal| format!("{}-{ordinal}", set.name());
        let pod = |ordinal| objects.pods.get(&id_of(set.namespace(), &name(ordinal)));
        match (0..set.replicas).find(|ordinal| pod(*ordinal).is_none_or(|pod| !pod.serves())) {
            Some(ordinal) if pod(ordinal).is_none() => turn.write(new_pod(set, &name(ordinal), None)),
            Some(_) => {}
            None => {
                let surplus = (set.replicas..census.total()).rev().find_map(pod).filter(|pod| !pod.deleting);
                surplus
                    .or(census.outdated.last().copied())
                    .into_iter()
                    .for_each(|pod| turn.send(pod, Verb::Delete));
            }
        }
    }
}

pub fn run_daemon_sets(turn: &mut Turn) {
    let objects = turn.objects;
    for set in objects.daemon_sets.values() {
        let mut served: Vec<&str> = objects.pods_of(&set.key).iter().map(|pod| &*pod.node).collect();
        served.sort_unstable();
        let mut wanted = 0;
        for node in objects.nodes.values() {
            if served.binary_search(&&*node.id).is_ok() {
                wanted += 1;
            } else if belongs_on(set, node) {
                wanted += 1;
                let name = turn.world.generate_name(set.name());
                turn.write(new_pod(set, &name, Some(node)));
            }
        }

        let census = Census::of(set, turn);
        if !census.outdated.is_empty() {
            let may_lose = Amount::read(&set.spec()["updateStrategy"]["rollingUpdate"]["maxUnavailable"]);
            census.retire(
                turn,
                (census.ready + may_lose.map_or(1, |limit| limit.rounded_up(wanted))).saturating_sub(wanted),
            );
        }
        let counts = [
            ("desiredNumberScheduled", wanted),
            ("currentNumberScheduled", census.total()),
            ("updatedNumberScheduled", census.current.len()),
            ("numberReady", census.ready),
            ("numberAvailable", census.ready),
            ("numberUnavailable", wanted.saturating_sub(census.ready)),
            ("numberMisscheduled", 0),
        ];
        report(turn, set, &counts);
    }
}

fn belongs_on(set: &Workload, node: &Node) -> bool {
    let bearable =
        |taint: &Taint| taint.is_soft() || taint.key == keys::UNSCHEDULABLE || set.needs.tolerates(taint);
    set.needs.selector.matches(node.labels()) && node.taints.iter().all(bearable)
}
