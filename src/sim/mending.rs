//! What an operator would do about an object that holds up a run.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::actors::Turn;
use super::actors::karpenter::stranded_on;
use super::actors::meter::workload_of;
use super::objects::{Kind, Node, Object, Objects, Pod, Verb, Write, entries, items, keys, text};
use super::seed::SYSTEM;
use super::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mend {
    LoosenPdb,
    DeletePdb,
    /// Of a pod or a workload: all its PDBs but one.
    DeleteSparePdbs,
    /// A node, a claim's pods, or a workload's pods from now on.
    Unprotect,
    /// Of a pool, or of a node's.
    LiftLimits,
    OpenBudget,
    /// A node or a claim.
    DrainNode,
    /// A pool's.
    DrainUnreadyNodes,
    /// Named by itself or by a pod.
    RemoveWorkload,
    /// The workloads of a node's pods that fit nowhere else.
    RemoveStranded,
    DetachVolume,
    DropFinalizers,
    RemoveWebhook,
    /// A class or a workload that the snapshot found unwell.
    Heal,
}

/// `None` if the mend does not suit the object, or has been made. `id` is as a finding or a blocker gives it.
pub fn writes(
    mend: Mend,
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
    let writes = match mend {
        Mend::LoosenPdb => {
            // One that is short of healthy pods would stay closed.
            let is_whole = |pdb: &Object| {
                pdb.status()["currentHealthy"].as_u64() >= pdb.status()["expectedPods"].as_u64()
            };
            let pdb = objects.pdbs.get(id).filter(|pdb| pdb.spec()["maxUnavailable"] != 1 && is_whole(pdb));
            let spec = json!({"spec": {"minAvailable": null, "maxUnavailable": 1}});
            Vec::from_iter(pdb.map(|pdb| patch(pdb, spec)))
        }
        Mend::DeletePdb => delete(&[Kind::Pdb]),
        Mend::DeleteSparePdbs => {
            let spare = |pod: &Arc<Pod>| objects.pdbs_over(pod).into_iter().skip(1).collect::<Vec<_>>();
            pods_named(id, objects)
                .into_iter()
                .flat_map(spare)
                .map(|pdb| Write::to(pdb, Verb::Delete))
                .collect()
        }
        Mend::Unprotect => {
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
        Mend::LiftLimits => {
            let name = objects.nodes.get(id).map_or(id, |node| text(&node.labels()[keys::POOL]));
            let pool = objects.pools.get(name).filter(|pool| entries(&pool.spec()["limits"]).count() > 0);
            Vec::from_iter(pool.map(|pool| patch(pool, json!({"spec": {"limits": null}}))))
        }
        Mend::OpenBudget => {
            let usual = json!([{"nodes": "10%"}]);
            let is_shut = |budget: &Value| matches!(text(&budget["nodes"]), "0" | "0%");
            let pool = objects.pools.get(id);
            let pool = pool.filter(|pool| items(&pool.spec()["disruption"]["budgets"]).iter().any(is_shut));
            Vec::from_iter(pool.map(|pool| patch(pool, json!({"spec": {"disruption": {"budgets": usual}}}))))
        }
        Mend::DrainNode => {
            let claim = objects.nodes.get(id).and_then(|node| node.claim.as_deref()).unwrap_or(id);
            Vec::from_iter(drain(claim, objects))
        }
        Mend::DrainUnreadyNodes => {
            let is_unready = |node: &&Arc<Node>| !node.ready && text(&node.labels()[keys::POOL]) == id;
            let unready = objects.nodes.values().filter(is_unready);
            unready.filter_map(|node| drain(node.claim.as_deref()?, objects)).collect()
        }
        Mend::RemoveWorkload => remove_workload(id, objects, world, now),
        Mend::RemoveStranded => {
            let stranded = stranded_on(id, objects, world, now);
            stranded.iter().flat_map(|pod| remove_workload(pod, objects, world, now)).collect()
        }
        Mend::DetachVolume => delete(&[Kind::VolumeAttachment]),
        Mend::DropFinalizers => {
            let strip = |object: &Arc<Object>| {
                let kept: Vec<_> =
                    object.finalizers().iter().filter(|it| text(it) == keys::TERMINATION).collect();
                (kept.len() < object.finalizers().len())
                    .then(|| patch(object, json!({"metadata": {"finalizers": kept}})))
            };
            named(&[Kind::Node, Kind::Claim, Kind::Pod]).into_iter().filter_map(strip).collect()
        }
        Mend::RemoveWebhook => delete(&[Kind::ValidatingWebhook, Kind::MutatingWebhook]),
        Mend::Heal => return heal(id, objects, world).then(Vec::new),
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

/// The annotation is in the workload's template too, whose edit would restart every pod.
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

/// What is left of a cluster without its system workloads would say nothing of the real one.
fn remove_workload(id: &str, objects: &Objects, world: &mut World, now: Timestamp) -> Vec<Write> {
    let Some(pod) = pods_named(id, objects).into_iter().find(|pod| pod.namespace() != SYSTEM) else {
        return Vec::new();
    };
    let key = workload_of(pod);
    world.meter.iter_mut().for_each(|meter| meter.forget(&key, now));
    let workload = objects.get(key.0, &key.1).filter(|_| key.0 != Kind::Pod);
    let mut writes = Vec::from_iter(workload.map(|workload| Write::to(workload, Verb::Delete)));
    for pod in objects.pods_of(&key).iter().chain([pod]) {
        // Or its controller would make it again.
        writes.push(patch(pod, json!({"metadata": {"ownerReferences": null}})));
        writes.push(Write::to(pod, Verb::DeleteNow));
    }
    writes
}
