//! The columns that `kubectl get` shows.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::Kind;
use crate::objects::{Object, is_true, keys, text};

type Column = (&'static str, fn(&Object) -> Value);

pub fn render(kind: Kind, objects: &[Arc<Object>], list_metadata: &Value, now: Timestamp) -> String {
    let columns = columns(kind);
    let names = ["Name"].into_iter().chain(columns.iter().map(|(name, _)| *name)).chain(["Age"]);
    let row = |object: &Arc<Object>| {
        let own = columns.iter().map(|(_, cell)| cell(object));
        let cells: Value =
            [object.name().into()].into_iter().chain(own).chain([age(object, now).into()]).collect();
        json!({"cells": cells, "object": object.to_json()})
    };
    let table = json!({
        "apiVersion": "meta.k8s.io/v1",
        "kind": "Table",
        "metadata": list_metadata,
        "columnDefinitions": names.map(column).collect::<Value>(),
        "rows": objects.iter().map(row).collect::<Value>(),
    });
    table.to_string()
}

fn column(name: &str) -> Value {
    json!({"name": name, "type": "string", "format": if name == "Name" { "name" } else { "" }})
}

fn columns(kind: Kind) -> &'static [Column] {
    const READY: Column = ("Ready", |object| is_true(object.status(), "Ready").into());
    match kind {
        Kind::Node => &[
            ("Status", node_status),
            ("Version", |node| node.status()["nodeInfo"]["kubeletVersion"].clone()),
        ],
        Kind::Pod => &[READY, ("Status", pod_status), ("Node", |pod| text(&pod.spec()["nodeName"]).into())],
        Kind::Deployment | Kind::StatefulSet => {
            &[("Ready", |set| share(&set.status()["readyReplicas"], &set.spec()["replicas"]))]
        }
        Kind::DaemonSet => {
            &[("Ready", |set| share(&set.status()["numberReady"], &set.status()["desiredNumberScheduled"]))]
        }
        Kind::Pdb => &[("Allowed disruptions", |pdb| pdb.status()["disruptionsAllowed"].clone())],
        Kind::Claim => &[
            ("Zone", |claim| claim.labels()[keys::ZONE].clone()),
            ("Node", |claim| text(&claim.status()["nodeName"]).into()),
            ("Image", |claim| text(&claim.status()["imageID"]).into()),
            READY,
            ("Drifted", |claim| is_true(claim.status(), "Drifted").into()),
        ],
        Kind::Pool | Kind::Class => &[READY],
        _ => &[],
    }
}

fn node_status(node: &Object) -> Value {
    let ready = if is_true(node.status(), "Ready") { "Ready" } else { "NotReady" };
    if node.spec()["unschedulable"] == true {
        format!("{ready},SchedulingDisabled").into()
    } else {
        ready.into()
    }
}

fn pod_status(pod: &Object) -> Value {
    let waiting = pod.status()["containerStatuses"][0]["state"]["waiting"]["reason"].as_str();
    if pod.deleting { "Terminating" } else { waiting.unwrap_or(text(&pod.status()["phase"])) }.into()
}

fn share(part: &Value, whole: &Value) -> Value {
    format!("{}/{}", part.as_u64().unwrap_or(0), whole.as_u64().unwrap_or(0)).into()
}

fn age(object: &Object, now: Timestamp) -> String {
    let created = text(&object.metadata()["creationTimestamp"]).parse().unwrap_or(now);
    match now.duration_since(created).as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds => format!("{}h", seconds / 3600),
    }
}
