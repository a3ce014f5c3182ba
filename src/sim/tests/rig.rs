//! A running simulator, and a client that makes the design's moves over the wire.

use std::ops::Deref;
use std::time::Duration;

use bytes::Bytes;
use ekslift_model::Minor;
use ekslift_model::clock::Clock;
use futures::FutureExt;
use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::objects::{condition, items, keys, text};
use crate::scenario::Scenario;
use crate::{Body, Kind, NodeState, Sim};

pub const OLD: Minor = Minor::new(34);
pub const NEW: Minor = Minor::new(35);
pub const OUTDATED: &str = "ekslift.io/outdated";

/// A running simulator, with a test client for its AWS and Kubernetes APIs.
pub struct Rig {
    sim: Sim,
    pub clock: Clock,
    running: tokio::task::JoinHandle<()>,
}

/// Otherwise the cluster would live on through every later wait of the test.
impl Drop for Rig {
    fn drop(&mut self) {
        self.running.abort();
    }
}

impl Deref for Rig {
    type Target = Sim;

    fn deref(&self) -> &Sim {
        &self.sim
    }
}

pub fn request(method: &str, path: &str, content_type: &str, body: impl Into<Bytes>) -> http::Request<Bytes> {
    let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
    request.header("authorization", format!("Bearer {}", Sim::TOKEN)).body(body.into()).unwrap()
}

/// An open watch.
pub struct Stream {
    body: Body,
    /// How it ended, if it has: `closed` or `reset`.
    pub end: Option<&'static str>,
}

impl Stream {
    /// What has arrived since the last look.
    pub fn events(&mut self) -> Vec<Value> {
        let mut events = Vec::new();
        while self.end.is_none() {
            match tokio::task::unconstrained(self.body.frame()).now_or_never() {
                None => break,
                Some(None) => self.end = Some("closed"),
                Some(Some(Err(_))) => self.end = Some("reset"),
                Some(Some(Ok(frame))) => {
                    events.push(serde_json::from_slice(frame.data_ref().unwrap()).unwrap())
                }
            }
        }
        events
    }
}

/// A request token that EKS takes.
pub fn token(number: u32) -> String {
    format!("{number:036}")
}

impl Rig {
    pub fn new(scenario: &Scenario) -> Self {
        let clock = Clock::starting_at("2026-12-25T12:00:00Z".parse().unwrap());
        let sim = Sim::new(scenario, clock.clone());
        Self { running: tokio::spawn(sim.clone().run()), sim, clock }
    }

    pub fn runbook() -> Self {
        Self::new(&Scenario::default())
    }

    pub fn named(scenario: &str) -> Self {
        Self::new(&Scenario::load(scenario).unwrap())
    }

    pub async fn wait(&self, seconds: u64) {
        self.clock.sleep(Duration::from_secs(seconds)).await;
    }

    /// The seconds that it took.
    pub async fn until(&self, limit: u64, done: impl Fn() -> bool) -> u64 {
        for waited in 0..=limit {
            if done() {
                return waited;
            }
            self.wait(1).await;
        }
        panic!("not within {limit} s: {:#?}\n{:#?}", self.nodes(), self.changes());
    }

    /// A Kubernetes request: the status and the body, which is null if the connection was lost.
    pub fn kube(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let content_type =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let Ok(response) = self.kubernetes(request(method, path, content_type, body.to_string())) else {
            return (0, Value::Null);
        };
        let status = response.status().as_u16();
        let bytes = response.into_body().collect().now_or_never().unwrap().unwrap().to_bytes();
        (status, serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into()))
    }

    pub fn watch(&self, path: &str) -> Stream {
        Stream { body: self.kubernetes(request("GET", path, "", "")).unwrap().into_body(), end: None }
    }

    /// An EKS request, by its path under the cluster's.
    pub fn call(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let request = request(method, &format!("/clusters/demo{path}"), "application/json", body.to_string());
        self.aws(request).map_or((0, Value::Null), |reply| {
            (reply.status().as_u16(), serde_json::from_slice(reply.body()).unwrap())
        })
    }

    pub fn ask_for_version(&self, version: Minor, number: u32) -> (u16, Value) {
        self.call("POST", "/updates", json!({"version": version, "clientRequestToken": token(number)}))
    }

    pub fn ask_for_addon(&self, name: &str, version: &str, number: u32) -> (u16, Value) {
        let body = json!({"addonVersion": version, "clientRequestToken": token(number)});
        self.call("POST", &format!("/addons/{name}/update"), body)
    }

    pub fn nodes_on(&self, minor: Minor) -> Vec<NodeState> {
        self.nodes().into_iter().filter(|node| node.minor == minor).collect()
    }

    pub fn patch_nodes(&self, nodes: &[NodeState], patch: Value) {
        for node in nodes {
            assert_eq!(self.kube("PATCH", &format!("/api/v1/nodes/{}", node.name), patch.clone()).0, 200);
        }
    }

    pub fn fence(&self, nodes: &[NodeState]) {
        self.patch_nodes(
            nodes,
            json!({
                "metadata": {"annotations": {keys::DO_NOT_DISRUPT: "true", "ekslift.io/fenced-by": "run"}},
            }),
        );
    }

    pub fn release(&self, nodes: &[NodeState]) {
        self.patch_nodes(
            nodes,
            json!({"metadata": {"annotations": {keys::DO_NOT_DISRUPT: null, "ekslift.io/fenced-by": null}}}),
        );
    }

    pub fn cordon(&self, nodes: &[NodeState]) {
        self.patch_nodes(
            nodes,
            json!({
                "metadata": {"annotations": {"ekslift.io/cordoned-by": "run"}},
                "spec": {"unschedulable": true},
            }),
        );
    }

    /// Puts the steering taint on every old node, or takes it off.
    pub fn steer(&self, on: bool) {
        for node in self.nodes_on(OLD) {
            let mut taints = items(&self.object(Kind::Node, &node.name).unwrap()["spec"]["taints"]).to_vec();
            taints.retain(|taint| taint["key"] != OUTDATED);
            taints.extend(on.then(|| json!({"key": OUTDATED, "effect": "PreferNoSchedule"})));
            self.patch_nodes(&[node], json!({"spec": {"taints": taints}}));
        }
    }

    pub fn patch_class(&self, spec: Value) -> u16 {
        self.kube("PATCH", "/apis/karpenter.k8s.aws/v1/ec2nodeclasses/al2023", json!({"spec": spec})).0
    }

    pub fn pin(&self, ids: &[String]) {
        let terms: Vec<_> = ids.iter().map(|id| json!({"id": id})).collect();
        assert_eq!(self.patch_class(json!({"amiFamily": "AL2023", "amiSelectorTerms": terms})), 200);
    }

    /// As `kubectl rollout restart` does, for a resource such as `deployments/web` in `default`.
    pub fn restart(&self, workload: &str) {
        let annotations = json!({keys::RESTARTED_AT: self.clock.now()});
        let patch = json!({"spec": {"template": {"metadata": {"annotations": annotations}}}});
        assert_eq!(self.kube("PATCH", &format!("/apis/apps/v1/namespaces/default/{workload}"), patch).0, 200);
    }

    /// `Status/Reason`.
    pub fn state_of(&self, kind: Kind, id: &str, of: &str) -> String {
        let object = self.object(kind, id).unwrap();
        let found = condition(&object["status"], of);
        format!("{}/{}", text(&found["status"]), text(&found["reason"]))
    }

    fn pod_path(pod: &str) -> String {
        format!("/api/v1/namespaces/{}", pod.replace('/', "/pods/"))
    }

    pub fn evict(&self, pod: &str) -> (u16, Value) {
        self.kube("POST", &format!("{}/eviction", Self::pod_path(pod)), json!({}))
    }

    pub fn delete_pod(&self, pod: &str) {
        assert_eq!(self.kube("DELETE", &Self::pod_path(pod), json!({})).0, 200);
    }

    pub fn delete_claim(&self, claim: &str) {
        assert_eq!(
            self.kube("DELETE", &format!("/apis/karpenter.sh/v1/nodeclaims/{claim}"), json!({})).0,
            200
        );
    }

    /// Somebody else upgrades the control plane, and restarts Karpenter to skip its version poll.
    pub async fn bump(&self) {
        self.update_control_plane(NEW);
        self.until(600, || self.eks().version == NEW).await;
        self.restart_karpenter();
    }

    /// The seconds until these nodes and their NodeClaims are gone.
    pub async fn replace(&self, nodes: &[NodeState]) -> u64 {
        self.release(nodes);
        self.until(900, || nodes.iter().all(|node| self.object(Kind::Claim, &node.claim).is_none())).await
    }
}
