//! The kubelets' work on nodes: registering them and reporting their readiness.

use ekslift_model::Minor;
use serde_json::{Value, json};

use super::Turn;
use super::harm::image_fails;
use crate::objects::{Id, Taint, Verb, Write, keys, stamp};
use crate::scenario::HostSpec;
use crate::world::{Instance, World};
use crate::{AmiFailure, Fault, Kind};

/// The release that kubelets and the API server report for a minor.
pub fn release(minor: Minor) -> String {
    format!("v{minor}.3-eks-ac2d5a0")
}

fn never_joins(world: &World, instance: &Instance) -> bool {
    image_fails(world, Some(instance.minor), AmiFailure::NeverJoins)
        || world.faults.0.contains(&Fault::GroupNodesNeverJoin)
            && !instance.labels[keys::NODE_GROUP].is_null()
}

/// The cloud controller's part: a node whose instance has gone is deleted.
pub fn remove_terminated(turn: &mut Turn) {
    let objects = turn.objects;
    turn.world.terminated.retain(|name| objects.nodes.contains_key(name));
    for name in turn.world.terminated.clone() {
        objects.nodes.get(&name).filter(|node| !node.deleting).inspect(|node| turn.send(node, Verb::Delete));
    }
}

pub fn run_nodes(turn: &mut Turn) {
    // Most changes are annotations and taints on Ready nodes, which a kubelet ignores, so skip the scan for those.
    let (objects, faultless) = (turn.objects, turn.world.faults.0.is_empty());
    let is_settled = |id: &Id| faultless && objects.nodes.get(id).is_some_and(|node| node.ready);
    let none_launched =
        std::mem::replace(&mut turn.world.launches_booted, turn.world.launches) == turn.world.launches;
    if none_launched
        && turn.edited(Kind::Node).is_some_and(|nodes| nodes.iter().all(is_settled))
        && turn.sleep_on()
    {
        return;
    }
    let mut instances = std::mem::take(&mut turn.world.instances);
    for instance in instances.values_mut() {
        match turn.objects.nodes.get(&instance.node) {
            Some(node) => {
                instance.joined = true;
                let ready = !image_fails(turn.world, node.minor, AmiFailure::NotReady)
                    && !turn.world.found.was_unhealthy(Kind::Node, &node.id);
                if ready != node.ready && turn.waited("ready", &node.id, turn.timings.reaction / 4) {
                    turn.patch_status(node, json!({"conditions": [readiness(ready, turn)]}));
                }
            }
            None if instance.joined || never_joins(turn.world, instance) => {}
            None if turn.waited("boot", &instance.node, turn.timings.boot) => {
                turn.write(register(instance, turn))
            }
            None => {}
        }
    }
    turn.world.instances = instances;
}

fn readiness(ready: bool, turn: &Turn) -> Value {
    let (status, reason, message) = match ready {
        true => ("True", "KubeletReady", "kubelet is posting ready status"),
        false => {
            ("False", "KubeletNotReady", "container runtime network not ready: cni plugin not initialized")
        }
    };
    let now = stamp(turn.now);
    json!({
        "type": "Ready",
        "status": status,
        "reason": reason,
        "message": message,
        "lastHeartbeatTime": now,
        "lastTransitionTime": now,
    })
}

fn register(instance: &Instance, turn: &Turn) -> Write {
    let bottlerocket = instance.image.as_ref().is_some_and(|ami| ami.is_bottlerocket());
    let os = match bottlerocket {
        true => format!("Bottlerocket OS (aws-k8s-{})", instance.minor),
        false => "Amazon Linux 2023".into(),
    };
    let shape = turn.objects.ledger.shapes.of(&instance.labels);
    let mut node = json!({
        "metadata": {"name": instance.node, "labels": instance.labels},
        "spec": {
            "providerID": instance.provider_id,
            "taints": instance.taints.iter().map(Taint::to_json).collect::<Vec<_>>(),
        },
        "status": {
            "capacity": shape.capacity,
            "allocatable": shape.allocatable,
            "addresses": [{"type": "InternalIP", "address": instance.address}],
            "conditions": [readiness(false, turn)],
            "nodeInfo": {
                "architecture": instance.labels[keys::ARCH],
                "bootID": "",
                "containerRuntimeVersion": "containerd://2.1.5",
                "kernelVersion": "6.12.58",
                "kubeProxyVersion": "",
                "kubeletVersion": release(instance.minor),
                "machineID": "",
                "operatingSystem": "linux",
                "osImage": os,
                "systemUUID": "",
            },
        },
    });
    node["metadata"]["labels"][keys::HOSTNAME] = json!(instance.node);
    let mut outdated =
        turn.world.scenario.hosts.iter().filter(|hosts| hosts.amazon_linux_2).map(HostSpec::node_label);
    if outdated.any(|(key, value)| instance.labels[key] == value) {
        let info = json!({"osImage": "Amazon Linux 2", "containerRuntimeVersion": "containerd://1.7.27"});
        json_patch::merge(&mut node["status"]["nodeInfo"], &info);
    }
    if instance.labels[keys::COMPUTE_TYPE] == "fargate" {
        node["status"]["allocatable"]["pods"] = "1".into();
    }
    Write::create(Kind::Node, node)
}

/// Turns a fault that waits for some number of new nodes into one that is in force.
pub fn activate_delayed_ami_fault(turn: &mut Turn) {
    let (objects, world) = (turn.objects, &mut *turn.world);
    for fault in &mut world.faults.0 {
        let Fault::NewImage { after_nodes: after_nodes @ 1.., .. } = fault else { continue };
        let new = objects.nodes.values().filter(|node| node.minor >= Some(world.scenario.target));
        let in_service =
            new.filter(|node| objects.pods_on(&node.id).iter().any(|pod| !pod.daemon && pod.serves()));
        if in_service.count() >= *after_nodes {
            *after_nodes = 0;
            world.changes += 1;
        }
    }
}
