//! Loads a snapshot's objects as they were, with an instance behind each node.

use std::collections::{BTreeMap, BTreeSet};

use ekslift_model::snapshot::{Kind as Kept, Snapshot};
use ekslift_model::{ApiErrorKind, Minor};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::amis;
use crate::actors::fargate::FargateAssignment;
use crate::builtin::Cluster;
use crate::objects::{Objects, Owner, Pod, Selector, condition, entries, is_true, items, keys, stamp, text};
use crate::scenario::Arch;
use crate::world::{Instance, World};
use crate::{Fault, Kind};

/// A pod that has been unready for less than this, and has not restarted, is only starting.
const STARTING: SignedDuration = SignedDuration::from_mins(2);

pub fn restore(world: &mut World, cluster: &mut Cluster, snapshot: &Snapshot, now: Timestamp) {
    let running = snapshot.each(Kept::Node).filter_map(|node| {
        let minor = Minor::of_release(text(&node["status"]["nodeInfo"]["kubeletVersion"]))?;
        Some((text(&node["metadata"]["name"]).to_owned(), minor))
    });
    let running: BTreeMap<_, _> = running.collect();
    let launched = snapshot.each(Kept::NodeClaim).filter_map(|claim| {
        let minor = running.get(text(&claim["status"]["nodeName"]))?;
        Some((text(&claim["status"]["imageID"]).to_owned(), *minor))
    });
    amis::publish(world, snapshot, &launched.collect());

    let later = now.duration_since(snapshot.taken_at);
    for &kept in Kept::ALL {
        // No balancer is simulated for an Ingress, so it would only look broken.
        let kind = Kind::ALL.iter().find(|kind| kind.name() == kept.name() && kept != Kept::Ingress);
        let Some(&kind) = kind else { continue };
        for mut object in snapshot.each(kept).filter(|object| !has_finished(kind, object)) {
            keep_age(&mut object, later);
            adapt(kind, &mut object, world, &cluster.objects);
            if kind.is_namespaced() {
                ensure_namespace(cluster, text(&object["metadata"]["namespace"]));
            }
            if let Some(claim) = claim_on(kind, &object) {
                cluster.restore(Kind::VolumeClaim, claim);
            }
            cluster.restore(kind, object);
        }
    }
    ["default", "kube-system"].into_iter().for_each(|name| ensure_namespace(cluster, name));
    start_instances(world, &cluster.objects, snapshot);
    note_unhealthy(world, &cluster.objects, now);
    deny_what_was_missed(world, snapshot);
}

fn has_finished(kind: Kind, object: &Value) -> bool {
    kind == Kind::Pod && matches!(text(&object["status"]["phase"]), "Succeeded" | "Failed")
}

/// Shifts an object's timestamps by the snapshot's age, so that the nodes of an old snapshot have not all expired.
fn keep_age(object: &mut Value, later: SignedDuration) {
    for path in ["/metadata/creationTimestamp", "/metadata/deletionTimestamp", "/status/startTime"] {
        let Some(time) = object.pointer_mut(path) else { continue };
        if let Some(moved) = text(time).parse::<Timestamp>().ok().and_then(|it| it.checked_add(later).ok()) {
            *time = stamp(moved);
        }
    }
}

fn ensure_namespace(cluster: &mut Cluster, name: &str) {
    if cluster.objects.get(Kind::Namespace, name).is_none() {
        let metadata = json!({"name": name, "labels": {"kubernetes.io/metadata.name": name}});
        cluster.restore(Kind::Namespace, json!({"metadata": metadata}));
    }
}

/// Rebuilds a bound volume's PersistentVolumeClaim, so that a snapshot needs no permission to list claims.
fn claim_on(kind: Kind, volume: &Value) -> Option<Value> {
    let reference = &volume["spec"]["claimRef"];
    (kind == Kind::Volume && reference.is_object() && volume["status"]["phase"] != "Released").then(|| {
        let spec =
            json!({"volumeName": volume["metadata"]["name"], "accessModes": volume["spec"]["accessModes"]});
        json!({"metadata": reference, "spec": spec, "status": {"phase": "Bound"}})
    })
}

fn retain(object: &mut Value, path: &str, keep: impl Fn(&Value) -> bool) {
    if let Some(Value::Array(list)) = object.pointer_mut(path) {
        list.retain(keep);
    }
}

/// Changes what only a controller that is not simulated could make sense of.
fn adapt(kind: Kind, object: &mut Value, world: &World, objects: &Objects) {
    // No simulated controller would remove other finalizers. Keep them only where they already block a deletion.
    if object["metadata"]["deletionTimestamp"].is_null() {
        retain(object, "/metadata/finalizers", |finalizer| finalizer == keys::TERMINATION);
    }
    match kind {
        Kind::Node => lift_marks(object),
        Kind::Claim => adapt_claim(object, world, objects),
        // Generation 1 skips the requirements drift check, which the real Karpenter has already made.
        Kind::Pool => object["metadata"]["generation"] = 1.into(),
        Kind::Class => {
            let generation = object["metadata"]["generation"].as_i64().unwrap_or_default();
            let conditions = object.pointer_mut("/status/conditions").and_then(Value::as_array_mut);
            conditions.into_iter().flatten().for_each(|it| it["observedGeneration"] = generation.into());
        }
        Kind::Service if object["spec"]["type"] == "LoadBalancer" => {
            json_patch::merge(
                object,
                &json!({"spec": {"type": "ClusterIP", "externalTrafficPolicy": null}, "status": null}),
            );
        }
        Kind::ValidatingWebhook => let_evictions_through(object, objects),
        _ => {}
    }
}

/// Removes the fence, cordon and taints of a run that was open. The twin has no journal from which to lift them.
fn lift_marks(node: &mut Value) {
    const FENCED: &str = "ekslift.io/fenced-by";
    const CORDONED: &str = "ekslift.io/cordoned-by";
    let has = |node: &Value, mark: &str| !node["metadata"]["annotations"][mark].is_null();
    if has(node, FENCED) {
        json_patch::merge(
            node,
            &json!({"metadata": {"annotations": {FENCED: null, keys::DO_NOT_DISRUPT: null}}}),
        );
    }
    if has(node, CORDONED) {
        json_patch::merge(
            node,
            &json!({"metadata": {"annotations": {CORDONED: null}}, "spec": {"unschedulable": null}}),
        );
    }
    retain(node, "/spec/taints", |taint| !text(&taint["key"]).starts_with("ekslift.io/"));
}

fn adapt_claim(claim: &mut Value, world: &World, objects: &Objects) {
    let Some(node) = objects.nodes.get(text(&claim["status"]["nodeName"])) else {
        // The NodeClaim had no node yet, so it launches again.
        if claim["metadata"]["deletionTimestamp"].is_null() {
            claim["status"] = json!({});
        }
        return;
    };
    // The simulator's hashes are not Karpenter's, so give each NodeClaim hashes that keep its drift status.
    let drift = condition(&claim["status"], "Drifted");
    let is_stale = drift["status"] == "True" && drift["reason"] != "AMIDrift";
    let pool = objects.pools.get(text(&claim["metadata"]["labels"][keys::POOL]));
    let class = pool.and_then(|pool| objects.class(&pool.class));
    let pool_hash = pool.map(|pool| if is_stale { "stale" } else { pool.hash() });
    let hashes = json!({keys::POOL_HASH: pool_hash, keys::CLASS_HASH: class.map(|class| class.hash())});
    json_patch::merge(claim, &json!({"metadata": {"annotations": hashes}}));
    retain(claim, "/status/conditions", |condition| condition["type"] != "Consolidatable");

    if claim["spec"]["nodeClassRef"]["group"] == keys::AUTO_MODE_GROUP {
        let arch = if node.labels()[keys::ARCH] == "arm64" { Arch::Arm64 } else { Arch::Amd64 };
        let minor = node.minor.unwrap_or(world.eks.version);
        if let Some(ami) = world.images.standard("bottlerocket@", minor, arch).next() {
            claim["status"]["imageID"] = ami.id.as_str().into();
        }
    }
}

/// The simulator treats any webhook on `pods/eviction` as down, so rewrite a healthy one's rule to `*/eviction`.
fn let_evictions_through(configuration: &mut Value, objects: &Objects) {
    let is_up = |service: &Value| {
        let prefix = format!("{}/", text(&service["namespace"]));
        let Some(found) = objects.get(Kind::Service, &format!("{prefix}{}", text(&service["name"]))) else {
            return service.is_null() || objects.all(Kind::Service).is_empty();
        };
        let selector = Selector::new(&found.spec()["selector"], &Value::Null);
        let serves =
            |pod: &Pod| pod.id.starts_with(&prefix) && pod.serves() && selector.matches(pod.labels());
        entries(&found.spec()["selector"]).next().is_none() || objects.pods.values().any(|pod| serves(pod))
    };
    for hook in configuration.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
        let service = hook["clientConfig"]["service"].clone();
        let rules = hook.get_mut("rules").and_then(Value::as_array_mut).into_iter().flatten();
        let resources = rules.filter_map(|rule| rule.get_mut("resources")?.as_array_mut()).flatten();
        resources
            .filter(|it| **it == "pods/eviction" && is_up(&service))
            .for_each(|it| *it = "*/eviction".into());
    }
}

fn start_instances(world: &mut World, objects: &Objects, snapshot: &Snapshot) {
    let claims: BTreeMap<_, _> = objects.claims.values().map(|claim| (&claim.node, claim)).collect();
    world.found.claims = objects.claims.values().map(|claim| claim.id.clone()).collect();
    for node in objects.nodes.values() {
        let (claim, provider_id) = (claims.get(&node.id), text(&node.spec()["providerID"]));
        let id = provider_id.rsplit('/').next().unwrap_or_default();
        // If the snapshot is of a simulated cluster, skip its instance numbers, so that new ids and node names are
        // unique.
        let number = id.strip_prefix("i-").unwrap_or_default();
        world.launches = world.launches.max(u16::from_str_radix(number, 16).map_or(0, u32::from));
        if let Some(instance) = snapshot.facts.instances.as_ref().ok().and_then(|all| all.get(id)) {
            world.found.instances.insert(id.into());
            world.found.peers.insert((node.zone.to_string(), instance.kind.to_string()), instance.clone());
        }
        if node.labels()[keys::COMPUTE_TYPE] == "fargate" {
            world.fargate.extend(
                objects.pods_on(&node.id).first().map(|pod| (node.id.clone(), FargateAssignment::of(pod))),
            );
        }
        let instance = Instance {
            provider_id: provider_id.into(),
            node: node.id.clone(),
            address: "127.32.0.0".into(),
            minor: node.minor.unwrap_or(world.eks.version),
            image: claim.and_then(|claim| world.images.by_id(&claim.image)).cloned(),
            labels: node.labels().clone(),
            taints: Vec::new(),
            joined: true,
        };
        world.instances.insert(claim.map_or(&node.id, |claim| &claim.id).clone(), instance);
    }
    // Fargate's and hybrid nodes were numbered too.
    world.launches += objects.nodes.len() as u32;
}

fn note_unhealthy(world: &mut World, objects: &Objects, now: Timestamp) {
    let is_failing = |pod: &Pod| {
        let status = pod.status();
        let mut containers =
            items(&status["containerStatuses"]).iter().chain(items(&status["initContainerStatuses"]));
        let has_errors = |container: &Value| {
            !matches!(
                text(&container["state"]["waiting"]["reason"]),
                "" | "ContainerCreating" | "PodInitializing"
            ) || container["restartCount"].as_u64() > Some(0)
        };
        let started = text(&status["startTime"]).parse::<Timestamp>().ok();
        let is_late = started.is_some_and(|started| now.duration_since(started) > STARTING);
        !pod.ready && !pod.deleting && !pod.node.is_empty() && (is_late || containers.any(has_errors))
    };
    let mut note = |kind: Kind, id: &str| _ = world.found.ailing.entry(kind).or_default().insert(id.into());
    let mut owners = BTreeSet::<&Owner>::new();
    for pod in objects.pods.values().filter(|pod| is_failing(pod)) {
        note(Kind::Pod, pod.uid());
        // On a node that is down, the pod is not to blame.
        if objects.nodes.get(&pod.node).is_some_and(|node| node.ready) {
            owners.extend(pod.owner.as_ref());
        }
    }
    for owner in owners.into_iter().filter(|owner| objects.pods_of(owner).iter().all(|pod| !pod.ready)) {
        note(owner.0, &owner.1);
    }
    objects.nodes.values().filter(|node| !node.ready).for_each(|node| note(Kind::Node, &node.id));
    let unready = objects.classes.values().filter(|class| !is_true(class.status(), "Ready"));
    unready.for_each(|class| note(Kind::Class, &class.id));
}

/// Denies the calls that failed during the snapshot, so that missing data is not reported as empty.
fn deny_what_was_missed(world: &mut World, snapshot: &Snapshot) {
    let of_aws = snapshot.gaps().into_iter().filter_map(|gap| Some(gap.call.split_once(':')?.1));
    let unlisted = snapshot.facts.unlisted.values().filter(|failure| failure.kind != ApiErrorKind::NotFound);
    let calls: Vec<_> = of_aws.chain(unlisted.map(|failure| failure.call.as_str())).collect();
    calls.into_iter().for_each(|call| world.inject(Fault::Denied { call: call.into() }));
}
