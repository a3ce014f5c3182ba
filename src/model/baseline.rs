//! The cluster as it was before the run: what gates compare with, and what a rollback returns to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::*;

/// What a run has learned that the live cluster cannot tell it again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recorded {
    pub baseline: Option<Baseline>,
    pub old_images: BTreeMap<ClassName, OldImages>,
    /// The add-on versions before the first attempt at this upgrade.
    #[serde(default)]
    pub addon_origins: BTreeMap<AddonName, AddonVersion>,
    /// Fixed when the plan is made, so that a new default cannot slip in after approval.
    pub addon_targets: BTreeMap<AddonName, AddonVersion>,
    /// The add-on versions that went through the bump, and so work on both minors.
    pub addon_bridges: BTreeMap<AddonName, AddonVersion>,
    /// What each managed group booted from before the bump.
    pub group_images: BTreeMap<GroupName, GroupImage>,
    /// When the upgrade of the control plane began, if it stands upgraded.
    pub upgraded_at: Option<Timestamp>,
    #[serde(default)]
    pub terraform_owns: bool,
    /// What the `api` driver has changed, and the code that owns the cluster does not know.
    #[serde(default)]
    pub unwritten: Vec<Setting>,
    #[serde(default)]
    pub bake: Option<Bake>,
    /// The cluster as preflight found it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inventory: Option<Arc<Inventory>>,
    /// From `run --plan`. It decides every version and image, whatever the playbook is reread to say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saved_plan: Option<Arc<SavedPlan>>,
    /// The classes that are pinned to that plan's release, because `@latest` has moved on.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub kept_releases: BTreeSet<ClassName>,
}

impl Recorded {
    pub fn without_saved_plan(&self) -> Self {
        Self { saved_plan: None, kept_releases: BTreeSet::new(), ..self.clone() }
    }

    /// All that the next hop starts from. It has a baseline and a way back of its own.
    pub fn for_next_hop(&self) -> Self {
        Self {
            terraform_owns: self.terraform_owns,
            unwritten: self.unwritten.clone(),
            saved_plan: self.saved_plan.clone(),
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bake {
    pub since: Timestamp,
    pub is_over: bool,
}

/// EKS counts from the end of the upgrade, which it does not report. Counting from the start is safe.
pub const ROLLBACK_WINDOW: SignedDuration = SignedDuration::from_hours(7 * 24);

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
                .iter()
                .map(|(id, workload)| (id.clone(), vitals(workload)))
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

    /// The Ready pods that make a workload as healthy as it was. What was short before stays excused,
    /// and a scale-up in progress is no loss.
    pub fn ready_needed(&self, workload: &Workload) -> u32 {
        let Some(before) = self.workloads.get(&workload.id) else { return workload.desired };
        let excused = workload.desired.saturating_sub(before.desired.saturating_sub(before.ready));
        match workload.id.kind {
            WorkloadKind::DaemonSet if before.ready > 0 => excused,
            _ => excused.min(before.ready),
        }
    }

    pub fn was_whole(&self, workload: &WorkloadRef) -> bool {
        self.workloads.get(workload).is_none_or(|before| before.ready >= before.desired)
    }
}
