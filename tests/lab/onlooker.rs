//! What the real server shows to somebody who goes by neither ekslift's word nor the simulator's.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::control_plane::ControlPlane;
use crate::support::{Ran, Running};

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn name(object: &Value) -> String {
    text(&object["metadata"]["name"]).into()
}

/// Ready, and not on its way out.
pub fn serves(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    pod["metadata"]["deletionTimestamp"].is_null()
        && conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

fn get_pods(app: &str) -> String {
    format!("get --raw=/api/v1/namespaces/default/pods?labelSelector=app%3D{app}")
}

/// The names of the app's Ready pods, and the version of that list.
fn ready_pods(plane: &ControlPlane, app: &str) -> (BTreeSet<String>, String) {
    let list = Ran::of(&mut plane.kubectl(&get_pods(app))).exits(0).json();
    let ready = list["items"].as_array().unwrap().iter().filter(|pod| serves(pod)).map(name).collect();
    (ready, text(&list["metadata"]["resourceVersion"]).into())
}

/// A watch on the pods of one app. It sees every change, where polling could miss a short dip.
pub struct PodWatch {
    pub app: &'static str,
    ready: BTreeSet<String>,
    kubectl: Running,
}

impl PodWatch {
    pub fn start(plane: &ControlPlane, app: &'static str) -> Self {
        let (ready, version) = ready_pods(plane, app);
        let watch = format!("{}&watch=true&resourceVersion={version}", get_pods(app));
        Self { app, ready, kubectl: Running::spawn(&mut plane.kubectl(&watch)) }
    }

    /// Call this when the cluster is at rest.
    pub fn fewest_ready(self, plane: &ControlPlane) -> usize {
        let Self { app, mut ready, kubectl } = self;
        let (ready_at_the_end, _) = ready_pods(plane, app);
        let (watched, mut fewest) = (kubectl.kill(), ready.len());
        assert_eq!(watched.code, None, "the watch ended early: {}", watched.stderr);
        for event in watched.json_lines() {
            match event["type"] != "DELETED" && serves(&event["object"]) {
                true => ready.insert(name(&event["object"])),
                false => ready.remove(&name(&event["object"])),
            };
            fewest = fewest.min(ready.len());
        }
        assert_eq!(ready, ready_at_the_end, "the watch missed something");
        fewest
    }
}

#[derive(Debug, PartialEq)]
pub struct Machine {
    pub image: String,
    pub kubelet: String,
}

/// Karpenter's nodes, by the name of their claim.
pub fn fleet(plane: &ControlPlane) -> BTreeMap<String, Machine> {
    let nodes = plane.list("nodes");
    let machine = |claim: &Value| {
        let node = nodes.iter().find(|node| node["metadata"]["name"] == claim["status"]["nodeName"]);
        let kubelet = node.map_or("", |node| text(&node["status"]["nodeInfo"]["kubeletVersion"]));
        (name(claim), Machine { image: text(&claim["status"]["imageID"]).into(), kubelet: kubelet.into() })
    };
    plane.list("nodeclaims").iter().map(machine).collect()
}

/// Whether every claim is up, and none is on its way out.
pub fn is_at_rest(plane: &ControlPlane) -> bool {
    plane.list("nodeclaims").iter().all(serves)
}

/// The workloads that lack Ready pods, by their own controllers' count.
pub fn unhealthy(plane: &ControlPlane) -> Vec<String> {
    let is_short = |workload: &&Value| match (text(&workload["kind"]), &workload["status"]) {
        ("DaemonSet", status) => status["numberReady"] != status["desiredNumberScheduled"],
        (_, status) => status["readyReplicas"] != workload["spec"]["replicas"],
    };
    plane.list("deployments,statefulsets,daemonsets").iter().filter(is_short).map(name).collect()
}

/// The objects that are ekslift's or carry its marks. The scenarios have no fence or cordon of their own.
pub fn leftovers(plane: &ControlPlane) -> Vec<String> {
    let is_marked = |object: &&Value| {
        let json = object.to_string();
        name(object) == "ekslift"
            || json.contains("ekslift.io/")
            || json.contains("karpenter.sh/do-not-disrupt")
            || object["spec"]["unschedulable"] == true
    };
    let objects = plane.list("nodes,nodeclaims,nodepools,ec2nodeclasses,deployments,pods,leases,configmaps");
    objects
        .iter()
        .filter(is_marked)
        .map(|object| format!("{} {}", text(&object["kind"]), name(object)))
        .collect()
}
