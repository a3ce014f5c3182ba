//! A real control plane with rendered charts and NodePools installed on it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures::StreamExt;
use http::Method;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::api::Api;
use super::controllers::{
    OPERAND, OPERAND_PODS, {self},
};
use super::webhooks::{
    Allowed, {self},
};
use crate::control_plane::ControlPlane;
use crate::lab::{API, Lab};
use crate::onlooker::{all, serves, text};
use crate::served::serve;
use crate::support::{PATIENCE, Ran};

const SPEED: u32 = 20;
/// On the real clock.
pub const SOAK: Duration = Duration::from_secs(3);
const WRITERS: usize = 8;

/// The stand-ins stop first, because they need the control plane.
pub struct Platform {
    stand_ins: Runtime,
    api: Arc<Api>,
    allowed: Allowed,
    pub lab: Lab,
}

impl Platform {
    /// Returns once every workload is Ready.
    pub fn start(faults: &Value) -> Self {
        let (started, plane) = (Instant::now(), ControlPlane::start());
        Ran::of(plane.kubectl("apply --filename").arg(here().join("prerequisites.yaml"))).exits(0);
        let arguments = ["--kubeconfig", &plane.kubeconfig(), "--speed", &SPEED.to_string()];
        let served = serve(&scenario(faults), &arguments);

        let (stand_ins, api) = (Runtime::new().unwrap(), Arc::new(Api::of(&plane)));
        let allowed = stand_ins.block_on(install(&api));
        print!("set-up: {:.0?}; ", started.elapsed());
        Self { stand_ins, api, allowed, lab: Lab::around(plane, served, None, API) }
    }

    pub fn list(&self, path: &str) -> Vec<Value> {
        self.stand_ins.block_on(self.api.list(path))
    }

    /// Asks the real server, with a dry run.
    pub fn refuses_to_evict(&self, namespace: &str, name: &str) -> bool {
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction?dryRun=All");
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        let answer = self.stand_ins.block_on(self.api.send(Method::POST, &path, &eviction));
        answer.is_err_and(|refusal| refusal.contains("429 Too Many Requests"))
    }

    pub fn reviews_allowed(&self) -> usize {
        self.allowed.load(Ordering::Relaxed)
    }

    /// What the operand wants, and how many of its pods are Ready.
    pub fn operand(&self) -> (u64, u64) {
        self.stand_ins.block_on(operand(&self.api))
    }

    pub fn into_lab(self) -> Lab {
        self.lab
    }
}

fn here() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/lab/charts")
}

/// The old nodes are in a pool with no weight, so their replacements come from the manifests' pools. Each has
/// a pod of `api` that fits on no other old node, so every wave has a new node to soak.
fn scenario(faults: &Value) -> Value {
    let soak = format!("{}s", (SOAK * SPEED).as_secs());
    json!({
        "pools": [{"name": "general", "nodes": 4, "consolidate_after": "never"}],
        "workloads": [{"name": "api", "replicas": 4, "millicpu": 100, "spread": "nodes", "pdb": {"min_available": 2}}],
        // The real controllers do not speed up. A DaemonSet's rollout can stand for a minute after a node goes.
        "timings": {"control_plane_update": "1m", "addon_update": "10s", "version_poll": "30s", "class_poll": "20s", "fence_grace": "10m"},
        "playbook": {"soak": soak, "settle": "20s", "steer": "1m", "stall": "1h"},
        "faults": faults,
    })
}

async fn install(api: &Arc<Api>) -> Allowed {
    let folder = std::env::var_os("CHART_MANIFESTS").filter(|path| !path.is_empty());
    let folder = folder.map_or_else(|| here().join("manifests"), PathBuf::from);
    let files = ["pools", "ha"].into_iter().flat_map(|set| files_in(&folder.join(set)));
    let mut objects: Vec<_> =
        files.chain([here().join("operand.yaml")]).flat_map(|it| objects_in(&it)).collect();

    if objects.iter().any(|it| it["kind"] == "Deployment" && it["metadata"]["name"] == "karpenter") {
        // Karpenter's chart takes the place of the scenario's Deployment.
        for path in [
            "/apis/apps/v1/namespaces/kube-system/deployments/karpenter",
            "/apis/policy/v1/namespaces/kube-system/poddisruptionbudgets/karpenter-pdb",
        ] {
            api.send(Method::DELETE, path, &Value::Null).await.unwrap();
        }
    }
    let allowed = webhooks::stand_in(api, &mut objects).await;
    tokio::spawn(controllers::reconcile(api.clone()));
    objects.sort_by_key(stage);
    for objects in objects.chunk_by(|one, next| stage(one) == stage(next)) {
        let applies = futures::stream::iter(objects.iter().cloned());
        applies.for_each_concurrent(WRITERS, |object| api.apply(object)).await;
    }

    let (began, mut looks) = (Instant::now(), tokio::time::interval(Duration::from_secs(1)));
    while let Some(awaited) = unsettled(api).await {
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {awaited:#}");
        looks.tick().await;
    }
    allowed
}

/// Webhooks come last, since they would refuse the pods that are to serve them.
fn stage(object: &Value) -> u8 {
    match text(&object["kind"]) {
        "Namespace" | "PriorityClass" => 0,
        "Deployment" | "StatefulSet" | "DaemonSet" => 2,
        "APIService" | "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => 3,
        _ => 1,
    }
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|it| it == "yaml"));
    files.sort();
    assert!(!files.is_empty(), "{} has no manifests", folder.display());
    files
}

/// A first line of `# namespace: NAME` names the release's namespace, which is made too.
fn objects_in(file: &Path) -> Vec<Value> {
    let yaml = fs::read_to_string(file).unwrap();
    let namespace = yaml.lines().next().and_then(|line| line.strip_prefix("# namespace: "));
    let documents: Vec<Value> =
        serde_saphyr::from_multiple(&yaml).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    let unpack = |it: Value| if it["kind"] == "List" { all(&it["items"]).to_vec() } else { vec![it] };
    let mut objects: Vec<_> = documents.into_iter().filter(Value::is_object).flat_map(unpack).collect();
    for object in objects.iter_mut().filter(|it| it["metadata"]["namespace"].is_null()) {
        object["metadata"]["namespace"] = namespace.unwrap_or("default").into();
    }
    if let Some(name) = namespace {
        objects.insert(0, json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    }
    objects
}

async fn operand(api: &Api) -> (u64, u64) {
    let ready = api.list(OPERAND_PODS).await.iter().filter(|pod| serves(pod)).count();
    (api.get(OPERAND).await.unwrap()["spec"]["replicas"].as_u64().unwrap(), ready as u64)
}

/// The first object whose controller has more to do.
async fn unsettled(api: &Api) -> Option<Value> {
    let count = |value: &Value| value.as_u64().unwrap_or(0);
    for kind in [
        "autoscaling/v2/horizontalpodautoscalers",
        "apps/v1/statefulsets",
        "apps/v1/daemonsets",
        "apps/v1/deployments",
        "karpenter.sh/v1/nodeclaims",
        "policy/v1/poddisruptionbudgets",
    ] {
        let is_settled = |object: &Value| {
            let (spec, status) = (&object["spec"], &object["status"]);
            let is_seen = status["observedGeneration"] == object["metadata"]["generation"];
            match kind.rsplit('/').next().unwrap() {
                "horizontalpodautoscalers" => {
                    count(&status["desiredReplicas"]) >= count(&spec["minReplicas"])
                        || count(&status["currentReplicas"]) >= count(&spec["minReplicas"])
                }
                "daemonsets" => is_seen && status["numberReady"] == status["desiredNumberScheduled"],
                "nodeclaims" => serves(object),
                "poddisruptionbudgets" => is_seen && status["currentHealthy"] == status["expectedPods"],
                _ => is_seen && count(&status["readyReplicas"]) == count(&spec["replicas"]),
            }
        };
        if let Some(object) = api.list(&format!("/apis/{kind}")).await.iter().find(|it| !is_settled(it)) {
            return Some(
                json!({"kind": kind, "name": object["metadata"]["name"], "status": object["status"]}),
            );
        }
    }
    let (wanted, ready) = operand(api).await;
    (ready != wanted).then(|| OPERAND.into())
}
