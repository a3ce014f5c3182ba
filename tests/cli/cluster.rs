//! A served cluster that is quick to upgrade, ways to hold its run still, and a view of it from outside.
//!
//! No test races the runner. One that needs it at some point holds it there, with a closed disruption
//! budget or a long wait in the playbook.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

use crate::support::{Ran, Running, Served, eventually};

const SPEED: &str = "2000";
/// In the simulator's time. At `SPEED` it is three minutes, which no load on the machine uses up.
const AGES: &str = "100h";
const FENCE: &str = "karpenter.sh/do-not-disrupt";

pub const SMALL_UPDATES: [&str; 2] = ["control-plane 1.35", "kube-proxy v1.35.0-eksbuild.2"];
pub const RUNBOOK_UPDATES: [&str; 5] = [
    "coredns v1.13.2-eksbuild.4",
    "control-plane 1.35",
    "coredns v1.14.3-eksbuild.9",
    "kube-proxy v1.35.0-eksbuild.2",
    "vpc-cni v1.21.1-eksbuild.1",
];

/// Two full Karpenter nodes and one add-on.
pub fn small_scenario() -> Value {
    json!({
        "pools": [{"nodes": 2}],
        "hosts": [{"kind": "self-managed"}],
        "addons": [{"name": "kube-proxy", "version": "v1.34.0-eksbuild.2"}],
        "workloads": [{"name": "api", "replicas": 2, "millicpu": 3000, "pdb": {"min_available": "1"}}],
    })
}

pub struct Cluster(Served);

impl Deref for Cluster {
    type Target = Served;

    fn deref(&self) -> &Served {
        &self.0
    }
}

impl Cluster {
    /// `runbook` with these changes, and with no timeout that a slow machine could reach.
    pub fn runbook_with(changes: &Value) -> Self {
        let mut scenario = json!({
            "timings": {"command_timeout": AGES, "registration_timeout": AGES, "not_ready_toleration": AGES},
            "playbook": {"steer": AGES, "stall": AGES, "update": AGES},
        });
        json_patch::merge(&mut scenario, changes);
        let file = tempfile::Builder::new().suffix(".yaml").tempfile().unwrap();
        fs::write(&file, scenario.to_string()).unwrap();
        Self(Served::start(&["--speed", SPEED, "--scenario", file.path().to_str().unwrap()]))
    }

    pub fn small_with(changes: &Value) -> Self {
        let mut scenario = small_scenario();
        json_patch::merge(&mut scenario, changes);
        Self::runbook_with(&scenario)
    }

    pub fn small() -> Self {
        Self::small_with(&json!({}))
    }

    pub fn with_closed_budget() -> Self {
        let cluster = Self::small_with(&json!({"pools": [{"nodes": 2, "budgets": [{"nodes": "0"}]}]}));
        cluster.edit_playbook(|text| text + "waivers: [{finding: 'drift-budget:general', reason: a test}]\n");
        cluster
    }

    /// A runner that has released the canary, which Karpenter cannot take until `open_budget`.
    pub fn mid_wave() -> (Self, Running) {
        let cluster = Self::with_closed_budget();
        let mut runner = cluster.spawn(&["run", "--yes"]);
        cluster.await_open_wave(&mut runner);
        (cluster, runner)
    }

    pub fn await_open_wave(&self, runner: &mut Running) {
        eventually("the runner to wait on an open wave", || {
            assert!(!runner.has_ended(), "{}", runner.stderr());
            let bumped = self.updates().len() == SMALL_UPDATES.len();
            (bumped && self.unfenced_nodes() == 1).then_some(())
        });
        // Once it has renewed its Lease again, it has nothing else left to write.
        let before = self.writes().len();
        eventually("the Lease to be renewed", || {
            self.writes()[before..]
                .iter()
                .any(|write| write["path"].to_string().contains("leases"))
                .then_some(())
        });
    }

    pub fn open_budget(&self) {
        let patch = json!({"spec": {"disruption": {"budgets": [{"nodes": "1"}]}}});
        self.by_hand("PATCH", "/apis/karpenter.sh/v1/nodepools/general", &patch.to_string());
    }

    /// Changes a value that the served playbook already has.
    pub fn set(&self, key: &str, value: &str) {
        self.edit_playbook(|text| {
            let (before, rest) = text.split_once(&format!("{key}: ")).unwrap();
            format!("{before}{key}: {value}{}", &rest[rest.find([',', '}', '\n']).unwrap()..])
        });
    }

    /// Adds `key: value` to the playbook's `cluster`.
    pub fn connect_with(&self, setting: &str) {
        self.edit_playbook(|text| text.replace("cluster: {", &format!("cluster: {{{setting}, ")));
    }

    pub fn status(&self) -> Value {
        self.ekslift(&["status", "-o", "json"]).exits(0).json()
    }

    /// As a colleague would, with a state folder of their own.
    pub fn spawn_elsewhere(&self, args: &[&str]) -> Running {
        Running::spawn(self.command(args).env("EKSLIFT_STATE_DIR", self.path("elsewhere")))
    }

    pub fn elsewhere(&self, args: &[&str]) -> Ran {
        self.spawn_elsewhere(args).finish()
    }

    pub fn state_dir(&self) -> PathBuf {
        self.path("state/demo.eu-west-1.111122223333")
    }

    /// What really changed, of one kind.
    pub fn history(&self, kind: &str) -> Vec<Value> {
        let log = fs::read_to_string(self.path("history.jsonl")).unwrap();
        let changes = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        changes.filter(|change| text(&change["change"]).ends_with(kind)).collect()
    }

    /// The updates of add-ons and the control plane that EKS has made, in order.
    pub fn updates(&self) -> Vec<String> {
        let name = |update: &Value| {
            format!("{} {}", update["addon"].as_str().unwrap_or("control-plane"), text(&update["to"]))
        };
        let updates = [self.history("addon-update"), self.history("control-plane-update")];
        let mut updates = updates.concat();
        updates.sort_by_key(time);
        updates.iter().map(name).collect()
    }

    pub fn karpenter_nodes(&self) -> Vec<Value> {
        self.list("/api/v1/nodes?labelSelector=karpenter.sh/nodepool")
    }

    pub fn unfenced_nodes(&self) -> usize {
        self.karpenter_nodes().iter().filter(|node| node["metadata"]["annotations"][FENCE] != "true").count()
    }

    #[track_caller]
    pub fn assert_nodes_on(&self, minor: &str) {
        let nodes = self.karpenter_nodes();
        assert!(!nodes.is_empty());
        for node in nodes {
            let version = text(&node["status"]["nodeInfo"]["kubeletVersion"]);
            assert!(version.starts_with(&format!("v{minor}.")), "a node is on {version}");
        }
    }

    #[track_caller]
    pub fn assert_nothing_left_behind(&self) {
        for node in self.list("/api/v1/nodes") {
            let marks = format!("{} {}", node["metadata"]["annotations"], node["spec"]);
            assert!(!marks.contains("ekslift.io/") && !marks.contains(FENCE), "{marks}");
        }
        let leases = self.list("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases");
        assert!(leases.iter().all(|lease| lease["metadata"]["name"] != "ekslift"));
        // The ConfigMap may stay, with nothing but a finished run.
        let config_maps = self.list("/api/v1/namespaces/kube-system/configmaps");
        for ours in config_maps.iter().filter(|it| it["metadata"]["name"] == "ekslift") {
            assert!(ours["data"]["run"].is_null() && ours["binaryData"]["finished.json.gz"].is_string());
        }
        assert_eq!(self.breaches(), "");
    }

    /// These updates were made once each, every Karpenter node is new, and no rule was broken.
    #[track_caller]
    pub fn assert_upgraded(&self, updates: &[&str]) {
        assert_eq!(self.updates(), updates);
        self.assert_nodes_on("1.35");
        self.assert_nothing_left_behind();
    }

    pub fn list(&self, path: &str) -> Vec<Value> {
        items(&self.by_hand("GET", path, "")["items"]).to_vec()
    }

    /// A request as kubectl's, which the rule watcher takes for someone else's.
    pub fn by_hand(&self, method: &str, path: &str, body: &str) -> Value {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("user-agent", "kubectl/test")
            .header("content-type", "application/merge-patch+json")
            .body(body.into())
            .unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let reply = runtime.block_on(async {
            let kubeconfig = Kubeconfig::read_from(self.path("kubeconfig")).unwrap();
            let options = KubeConfigOptions::default();
            let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await.unwrap();
            // A proxy in the developer's environment cannot reach this machine's loopback.
            config.proxy_url = None;
            kube::Client::try_from(config).unwrap().request_text(request).await.unwrap()
        });
        serde_json::from_str(&reply).unwrap()
    }
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}

#[track_caller]
pub fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is no list"))
}

pub fn time(record: &Value) -> jiff::Timestamp {
    text(&record["time"]).parse().unwrap()
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}
