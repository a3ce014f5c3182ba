//! Taints that follow a node's state, and pods that have lost their node or their owner.

use std::collections::BTreeSet;

use crate::Kind;
use crate::actors::Turn;
use crate::objects::{Owner, Taint, Verb, Write, keys};

pub fn taint_by_condition(turn: &mut Turn) {
    let objects = turn.objects;
    turn.each_node(|turn, node| {
        let wanted = [(keys::NOT_READY, !node.ready), (keys::UNSCHEDULABLE, node.cordoned)];
        match wanted.into_iter().find(|(key, wanted)| node.has_taint(key) != *wanted) {
            Some((key, true)) => turn.write(Write::taint(node, Taint::new(key, "NoSchedule"))),
            Some((key, false)) => turn.write(Write::untaint(node, key)),
            None => {}
        }
        if !node.ready && turn.waited("not ready", &node.id, turn.timings.not_ready_toleration) {
            for pod in objects.pods_on(&node.id).iter().filter(|pod| pod.would_move()) {
                turn.send(pod, Verb::Delete);
            }
        }
    });
}

pub fn collect_pods(turn: &mut Turn) {
    let objects = turn.objects;
    let hosts = turn.edited(Kind::Node).unwrap_or_else(|| objects.hosts_of_pods().cloned().collect());
    for node in hosts.iter().filter(|node| !objects.nodes.contains_key(node)) {
        objects.pods_on(node).iter().for_each(|pod| turn.send(pod, Verb::DeleteNow));
    }
    let lost_none = |kind| {
        turn.edits(kind).is_some_and(|mut edits| edits.all(|edit| objects.get(kind, &edit.id).is_some()))
    };
    if [Kind::Deployment, Kind::DaemonSet, Kind::StatefulSet].into_iter().all(lost_none) {
        return;
    }
    let is_gone = |owner: &&Owner| owner.0 != Kind::Pod && objects.workload(owner).is_none();
    for owner in BTreeSet::from_iter(objects.owners_of_pods().filter(is_gone)) {
        objects
            .pods_of(owner)
            .iter()
            .filter(|pod| !pod.deleting)
            .for_each(|pod| turn.send(pod, Verb::Delete));
    }
}
