//! What a run did to a real cluster, from watches on its API server.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::control_plane::ControlPlane;
use crate::onlooker::{serves, text};
use crate::watch::Watch;

pub struct Recording {
    pods: Watch,
    nodes: Watch,
    claims: Watch,
}

pub struct Recorded {
    /// The workloads, as `namespace/name`, that had no Ready pod at some point.
    pub outages: BTreeSet<String>,
    /// The most claims and other nodes at once, over the number at the start.
    pub extra_nodes: i64,
}

impl Recording {
    pub fn start(plane: &ControlPlane) -> Self {
        let paths = ["/api/v1/pods", "/api/v1/nodes", "/apis/karpenter.sh/v1/nodeclaims"];
        let [pods, nodes, claims] = paths.map(|path| Watch::start(plane, path));
        Self { pods, nodes, claims }
    }

    pub fn end(self) -> Recorded {
        let has_no_claim =
            |event: &Value| event["object"]["metadata"]["labels"]["karpenter.sh/nodepool"].is_null();
        let mut machines: Vec<_> =
            self.nodes.end().1.into_iter().filter(has_no_claim).chain(self.claims.end().1).collect();
        // One etcd numbers the changes to every kind.
        machines.sort_by_key(|event| {
            text(&event["object"]["metadata"]["resourceVersion"]).parse::<u64>().unwrap()
        });
        let (mut extra, mut extra_nodes) = (0, 0);
        for event in machines {
            extra += i64::from(event["type"] == "ADDED") - i64::from(event["type"] == "DELETED");
            extra_nodes = extra_nodes.max(extra);
        }
        let (pods, events) = self.pods.end();
        Recorded { outages: outages(&pods, &events), extra_nodes }
    }
}

fn outages(pods: &[Value], events: &[Value]) -> BTreeSet<String> {
    let (mut ready, mut outages) = (BTreeMap::<String, BTreeSet<&str>>::new(), BTreeSet::new());
    let changes = events.iter().map(|event| (&event["object"], event["type"] != "DELETED"));
    for (pod, exists) in pods.iter().map(|pod| (pod, true)).chain(changes) {
        let Some(workload) = workload_of(pod) else { continue };
        let (siblings, uid) = (ready.entry(workload.clone()).or_default(), text(&pod["metadata"]["uid"]));
        if exists && serves(pod) {
            siblings.insert(uid);
        } else if siblings.remove(uid) && siblings.is_empty() {
            outages.insert(workload);
        }
    }
    outages
}

/// `None` for the pods of DaemonSets and Jobs, which serve nobody.
fn workload_of(pod: &Value) -> Option<String> {
    let metadata = &pod["metadata"];
    let owner = &metadata["ownerReferences"][0];
    let name = match (text(&owner["kind"]), text(&owner["name"])) {
        ("DaemonSet" | "Job", _) => return None,
        ("", _) => text(&metadata["name"]),
        (_, name) => {
            name.strip_suffix(&format!("-{}", text(&metadata["labels"]["pod-template-hash"]))).unwrap_or(name)
        }
    };
    Some(format!("{}/{name}", text(&metadata["namespace"])))
}
