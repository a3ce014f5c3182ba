//! The pods that controllers make.

use serde_json::{Value, json};

use crate::Kind;
use crate::objects::{OWN_LABELS, Objects, Pod, Workload, Write, entries, items, keys, text};

/// A new pod of the workload. A Deployment's pod names a ReplicaSet as its owner, but no ReplicaSet is stored.
pub fn of_workload(workload: &Workload, name: &str, objects: &Objects) -> Value {
    // Admission has seen to it that the template's parts are objects.
    let mut pod = workload.spec()["template"].clone();
    if let Some(model) = adopted_model(workload, objects) {
        admit_like(&mut pod, model, workload.first_template());
    }
    let revision = revision_of(workload, objects);
    let (mut owner, mut revision_label) = (workload.as_owner(), keys::REVISION_HASH);
    owner["controller"] = true.into();
    if workload.kind == Kind::Deployment {
        owner["kind"] = "ReplicaSet".into();
        owner["name"] = format!("{}-{revision}", workload.name()).into();
        revision_label = keys::TEMPLATE_HASH;
    }
    let metadata = &mut pod["metadata"];
    metadata["name"] = name.into();
    metadata["namespace"] = workload.namespace().into();
    metadata["labels"][revision_label] = revision.into();
    metadata["ownerReferences"] = Value::Array(vec![owner]);
    pod
}

/// Until its template is edited, a workload goes on with the revision that its pods came with.
pub fn revision_of<'a>(workload: &'a Workload, objects: &'a Objects) -> &'a str {
    let model = adopted_model(workload, objects).filter(|model| workload.is_at(&model.revision));
    model.map_or(&workload.revision, |model| &model.revision)
}

/// One of the workload's pods that came from a real cluster, to model new pods on.
fn adopted_model<'a>(workload: &Workload, objects: &'a Objects) -> Option<&'a Pod> {
    let model = objects.ledger.by_owner.of(&workload.key).model.as_deref()?;
    (model.revision != workload.first_revision && model.revision != workload.revision).then_some(model)
}

/// Copies what admission did to the model pod: sidecars, a priority, Fargate's scheduler. Edits of the template win.
fn admit_like(pod: &mut Value, model: &Pod, first_template: &Value) {
    // Webhooks put their labels under a domain. A plain one, such as `role: leader`, was given to that pod alone.
    let is_injected = |key: &str| key.contains('/') && !OWN_LABELS.contains(&key);
    for (key, value) in entries(model.labels()).filter(|(key, _)| is_injected(key)) {
        if first_template["metadata"]["labels"][key].is_null() && pod["metadata"]["labels"][key].is_null() {
            pod["metadata"]["labels"][key] = value.clone();
        }
    }
    // In the model pod, these fields name its own node or revision, so they are not copied.
    let is_its_own =
        |key: &str| matches!(key, "nodeName" | "hostname" | "affinity" | "topologySpreadConstraints");
    for (key, value) in entries(model.spec()).filter(|(key, _)| !is_its_own(key)) {
        if pod["spec"][key] == first_template["spec"][key] {
            pod["spec"][key] = value.clone();
        }
    }
}

/// A StatefulSet's pod, with its own PersistentVolumeClaim from each of the set's claim templates.
pub fn of_stateful_set(set: &Workload, ordinal: usize, objects: &Objects) -> Value {
    let name = format!("{}-{ordinal}", set.name());
    let mut pod = of_workload(set, &name, objects);
    pod["metadata"]["labels"][keys::POD_NAME] = name.as_str().into();
    pod["metadata"]["labels"][keys::POD_INDEX] = ordinal.to_string().into();
    let templates: Vec<_> = items(&set.spec()["volumeClaimTemplates"])
        .iter()
        .map(|claim| text(&claim["metadata"]["name"]))
        .collect();
    if !templates.is_empty() {
        let is_templated = |volume: &Value| {
            let claim = text(&volume["persistentVolumeClaim"]["claimName"]);
            templates.iter().any(|template| claim.starts_with(&format!("{template}-{}-", set.name())))
        };
        let own = templates.iter().map(|template| {
            json!({"name": template, "persistentVolumeClaim": {"claimName": format!("{template}-{name}")}})
        });
        let others = items(&pod["spec"]["volumes"]).iter().filter(|volume| !is_templated(volume)).cloned();
        let volumes: Value = own.chain(others).collect();
        pod["spec"]["volumes"] = volumes;
    }
    pod
}

/// The write that creates a replacement for a deleted pod.
pub fn successor(pod: &Pod, name: &str) -> Write {
    let mut metadata = json!({"name": name});
    for key in ["namespace", "generateName", "labels", "annotations", "ownerReferences"] {
        if let Some(value) = pod.metadata().get(key) {
            metadata[key] = value.clone();
        }
    }
    let spec = entries(pod.spec()).filter(|(key, _)| *key != "nodeName");
    let spec: Value = spec.map(|(key, value)| (key.clone(), value.clone())).collect();
    Write::create(Kind::Pod, json!({"metadata": metadata, "spec": spec}))
}
