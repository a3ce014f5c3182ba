//! A claim's way up: launched, registered, initialized.

use serde_json::json;

use super::{image_for, is_ready, log};
use crate::sim::Cause;
use crate::sim::ImageFailure;
use crate::sim::actors::Turn;
use crate::sim::actors::harm;
use crate::sim::history::Change;
use crate::sim::objects::{
    Claim, Conditions, Kind, Node, Taint, Verb, Write, after, condition, items, keys, stamp, text,
};

const CONTROLLER: &str = "nodeclaim.lifecycle";

pub fn bring_up(turn: &mut Turn) {
    let objects = turn.objects;
    for claim in objects.busy.claims.values().filter(|claim| !claim.initialized && !claim.deleting) {
        let instance = turn.world.instances.get(&claim.id);
        match instance.and_then(|instance| objects.nodes.get(&instance.node)) {
            _ if condition(claim.status(), "Launched").is_null() => take_on(turn, claim),
            _ if claim.image.is_empty() => launch(turn, claim),
            Some(node) if claim.node.is_empty() => register(turn, claim, node),
            // There is no timeout on this step.
            Some(node) => initialize(turn, claim, node),
            None => give_up_in_time(turn, claim),
        }
    }
}

/// Until EC2 has answered, a claim has no image and no provider id.
fn take_on(turn: &mut Turn, claim: &Claim) {
    let awaited = |conditions: Conditions, step| conditions.set(step, "Unknown", "AwaitingReconciliation");
    let steps = ["Launched", "Registered", "Initialized"].into_iter();
    let conditions = steps.fold(Conditions::of(claim, turn.now), awaited);
    turn.patch_status(claim, conditions.set("Ready", "Unknown", "ReconcilingDependents").into_status());
}

fn give_up_in_time(turn: &mut Turn, claim: &Claim) {
    if turn.waited("registration", &claim.id, turn.timings.registration_timeout) {
        let fields = json!({"NodeClaim": {"name": claim.name()}});
        log(turn, "INFO", CONTROLLER, "terminating due to registration timeout", fields);
        turn.send(claim, Verb::Delete);
    }
}

/// Whatever asked for the claim, it gets the image that the class has resolved at this moment.
fn launch(turn: &mut Turn, claim: &Claim) {
    let image =
        image_for(&claim.class, claim.labels(), turn).filter(|_| is_ready(&claim.class, turn.objects));
    let Some(image) = image.and_then(|id| turn.world.images.by_id(id)).cloned() else {
        return give_up_in_time(turn, claim);
    };
    if !turn.waited("launch", &claim.id, turn.timings.reaction / 4) {
        return;
    }
    if turn.world.faults.is_stuck(Cause::Capacity) && !turn.world.instances.contains_key(&claim.id) {
        return find_no_capacity(turn, claim);
    }

    if !turn.world.instances.contains_key(&claim.id) {
        let mut instance =
            turn.world.new_instance(text(&claim.labels()[keys::ZONE]), image.minor, claim.labels().clone());
        instance.taints.extend(items(&claim.spec()["taints"]).iter().map(Taint::read));
        // On a good image, whatever removes them does so at once.
        if harm::image_fails(turn.world, Some(instance.minor), ImageFailure::NeverInitializes) {
            instance.taints.extend(items(&claim.spec()["startupTaints"]).iter().map(Taint::read));
        }
        instance.taints.push(Taint::new(keys::UNREGISTERED, "NoExecute"));
        instance.image = Some(image.clone());
        let fields = json!({"NodeClaim": {"name": claim.name()}, "provider-id": instance.provider_id});
        log(turn, "INFO", CONTROLLER, "launched nodeclaim", fields);
        turn.world.instances.insert(claim.id.clone(), instance);
        let change =
            Change::Launched { claim: claim.name().into(), image: image.id.clone(), minor: image.minor };
        turn.world.record(turn.now, change);
    }
    let Some(instance) = turn.world.instances.get(&claim.id) else { return };
    let shape = turn.objects.ledger.shapes.of(claim.labels());
    let fields = json!({
        "providerID": instance.provider_id,
        "imageID": instance.image.as_ref().map(|image| &image.id),
        "capacity": shape.capacity,
        "allocatable": shape.allocatable,
    });
    let conditions =
        Conditions::of(claim, turn.now).set_true("Launched").set("Registered", "Unknown", "NodeNotFound");
    turn.patch_status(claim, conditions.beside(fields));
}

/// The claim never says why it went: only the Event and the log do.
fn find_no_capacity(turn: &mut Turn, claim: &Claim) {
    const ERROR: &str =
        "creating instance, insufficient capacity, with fleet error(s), InsufficientInstanceCapacity";
    let event = json!({
        "metadata": {"name": format!("{}.capacity", claim.id), "namespace": "default"},
        "involvedObject": {"apiVersion": claim.kind.api_version(), "kind": claim.kind.name(), "name": claim.name()},
        "type": "Warning",
        "reason": "InsufficientCapacityError",
        "message": format!("NodeClaim {} event: {ERROR}", claim.id),
        "source": {"component": "karpenter"},
        "count": 1,
        "firstTimestamp": stamp(turn.now),
        "lastTimestamp": stamp(turn.now),
    });
    turn.write(Write::create(Kind::Event, event));
    turn.send(claim, Verb::Delete);
    let fields = json!({"NodeClaim": {"name": claim.name()}, "error": ERROR});
    log(turn, "ERROR", CONTROLLER, "failed launching nodeclaim", fields);
    let zone = text(&claim.labels()[keys::ZONE]).into();
    turn.world.karpenter.shortages.insert(zone, after(turn.now, turn.timings.shortage));
    turn.world.changes += 1;
}

/// What time alone does: a zone is worth trying again, or a Spot instance is taken back.
pub fn follow_ec2(turn: &mut Turn) {
    for (zone, until) in turn.world.karpenter.shortages.clone() {
        if turn.reached(until) {
            turn.world.karpenter.shortages.remove(&zone);
            turn.world.changes += 1;
        }
    }
    for (claim, deadline) in turn.world.spot_notices.clone() {
        if turn.reached(deadline) && turn.world.instances.remove(&claim).is_some() {
            turn.world.changes += 1;
        }
    }
}

fn register(turn: &mut Turn, claim: &Claim, node: &Node) {
    if node.claim.is_none() {
        // The claim's annotations are copied this once. From here on only the node's count.
        let metadata = json!({
            "labels": {keys::REGISTERED: "true"},
            "annotations": claim.metadata().get("annotations").unwrap_or(&json!({})),
            "finalizers": [keys::TERMINATION],
            "ownerReferences": [claim.as_owner()],
        });
        return turn.write(Write::retaint(node, keys::UNREGISTERED, &[], json!({"metadata": metadata})));
    }
    let conditions =
        Conditions::of(claim, turn.now).set_true("Registered").set("Initialized", "Unknown", "NodeNotReady");
    turn.patch_status(claim, conditions.beside(json!({"nodeName": node.name()})));
    let fields = json!({"NodeClaim": {"name": claim.name()}, "Node": {"name": node.name()}});
    log(turn, "INFO", CONTROLLER, "registered nodeclaim", fields);
}

/// Neither DaemonSets nor applications are looked at.
fn initialize(turn: &mut Turn, claim: &Claim, node: &Node) {
    let registered = text(&condition(claim.status(), "Registered")["status"]) == "True";
    let is_starting =
        items(&claim.spec()["startupTaints"]).iter().any(|taint| node.has_taint(text(&taint["key"])));
    let usable = registered && node.ready && !node.has_taint(keys::NOT_READY) && !is_starting;
    if !usable || !turn.waited("initialize", &claim.id, turn.timings.reaction) {
        return;
    }
    if node.labels()[keys::INITIALIZED].is_null() {
        return turn.send(node, Verb::Patch(json!({"metadata": {"labels": {keys::INITIALIZED: "true"}}})));
    }
    turn.patch_status(
        claim,
        Conditions::of(claim, turn.now).set_true("Initialized").set_true("Ready").into_status(),
    );
    let fields = json!({"NodeClaim": {"name": claim.name()}, "Node": {"name": node.name()}});
    log(turn, "INFO", CONTROLLER, "initialized nodeclaim", fields);
}
