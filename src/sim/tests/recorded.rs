//! The clusters on which the real controller was watched, and a trace of what nodes and NodeClaims go through.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::rig::{NEW, Rig, Stream};
use crate::objects::{items, keys, text};
use crate::scenario::{PdbSpec, Scenario, Spread, WorkloadSpec};
use crate::{AmiFailure, Change, Fault};

/// Five full nodes: `api`, one to a node behind `minAvailable: 2`, and `web` with no PDB.
pub fn usual() -> Scenario {
    let api = WorkloadSpec {
        spread: Spread::Nodes,
        pdb: Some(PdbSpec::min_available(2)),
        ..WorkloadSpec::new("api", 3)
    };
    cluster(5, vec![api, WorkloadSpec::new("web", 12)])
}

/// Nodes fit three pods, and boot in 8 s.
pub fn cluster(nodes: usize, workloads: Vec<WorkloadSpec>) -> Scenario {
    let mut scenario = Scenario { workloads, ..Scenario::default() };
    scenario.pools[0].nodes = nodes;
    scenario.timings.boot = Duration::from_secs(8);
    scenario
}

pub fn unconsolidated(mut scenario: Scenario) -> Scenario {
    scenario.pools[0].consolidate_after = None;
    scenario
}

pub fn failing(scenario: Scenario, failure: AmiFailure) -> Scenario {
    Scenario { faults: vec![Fault::NewImage { failure, after_nodes: 0 }], ..scenario }
}

/// Fences every node, upgrades the control plane, and waits for the drift.
pub async fn fenced_and_drifted(scenario: &Scenario) -> Rig {
    let rig = Rig::new(scenario);
    rig.fence(&rig.nodes());
    rig.bump().await;
    rig.until(3, || rig.nodes().iter().all(|node| node.drifted)).await;
    rig
}

impl Rig {
    pub fn launches(&self) -> usize {
        self.changes().iter().filter(|change| matches!(change, Change::Launched { .. })).count()
    }

    pub fn evictions(&self) -> usize {
        self.changes().iter().filter(|change| matches!(change, Change::Evicted { .. })).count()
    }

    pub fn kinds_of_breach(&self) -> Vec<String> {
        self.breaches().iter().filter_map(|breach| breach.split(':').next()).map(String::from).collect()
    }

    pub fn new_nodes(&self) -> usize {
        self.nodes_on(NEW).len()
    }
}

/// Every change of state of the nodes and NodeClaims from now on, in the order of their resource versions.
pub struct Trace {
    streams: [Stream; 2],
    states: BTreeMap<String, Vec<String>>,
    steps: Vec<(String, String)>,
}

impl Trace {
    pub fn start(rig: &Rig) -> Self {
        let streams = ["/api/v1/nodes", "/apis/karpenter.sh/v1/nodeclaims"]
            .map(|path| rig.watch(&format!("{path}?watch=true&timeoutSeconds=9999")));
        let mut trace = Self { streams, states: BTreeMap::new(), steps: Vec::new() };
        trace.steps_of(&[]);
        trace.steps.clear();
        trace
    }

    /// The steps of the objects with these names, each under the role that it is given.
    pub fn steps_of(&mut self, roles: &[(&str, &str)]) -> Vec<String> {
        let mut events: Vec<_> = self.streams.iter_mut().flat_map(Stream::events).collect();
        events.sort_by_key(|event| {
            text(&event["object"]["metadata"]["resourceVersion"]).parse::<u64>().unwrap()
        });
        for event in events {
            let name = text(&event["object"]["metadata"]["name"]);
            let now = if event["type"] == "DELETED" { vec!["gone".into()] } else { state(&event["object"]) };
            let before = self.states.insert(name.into(), now.clone()).unwrap_or_default();
            let gained = now.iter().filter(|fact| !before.contains(fact)).cloned();
            let key = |fact: &String| fact.split('=').next().map(String::from);
            let lost =
                before.iter().filter(|old| now != ["gone"] && !now.iter().any(|fact| key(fact) == key(old)));
            let step: Vec<_> = gained.chain(lost.filter_map(key).map(|fact| format!("-{fact}"))).collect();
            if !step.is_empty() {
                self.steps.push((name.into(), step.join(" ")));
            }
        }
        let role_of = |name: &str| roles.iter().find(|(_, named)| *named == name).map(|(role, _)| role);
        self.steps.iter().filter_map(|(name, step)| Some(format!("{}: {step}", role_of(name)?))).collect()
    }
}

fn state(object: &Value) -> Vec<String> {
    let followed: &[&str] = match text(&object["kind"]) {
        "Node" => &["Ready"],
        _ => &[
            "Launched",
            "Registered",
            "Initialized",
            "Drifted",
            "DisruptionReason",
            "Drained",
            "VolumesDetached",
            "InstanceTerminating",
        ],
    };
    let mut facts = vec!["new".to_owned()];
    for condition in items(&object["status"]["conditions"]) {
        let [kind, status, reason] = ["type", "status", "reason"].map(|key| text(&condition[key]));
        if followed.contains(&kind) && reason != "AwaitingReconciliation" {
            let plain = reason == kind || kind == "Ready";
            facts.push(if plain { format!("{kind}={status}") } else { format!("{kind}={status}/{reason}") });
        }
    }
    let taints = items(&object["spec"]["taints"]).iter().map(|taint| text(&taint["key"]));
    let taints = taints.filter(|key| [keys::DISRUPTED, keys::UNREGISTERED, keys::NOT_READY].contains(key));
    facts.extend(taints.filter_map(|key| key.rsplit('/').next()).map(String::from));
    facts.extend(object["metadata"].get("deletionTimestamp").map(|_| "deleting".into()));
    facts
}
