//! Puts in place what a `Fault::Stuck` asks for, as the cluster's other users would, and takes it away again.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Turn, karpenter};
use crate::manifests::application;
use crate::objects::{Id, Node, NodePool, Object, Verb, Write, items, keys};
use crate::scenario::WorkloadSpec;
use crate::seed::SYSTEM;
use crate::{Cause, Fault, Kind};

const FINALIZER: &str = "example.com/backup";

/// A change to the cluster that a `Fault::Stuck` made to block the rotation, with the writes that undo it.
pub struct Obstacle {
    cause: Cause,
    /// The object to blame.
    pub kind: Kind,
    pub id: Id,
    undo: Vec<Write>,
}

pub fn place_and_lift(turn: &mut Turn) {
    for index in 0..turn.world.faults.0.len() {
        let Fault::Stuck { cause, after_nodes } = turn.world.faults.0[index] else { continue };
        let is_placed = turn.world.obstacles.iter().any(|obstacle| obstacle.cause == cause);
        if is_placed || old_nodes_gone(turn) < after_nodes {
            continue;
        }
        turn.world.faults.0[index] = Fault::Stuck { cause, after_nodes: 0 };
        let mut plan = Plan::default();
        if let Some((kind, id)) = plan.make(cause, turn) {
            plan.writes.into_iter().for_each(|write| turn.write(write));
            turn.world.obstacles.push(Obstacle { cause, kind, id, undo: plan.undo });
            turn.world.changes += 1;
        }
    }

    let faults = &turn.world.faults;
    let cleared: Vec<_> =
        turn.world.obstacles.extract_if(.., |obstacle| !faults.is_stuck(obstacle.cause)).collect();
    for Obstacle { cause, kind, id, undo } in cleared {
        undo.into_iter().for_each(|write| turn.write(write));
        if let (Cause::Finalizer, Some(node)) = (cause, turn.objects.get(kind, &id)) {
            turn.write(Write::drop_finalizer(node, FINALIZER));
        }
    }
}

fn old_nodes_gone(turn: &Turn) -> usize {
    turn.world.old_claims_chosen.iter().filter(|claim| !turn.objects.claims.contains_key(claim)).count()
}

/// Karpenter's old nodes that it has not yet chosen.
fn old_nodes<'a>(turn: &Turn<'a>) -> impl Iterator<Item = &'a Arc<Node>> + use<'a> {
    let target = Some(turn.world.watcher.hop_target(&turn.world.scenario));
    turn.objects.nodes.values().filter(move |node| {
        node.claim.is_some() && node.minor < target && !node.deleting && !node.has_taint(keys::DISRUPTED)
    })
}

#[derive(Default)]
struct Plan {
    writes: Vec<Write>,
    undo: Vec<Write>,
}

type Culprit = Option<(Kind, Id)>;

fn blame(object: &Object) -> Culprit {
    Some((object.kind, object.id.clone()))
}

impl Plan {
    /// `None` if the cluster has nothing that this could happen to.
    fn make(&mut self, cause: Cause, turn: &Turn) -> Culprit {
        let objects = turn.objects;
        let node = old_nodes(turn).next();
        match cause {
            Cause::Pdb => {
                let pdb = objects.pdbs.values().find(|pdb| pdb.namespace() != SYSTEM)?;
                self.set(pdb, &["spec"], json!({"minAvailable": "100%", "maxUnavailable": null}))
            }
            Cause::DoNotDisrupt => {
                let mut pods = old_nodes(turn).flat_map(|node| objects.pods_on(&node.id));
                let pod = pods.find(|pod| pod.would_move() && pod.namespace() != SYSTEM)?;
                self.set(pod, &["metadata", "annotations"], json!({keys::DO_NOT_DISRUPT: "true"}))
            }
            Cause::Budget => self.in_each_pool(turn, &["spec", "disruption"], |pool| {
                let schedule = turn.now.strftime("%-M %-H * * *").to_string();
                let mut budgets = items(&pool.spec()["disruption"]["budgets"]).to_vec();
                budgets.push(
                    json!({"nodes": "0", "reasons": ["Drifted"], "schedule": schedule, "duration": "8h"}),
                );
                json!({"budgets": budgets})
            }),
            Cause::Limits => self.in_each_pool(turn, &["spec", "limits"], |pool| {
                let nodes = (karpenter::nodes_in(pool, turn) - 1).max(0);
                let cpus = karpenter::usage_of(pool, turn).cpu / 1000 * nodes / (nodes + 1);
                match pool.replicas {
                    Some(_) => json!({"nodes": nodes.to_string()}),
                    None => json!({"cpu": cpus.to_string()}),
                }
            }),
            Cause::Unschedulable => {
                let (key, value) = ("example.com/disk", "local");
                self.set(node?, &["metadata", "labels"], json!({key: value}));
                let node_selector = [(key.into(), value.into())].into();
                let spec = WorkloadSpec { millicpu: 10, node_selector, ..WorkloadSpec::new("scratch", 1) };
                self.create(application(&spec, &json!({})).pop()?)
            }
            Cause::Volume => self.create(attachment(node?)),
            Cause::Finalizer => {
                let finalizers = [node?.finalizers(), &[FINALIZER.into()]].concat();
                self.writes
                    .push(Write::to(node?, Verb::Patch(json!({"metadata": {"finalizers": finalizers}}))));
                blame(node?)
            }
            Cause::Webhook => self.create(webhook()),
            // These causes change no object: the actors concerned check for the fault themselves.
            Cause::Capacity => blame(objects.pools.values().next()?),
            Cause::Class | Cause::Images => blame(objects.classes.values().next()?),
            Cause::Karpenter => blame(objects.deployments.get(karpenter::DEPLOYMENT)?),
        }
    }

    /// Sets these fields of the map at `path`.
    fn set(&mut self, object: &Object, path: &[&str], fields: Value) -> Culprit {
        let present = object.at_path(path.iter().copied());
        let before = fields.as_object()?.keys().map(|key| (key.as_str(), present[key].clone())).collect();
        let patch = |fields| {
            let nested = path.iter().rfold(fields, |inner, key| Value::from_iter([(*key, inner)]));
            Write::to(object, Verb::Patch(nested))
        };
        self.undo.push(patch(before));
        self.writes.push(patch(fields));
        blame(object)
    }

    fn in_each_pool(&mut self, turn: &Turn, path: &[&str], fields: impl Fn(&NodePool) -> Value) -> Culprit {
        turn.objects.pools.values().map(|pool| self.set(pool, path, fields(pool))).min()?
    }

    fn create(&mut self, write: Write) -> Culprit {
        let culprit = (write.kind, write.id.clone());
        self.undo.push(Write { kind: write.kind, id: write.id.clone(), verb: Verb::Delete });
        self.writes.push(write);
        Some(culprit)
    }
}

fn attachment(node: &Node) -> Write {
    let attachment = json!({
        "metadata": {"name": "csi-stuck"},
        "spec": {"attacher": "ebs.csi.aws.com", "nodeName": node.name(), "source": {"persistentVolumeName": "pvc-stuck"}},
        "status": {"attached": true},
    });
    Write::create(Kind::VolumeAttachment, attachment)
}

/// A fail-closed eviction webhook. Its Service does not exist, so a real API server also refuses evictions.
fn webhook() -> Write {
    let hook = json!({
        "name": "evictions.example.com",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"service": {"namespace": "default", "name": "eviction-guard"}},
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}],
    });
    Write::create(
        Kind::ValidatingWebhook,
        json!({"metadata": {"name": "eviction-guard"}, "webhooks": [hook]}),
    )
}
