//! A claim's way up: launched, registered, initialized.

use serde_json::json;

use super::log;
use crate::sim::actors::{Turn, kubelet};
use crate::sim::history::Change;
use crate::sim::objects::{Claim, Conditions, Node, Taint, Verb, Write, condition, items, keys, text};

const CONTROLLER: &str = "nodeclaim.lifecycle";

pub fn bring_up(turn: &mut Turn) {
    let objects = turn.objects;
    for claim in objects.claims.values().filter(|claim| !claim.initialized && !claim.deleting) {
        let instance = turn.world.instances.get(&claim.id);
        match instance.and_then(|instance| objects.nodes.get(&instance.node)) {
            _ if claim.image.is_empty() => launch(turn, claim),
            Some(node) if claim.node.is_empty() => register(turn, claim, node),
            // There is no timeout on this step.
            Some(node) => initialize(turn, claim, node),
            None => give_up_in_time(turn, claim),
        }
    }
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
    let class = turn.objects.classes.get(&claim.class).filter(|class| class.ready);
    let image = class.and_then(|class| turn.world.images.by_id(class.image_for(claim.labels())?));
    let Some(image) = image.cloned() else { return give_up_in_time(turn, claim) };

    if !turn.world.instances.contains_key(&claim.id) {
        let mut instance =
            turn.world.new_instance(text(&claim.labels()[keys::ZONE]), image.minor, claim.labels().clone());
        instance.taints.extend(items(&claim.spec()["taints"]).iter().map(Taint::read));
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
    let fields = json!({
        "providerID": instance.provider_id,
        "imageID": instance.image.as_ref().map(|image| &image.id),
        "capacity": kubelet::capacity(),
        "allocatable": kubelet::allocatable(),
    });
    let conditions = Conditions::of(claim, turn.now)
        .set_true("Launched")
        .set("Registered", "Unknown", "NodeNotFound")
        .set("Initialized", "Unknown", "AwaitingReconciliation")
        .set("Ready", "Unknown", "ReconcilingDependents");
    turn.patch_status(claim, conditions.beside(fields));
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
    let usable = registered && node.ready && !node.has_taint(keys::NOT_READY);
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
