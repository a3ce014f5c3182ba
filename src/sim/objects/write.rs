//! The changes that actors ask of an API server, built in or real.

use serde_json::{Value, json};

use super::{Id, Kind, Node, Object, Taint, id_of, text};

#[derive(Clone, Debug)]
pub struct Write {
    pub kind: Kind,
    pub id: Id,
    pub verb: Verb,
}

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
    /// A pod, to this node.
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

    /// A patch that holds only if the object is still as it was seen. Lists need this: they are replaced whole.
    pub fn if_unchanged(object: &Object, mut patch: Value) -> Self {
        patch["metadata"]["resourceVersion"] = object.version.to_string().into();
        Self::to(object, Verb::Patch(patch))
    }

    /// Drops the node's taints with the key `without` and adds `with`, along with the rest of `patch`.
    pub fn retaint(node: &Node, without: &str, with: &[Taint], mut patch: Value) -> Self {
        let kept = super::items(&node.spec()["taints"]).iter().filter(|taint| text(&taint["key"]) != without);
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
