//! The Load Balancer Controller, and ELB's health checks on the targets that it registers.

use std::collections::BTreeMap;

use serde_json::json;

use super::{Turn, harm};
use crate::objects::{Id, Objects, Pod, Write, text};
use crate::scenario::{BalancerFault, BalancerSpec, Scenario};
use crate::world::World;
use crate::{Kind, PodFailure};

/// The health of the targets in one ELB target group.
#[derive(Default)]
pub struct Targets {
    /// Each target's ELB health state, by instance id or IP address.
    pub states: BTreeMap<String, &'static str>,
    /// The fewest healthy targets since the initial health checks ended.
    pub fewest_healthy: Option<usize>,
}

pub fn has_balancers(world: &World) -> bool {
    !world.scenario.balancers.is_empty()
}

/// Each balancer's Service, and its Ingress if it has one.
pub fn manifests(scenario: &Scenario) -> Vec<Write> {
    let mut writes = Vec::new();
    for spec in &scenario.balancers {
        let namespace = scenario.workload_named(&spec.workload).map(|workload| &workload.namespace);
        let metadata = json!({"name": spec.name, "namespace": namespace});
        let mut service = json!({
            "metadata": metadata,
            "spec": {"type": "NodePort", "selector": {"app": spec.workload}, "ports": [{"port": 80}]},
        });
        if spec.ingress {
            let backend = json!({"service": {"name": spec.name, "port": {"number": 80}}});
            let rules: Vec<_> = spec.hosts.iter().map(|host| json!({"host": host})).collect();
            let mut ingress = json!({
                "metadata": metadata,
                "spec": {"ingressClassName": "alb", "defaultBackend": backend, "rules": rules},
            });
            if let Some(group) = &spec.group {
                ingress["metadata"]["annotations"] = json!({"alb.ingress.kubernetes.io/group.name": group});
            }
            writes.push(Write::create(Kind::Ingress, ingress));
        } else {
            service["spec"]["type"] = "LoadBalancer".into();
            service["spec"]["loadBalancerClass"] = "service.k8s.aws/nlb".into();
            service["spec"]["externalTrafficPolicy"] = if spec.local { "Local" } else { "Cluster" }.into();
            if !spec.hosts.is_empty() {
                service["metadata"]["annotations"] =
                    json!({"external-dns.alpha.kubernetes.io/hostname": spec.hosts.join(",")});
            }
        }
        writes.push(Write::create(Kind::Service, service));
    }
    writes
}

pub fn publish_addresses(turn: &mut Turn) {
    for spec in turn.world.scenario.balancers.clone() {
        let (scenario, kind) =
            (&turn.world.scenario, if spec.ingress { Kind::Ingress } else { Kind::Service });
        let Some(object) = turn.objects.get(kind, &scenario.source_object_of(&spec)) else { continue };
        if spec.flaw != Some(BalancerFault::Pending) && object.status()["loadBalancer"]["ingress"].is_null() {
            let host = scenario.host_of(&spec, false);
            turn.patch_status(object, json!({"loadBalancer": {"ingress": [{"hostname": host}]}}));
        }
    }
}

pub fn pods_of<'a>(scenario: &Scenario, objects: &'a Objects, workload: &str) -> Vec<&'a Pod> {
    let id = scenario.workload_named(workload).map(|spec| format!("{}/{}", spec.namespace, spec.name));
    let workloads = objects.workloads().filter(|workload| Some(&*workload.id) == id.as_deref());
    workloads.flat_map(|workload| objects.pods_of(&workload.key)).map(|pod| &**pod).collect()
}

/// Updates each target's health. A target becomes healthy well after its pod is Ready.
pub fn check_targets(turn: &mut Turn) {
    for spec in turn.world.scenario.balancers.clone() {
        let mut states = BTreeMap::new();
        for (id, leaving, answers) in registered(&spec, turn) {
            let subject = Id::from(format!("{}/{id}", spec.name));
            let state = if leaving {
                "draining"
            } else if !answers {
                "unhealthy"
            } else if turn.waited("checks", &subject, turn.timings.target_checks) {
                "healthy"
            } else {
                "initial"
            };
            states.insert(id, state);
        }
        let number = |wanted| states.values().filter(|state| **state == wanted).count();
        let (healthy, targets) = (number("healthy"), turn.world.targets.entry(spec.name).or_default());
        let first = (healthy > 0 && number("initial") == 0).then_some(healthy);
        targets.fewest_healthy = targets.fewest_healthy.map(|fewest| fewest.min(healthy)).or(first);
        targets.states = states;
    }
}

/// Each target's id, whether it is on its way out, and whether it would answer a health check.
fn registered(spec: &BalancerSpec, turn: &Turn) -> Vec<(String, bool, bool)> {
    let pods = pods_of(&turn.world.scenario, turn.objects, &spec.workload);
    let is_left_out = |pod: &Pod| {
        turn.objects
            .nodes
            .get(&pod.node)
            .is_some_and(|node| harm::planted(turn.world, pod, node) == Some(PodFailure::NoTarget))
    };
    if !spec.node_targets {
        let target = |pod: &&Pod| (text(&pod.status()["podIP"]).to_owned(), pod.deleting, pod.ready);
        return pods.iter().filter(|pod| pod.running && !is_left_out(pod)).map(target).collect();
    }
    let targets = turn.objects.nodes.values().filter_map(|node| {
        let id = text(&node.spec()["providerID"]).rsplit('/').next().filter(|id| id.starts_with("i-"))?;
        let reaches_pod =
            pods.iter().any(|pod| pod.serves() && !is_left_out(pod) && (!spec.local || pod.node == node.id));
        Some((id.to_owned(), node.deleting, node.ready && reaches_pod))
    });
    targets.collect()
}
