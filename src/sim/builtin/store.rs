//! How writes change objects: versions, generations, finalizers, grace periods and evictions.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::admission;
use super::auth::Authenticator;
use super::reading::Snapshots;
use super::refusal::Refusal;
use super::watch::Watches;
use crate::Kind;
use crate::objects::{
    Document, Id, Object, Objects, Section, Taint, Verb, Write, after, items, keys, stamp, text,
};
use crate::world::uuid;

/// What only the server may set.
const SERVER_FIELDS: [&str; 7] = [
    "name",
    "namespace",
    "uid",
    "creationTimestamp",
    "generation",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];

/// The built-in API server's state: its objects, watches and paged lists.
pub struct Cluster {
    pub objects: Objects,
    pub watches: Watches,
    pub down_until: Option<Timestamp>,
    pub(super) snapshots: Snapshots,
    pub(super) authenticator: Authenticator,
    uids: fastrand::Rng,
}

/// The result of a write: the object as the write left it, or as it last was if it is now gone.
pub type Written = Result<Arc<Object>, Refusal>;

impl Cluster {
    pub fn new(seed: u64) -> Self {
        Self {
            objects: Objects::default(),
            watches: Watches::default(),
            down_until: None,
            snapshots: Snapshots::default(),
            authenticator: Authenticator::default(),
            uids: fastrand::Rng::with_seed(seed.rotate_left(32)),
        }
    }

    pub fn apply(&mut self, Write { kind, id, verb }: Write, now: Timestamp) -> Written {
        let before = self.find(kind, &id);
        match verb {
            Verb::Create(_) if before.is_ok() => Err(Refusal::exists(kind, &id)),
            Verb::Create(json) => self.create(kind, json, now),
            Verb::Patch(patch) => {
                let before = before?;
                let mut document = before.document.clone();
                document.merge(&patch);
                self.amend(&before, document)
            }
            Verb::PatchStatus(patch) => Ok(self.patch_status(&before?, &patch)),
            Verb::Delete => Ok(self.delete(&before?, false, now)),
            Verb::DeleteNow => Ok(self.delete(&before?, true, now)),
            Verb::Evict => self.evict(&before?, now),
            Verb::Bind(node) => Ok(self.bind(&before?, &node)),
        }
    }

    /// Takes an object in as it is, status and all, as a restored backup would.
    pub fn restore(&mut self, kind: Kind, mut json: Value) {
        (json["apiVersion"], json["kind"]) = (kind.api_version().into(), kind.name().into());
        json["metadata"]["uid"] = uuid(&mut self.uids).into();
        self.add(kind, Document::of(json));
    }

    pub(super) fn find(&self, kind: Kind, id: &Id) -> Written {
        self.objects.get(kind, id).cloned().ok_or_else(|| Refusal::not_found(kind, id))
    }

    fn create(&mut self, kind: Kind, json: Value, now: Timestamp) -> Written {
        let mut document = Document::of(json);
        admission::validate(kind, &document)?;
        if kind.is_namespaced() {
            self.find(Kind::Namespace, &text(&document.metadata["namespace"]).into())?;
        }
        let metadata = document.metadata.edit();
        metadata["uid"] = uuid(&mut self.uids).into();
        metadata["creationTimestamp"] = stamp(now);
        if !matches!(
            kind,
            Kind::Node | Kind::Namespace | Kind::ConfigMap | Kind::Lease | Kind::Service | Kind::Event
        ) {
            metadata["generation"] = 1.into();
        }
        match kind {
            Kind::Namespace => metadata["labels"]["kubernetes.io/metadata.name"] = metadata["name"].clone(),
            Kind::Pod => document.status = json!({"phase": "Pending"}).into(),
            Kind::Pdb => {
                let counts = ["disruptionsAllowed", "currentHealthy", "desiredHealthy", "expectedPods"];
                document.status = Value::from_iter(counts.map(|count| (count, 0))).into();
            }
            Kind::Node => {
                let mut taints = items(&document.spec["taints"]).to_vec();
                taints.push(Taint::new(keys::NOT_READY, "NoSchedule").to_json());
                document.merge(&json!({"spec": {"taints": taints}}));
            }
            Kind::Pool if document.spec["disruption"]["budgets"].is_null() => {
                document.merge(&json!({"spec": {"disruption": {"budgets": [{"nodes": "10%"}]}}}));
            }
            _ => {}
        }
        Ok(self.add(kind, document))
    }

    pub(super) fn replace(&mut self, before: &Arc<Object>, json: Value) -> Written {
        self.amend(before, Document::of(json))
    }

    /// Takes all but the status and the server's own fields from `new`.
    fn amend(&mut self, before: &Arc<Object>, mut new: Document) -> Written {
        let (kind, old) = (before.kind, &before.document);
        admission::validate(kind, &new)?;
        if !new.metadata.is_shared_with(&old.metadata) {
            let version = new.metadata.take("resourceVersion").unwrap_or_default();
            let differs = |given: &Value, held: &str| !text(given).is_empty() && text(given) != held;
            if differs(&version, &before.version.to_string()) || differs(&new.metadata["uid"], before.uid()) {
                let why = "the object has been modified; please apply your changes to the latest version and try again";
                return Err(Refusal::conflict(kind, &before.id, why));
            }
            SERVER_FIELDS.into_iter().for_each(|key| new.metadata.set(key, old.metadata.get(key)));
        }
        ["apiVersion", "kind"].into_iter().for_each(|key| new.rest.set(key, old.rest.get(key)));
        new.status = old.status.clone();
        if !kind.is_custom() {
            drop_defaults(&mut new.metadata, ["annotations", "finalizers"]);
            drop_defaults(&mut new.spec, ["taints", "unschedulable"]);
        }

        if new == *old {
            return Ok(before.clone());
        }
        if before.generation > 0 && new.spec != old.spec {
            new.metadata.edit()["generation"] = (before.generation + 1).into();
        }
        if before.deleting && kind != Kind::Pod && items(&new.metadata["finalizers"]).is_empty() {
            return Ok(self.remove(before, new));
        }
        Ok(self.commit(before, new))
    }

    /// A binding is no edit of the pod: its generation stays.
    fn bind(&mut self, before: &Arc<Object>, node: &str) -> Arc<Object> {
        let mut document = before.document.clone();
        document.spec.set("nodeName", Some(&node.into()));
        // A binding also ends the scheduler's earlier refusal.
        if let Some(conditions) = document.status.edit().get_mut("conditions") {
            *conditions = serde_json::json!([{"type": "PodScheduled", "status": "True"}]);
        }
        if document == before.document { before.clone() } else { self.commit(before, document) }
    }

    fn patch_status(&mut self, before: &Arc<Object>, patch: &Value) -> Arc<Object> {
        let mut document = before.document.clone();
        json_patch::merge(document.status.edit(), patch);
        if document == before.document { before.clone() } else { self.commit(before, document) }
    }

    fn delete(&mut self, before: &Arc<Object>, at_once: bool, now: Timestamp) -> Arc<Object> {
        let (spec, mut document) = (before.spec(), before.document.clone());
        let waits_for_kubelet = before.kind == Kind::Pod && !at_once && !spec["nodeName"].is_null();
        if !waits_for_kubelet && before.finalizers().is_empty() {
            return self.remove(before, document);
        }
        if before.deleting {
            return before.clone();
        }
        let grace =
            if waits_for_kubelet { spec["terminationGracePeriodSeconds"].as_u64().unwrap_or(30) } else { 0 };
        let metadata = document.metadata.edit();
        metadata["deletionTimestamp"] = stamp(after(now, Duration::from_secs(grace)));
        metadata["deletionGracePeriodSeconds"] = grace.into();
        if before.generation > 0 {
            metadata["generation"] = (before.generation + 1).into();
        }
        self.commit(before, document)
    }

    fn evict(&mut self, before: &Arc<Object>, now: Timestamp) -> Written {
        let pod = self.objects.pods.get(&before.id).ok_or_else(Refusal::no_route)?;
        if let Some(hook) = self.objects.eviction_webhook() {
            let message = format!("Internal error occurred: failed calling webhook {}", hook["name"]);
            return Err(Refusal::new(500, "InternalError", message));
        }
        let pdbs = if pod.running && !pod.deleting { self.objects.pdbs_over(pod) } else { Vec::new() };
        match pdbs.as_slice() {
            [] => {}
            [pdb] if pdb.allows_unready_eviction(pod) => {}
            [pdb] if pdb.allowed > 0 => {
                let allowance =
                    Write::to(pdb, Verb::PatchStatus(json!({"disruptionsAllowed": pdb.allowed - 1})));
                self.apply(allowance, now)?;
            }
            [pdb] => {
                let (name, status) = (pdb.name(), pdb.status());
                let (needs, has) = (&status["desiredHealthy"], &status["currentHealthy"]);
                let cause = format!(
                    "The disruption budget {name} needs {needs} healthy pods and has {has} currently"
                );
                let message = "Cannot evict pod as it would violate the pod's disruption budget.";
                let details = json!({"causes": [{"reason": "DisruptionBudget", "message": cause}]});
                return Err(Refusal { details, ..Refusal::new(429, "TooManyRequests", message) });
            }
            _ => {
                let message = "This pod has more than one PodDisruptionBudget, \
                 which the eviction subresource does not support.";
                return Err(Refusal::new(500, "", message));
            }
        }
        Ok(self.delete(before, false, now))
    }

    fn add(&mut self, kind: Kind, document: Document) -> Arc<Object> {
        let object = Object::at(self.watches.version() + 1, kind, document);
        self.objects.put(object.clone());
        self.watches.publish(None, object.clone(), false);
        object
    }

    fn commit(&mut self, before: &Arc<Object>, document: Document) -> Arc<Object> {
        let object = before.succeeded_by(self.watches.version() + 1, document);
        self.objects.put(object.clone());
        self.watches.publish(Some(before.clone()), object.clone(), false);
        object
    }

    fn remove(&mut self, before: &Arc<Object>, document: Document) -> Arc<Object> {
        let object = before.succeeded_by(self.watches.version() + 1, document);
        self.objects.remove(before.kind, &before.id);
        self.watches.publish(Some(before.clone()), object.clone(), true);
        object
    }
}

/// The built-in kinds leave out what is empty or false.
fn drop_defaults(section: &mut Section, keys: [&str; 2]) {
    for key in keys {
        let is_default = match section.get(key) {
            Some(Value::Object(map)) => map.is_empty(),
            Some(Value::Array(list)) => list.is_empty(),
            other => other == Some(&Value::Bool(false)),
        };
        if is_default {
            section.take(key);
        }
    }
}
