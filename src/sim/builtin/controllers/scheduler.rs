//! Binds pods to nodes.

use std::cmp::Reverse;

use serde_json::json;

use crate::sim::actors::Turn;
use crate::sim::objects::{Objects, Pod, Verb, condition, stamp};
use crate::sim::placement::{Host, crowded_zones};

pub fn schedule(turn: &mut Turn) {
    let objects = turn.objects;
    let mut pods: Vec<_> = objects.pods_on("").iter().filter(|pod| !pod.needs.fargate).collect();
    if pods.is_empty() {
        return;
    }
    pods.sort_by_key(|pod| {
        (!pod.needs.even_over_zones && !pod.needs.one_to_a_node, Reverse(pod.needs.resources.cpu))
    });
    let mut hosts: Vec<_> = objects.nodes.values().map(|node| Host::of(node, objects)).collect();

    for pod in pods {
        let crowded = crowded_zones(pod, hosts.iter());
        let feasible = hosts.iter_mut().filter(|host| host.admits(pod) && !crowded.contains(&host.zone));
        // PreferNoSchedule only lowers a node's score: with nowhere better, the pod goes there.
        let best = feasible.min_by_key(|host| {
            (
                host.discourages(pod),
                !draws_back(host, pod, objects),
                host.siblings_of(pod),
                Reverse(host.free.cpu),
            )
        });
        if let Some(host) = best {
            host.add(pod);
            turn.send(pod, Verb::Patch(json!({"spec": {"nodeName": host.node.map(|node| node.name())}})));
        } else if condition(pod.status(), "PodScheduled").is_null() {
            let unschedulable = json!({
                "type": "PodScheduled",
                "status": "False",
                "reason": "Unschedulable",
                "message": format!("0/{} nodes are available", objects.nodes.len()),
                "lastTransitionTime": stamp(turn.now),
            });
            turn.patch_status(pod, json!({"conditions": [unschedulable]}));
        }
    }
}

/// A node that is being drained has room and has the pod's image, so a pod that bears the cordon returns.
fn draws_back(host: &Host, pod: &Pod, objects: &Objects) -> bool {
    let has_predecessor =
        |node: &str| objects.pods_on(node).iter().any(|other| other.deleting && other.owner == pod.owner);
    host.is_cordoned() && host.node.is_some_and(|node| has_predecessor(&node.id))
}
