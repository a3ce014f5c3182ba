//! What an operator would do about an object that holds up a run.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Kind;
use crate::actors::Turn;
use crate::actors::karpenter::stranded_on;
use crate::actors::meter::workload_of;
use crate::objects::{Node, Object, Objects, Pod, Verb, Write, entries, items, keys, text};
use crate::seed::SYSTEM;
use crate::world::World;

/// A fix that an operator could apply to an object that blocks a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    LoosenPdb,
    DeletePdb,
    /// Deletes all but one of the PDBs that cover a pod or a workload.
    DeleteSparePdbs,
    /// Removes `do-not-disrupt` from a node, or from the present and future pods of a NodeClaim or a workload.
    Unprotect,
    /// Removes the limits of a NodePool, named by itself or by one of its nodes.
    LiftLimits,
    OpenBudget,
    /// Deletes a NodeClaim, named by itself or by its node.
    DrainNode,
    /// Deletes the NodeClaims of a NodePool's NotReady nodes.
    DrainUnreadyNodes,
    /// Deletes a workload, named by itself or by one of its pods.
    RemoveWorkload,
    /// Deletes the workloads of a node's pods that fit nowhere else.
    RemoveStranded,
    DetachVolume,
    DropFinalizers,
    RemoveWebhook,
    /// Lets an EC2NodeClass or a workload that was unhealthy in the snapshot recover.
    Heal,
}

/// The writes that apply a remedy, or `None` if it does not suit the object or is already applied. `id` is as a finding
/// or a blocker gives it.
pub fn writes(
    remedy: Remedy,
    id: &str,
    objects: &Objects,
    world: &mut World,
    now: Timestamp,
) -> Option<Vec<Write>> {
    let named = |kinds: &[Kind]| -> Vec<&Arc<Object>> {
        kinds.iter().filter_map(|kind| objects.get(*kind, id)).collect()
    };
    let delete = |kinds: &[Kind]| -> Vec<Write> {
        named(kinds).into_iter().map(|object| Write::to(object, Verb::Delete)).collect()
    };
    let writes = match remedy {
        Remedy::LoosenPdb => {
            // A PDB that is short of healthy pods would still allow no eviction.
            let is_healthy = |pdb: &Object| {
                pdb.status()["currentHealthy"].as_u64() >= pdb.status()["expectedPods"].as_u64()
            };
            let pdb = objects.pdbs.get(id).filter(|pdb| pdb.spec()["maxUnavailable"] != 1 && is_healthy(pdb));
            let spec = json!({"spec": {"minAvailable": null, "maxUnavailable": 1}});
            Vec::from_iter(pdb.map(|pdb| patch(pdb, spec)))
        }
        Remedy::DeletePdb => delete(&[Kind::Pdb]),
        Remedy::DeleteSparePdbs => {
            let spare = |pod: &Arc<Pod>| objects.pdbs_over(pod).into_iter().skip(1).collect::<Vec<_>>();
            pods_named(id, objects)
                .into_iter()
                .flat_map(spare)
                .map(|pdb| Write::to(pdb, Verb::Delete))
                .collect()
        }
        Remedy::Unprotect => {
            if let Some(node) = objects.nodes.get(id) {
                return node.do_not_disrupt.then(|| vec![unprotect(node)]);
            }
            let mut pods = match objects.claims.get(id) {
                Some(claim) => objects.pods_on(&claim.node).iter().collect(),
                None => pods_named(id, objects),
            };
            pods.retain(|pod| is_protected(pod));
            world.unprotected.extend(pods.iter().filter_map(|pod| pod.owner.clone()));
            pods.into_iter().map(|pod| unprotect(pod)).collect()
        }
        Remedy::LiftLimits => {
            let name = objects.nodes.get(id).map_or(id, |node| text(&node.labels()[keys::POOL]));
            let pool = objects.pools.get(name).filter(|pool| entries(&pool.spec()["limits"]).count() > 0);
            Vec::from_iter(pool.map(|pool| patch(pool, json!({"spec": {"limits": null}}))))
        }
        Remedy::OpenBudget => {
            let usual = json!([{"nodes": "10%"}]);
            let is_shut = |budget: &Value| matches!(text(&budget["nodes"]), "0" | "0%");
            let pool = objects.pools.get(id);
            let pool = pool.filter(|pool| items(&pool.spec()["disruption"]["budgets"]).iter().any(is_shut));
            Vec::from_iter(pool.map(|pool| patch(pool, json!({"spec": {"disruption": {"budgets": usual}}}))))
        }
        Remedy::DrainNode => {
            let claim = objects.nodes.get(id).and_then(|node| node.claim.as_deref()).unwrap_or(id);
            Vec::from_iter(drain(claim, objects))
        }
        Remedy::DrainUnreadyNodes => {
            let is_unready = |node: &&Arc<Node>| !node.ready && text(&node.labels()[keys::POOL]) == id;
            let unready = objects.nodes.values().filter(is_unready);
            unready.filter_map(|node| drain(node.claim.as_deref()?, objects)).collect()
        }
        Remedy::RemoveWorkload => remove_workload(id, objects, world, now),
        Remedy::RemoveStranded => {
            let stranded = stranded_on(id, objects, world, now);
            stranded.iter().flat_map(|pod| remove_workload(pod, objects, world, now)).collect()
        }
        Remedy::DetachVolume => delete(&[Kind::VolumeAttachment]),
        Remedy::DropFinalizers => {
            let strip = |object: &Arc<Object>| {
                let kept: Vec<_> =
                    object.finalizers().iter().filter(|it| text(it) == keys::TERMINATION).collect();
                (kept.len() < object.finalizers().len())
                    .then(|| patch(object, json!({"metadata": {"finalizers": kept}})))
            };
            named(&[Kind::Node, Kind::Claim, Kind::Pod]).into_iter().filter_map(strip).collect()
        }
        Remedy::RemoveWebhook => delete(&[Kind::ValidatingWebhook, Kind::MutatingWebhook]),
        Remedy::Heal => return heal(id, objects, world).then(Vec::new),
    };
    (!writes.is_empty()).then_some(writes)
}

fn heal(id: &str, objects: &Objects, world: &mut World) -> bool {
    let pods = pods_named(id, objects);
    let (uids, mut healed) = (pods.iter().map(|pod| pod.uid()), false);
    for ailing in uids.chain([id]) {
        world.found.ailing.values_mut().for_each(|ids| healed |= ids.remove(ailing));
    }
    healed
}

/// Strips `do-not-disrupt` from each new pod of an unprotected workload. Editing the template would restart every pod.
pub fn keep_unprotected(turn: &mut Turn) {
    let objects = turn.objects;
    for owner in turn.world.unprotected.clone() {
        for pod in objects.pods_of(&owner).iter().filter(|pod| is_protected(pod)) {
            turn.write(unprotect(pod));
        }
    }
}

fn is_protected(pod: &Pod) -> bool {
    !pod.annotations()[keys::DO_NOT_DISRUPT].is_null()
}

fn patch(object: &Object, patch: Value) -> Write {
    Write::to(object, Verb::Patch(patch))
}

fn unprotect(object: &Object) -> Write {
    patch(object, json!({"metadata": {"annotations": {keys::DO_NOT_DISRUPT: null}}}))
}

fn drain(claim: &str, objects: &Objects) -> Option<Write> {
    objects.claims.get(claim).filter(|claim| !claim.deleting).map(|claim| Write::to(claim, Verb::Delete))
}

/// The pod of this name, or the pods of the workload.
fn pods_named<'a>(id: &str, objects: &'a Objects) -> Vec<&'a Arc<Pod>> {
    if let Some(pod) = objects.pods.get(id) {
        return vec![pod];
    }
    let is_its = |pod: &&Arc<Pod>| {
        let controller = text(&pod.metadata()["ownerReferences"][0]["name"]);
        pod.owner.as_ref().is_some_and(|(_, owner)| &**owner == id)
            || id.split_once('/') == Some((pod.namespace(), controller))
    };
    objects.pods.values().filter(is_its).collect()
}

/// Never removes a kube-system workload: a rehearsal without those would say nothing about the real cluster.
fn remove_workload(id: &str, objects: &Objects, world: &mut World, now: Timestamp) -> Vec<Write> {
    let Some(pod) = pods_named(id, objects).into_iter().find(|pod| pod.namespace() != SYSTEM) else {
        return Vec::new();
    };
    let key = workload_of(pod);
    world.meter.iter_mut().for_each(|meter| meter.forget(&key, now));
    let workload = if key.0 == Kind::Pod { None } else { objects.get(key.0, &key.1) };
    let mut writes = Vec::from_iter(workload.map(|workload| Write::to(workload, Verb::Delete)));
    for pod in objects.pods_of(&key).iter().chain([pod]) {
        // Orphan the pod first, or its controller would recreate it.
        writes.push(patch(pod, json!({"metadata": {"ownerReferences": null}})));
        writes.push(Write::to(pod, Verb::DeleteNow));
    }
    writes
}
