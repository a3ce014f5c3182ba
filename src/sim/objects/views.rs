//! The fields that actors consult again and again, read once for each version of an object.

use std::sync::Arc;

use ekslift_model::Minor;
use serde_json::Value;

use super::json::{fingerprint, is_true, items, text};
use super::object::id_of;
use super::{Id, Object, PodConstraints, PodSpecDigest, Resources, Selector, Taint, keys};
use crate::Kind;
use crate::placement::Ledger;

views_of_objects!(Node, Pod, Workload, Pdb);

/// The kind and id of a pod's controller. A controller other than a Deployment, DaemonSet or StatefulSet is not stored,
/// and has `Kind::Pod` and the id `namespace/Kind/name`.
pub type Owner = (Kind, Id);

/// A typed view of a Kubernetes Node.
#[derive(Debug)]
pub struct Node {
    object: Arc<Object>,
    pub minor: Option<Minor>,
    pub ready: bool,
    pub cordoned: bool,
    pub taints: Vec<Taint>,
    pub zone: Id,
    pub allocatable: Resources,
    /// The NodeClaim that owns it, once Karpenter has registered it.
    pub claim: Option<Id>,
    pub do_not_disrupt: bool,
}

impl Node {
    pub(super) fn read(object: Arc<Object>) -> Self {
        let (spec, status) = (object.spec(), object.status());
        let owner = &object.metadata()["ownerReferences"][0];
        Self {
            minor: Minor::of_release(text(&status["nodeInfo"]["kubeletVersion"])),
            ready: is_true(status, "Ready"),
            cordoned: spec["unschedulable"] == true,
            taints: items(&spec["taints"]).iter().map(Taint::read).collect(),
            zone: text(&object.labels()[keys::ZONE]).into(),
            allocatable: Resources::read(&status["allocatable"]),
            claim: (text(&owner["kind"]) == Kind::Claim.name()).then(|| text(&owner["name"]).into()),
            do_not_disrupt: text(&object.annotations()[keys::DO_NOT_DISRUPT]) == "true",
            object,
        }
    }

    pub fn is_auto_mode(&self) -> bool {
        text(&self.labels()[keys::COMPUTE_TYPE]) == "auto"
    }

    /// A label, or the one field that selectors may name.
    pub fn value_of(&self, key: &str) -> Option<&str> {
        if key == keys::NAME_FIELD { Some(self.name()) } else { self.labels()[key].as_str() }
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }
}

/// A typed view of a Kubernetes Pod.
#[derive(Clone, Debug)]
pub struct Pod {
    object: Arc<Object>,
    /// Empty until it is bound.
    pub node: Id,
    pub owner: Option<Owner>,
    /// Which template of its owner it was made from.
    pub revision: String,
    pub needs: Arc<PodConstraints>,
    pub running: bool,
    pub ready: bool,
    /// It has succeeded or failed, and takes up no resources.
    pub finished: bool,
    /// It belongs to its node: a DaemonSet's pod, or a static one.
    pub daemon: bool,
    pub do_not_disrupt: bool,
}

impl Pod {
    pub(super) fn read(object: Arc<Object>, before: Option<&Arc<Self>>, ledger: &Ledger) -> Self {
        let (node, status) = (text(&object.spec()["nodeName"]), object.status());
        let (phase, ready) = (text(&status["phase"]), is_true(status, "Ready"));
        let (running, finished) = (phase == "Running", matches!(phase, "Succeeded" | "Failed"));
        if let Some(before) =
            before.filter(|it| it.document.metadata.is_shared_with(&object.document.metadata))
        {
            let node = if *before.node == *node { before.node.clone() } else { node.into() };
            return Self { node, running, finished, ready, object, ..Self::clone(before) };
        }
        let labels = object.labels();
        let revision =
            labels[keys::TEMPLATE_HASH].as_str().unwrap_or_else(|| text(&labels[keys::REVISION_HASH]));
        let references = items(&object.metadata()["ownerReferences"]);
        let reference = references.iter().find(|it| it["controller"] == true).or(references.first());
        let owner = reference.and_then(|reference| owner_of(&object, reference));
        let daemon =
            matches!(owner, Some((Kind::DaemonSet, _))) || reference.is_some_and(|it| it["kind"] == "Node");
        let before = before.filter(|before| before.uid() == object.uid() && before.labels() == labels);
        let sketch =
            || PodSpecDigest::of(object.namespace(), labels, object.spec(), daemon && !node.is_empty());
        Self {
            node: node.into(),
            daemon,
            owner,
            revision: revision.into(),
            needs: before.map_or_else(|| ledger.needs_of(sketch()), |before| before.needs.clone()),
            running,
            finished,
            ready,
            do_not_disrupt: text(&object.annotations()[keys::DO_NOT_DISRUPT]) == "true",
            object,
        }
    }

    /// Ready, and not on its way out.
    pub fn serves(&self) -> bool {
        self.ready && !self.object.deleting
    }

    /// Whether it would need another node if its own went away.
    pub fn would_move(&self) -> bool {
        !self.daemon && !self.object.deleting && !self.finished
    }

    pub fn image(&self) -> &str {
        text(&self.spec()["containers"][0]["image"])
    }
}

fn owner_of(pod: &Object, reference: &Value) -> Option<Owner> {
    let (kind, name) = (text(&reference["kind"]), text(&reference["name"]));
    let is_built_in = reference["apiVersion"].as_str().is_none_or(|api| api == "apps/v1");
    // Only a Deployment's ReplicaSet is named after this label.
    let deployment = name.rsplit_once('-').filter(|(_, hash)| pod.labels()[keys::TEMPLATE_HASH] == *hash);
    let id = |name: &str| id_of(pod.namespace(), name);
    Some(match (kind, deployment) {
        ("Node", _) => return None,
        ("ReplicaSet", Some((deployment, _))) if is_built_in => (Kind::Deployment, id(deployment)),
        ("DaemonSet", _) if is_built_in => (Kind::DaemonSet, id(name)),
        ("StatefulSet", _) if is_built_in => (Kind::StatefulSet, id(name)),
        _ => (Kind::Pod, id(&format!("{kind}/{name}"))),
    })
}

/// A typed view of a Deployment, DaemonSet or StatefulSet.
#[derive(Debug)]
pub struct Workload {
    object: Arc<Object>,
    pub key: Owner,
    pub replicas: usize,
    /// A hash of the pod template.
    pub revision: String,
    pub needs: Arc<PodConstraints>,
    /// As it was first seen, and the hash of that template.
    first: Arc<Object>,
    pub first_revision: String,
    /// Its template has changed since.
    edited: bool,
}

impl Workload {
    pub(super) fn read(object: Arc<Object>, before: Option<&Arc<Self>>) -> Self {
        /// Keeps a mistyped `kubectl scale` from using up the memory.
        const MOST_REPLICAS: u64 = 50_000;
        let template = &object.spec()["template"];
        let labels = &template["metadata"]["labels"];
        let before = before.filter(|before| before.uid() == object.uid());
        let (revision, needs) = match before.filter(|before| before.generation == object.generation) {
            Some(before) => (before.revision.clone(), before.needs.clone()),
            None => (
                format!("{:010x}", fingerprint(&template.to_string()) >> 24),
                Arc::new(PodSpecDigest::of(object.namespace(), labels, &template["spec"], false).read()),
            ),
        };
        Self {
            key: (object.kind, object.id.clone()),
            replicas: object.spec()["replicas"].as_u64().unwrap_or(1).min(MOST_REPLICAS) as usize,
            first: before.map_or(&object, |before| &before.first).clone(),
            first_revision: before.map_or(&revision, |before| &before.first_revision).clone(),
            edited: before.is_some_and(|before| before.edited || before.revision != revision),
            revision,
            needs,
            object,
        }
    }

    pub fn first_template(&self) -> &Value {
        &self.first.spec()["template"]
    }

    /// Whether pods of this revision are up to date. Until the template is edited all are, because pods from a snapshot
    /// have a real controller's hash.
    pub fn is_at(&self, revision: &str) -> bool {
        !self.edited || revision == self.revision
    }
}

/// A typed view of a PodDisruptionBudget.
#[derive(Debug)]
pub struct Pdb {
    object: Arc<Object>,
    /// Its pods' ids start with this.
    pub prefix: String,
    /// `None` matches no pod, whereas an empty selector matches all.
    selector: Option<Selector>,
    pub allowed: u64,
    healthy_enough: bool,
    pub always_allows_unhealthy: bool,
}

impl Pdb {
    pub(super) fn read(object: Arc<Object>) -> Self {
        let (selector, status) = (&object.spec()["selector"], object.status());
        let count = |name| status[name].as_u64().unwrap_or_default();
        Self {
            prefix: format!("{}/", object.namespace()),
            selector: Selector::read(selector),
            allowed: count("disruptionsAllowed"),
            healthy_enough: count("desiredHealthy") > 0 && count("currentHealthy") >= count("desiredHealthy"),
            always_allows_unhealthy: text(&object.spec()["unhealthyPodEvictionPolicy"]) == "AlwaysAllow",
            object,
        }
    }

    pub fn covers(&self, pod: &Pod) -> bool {
        pod.id.starts_with(&self.prefix)
            && self.selector.as_ref().is_some_and(|selector| selector.matches(pod.labels()))
    }

    /// Whether the API server lets this unready pod go without using an allowance.
    pub fn allows_unready_eviction(&self, pod: &Pod) -> bool {
        !pod.ready && (self.always_allows_unhealthy || self.healthy_enough)
    }
}
