//! A run's writes to EKS and Kubernetes, from their intent until their effect has been checked.

use std::collections::BTreeMap;

use ekslift_model::k8s::WorkloadRef;
use ekslift_model::upgrade::{Blocker, Edit, EksChange, Phase};
use ekslift_model::{RequestToken, UpdateId};
use jiff::Timestamp;

use super::fold::IllegalEvent;
use crate::journal::{Summary, Unsettled, UpdateIntent, UpdateProgress};

/// The EKS update and the Kubernetes edit that are open, and how much the run has written so far.
#[derive(Clone, Debug)]
pub struct Writes {
    footprint: Footprint,
    has_changed: bool,
    is_shared: bool,
    update: Option<UpdateIntent>,
    /// The update that was open when the rollback began.
    left_by_upgrade: Option<EksChange>,
    update_nodes_left: Option<usize>,
    rollout_pods_left: Option<usize>,
    unsettled: Option<Unsettled>,
    edit: Option<EditIntent>,
    restarted: BTreeMap<WorkloadRef, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Footprint {
    Nothing,
    /// A write has been intended, and may have been made.
    Intended,
    /// A write has gone through since the run opened.
    Written,
}

/// A write to Kubernetes that has been journaled, and has not ended yet.
#[derive(Clone, Debug)]
pub struct EditIntent {
    pub edit: Edit,
    pub at: Timestamp,
    pub failure: Option<Blocker>,
    /// Retrying will not help.
    pub lasting: bool,
}

impl Writes {
    /// Whether the run has written, or intended to write, to AWS or the cluster.
    pub fn has_touched(&self) -> bool {
        self.footprint >= Footprint::Intended
    }

    /// Whether a write has gone through, so that the cluster must have had the Lease and the ConfigMap.
    pub fn has_written(&self) -> bool {
        self.footprint == Footprint::Written
    }

    /// Whether the run has changed, or may have changed, anything but the marks on nodes.
    pub fn has_changed(&self) -> bool {
        self.has_changed || self.update.is_some()
    }

    /// Whether the cluster was given the run before the run wrote anything.
    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    pub fn update(&self) -> Option<&UpdateIntent> {
        self.update.as_ref()
    }

    pub fn is_from_upgrade(&self, intent: &UpdateIntent) -> bool {
        self.left_by_upgrade.as_ref() == Some(&intent.change)
    }

    /// The fewest nodes that the open update has had left.
    pub fn update_nodes_left(&self) -> Option<usize> {
        self.update_nodes_left
    }

    /// The fewest pods that the rollout under way has had left.
    pub fn rollout_pods_left(&self) -> Option<usize> {
        self.rollout_pods_left
    }

    pub fn unsettled(&self) -> Option<&Unsettled> {
        self.unsettled.as_ref()
    }

    pub fn edit(&self) -> Option<&EditIntent> {
        self.edit.as_ref()
    }

    /// The `restartedAt` stamp of each restart made. It is kept here because a workload's owner may remove it.
    pub fn restarted(&self) -> &BTreeMap<WorkloadRef, String> {
        &self.restarted
    }

    /// Why the open write has not gone through.
    pub fn blocker(&self) -> Option<&Blocker> {
        let delay = match &self.update {
            Some(UpdateIntent { progress: UpdateProgress::Intended { delay, .. }, .. }) => delay.as_ref(),
            _ => None,
        };
        self.edit.as_ref().and_then(|intent| intent.failure.as_ref()).or(delay)
    }

    pub(super) fn of(summary: &Summary, is_under_way: bool) -> Self {
        let has_touched = is_under_way && summary.previous.is_none() && !summary.is_untouched;
        Self {
            has_changed: has_touched && !summary.is_unchanged,
            is_shared: summary.is_untouched,
            footprint: if has_touched { Footprint::Intended } else { Footprint::Nothing },
            update: summary.update.clone(),
            left_by_upgrade: summary.update.as_ref().map(|intent| intent.change.clone()),
            update_nodes_left: None,
            rollout_pods_left: None,
            unsettled: summary.unsettled.clone(),
            edit: None,
            restarted: BTreeMap::new(),
        }
    }

    pub(super) fn touch(&mut self) {
        self.footprint = self.footprint.max(Footprint::Intended);
    }

    pub(super) fn change(&mut self) {
        self.has_changed = true;
    }

    pub(super) fn share(&mut self) {
        self.is_shared = true;
    }

    pub(super) fn confirm_write(&mut self) {
        self.footprint = Footprint::Written;
    }

    /// A closed run has given up the Lease and the ConfigMap, so a later rollback must not expect to find them.
    pub(super) fn close(&mut self) {
        self.footprint = self.footprint.min(Footprint::Intended);
    }

    pub(super) fn intend_update(
        &mut self,
        change: &EksChange,
        token: RequestToken,
        earlier: &[UpdateId],
        at: Timestamp,
    ) {
        let progress = UpdateProgress::Intended { token, earlier: earlier.into(), delay: None };
        self.update = Some(UpdateIntent { change: change.clone(), at, progress });
    }

    pub(super) fn delay_update(&mut self, blocker: &Blocker) -> Result<(), IllegalEvent> {
        let Some(UpdateIntent { progress: UpdateProgress::Intended { delay, .. }, .. }) = &mut self.update
        else {
            return Err(IllegalEvent("a delay with no update intended"));
        };
        *delay = Some(blocker.clone());
        Ok(())
    }

    /// Returns when the update began: the time of its intent, if it had one.
    pub(super) fn accept_update(&mut self, change: &EksChange, id: &UpdateId, at: Timestamp) -> Timestamp {
        let at = self.update.as_ref().map_or(at, |intent| intent.at);
        let progress = UpdateProgress::Accepted(id.clone());
        self.update = Some(UpdateIntent { change: change.clone(), at, progress });
        at
    }

    pub(super) fn advance_update(&mut self, nodes_left: usize) {
        self.update_nodes_left = Some(nodes_left);
    }

    pub(super) fn advance_rollout(&mut self, pods_left: usize) {
        self.rollout_pods_left = Some(pods_left);
    }

    pub(super) fn end_update(&mut self, change: &EksChange, succeeded: bool) -> Result<(), IllegalEvent> {
        self.update.take().ok_or(IllegalEvent("the end of an update that was not intended"))?;
        (self.update_nodes_left, self.rollout_pods_left) = (None, None);
        self.unsettled = Some(Unsettled { change: change.clone(), succeeded });
        Ok(())
    }

    pub(super) fn settle_update(&mut self) {
        (self.unsettled, self.rollout_pods_left) = (None, None);
    }

    /// Forgets an update that EKS did not take.
    pub(super) fn cancel_update(&mut self) {
        self.update = None;
    }

    /// Forgets an update that never reached EKS, and is no longer wanted.
    pub(super) fn drop_update(&mut self) {
        (self.update, self.left_by_upgrade) = (None, None);
    }

    pub(super) fn intend_edit(&mut self, edit: &Edit, at: Timestamp) {
        self.edit = Some(EditIntent { edit: edit.clone(), at, failure: None, lasting: false });
        self.touch();
    }

    pub(super) fn fail_edit(&mut self, blocker: &Blocker, lasting: bool) -> Result<(), IllegalEvent> {
        let intent =
            self.edit.as_mut().ok_or(IllegalEvent("the failure of an edit that was not intended"))?;
        (intent.failure, intent.lasting) = (Some(blocker.clone()), lasting);
        Ok(())
    }

    /// Returns the edit if it was made.
    pub(super) fn end_edit(&mut self, made: bool) -> Result<Option<Edit>, IllegalEvent> {
        let intent = self.edit.take().ok_or(IllegalEvent("the end of an edit that was not intended"))?;
        if !made {
            return Ok(None);
        }
        self.confirm_write();
        if let Edit::Restart { workloads, stamp } = &intent.edit {
            self.rollout_pods_left = None;
            self.restarted.extend(workloads.iter().map(|workload| (workload.clone(), stamp.clone())));
        }
        Ok(Some(intent.edit))
    }

    /// Forgets the open edit. Edits are worked out afresh from the cluster, so it comes back if it is still needed.
    pub(super) fn forget_edit(&mut self) {
        self.edit = None;
    }

    /// An update that the upgrade left running outlasts the phase that only pins the old AMIs.
    pub(super) fn complete_phase(&mut self, phase: Phase) {
        (self.unsettled, self.edit) = (None, None);
        if phase != Phase::RollbackImages {
            self.update = None;
        }
    }

    pub(super) fn begin_rollback(&mut self) {
        self.left_by_upgrade = self.update.as_ref().map(|intent| intent.change.clone());
        self.edit = None;
    }
}
