//! What the cluster had just before a step, which is what that step is judged by. A stored format.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{BalancerArn, Baseline, Controller, GroupName, NodeName, ObjectRef, Revision, WorkloadRef};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    pub step: LedgerStep,
    pub taken_at: Timestamp,
    /// Whether any attempt at this upgrade has taken a step. If none has, there is nothing to compare with.
    pub has_steps: bool,
    /// Its step may have changed something. Until then the ledger can be taken again.
    pub has_begun: bool,
    pub is_proved: bool,
    /// In the journal, only the entries that differ from the ledger before. See [`Ledger::follow`].
    pub owners: BTreeMap<WorkloadRef, LedgerEntry>,
    pub targets: Vec<TargetEntry>,
    pub unready_nodes: BTreeSet<NodeName>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LedgerStep {
    Preflight,
    /// Of the add-on of this name, or of the control plane.
    Update(String),
    /// The rest after the updates, in which the gates go on watching every workload.
    Bake,
    Wave(usize),
    Roll(GroupName),
    Restart(WorkloadRef),
    /// One that is no longer followed: a rollback has begun, or the run's journal has no ledgers.
    Earlier,
}

impl fmt::Display for LedgerStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Preflight => write!(f, "preflight"),
            Self::Update(subject) => write!(f, "the update of {subject}"),
            Self::Bake => write!(f, "the bake"),
            Self::Wave(number) => write!(f, "wave {number}"),
            Self::Roll(group) => write!(f, "the roll of {group}"),
            Self::Restart(workload) => write!(f, "the restart of {}", workload.object),
            Self::Earlier => write!(f, "the last step"),
        }
    }
}

/// One owner of pods. A large cluster has thousands, so what is zero is not stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LedgerEntry {
    #[serde(skip_serializing_if = "is_default")]
    pub ready: u32,
    /// `None` where the owner could not be read, or does not say.
    #[serde(skip_serializing_if = "is_default")]
    pub wanted: Option<u32>,
    /// The owner itself was read, so if it is missing later it has been deleted.
    #[serde(skip_serializing_if = "is_default")]
    pub was_read: bool,
    /// How many of its Ready pods the step moves.
    #[serde(skip_serializing_if = "is_default")]
    pub moved: u32,
    /// The Ready pods that it had before an earlier step which was never proved, if it has fewer now.
    #[serde(skip_serializing_if = "is_default")]
    pub owed: u32,
    /// How many pods of its `revisions` were failing through no doing of the run's.
    #[serde(skip_serializing_if = "is_default")]
    pub failing: u32,
    /// How many of its pods had no node.
    #[serde(skip_serializing_if = "is_default")]
    pub unplaced: u32,
    /// Those that were well on an old node, or just before a step moved them, at this ledger or an earlier one.
    #[serde(skip_serializing_if = "is_default")]
    pub revisions: BTreeSet<Revision>,
    /// The others that were seen on old nodes between ledgers: true if a pod ended well there, and none failed.
    #[serde(skip_serializing_if = "is_default")]
    pub glimpsed: BTreeMap<Revision, bool>,
    /// The pools and groups on whose new nodes a revision of this Job has succeeded.
    #[serde(skip_serializing_if = "is_default")]
    pub succeeded_in: BTreeSet<(Option<String>, Revision)>,
    /// It had no Ready pod during an update, and has not been well since. So that update is not proved for it.
    #[serde(skip_serializing_if = "is_default")]
    pub has_missed_update: bool,
    /// It was well, but which revision it ran was not recorded.
    #[serde(skip_serializing_if = "is_default")]
    pub lacks_revisions: bool,
    /// The container images of the last pod template that was rolled out and had a Ready pod.
    #[serde(skip_serializing_if = "is_default")]
    pub images: Option<Revision>,
    /// This step has restarted it, which makes a new revision of the same thing.
    #[serde(skip_serializing_if = "is_default")]
    pub is_restarted: bool,
    /// On old nodes its pods have restarted often, or been killed for want of memory.
    #[serde(skip_serializing_if = "is_default")]
    pub is_unsteady: bool,
    /// How long its containers take to become Ready on an old node.
    #[serde(skip_serializing_if = "is_default")]
    pub seconds_to_start: u32,
    /// Set for an owner that is no Deployment, StatefulSet, DaemonSet or Job.
    #[serde(skip_serializing_if = "is_default")]
    pub controller: Option<Controller>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A target group that had healthy targets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TargetEntry {
    pub balancer: BalancerArn,
    pub group: String,
    /// The Service or Ingress that the balancer is for.
    pub entrance: ObjectRef,
    pub targets: Targets,
    /// It is from before an earlier step which was never proved, so only verification asks for it.
    pub is_owed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Targets {
    /// A Service can select only some of an owner's pods, so `healthy` may be well under `ready`.
    Pods { owner: WorkloadRef, ready: u32, healthy: u32 },
    /// `are_moved` if the step takes one of the healthy ones.
    Nodes { are_moved: bool },
}

impl Ledger {
    /// The ledger that `changes` makes of the one before.
    pub fn follow(earlier: Option<&Self>, changes: &Self) -> Self {
        let kept = earlier.into_iter().flat_map(|ledger| &ledger.owners);
        let mut owners: BTreeMap<_, _> = kept.map(|(id, entry)| (id.clone(), entry.at_rest())).collect();
        owners.extend(changes.owners.clone());
        Self { owners, ..changes.clone() }
    }

    /// For a run that a release without ledgers began. Its preflight counts are all that there is to go by.
    pub fn of_baseline(baseline: &Baseline) -> Self {
        let entry = |vitals: &super::Vitals| LedgerEntry {
            ready: vitals.ready,
            wanted: Some(vitals.desired),
            moved: vitals.ready,
            failing: vitals.desired.saturating_sub(vitals.ready),
            unplaced: vitals.desired.saturating_sub(vitals.ready),
            lacks_revisions: vitals.ready > 0,
            is_unsteady: vitals.restarting,
            ..LedgerEntry::default()
        };
        let mut owners: BTreeMap<_, _> =
            baseline.workloads.iter().map(|(id, vitals)| (id.clone(), entry(vitals))).collect();
        for (id, entry) in &mut owners {
            entry.was_read = id.kind != super::WorkloadKind::Other;
            entry.is_unsteady |= baseline.oom_killed.contains(id);
        }
        Self {
            step: LedgerStep::Earlier,
            has_begun: true,
            taken_at: baseline.taken_at.unwrap_or_default(),
            has_steps: true,
            is_proved: false,
            owners,
            targets: Vec::new(),
            unready_nodes: baseline.unready_nodes.clone(),
        }
    }

    /// Whether something with this creation time came after the ledger. Kubernetes keeps only whole seconds.
    pub fn precedes(&self, born: Option<Timestamp>) -> bool {
        born.is_some_and(|born| born.as_second() >= self.taken_at.as_second())
    }
}

impl LedgerEntry {
    /// As it stands in a step that does nothing to it.
    pub fn at_rest(&self) -> Self {
        Self { moved: 0, is_restarted: false, ..self.clone() }
    }
}
