//! The changes that actors ask of an API server, built in or real.
use serde_json::{Value, json};

use super::json::text;
use super::object::id_of;
use super::{Id, Node, Object, Taint, json};
use crate::Kind;

/// A change to one object that an actor asks the API server to make.
#[derive(Clone, Debug)]
pub struct Write {
    pub kind: Kind,
    pub id: Id,
    pub verb: Verb,
}

/// The operation of a `Write`, with its body.
#[derive(Clone, Debug)]
pub enum Verb {
    /// The whole object.
    Create(Value),
    /// A JSON merge patch. A `metadata.resourceVersion` in it is a precondition.
    Patch(Value),
    /// A JSON merge patch of what is under `status`.
    PatchStatus(Value),
    Delete,
    /// With a grace period of 0, as a kubelet does once a pod has stopped.
    DeleteNow,
    Evict,
    /// Binds a pod to this node.
    Bind(Id),
}

impl Write {
    /// Fills in `apiVersion` and `kind`.
    pub fn create(kind: Kind, mut object: Value) -> Self {
        object["apiVersion"] = kind.api_version().into();
        object["kind"] = kind.name().into();
        let id = id_of(text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]));
        Self { kind, id, verb: Verb::Create(object) }
    }

    pub fn to(object: &Object, verb: Verb) -> Self {
        Self { kind: object.kind, id: object.id.clone(), verb }
    }

    /// A patch that applies only if the object is unchanged. Lists need this, because a merge patch replaces them
    /// whole.
    pub fn if_unchanged(object: &Object, mut patch: Value) -> Self {
        patch["metadata"]["resourceVersion"] = object.version.to_string().into();
        Self::to(object, Verb::Patch(patch))
    }

    /// Drops the node's taints with the key `without` and adds `with`, along with the rest of `patch`.
    pub fn retaint(node: &Node, without: &str, with: &[Taint], mut patch: Value) -> Self {
        let kept = json::items(&node.spec()["taints"]).iter().filter(|taint| text(&taint["key"]) != without);
        let taints: Vec<_> = kept.cloned().chain(with.iter().map(Taint::to_json)).collect();
        patch["spec"]["taints"] = if taints.is_empty() { Value::Null } else { Value::Array(taints) };
        Self::if_unchanged(node, patch)
    }

    pub fn taint(node: &Node, taint: Taint) -> Self {
        Self::retaint(node, &taint.key.clone(), &[taint], json!({}))
    }

    pub fn untaint(node: &Node, key: &str) -> Self {
        Self::retaint(node, key, &[], json!({}))
    }

    pub fn drop_finalizer(object: &Object, finalizer: &str) -> Self {
        let kept: Vec<_> = object.finalizers().iter().filter(|other| text(other) != finalizer).collect();
        Self::if_unchanged(object, json!({"metadata": {"finalizers": kept}}))
    }
}
