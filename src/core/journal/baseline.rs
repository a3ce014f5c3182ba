//! The baseline, used by the report and by gates with a ratio limit. Steps are judged by ledgers instead.

use std::collections::{BTreeMap, BTreeSet};

use ekslift_model::aws::Addon;
use ekslift_model::k8s::{Workload, WorkloadRef};
use ekslift_model::upgrade::GateBaseline;
use ekslift_model::{AddonName, GateName, NodeName, Observation, ReadResult};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The health of the cluster before the run: its add-ons, workloads, nodes and gate values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub addons: BTreeMap<AddonName, Addon>,
    pub workloads: BTreeMap<WorkloadRef, WorkloadBaseline>,
    pub unready_nodes: BTreeSet<NodeName>,
    pub pending_pods: usize,
    /// The workloads with a container whose last termination was an OOM kill.
    #[serde(default)]
    pub oom_killed: BTreeSet<WorkloadRef>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub gates: BTreeMap<GateName, GateBaseline>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub taken_at: Option<Timestamp>,
}

/// One workload's replica counts and restart state in the baseline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WorkloadBaseline {
    pub desired: u32,
    pub ready: u32,
    /// Some pod of the workload was crash-looping or had restarted repeatedly.
    pub restarting: bool,
}

impl Baseline {
    pub fn of(seen: &Observation) -> ReadResult<Self> {
        let pods = seen.pods()?;
        let restarting: BTreeSet<_> =
            pods.values().filter(|pod| pod.is_restarting()).filter_map(|pod| pod.workload.as_ref()).collect();
        let vitals = |workload: &Workload| WorkloadBaseline {
            desired: workload.desired,
            ready: workload.ready,
            restarting: restarting.contains(&workload.id),
        };
        Ok(Self {
            addons: seen.addons()?.clone(),
            workloads: seen
                .workloads()?
                .values()
                .map(|workload| (workload.id.clone(), vitals(workload)))
                .collect(),
            unready_nodes: seen
                .nodes()?
                .values()
                .filter(|node| !node.ready)
                .map(|node| node.name.clone())
                .collect(),
            pending_pods: pods.values().filter(|pod| pod.is_stuck_pending()).count(),
            oom_killed: pods
                .values()
                .filter(|pod| pod.oom_killed_at.is_some())
                .filter_map(|pod| pod.workload.clone())
                .collect(),
            gates: BTreeMap::new(),
            taken_at: None,
        })
    }
}
