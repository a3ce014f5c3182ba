//! The state of one run. `fold` is the only code that changes it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::*;
use crate::plan::Plan;
use crate::playbook::{OnFailure, Playbook};

#[derive(Clone, Debug)]
pub struct Run {
    pub id: RunId,
    pub identity: Identity,
    pub holder: HolderId,
    pub playbook: Playbook,
    pub started_at: Timestamp,
    pub limits: Limits,
    pub recorded: Recorded,
    /// The run of the same journey that it took the cluster from.
    pub follows: Option<RunId>,
    /// The hop before, for as long as this one has changed nothing, and so can still go back.
    pub previous: Option<Box<Summary>>,
    /// With only its own hop's steps.
    pub plan: Option<Plan>,
    /// What the plan gave the hops after it.
    pub later_seconds: u64,
    /// The phases whose part of the playbook has been edited since the plan was made.
    pub outdated: BTreeSet<Phase>,
    pub verification: Option<Vec<Finding>>,
    pub evidence: Vec<Evidence>,
    pub gates: Vec<Trend>,
    /// The gates that failed while the control plane moved. The halt for that is still owed.
    pub failed_in_bump: BTreeSet<GateName>,
    pub roster: Roster,
    /// The objects whose trouble has been told as their owners' own.
    pub excused: BTreeSet<String>,
    /// The workloads that had no Ready pod at the last look.
    pub down: BTreeSet<WorkloadRef>,
    pub still_fenced: Vec<NodeName>,
    pub closed_at: Option<Timestamp>,

    pub course: Course,
    /// Set from the moment that the run begins to close.
    pub outcome: Option<Outcome>,
    pub rollback: Option<RollbackRequest>,
    /// The update that was open when the rollback began.
    pub left_by_upgrade: Option<EksChange>,
    pub phase: Option<Phase>,
    pub stopwatch: stopwatch::Stopwatch,
    pub done: BTreeSet<Phase>,
    pub approved: BTreeSet<Approval>,
    /// The last phase whose checks passed again.
    pub checked: Option<Phase>,
    /// When it last made progress, or was resumed.
    pub moved_at: Timestamp,
    /// The phases that have begun their work, in any attempt.
    pub begun: BTreeSet<Phase>,
    pub timers: BTreeMap<Timer, Timestamp>,
    /// How long the wave's timers ran in earlier openings of its pool's budget.
    pub carried: BTreeMap<Timer, Duration>,

    /// It has written, or meant to write, to AWS or the cluster.
    pub touched: bool,
    /// The same, for the present phase.
    pub phase_worked: bool,
    /// A write has gone through, so the cluster must have had the Lease and the ConfigMap.
    pub has_written: bool,
    pub update: Option<UpdateIntent>,
    /// The fewest nodes that the open update has had left.
    pub update_nodes_left: Option<usize>,
    /// The fewest pods that the rollout under way has had left.
    pub rollout_pods_left: Option<usize>,
    pub unsettled: Option<Unsettled>,
    pub edit: Option<EditIntent>,
    pub handoff: Option<Handoff>,
    pub code: Code,
    /// The stamp of each restart made. An owner may take it off the workload again.
    pub restarted: BTreeMap<WorkloadRef, String>,

    pub fenced_since: Option<Timestamp>,
    pub may_have_marks: bool,
    pub images_held: bool,
    pub rotation: Rotation,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Course {
    Going,
    /// Putting the fence back.
    Stopping(Stop),
    Stopped(Stop),
    Closed,
}

#[derive(Clone, Debug)]
pub struct EditIntent {
    pub edit: Edit,
    pub at: Timestamp,
    pub failure: Option<Blocker>,
    /// Retrying will not help.
    pub lasting: bool,
}

/// The replacement of nodes, in either direction.
#[derive(Clone, Debug, Default)]
pub struct Rotation {
    /// What this rotation has set each class to. One that needs the same again was put back by someone.
    pub selected: BTreeMap<ClassName, ImageSelector>,
    pub images: Option<BTreeMap<ClassName, BTreeSet<AmiId>>>,
    pub proven: BTreeSet<ClassName>,
    /// The classes whose canary's pods moved to another class's nodes, and passed there.
    pub stood_in_for: BTreeSet<ClassName>,
    pub pools: BTreeMap<PoolName, PoolProgress>,
    pub waves_released: usize,
    pub wave: Option<Wave>,
    /// False once a stop has fenced the wave again. Only what had already started is then followed.
    pub wave_open: bool,
    /// For each time that this step's soak was broken, the workloads and nodes that did it.
    pub soak_breaks: Vec<BTreeSet<String>>,
    pub steering: bool,
    /// How many times each node has stalled and been put last.
    pub deferred: BTreeMap<ClaimName, usize>,
    pub cordoning: bool,
    /// The groups that EKS would not take back.
    pub refused_groups: BTreeSet<GroupName>,
    pub pace: forecast::PaceSeen,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PoolProgress {
    pub size: usize,
    pub waves_passed: usize,
    pub had_canary: bool,
    pub unsteered: bool,
}

impl Run {
    pub fn rollback_scope(&self) -> Option<Scope> {
        self.rollback.map(|request| request.scope)
    }

    pub fn phases(&self) -> &'static [Phase] {
        self.rollback_scope().map_or(Phase::UPGRADE, Scope::phases)
    }

    /// The phase under way, or the one that comes next.
    pub fn next_phase(&self) -> Option<Phase> {
        self.phases().iter().copied().find(|phase| !self.done.contains(phase))
    }

    pub fn stop(&self) -> Option<&Stop> {
        match &self.course {
            Course::Stopping(stop) | Course::Stopped(stop) => Some(stop),
            Course::Going | Course::Closed => None,
        }
    }

    pub fn is_closed(&self) -> bool {
        self.course == Course::Closed
    }

    /// Since when the nodes should be fenced. While the images are held, a pause needs no fence.
    pub fn fence_wanted(&self) -> Option<Timestamp> {
        self.fenced_since
            .filter(|_| !(self.images_held && self.stop().is_some_and(|stop| !stop.reason.is_halt())))
    }

    pub fn is_from_upgrade(&self, intent: &UpdateIntent) -> bool {
        self.left_by_upgrade.as_ref() == Some(&intent.change)
    }

    /// EKS is moving the control plane, or Terraform is about to have it do so.
    pub fn is_bumping(&self) -> bool {
        let is_bump = |change: &EksChange| matches!(change, EksChange::ControlPlane { .. });
        let is_accepted = |it: &UpdateIntent| it.is_accepted() && is_bump(&it.change);
        let is_applied = |it: &Handoff| matches!((&it.stage, &it.change), (Stage::Applying, OwnedChange::Eks(change)) if is_bump(change));
        self.update.as_ref().is_some_and(is_accepted) || self.handoff.as_ref().is_some_and(is_applied)
    }

    /// Whether the last verification found something that stands against success.
    pub fn has_failed_verification(&self) -> bool {
        self.verification.iter().flatten().any(Finding::holds_run)
    }

    pub fn halted_by_person(&self) -> bool {
        self.stop().is_some_and(|stop| stop.reason == Reason::Requested)
    }

    /// A failure has halted the upgrade, and the playbook asks for a rollback.
    pub fn owes_rollback(&self) -> bool {
        self.playbook.on_failure == OnFailure::Rollback
            && self.rollback.is_none()
            && self.previous.is_none()
            && self.stop().is_some_and(|stop| matches!(stop.reason, Reason::Failed | Reason::BadImage))
    }

    /// Why the open write has not gone through.
    pub fn write_trouble(&self) -> Option<&Blocker> {
        let delay = match &self.update {
            Some(UpdateIntent { progress: UpdateProgress::Intended { delay, .. }, .. }) => delay.as_ref(),
            _ => None,
        };
        self.edit.as_ref().and_then(|intent| intent.failure.as_ref()).or(delay)
    }

    pub fn is_upgrade_of(&self, cluster: &Identity, to: Minor) -> bool {
        self.playbook.to == to && self.identity.difference(cluster).is_none()
    }

    /// What a new attempt at the same upgrade inherits: the way back, and the selectors that a rollback replaced.
    pub fn bequest(&self) -> Recorded {
        Recorded {
            baseline: None,
            addon_targets: BTreeMap::new(),
            upgraded_at: None,
            bake: None,
            held_classes: BTreeSet::new(),
            ..self.recorded.without_saved_plan()
        }
    }

    /// A bare `rollback` continues the one under way, unless that was of the images alone.
    pub fn scope_for(&self, asked: Option<Scope>) -> Scope {
        let under_way = self.rollback_scope().filter(|scope| !self.is_closed() && *scope != Scope::Images);
        asked.or(under_way).unwrap_or(Scope::Addons)
    }

    pub fn summary(&self) -> Summary {
        Summary {
            id: self.id.clone(),
            identity: self.identity.clone(),
            from: self.playbook.from,
            to: self.playbook.to,
            started_at: self.started_at,
            recorded: self.recorded.clone(),
            phase: self.next_phase(),
            begun: self.begun.clone(),
            update: self.update.clone(),
            unsettled: self.unsettled.clone(),
            fenced_since: self.fenced_since,
            rollback: self.rollback,
            outcome: self.outcome,
            stop: self.stop().cloned(),
            journey: self.playbook.journey,
            follows: self.follows.clone(),
            previous: self.previous.clone(),
        }
    }
}
