//! How writes change objects: versions, generations, finalizers, grace periods and evictions.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::auth::Authenticator;
use super::reading::Snapshots;
use super::watch::Watches;
use super::{Refusal, admission};
use crate::sim::objects::{Id, Kind, Object, Objects, Taint, Verb, Write, after, items, keys, stamp, text};
use crate::sim::world::uuid;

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

pub struct Cluster {
    pub objects: Objects,
    pub watches: Watches,
    pub down_until: Option<Timestamp>,
    pub(super) snapshots: Snapshots,
    pub(super) authenticator: Authenticator,
    uids: fastrand::Rng,
}

/// The object as the write left it, or as it last was if it is now gone.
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
                let mut json = before.json.clone();
                json_patch::merge(&mut json, &patch);
                self.replace(&before, json)
            }
            Verb::PatchStatus(patch) => Ok(self.patch_status(&before?, &patch)),
            Verb::Delete => Ok(self.delete(&before?, false, now)),
            Verb::DeleteNow => Ok(self.delete(&before?, true, now)),
            Verb::Evict => self.evict(&before?, now),
            Verb::Bind(node) => {
                self.apply(Write { kind, id, verb: Verb::Patch(json!({"spec": {"nodeName": node}})) }, now)
            }
        }
    }

    /// Takes an object in as it is, status and all, as a restored backup would.
    pub fn restore(&mut self, kind: Kind, mut json: Value) {
        (json["apiVersion"], json["kind"]) = (kind.api_version().into(), kind.name().into());
        json["metadata"]["uid"] = uuid(&mut self.uids).into();
        self.commit(kind, None, json);
    }

    pub(super) fn find(&self, kind: Kind, id: &Id) -> Written {
        self.objects.get(kind, id).cloned().ok_or_else(|| Refusal::not_found(kind, id))
    }

    fn create(&mut self, kind: Kind, mut json: Value, now: Timestamp) -> Written {
        admission::validate(kind, &json)?;
        if kind.is_namespaced() {
            self.find(Kind::Namespace, &text(&json["metadata"]["namespace"]).into())?;
        }
        let metadata = &mut json["metadata"];
        metadata["uid"] = uuid(&mut self.uids).into();
        metadata["creationTimestamp"] = stamp(now);
        if !matches!(
            kind,
            Kind::Node | Kind::Namespace | Kind::ConfigMap | Kind::Lease | Kind::Service | Kind::Event
        ) {
            metadata["generation"] = 1.into();
        }
        match kind {
            Kind::Namespace => {
                let name = json["metadata"]["name"].clone();
                json["metadata"]["labels"]["kubernetes.io/metadata.name"] = name;
            }
            Kind::Pod => json["status"] = json!({"phase": "Pending"}),
            Kind::Pdb => {
                json["status"] = json!({
                    "disruptionsAllowed": 0,
                    "currentHealthy": 0,
                    "desiredHealthy": 0,
                    "expectedPods": 0,
                });
            }
            Kind::Node => {
                let mut taints = items(&json["spec"]["taints"]).to_vec();
                taints.push(Taint::new(keys::NOT_READY, "NoSchedule").to_json());
                json_patch::merge(&mut json, &json!({"spec": {"taints": taints}}));
            }
            Kind::Pool if json["spec"]["disruption"]["budgets"].is_null() => {
                json_patch::merge(
                    &mut json,
                    &json!({"spec": {"disruption": {"budgets": [{"nodes": "10%"}]}}}),
                );
            }
            _ => {}
        }
        Ok(self.commit(kind, None, json))
    }

    /// Takes all but the status and the server's own fields from `json`.
    pub(super) fn replace(&mut self, before: &Arc<Object>, mut json: Value) -> Written {
        let kind = before.kind;
        admission::validate(kind, &json)?;
        let (old, new) = (before.metadata(), &mut json["metadata"]);
        if ["resourceVersion", "uid"].iter().any(|key| !text(&new[key]).is_empty() && new[key] != old[key]) {
            let why =
                "the object has been modified; please apply your changes to the latest version and try again";
            return Err(Refusal::conflict(kind, &before.id, why));
        }
        for key in SERVER_FIELDS.into_iter().chain(["resourceVersion"]) {
            copy_field(old, new, key);
        }
        for key in ["apiVersion", "kind", "status"] {
            copy_field(&before.json, &mut json, key);
        }
        if !kind.is_custom() {
            drop_defaults(&mut json);
        }

        let same_spec = json["spec"] == *before.spec();
        if same_spec && json == before.json {
            return Ok(before.clone());
        }
        if !same_spec && before.generation > 0 {
            json["metadata"]["generation"] = (before.generation + 1).into();
        }
        if before.deleting && kind != Kind::Pod && items(&json["metadata"]["finalizers"]).is_empty() {
            return Ok(self.remove(before, json));
        }
        Ok(self.commit(kind, Some(before), json))
    }

    fn patch_status(&mut self, before: &Arc<Object>, patch: &Value) -> Arc<Object> {
        let mut json = before.json.clone();
        json_patch::merge(&mut json["status"], patch);
        if json["status"] == *before.status() {
            before.clone()
        } else {
            self.commit(before.kind, Some(before), json)
        }
    }

    fn delete(&mut self, before: &Arc<Object>, at_once: bool, now: Timestamp) -> Arc<Object> {
        let spec = before.spec();
        let waits_for_kubelet = before.kind == Kind::Pod && !at_once && !spec["nodeName"].is_null();
        if !waits_for_kubelet && before.finalizers().is_empty() {
            return self.remove(before, before.json.clone());
        }
        if before.deleting {
            return before.clone();
        }
        let grace =
            if waits_for_kubelet { spec["terminationGracePeriodSeconds"].as_u64().unwrap_or(30) } else { 0 };
        let mut json = before.json.clone();
        json["metadata"]["deletionTimestamp"] = stamp(after(now, Duration::from_secs(grace)));
        json["metadata"]["deletionGracePeriodSeconds"] = grace.into();
        if before.generation > 0 {
            json["metadata"]["generation"] = (before.generation + 1).into();
        }
        self.commit(before.kind, Some(before), json)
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
            [pdb] if pdb.waves_through(pod) => {}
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

    fn versioned(&self, kind: Kind, mut json: Value) -> Arc<Object> {
        json["metadata"]["resourceVersion"] = (self.watches.version() + 1).to_string().into();
        Object::new(kind, json)
    }

    fn commit(&mut self, kind: Kind, before: Option<&Arc<Object>>, json: Value) -> Arc<Object> {
        let object = self.versioned(kind, json);
        self.objects.put(object.clone());
        self.watches.publish(before.cloned(), object.clone(), false);
        object
    }

    fn remove(&mut self, before: &Arc<Object>, json: Value) -> Arc<Object> {
        let object = self.versioned(before.kind, json);
        self.objects.remove(before.kind, &before.id);
        self.watches.publish(Some(before.clone()), object.clone(), true);
        object
    }
}

fn copy_field(from: &Value, to: &mut Value, key: &str) {
    let Some(fields) = to.as_object_mut() else { return };
    match from.get(key) {
        Some(value) if fields.get(key) != Some(value) => drop(fields.insert(key.into(), value.clone())),
        Some(_) => {}
        None => drop(fields.remove(key)),
    }
}

/// The built-in kinds leave out what is empty or false.
fn drop_defaults(json: &mut Value) {
    for (part, key) in [
        ("metadata", "annotations"),
        ("metadata", "finalizers"),
        ("spec", "taints"),
        ("spec", "unschedulable"),
    ] {
        let Some(fields) = json.get_mut(part).and_then(Value::as_object_mut) else { continue };
        let is_default = match fields.get(key) {
            Some(Value::Object(map)) => map.is_empty(),
            Some(Value::Array(list)) => list.is_empty(),
            other => other == Some(&Value::Bool(false)),
        };
        if is_default {
            fields.remove(key);
        }
    }
}
