//! Terminates a NodeClaim: drains its node, stops its instance, and then removes both objects.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::{disrupted_taint, ignores_drain, log};
use crate::Kind;
use crate::actors::Turn;
use crate::objects::{Conditions, Node, NodeClaim, Pod, Verb, Write, after, condition, keys, stamp, text};

pub fn take_down(turn: &mut Turn) {
    let objects = turn.objects;
    for node in objects.busy.nodes.values().filter(|node| node.deleting) {
        match node.claim.as_ref().and_then(|claim| objects.claims.get(claim)) {
            Some(claim) if !claim.deleting => turn.send(claim, Verb::Delete),
            None if node.claim.is_some() => turn.write(Write::drop_finalizer(node, keys::TERMINATION)),
            _ => {}
        }
    }
    for claim in objects.busy.claims.values().filter(|claim| claim.deleting) {
        match objects.node_of(claim) {
            Some(node) if !node.deleting => begin(turn, claim, node),
            Some(node) if !claim.terminating && turn.world.instances.contains_key(&claim.id) => {
                drain(turn, claim, node)
            }
            // The NodeClaim was never launched.
            None if claim.image.is_empty() && !turn.world.instances.contains_key(&claim.id) => {
                turn.write(Write::drop_finalizer(claim, keys::TERMINATION))
            }
            _ if !claim.terminating => {
                let conditions = Conditions::of(claim, turn.now).set_true("InstanceTerminating");
                turn.patch_status(claim, conditions.into_status());
            }
            node => finish(turn, claim, node.map(|node| &**node)),
        }
    }
}

fn begin(turn: &mut Turn, claim: &NodeClaim, node: &Node) {
    if let Some(period) = claim.grace_period {
        let annotations = json!({keys::DRAIN_DEADLINE: stamp(after(turn.now, period))});
        turn.send(claim, Verb::Patch(json!({"metadata": {"annotations": annotations}})));
    }
    turn.send(node, Verb::Delete);
}

fn drain(turn: &mut Turn, claim: &NodeClaim, node: &Node) {
    const OUT_OF_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
    if node.labels()[OUT_OF_BALANCERS].is_null() {
        let patch = json!({"metadata": {"labels": {OUT_OF_BALANCERS: "karpenter"}}});
        return turn.write(Write::retaint(node, keys::DISRUPTED, &[disrupted_taint()], patch));
    }
    if condition(claim.status(), "Drained").is_null() {
        let conditions = Conditions::of(claim, turn.now).set("Drained", "Unknown", "Draining");
        return turn.patch_status(claim, conditions.into_status());
    }

    let objects = turn.objects;
    let pods: Vec<_> = objects.pods_on(&node.id).iter().filter(|pod| !ignores_drain(pod)).collect();
    let deadline: Option<Timestamp> = text(&claim.annotations()[keys::DRAIN_DEADLINE]).parse().ok();
    let first_tier = pods.iter().map(|pod| tier(pod)).min();
    for pod in pods.iter().filter(|pod| !pod.deleting) {
        let grace = Duration::from_secs(pod.spec()["terminationGracePeriodSeconds"].as_u64().unwrap_or(30));
        if deadline.is_some_and(|deadline| turn.reached(deadline.saturating_sub(grace).unwrap_or(deadline))) {
            turn.send(pod, Verb::Delete);
        } else if Some(tier(pod)) == first_tier && !pod.do_not_disrupt && objects.would_evict(pod) {
            turn.send(pod, Verb::Evict);
        }
    }
    if turn.waited("drain", &node.id, turn.timings.shortest_drain) && pods.is_empty() {
        await_volumes(turn, claim, node, deadline);
    }
}

fn await_volumes(turn: &mut Turn, claim: &NodeClaim, node: &Node, deadline: Option<Timestamp>) {
    const STEP: &str = "VolumesDetached";
    let mut attachments = turn.objects.all(Kind::VolumeAttachment).values();
    let drained = Conditions::of(claim, turn.now).set_true("Drained");
    let conditions = if attachments.all(|attachment| attachment.spec()["nodeName"] != node.name()) {
        drained.set_true(STEP).set_true("InstanceTerminating")
    } else if deadline.is_some_and(|deadline| turn.reached(deadline)) {
        drained.set(STEP, "False", "TerminationGracePeriodElapsed").set_true("InstanceTerminating")
    } else if condition(claim.status(), STEP).is_null() {
        drained.set(STEP, "Unknown", "AwaitingVolumeDetachment")
    } else {
        return;
    };
    turn.patch_status(claim, conditions.into_status());
}

/// Ordinary pods go before critical ones, and within each, DaemonSets go last.
fn tier(pod: &Pod) -> (bool, bool) {
    (
        matches!(text(&pod.spec()["priorityClassName"]), "system-cluster-critical" | "system-node-critical"),
        pod.daemon,
    )
}

fn finish(turn: &mut Turn, claim: &NodeClaim, node: Option<&Node>) {
    if !turn.waited("instance", &claim.id, turn.timings.instance_stop) {
        return;
    }
    // An instance that joined too late to be registered leaves a node that nobody owns.
    let instance = turn.world.instances.remove(&claim.id);
    if node.is_none()
        && let Some(stray) = instance.and_then(|instance| turn.objects.nodes.get(&instance.node))
    {
        turn.send(stray, Verb::Delete);
    }
    let (last, message) = node.map_or((&**claim, "deleted nodeclaim"), |node| (&**node, "deleted node"));
    if last.finalizers().iter().any(|finalizer| text(finalizer) == keys::TERMINATION) {
        turn.write(Write::drop_finalizer(last, keys::TERMINATION));
        log(turn, "INFO", "node.termination", message, json!({last.kind.name(): {"name": last.name()}}));
    }
}
