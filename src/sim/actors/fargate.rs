//! Fargate: each pod gets a node of its own, on the control plane's version, which goes when the pod does.

use serde_json::json;

use super::Turn;
use crate::objects::{Id, Pod, Verb, keys, text};
use crate::scenario::{HostKind, HostSpec};
use crate::world::World;

/// The Fargate profile and the pod that one Fargate node belongs to.
pub struct FargateAssignment {
    profile: String,
    /// The pod's id and uid. Only the nodes that a scenario starts with are ever without a pod.
    pod: Option<(Id, String)>,
}

impl FargateAssignment {
    pub fn of(pod: &Pod) -> Self {
        let profile = text(&pod.labels()[keys::FARGATE_PROFILE]).into();
        Self { profile, pod: Some((pod.id.clone(), pod.uid().into())) }
    }

    pub fn vacant(profile: &str) -> Self {
        Self { profile: profile.into(), pod: None }
    }
}

pub fn schedule_fargate_pods(turn: &mut Turn) {
    let objects = turn.objects;
    for pod in objects.pods_on("").iter().filter(|pod| pod.needs.fargate) {
        let node = node_for(turn.world, pod);
        if objects.nodes.get(&node).is_some_and(|node| node.ready) {
            turn.send(pod, Verb::Bind(node));
        }
    }

    let has_gone = |(id, uid): &(Id, String)| objects.pods.get(id).is_none_or(|pod| pod.uid() != uid);
    let vacated = turn.world.fargate.extract_if(.., |_, tenancy| tenancy.pod.as_ref().is_some_and(has_gone));
    for (node, _) in vacated.collect::<Vec<_>>() {
        turn.world.terminate_host(&node);
    }
}

fn node_for(world: &mut World, pod: &Pod) -> Id {
    let profile = text(&pod.labels()[keys::FARGATE_PROFILE]);
    let tenant = Some((pod.id.clone(), pod.uid().to_owned()));
    let own = world.fargate.iter().find(|(_, tenancy)| tenancy.pod == tenant);
    let vacant =
        || world.fargate.iter().find(|(_, tenancy)| tenancy.pod.is_none() && tenancy.profile == profile);
    let node = own.or_else(vacant).map(|(node, _)| node.clone()).unwrap_or_else(|| {
        let hosts = HostSpec::new(profile, HostKind::Fargate, 1);
        world.launch_host(&hosts, world.launches as usize, world.eks.version, json!({}))
    });
    world.fargate.insert(node.clone(), FargateAssignment { profile: profile.into(), pod: tenant });
    node
}
