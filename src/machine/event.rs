//! What the journal holds. These types are a stored format: add to them, but never rename or reshape.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::Stop;
use crate::model::*;
use crate::plan::Plan;
use crate::playbook::Playbook;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub at: Timestamp,
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Event {
    RunStarted(Box<Opening>),
    /// The run continues from what the cluster holds. Whatever this folder knew of it is replaced.
    TakenOver(Box<Opening>),
    RunResumed {
        playbook: Box<Playbook>,
        limits: Limits,
        clear_halt: bool,
        by: String,
    },
    /// The wall clock moved on its own, so no timer can be trusted.
    ClockJumped {
        by: SignedDuration,
    },
    TimerStarted {
        timer: Timer,
    },
    TimerStopped {
        timer: Timer,
    },

    PhaseStarted {
        phase: Phase,
    },
    /// The checkpoint.
    PhaseCompleted {
        phase: Phase,
        skipped: bool,
        evidence: Vec<Evidence>,
    },
    Planned {
        plan: Plan,
    },
    Recorded {
        recorded: Box<Recorded>,
    },
    Approved {
        approval: Approval,
        by: String,
    },
    /// The checks that guard the present phase have passed again.
    Checked {
        findings: Vec<Finding>,
    },
    Verified {
        findings: Vec<Finding>,
        /// What an upgrade has left, for another cluster to follow.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        inventory: Option<Box<Inventory>>,
    },
    /// Just before an update, a roll, a restart or the bake. A wave's is part of its release.
    LedgerTaken {
        ledger: Box<Ledger>,
    },
    /// These entries replace the ledger's own.
    LedgerAmended {
        owners: BTreeMap<WorkloadRef, LedgerEntry>,
    },
    RestartProved,
    /// Trouble that is its owners' own, and holds nothing up.
    Excused {
        blockers: Vec<Blocker>,
    },
    /// The workloads that have come to have no Ready pod, and those that have one again. For the report alone.
    Outages {
        began: BTreeMap<WorkloadRef, Timestamp>,
        ended: Vec<WorkloadRef>,
    },
    /// The gates' samples since the last such event.
    Sampled {
        series: Vec<Series>,
    },

    /// `earlier` lists the updates to the same version that exist already, so that none is taken for this one.
    UpdateIntended {
        change: EksChange,
        token: RequestToken,
        earlier: Vec<UpdateId>,
    },
    UpdateDelayed {
        blocker: Blocker,
    },
    UpdateAccepted {
        change: EksChange,
        id: UpdateId,
        adopted: bool,
    },
    /// A group's roll has fewer nodes to go.
    UpdateAdvanced {
        nodes_left: usize,
    },
    /// The rollout that an add-on's update or a restart began has fewer pods to go.
    RolloutAdvanced {
        pods_left: usize,
    },
    UpdateSucceeded {
        change: EksChange,
    },
    /// Refused, or ended in failure. With `stop`, that halts the run.
    UpdateFailed {
        change: EksChange,
        stop: Option<Stop>,
    },
    /// Never sent, and no longer wanted.
    UpdateDropped,
    UpdateSettled {
        change: EksChange,
    },

    EditIntended {
        edit: Edit,
    },
    EditFailed {
        blocker: Blocker,
        lasting: bool,
    },
    EditEnded {
        made: bool,
    },

    Handoff(super::HandoffEvent),
    BakeStarted,
    BakeEnded,

    FenceRaised,
    FenceLifted,
    /// Every class is pinned to its old images, so a pause needs no fence.
    ImagesHeld,
    WindowOpened,
    /// `@latest` has moved on from the saved plan's release, so the class is to be pinned to that.
    ReleaseKept {
        class: ClassName,
        release: String,
    },
    ImagesResolved {
        images: BTreeMap<ClassName, BTreeSet<AmiId>>,
    },
    WaveReleased {
        wave: Wave,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        ledger: Option<Box<Ledger>>,
    },
    /// `work_left` only ever falls within a wave; see [`Wave::work_left`].
    WaveAdvanced {
        nodes_left: usize,
        work_left: usize,
    },
    SteeringLifted {
        pool: PoolName,
    },
    NodesDeferred {
        nodes: BTreeMap<ClaimName, NodeName>,
        blockers: Vec<Blocker>,
    },
    SoakStarted,
    SoakBroken {
        blockers: Vec<Blocker>,
    },
    WaveEnded {
        number: usize,
        result: WaveResult,
        /// The classes whose new nodes ran a canary's pods. Where it is empty, that is the canary's own class.
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        proved: BTreeSet<ClassName>,
    },

    /// For the report alone. The first names every node.
    NodesChanged(Turnover),

    RollbackStarted {
        request: RollbackRequest,
        by: String,
    },
    NewNodesCordoned,
    GroupRefused {
        name: GroupName,
        blocker: Blocker,
    },
    DeletionAnswered {
        consent: bool,
        by: String,
    },

    Stopping {
        stop: Stop,
    },
    /// `unconfirmed` says why the fence could not be checked or put back.
    Stopped {
        in_flight: Vec<Blocker>,
        unconfirmed: Option<Blocker>,
        evidence: Vec<Evidence>,
    },
    Closing {
        outcome: Outcome,
        by: Option<String>,
    },
    Closed {
        evidence: Vec<Evidence>,
        /// The nodes that the playbook left out, and that keep their fence.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        still_fenced: Vec<NodeName>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Opening {
    pub summary: Summary,
    pub playbook: Playbook,
    pub holder: HolderId,
    pub limits: Limits,
    pub by: String,
    /// The Terraform files that earlier hops have edited.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub edited: BTreeSet<std::path::PathBuf>,
}

/// Enough of a run to halt, abort, roll back or continue it without its journal. The cluster keeps a copy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub id: RunId,
    pub identity: Identity,
    pub from: Minor,
    pub to: Minor,
    pub started_at: Timestamp,
    pub recorded: Recorded,
    /// Under way, or next. `None` when all are done.
    pub phase: Option<Phase>,
    #[serde(default)]
    pub begun: BTreeSet<Phase>,
    pub update: Option<UpdateIntent>,
    pub unsettled: Option<Unsettled>,
    pub fenced_since: Option<Timestamp>,
    pub rollback: Option<RollbackRequest>,
    pub outcome: Option<Outcome>,
    pub stop: Option<Stop>,
    /// Set if this run is one hop of several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub journey: Option<Journey>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<RunId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<Box<Summary>>,
}

impl Summary {
    /// Without what only the report needs, and without the owners that have no Ready pod to guard.
    pub fn abridged(&self) -> Self {
        let mut summary = self.clone();
        summary.previous = self.previous.as_ref().map(|hop| hop.abridged().into());
        if let Some(baseline) = &mut summary.recorded.baseline {
            baseline.workloads.clear();
        }
        if let Some(ledger) = &mut summary.recorded.ledger {
            std::sync::Arc::make_mut(ledger).owners.retain(|_, entry| entry.ready.max(entry.owed) > 0);
        }
        summary
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UpdateIntent {
    pub change: EksChange,
    pub at: Timestamp,
    pub progress: UpdateProgress,
}

impl UpdateIntent {
    pub fn is_accepted(&self) -> bool {
        matches!(self.progress, UpdateProgress::Accepted(_))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum UpdateProgress {
    /// It may or may not have reached EKS.
    Intended {
        token: RequestToken,
        earlier: Vec<UpdateId>,
        delay: Option<Blocker>,
    },
    Accepted(UpdateId),
}

/// An update that has ended, and whose effects have yet to be seen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unsettled {
    pub change: EksChange,
    pub succeeded: bool,
}

/// Where one invocation was told to pause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub until: Option<Phase>,
    pub not_after: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Approval {
    Phase(Phase),
    /// Going on after this class's canary.
    Canary(ClassName),
    Fargate,
    /// Applying the saved Terraform plan for this object.
    Plan(String),
}

impl Approval {
    pub fn needed(&self) -> String {
        match self {
            Self::Phase(_) => "this phase needs approval".into(),
            other => format!("{other} needs approval"),
        }
    }
}

impl std::fmt::Display for Approval {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Phase(phase) => write!(f, "{phase}"),
            Self::Canary(class) => write!(f, "going on after the canary of {class}"),
            Self::Plan(subject) => write!(f, "Terraform's plan for {subject}"),
            Self::Fargate => write!(f, "restarting the workloads on Fargate"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub name: String,
    pub digest: Digest,
    pub bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wave {
    pub number: usize,
    pub pool: PoolName,
    /// The pool's outdated nodes when its first wave was chosen.
    pub pool_size: usize,
    pub canary: Option<ClassName>,
    /// By claim, since EC2 reuses addresses and with them node names.
    pub nodes: BTreeMap<ClaimName, NodeName>,
    /// Those with Ready pods on its nodes.
    pub workloads: BTreeSet<WorkloadRef>,
    pub released_at: Timestamp,
    /// How many turns the pool's budget makes of it.
    pub rounds: u32,
    /// Pods still to move, plus the stages that each node has yet to pass. A fall is progress.
    pub work_left: usize,
}

impl Wave {
    /// For picking its nodes out of a whole fleet.
    pub fn claims(&self) -> QuickSet<&ClaimName> {
        self.nodes.keys().collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RollbackRequest {
    pub scope: Scope,
    /// Started by `on_failure`.
    pub automatic: bool,
    /// Whether unready pods may be deleted. `None` until the operator has been asked.
    pub delete_unready: Option<bool>,
}

impl RollbackRequest {
    pub fn automatic() -> Self {
        Self { scope: Scope::Addons, automatic: true, delete_unready: None }
    }
}

/// A person's request to halt, on its way to the runner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HaltRequest {
    pub run: RunId,
    pub by: String,
    pub reason: String,
}

spelled! {
    #[derive(PartialOrd, Ord)]
    pub enum Timer {
        /// The cluster cannot be read.
        Read = "read",
        /// EKS is working on an update, or will not start it yet.
        Update = "update",
        /// The present wait has seen no progress.
        Stall = "stall",
        Settle = "settle",
        Steer = "steer",
        Soak = "soak",
        /// A gate that is in doubt holds the next step.
        Gates = "gates",
        /// A pool's budget is closed until a known time.
        Window = "window",
    }

    pub enum WaveResult {
        Passed = "passed",
        /// A canary after which no new node runs any workload, which says nothing of the new image.
        NothingLaunched = "nothing-launched",
        NothingMoved = "nothing-moved",
    }

    pub enum Outcome {
        Done = "done",
        RolledBack = "rolled-back",
        Aborted = "aborted",
    }
}
