//! Kubernetes objects as the actors see them: the JSON as stored, with a typed view read once beside it.
//!
//! `Objects` knows nothing of where they come from. The built-in API server keeps its own in one, and a
//! real server's can be mirrored into one with `put` and `remove`.

macro_rules! views_of_objects {
    ($($view:ident),*) => {$(
        impl std::ops::Deref for $view {
            type Target = Object;

            fn deref(&self) -> &Object {
                &self.object
            }
        }
    )*};
}

mod busy;
mod by_id;
mod coverage;
mod document;
mod edits;
mod json;
mod karpenter;
pub mod keys;
mod kind;
mod needs;
mod object;
mod pod_index;
mod resources;
mod selector;
mod views;
mod write;

use std::sync::Arc;

use serde_json::Value;

use self::busy::Busy;
pub use self::by_id::ById;
use self::coverage::Coverage;
pub use self::document::{Document, Section};
use self::edits::Edits;
pub use self::edits::{Edit, Mark};
pub use self::json::{
    Amount, Conditions, after, condition, duration, entries, fingerprint, is_true, items, milli, stamp, text,
};
pub use self::karpenter::{ClassRef, Ec2NodeClass, NodeClaim, NodePool};
pub use self::kind::Kind;
pub use self::needs::{
    Effect, NodeRule, OWN_LABELS, PodConstraints, PodRule, PodSpecDigest, Port, claims_of, digest,
};
pub use self::object::{Id, Object, id_of};
use self::pod_index::PodIndex;
pub use self::resources::Resources;
pub use self::selector::{Selector, Taint};
pub use self::views::{Node, Owner, Pdb, Pod, Workload};
pub use self::write::{Verb, Write};
use crate::placement::Ledger;

/// All the cluster's Kubernetes objects, with typed views and indexes over them.
#[derive(Default)]
pub struct Objects {
    stored: [ById<Object>; Kind::ALL.len()],
    pub edits: Edits,
    pub busy: Busy,
    pub nodes: ById<Node>,
    pub pods: ById<Pod>,
    pub deployments: ById<Workload>,
    pub daemon_sets: ById<Workload>,
    pub stateful_sets: ById<Workload>,
    pub pdbs: ById<Pdb>,
    pub claims: ById<NodeClaim>,
    pub pools: ById<NodePool>,
    pub classes: ById<Ec2NodeClass>,
    pub ledger: Ledger,
    pods_by_node: PodIndex<Id>,
    pods_by_owner: PodIndex<Owner>,
    coverage: Coverage,
}

impl Objects {
    pub fn all(&self, kind: Kind) -> &ById<Object> {
        &self.stored[kind as usize]
    }

    pub fn get(&self, kind: Kind, id: &str) -> Option<&Arc<Object>> {
        self.all(kind).get(id)
    }

    /// With an empty name, the pods that have no node yet.
    pub fn pods_on(&self, node: &str) -> &[Arc<Pod>] {
        self.pods_by_node.get(node)
    }

    pub fn pods_of(&self, owner: &Owner) -> &[Arc<Pod>] {
        self.pods_by_owner.get(owner)
    }

    /// Each node name that pods are bound to, whether or not the node exists, in no order.
    pub fn hosts_of_pods(&self) -> impl Iterator<Item = &Id> {
        self.pods_by_node.keys().filter(|node| !node.is_empty())
    }

    /// In no order.
    pub fn owners_of_pods(&self) -> impl Iterator<Item = &Owner> {
        self.pods_by_owner.keys()
    }

    pub fn workloads(&self) -> impl Iterator<Item = &Arc<Workload>> {
        self.deployments.values().chain(self.stateful_sets.values()).chain(self.daemon_sets.values())
    }

    pub fn workload(&self, (kind, id): &Owner) -> Option<&Arc<Workload>> {
        match kind {
            Kind::Deployment => self.deployments.get(id),
            Kind::DaemonSet => self.daemon_sets.get(id),
            Kind::StatefulSet => self.stateful_sets.get(id),
            _ => None,
        }
    }

    /// How many pods the owner wants. `None` for an owner that has no `scale` subresource.
    pub fn scale_of(&self, owner: &Owner) -> Option<usize> {
        match owner {
            (Kind::DaemonSet, _) => None,
            (Kind::Pod, id) if id.contains("/Job/") => None,
            (Kind::Pod, _) => Some(self.ledger.by_owner.size_of(owner)),
            _ => Some(self.workload(owner).map_or(0, |workload| workload.replicas)),
        }
    }

    /// Whether both pods mount the same PersistentVolumeClaim, and it cannot be on two nodes at once.
    pub fn contend_for_volume(&self, pod: &Pod, other: &Pod) -> bool {
        let is_for_many = |claim: &str| {
            let claim = self.get(Kind::VolumeClaim, &id_of(pod.namespace(), claim));
            claim.is_some_and(|claim| {
                items(&claim.spec()["accessModes"]).iter().any(|it| text(it).ends_with("Many"))
            })
        };
        claims_of(pod.spec())
            .any(|claim| claims_of(other.spec()).any(|it| it == claim) && !is_for_many(claim))
    }

    pub fn pdbs_over(&self, pod: &Pod) -> Vec<&Arc<Pdb>> {
        self.coverage.over(&pod.id).iter().filter_map(|pdb| self.pdbs.get(pdb)).collect()
    }

    pub fn pods_under(&self, pdb: &Pdb) -> &[Arc<Pod>] {
        self.coverage.under(&pdb.id)
    }

    /// Whether an eviction would succeed now. Actors wait for this, which has the same effect as retrying.
    pub fn would_evict(&self, pod: &Pod) -> bool {
        self.eviction_webhook().is_none()
            && match self.pdbs_over(pod).as_slice() {
                [pdb] if pod.running => pdb.allowed > 0 || pdb.allows_unready_eviction(pod),
                [_, _, ..] if pod.running => false,
                _ => true,
            }
    }

    /// A fail-closed webhook on `pods/eviction`, if any. No webhook server is simulated, so it refuses every eviction.
    pub fn eviction_webhook(&self) -> Option<&Value> {
        let names_evictions = |rule: &Value| items(&rule["resources"]).iter().any(|r| r == "pods/eviction");
        let configurations = self.all(Kind::ValidatingWebhook).values();
        configurations.flat_map(|configuration| items(configuration.document.field("webhooks"))).find(
            |hook| hook["failurePolicy"] != "Ignore" && items(&hook["rules"]).iter().any(names_evictions),
        )
    }

    pub fn class(&self, reference: &ClassRef) -> Option<&Arc<Ec2NodeClass>> {
        match reference {
            ClassRef::Ec2(name) => self.classes.get(name),
            ClassRef::AutoMode(_) => None,
        }
    }

    pub fn node_of(&self, claim: &NodeClaim) -> Option<&Arc<Node>> {
        self.nodes.get(&claim.node)
    }

    pub fn put(&mut self, object: Arc<Object>) {
        self.update_view(object.kind, &object.id, Some(&object));
        self.stored[object.kind as usize].set(&object.id, Some(object.clone()));
    }

    pub fn remove(&mut self, kind: Kind, id: &Id) {
        self.update_view(kind, id, None);
        self.stored[kind as usize].set(id, None);
    }

    fn update_view(&mut self, kind: Kind, id: &Id, object: Option<&Arc<Object>>) {
        fn set<T>(views: &mut ById<T>, id: &Id, view: Option<T>) -> Option<Arc<T>> {
            views.set(id, view.map(Arc::new))
        }

        if kind != Kind::Pod {
            self.edits.note(kind, Edit::of(id));
        }
        let object = object.cloned();
        let workloads = match kind {
            Kind::Node => {
                let old = set(&mut self.nodes, id, object.map(Node::read));
                self.busy.follow_node(id, self.nodes.get(id));
                let claim = self.nodes.get(id).or(old.as_ref()).and_then(|node| node.claim.as_ref());
                if let Some(claim) = claim.and_then(|claim| self.claims.get(claim)) {
                    self.busy.follow_claim(Some(claim), Some(claim), &self.nodes);
                }
                return self.ledger.follow_node(id, self.nodes.get(id));
            }
            Kind::Pdb => {
                let old = set(&mut self.pdbs, id, object.map(Pdb::read));
                return self.coverage.follow_pdb(old.as_ref(), self.pdbs.get(id), &self.pods);
            }
            Kind::Claim => {
                let old = set(&mut self.claims, id, object.map(NodeClaim::read));
                return self.busy.follow_claim(old.as_ref(), self.claims.get(id), &self.nodes);
            }
            Kind::Pool => return drop(set(&mut self.pools, id, object.map(NodePool::read))),
            Kind::Class => return drop(set(&mut self.classes, id, object.map(Ec2NodeClass::read))),
            Kind::Pod => {
                let view = object.map(|object| Pod::read(object, self.pods.get(id), &self.ledger));
                let old = set(&mut self.pods, id, view);
                return self.reindex(id, old, self.pods.get(id).cloned());
            }
            Kind::Deployment => &mut self.deployments,
            Kind::DaemonSet => &mut self.daemon_sets,
            Kind::StatefulSet => &mut self.stateful_sets,
            _ => return,
        };
        let view = object.map(|object| Workload::read(object, workloads.get(id)));
        set(workloads, id, view);
        self.ledger.by_owner.follow_workload(&(kind, id.clone()), workloads.get(id), &self.nodes);
    }

    fn reindex(&mut self, id: &Id, old: Option<Arc<Pod>>, new: Option<Arc<Pod>>) {
        if let Some(pod) = &old {
            if new.as_ref().is_none_or(|new| new.node != pod.node) {
                self.pods_by_node.remove(&pod.node, pod);
            }
            if new.as_ref().is_none_or(|new| new.owner != pod.owner) {
                pod.owner.iter().for_each(|owner| self.pods_by_owner.remove(owner, pod));
            }
        }
        if let Some(pod) = &new {
            self.pods_by_node.put(&pod.node, pod);
            pod.owner.iter().for_each(|owner| self.pods_by_owner.put(owner, pod));
        }
        let node = new.as_ref().or(old.as_ref()).and_then(|pod| self.nodes.get(&pod.node));
        self.ledger.follow_pod(old.as_ref(), new.as_ref(), node.map(Arc::as_ref));
        let pdbs = self.coverage.follow_pod(old.as_ref(), new.as_ref(), &self.pdbs);
        self.edits.note(Kind::Pod, Edit { id: id.clone(), before: old, after: new, pdbs });
    }
}
