//! The cluster as it was before the run, for the report and for the gates that have a ratio. Steps are judged by ledgers.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::*;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub addons: BTreeMap<AddonName, Addon>,
    pub workloads: BTreeMap<WorkloadRef, Vitals>,
    pub unready_nodes: BTreeSet<NodeName>,
    pub pending_pods: usize,
    /// The workloads with a pod that was last killed for want of memory.
    #[serde(default)]
    pub oom_killed: BTreeSet<WorkloadRef>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub gates: BTreeMap<GateName, GateBaseline>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub taken_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Vitals {
    pub desired: u32,
    pub ready: u32,
    /// Some pod of it was crashing or had been restarted.
    pub restarting: bool,
}

impl Baseline {
    pub fn of(seen: &Observation) -> Seen<Self> {
        let pods = seen.pods()?;
        let restarting: BTreeSet<_> =
            pods.values().filter(|pod| pod.is_restarting()).filter_map(|pod| pod.workload.as_ref()).collect();
        let vitals = |workload: &Workload| Vitals {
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
