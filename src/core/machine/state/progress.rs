//! How far a run has got through its phases, and what the operator has approved.

use std::collections::BTreeSet;

use ekslift_model::upgrade::Phase;

use super::fold::IllegalEvent;
use crate::journal::{Approval, Summary};

/// The phases that are done, the one under way, and the approvals that let them begin.
#[derive(Clone, Debug)]
pub struct Progress {
    current: Option<Current>,
    done: BTreeSet<Phase>,
    begun: BTreeSet<Phase>,
    /// The last phase whose checks passed again.
    checked: Option<Phase>,
    approved: BTreeSet<Approval>,
}

#[derive(Clone, Copy, Debug)]
struct Current {
    phase: Phase,
    has_worked: bool,
}

impl Progress {
    /// The phase under way. `None` between phases.
    pub fn phase(&self) -> Option<Phase> {
        self.current.map(|current| current.phase)
    }

    /// Whether the phase under way has done anything. One that ends without is reported as skipped.
    pub fn has_worked(&self) -> bool {
        self.current.is_some_and(|current| current.has_worked)
    }

    pub fn is_done(&self, phase: Phase) -> bool {
        self.done.contains(&phase)
    }

    /// The phases that have begun their work, in any attempt.
    pub fn begun(&self) -> &BTreeSet<Phase> {
        &self.begun
    }

    /// Whether the checks that guard this phase have just passed again.
    pub fn is_checked(&self, phase: Phase) -> bool {
        self.checked == Some(phase)
    }

    pub fn is_approved(&self, approval: &Approval) -> bool {
        self.approved.contains(approval)
    }

    /// The approvals that another holder inherits. It runs its own canary, and makes its own Terraform plans.
    pub(super) fn lasting_approvals(&self) -> BTreeSet<Approval> {
        let mut resumed = self.clone();
        resumed.resume();
        resumed.approved.into_iter().filter(|it| matches!(it, Approval::Phase(_))).collect()
    }

    /// After a take-over the phase under way begins again, and finds what is left to do.
    pub(super) fn of(summary: &Summary, is_under_way: bool) -> Self {
        let phases = summary.rollback.map_or(Phase::UPGRADE, |request| request.scope.phases());
        let earlier = phases.iter().copied().take_while(|phase| Some(*phase) != summary.phase);
        let done = earlier.chain(is_under_way.then_some(Phase::Preflight)).collect();
        Self {
            current: None,
            done,
            begun: summary.begun.clone(),
            checked: None,
            approved: summary.approved.clone(),
        }
    }

    pub(super) fn start(&mut self, phase: Phase) {
        self.current = Some(Current { phase, has_worked: false });
    }

    pub(super) fn work(&mut self) {
        if let Some(current) = &mut self.current {
            current.has_worked = true;
            self.begun.insert(current.phase);
        }
    }

    pub(super) fn complete(&mut self, phase: Phase) -> Result<(), IllegalEvent> {
        if self.phase() != Some(phase) {
            return Err(IllegalEvent("the end of a phase that had not begun"));
        }
        self.done.insert(phase);
        self.current = None;
        Ok(())
    }

    pub(super) fn pass_checks(&mut self) {
        self.checked = self.phase();
    }

    pub(super) fn approve(&mut self, approval: &Approval) {
        self.approved.insert(approval.clone());
    }

    pub(super) fn withdraw(&mut self, approval: &Approval) {
        self.approved.remove(approval);
    }

    /// Checks again, and asks again before the control plane changes: days may have passed, and the operator may
    /// have changed.
    pub(super) fn resume(&mut self) {
        self.checked = None;
        self.withdraw(&Approval::Phase(Phase::ControlPlane));
        self.withdraw(&Approval::Phase(Phase::RollbackControlPlane));
    }

    /// Marks every phase but preflight as not done. The rollback may undo their work, so a resumed upgrade has to
    /// repeat them.
    pub(super) fn begin_rollback(&mut self) {
        self.current = None;
        self.done.retain(|phase| *phase == Phase::Preflight);
        self.approved.clear();
    }
}
