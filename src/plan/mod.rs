//! Pure planning: every change in order with its way back, the reverse plan, and waves.

pub mod calendar;
pub mod estimate;
pub mod file;
mod fit;
mod reverse;
mod saved;
pub mod spare;
pub mod starter;
mod upgrade;
pub mod waves;

pub use reverse::{Pin, addon_steps_back, group_way_back, pin_needed, rollback};
pub use saved::{following, saved};
pub use upgrade::{has_steps, upgrade};

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::model::{Finding, Minor, ObjectKind, Phase, spelled};
use crate::playbook::{DriverKind, Playbook};

/// A prediction. Each phase works out its own changes again from the live cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub findings: Vec<Finding>,
    pub steps: Vec<Step>,
    pub estimates: Vec<estimate::Estimate>,
}

impl Plan {
    pub fn is_blocked(&self) -> bool {
        self.findings.iter().any(Finding::holds_run)
    }

    pub fn seconds(&self) -> u64 {
        self.estimates.iter().map(|estimate| estimate.seconds).sum()
    }

    /// One hop's steps. The findings stay whole, since what blocks a later hop holds this one too.
    pub fn of_hop(&self, to: Minor) -> Self {
        let mut plan = self.clone();
        plan.steps.retain(|step| step.hop.is_none_or(|hop| hop == to));
        plan.estimates.retain(|estimate| estimate.hop.is_none_or(|hop| hop == to));
        plan
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub phase: Phase,
    pub action: Action,
    pub object: String,
    pub from: String,
    pub to: String,
    pub note: Option<String>,
    pub way_back: Option<String>,
    /// The target of its hop. A rollback's steps have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hop: Option<Minor>,
}

spelled! {
    pub enum Action {
        UpdateAddon = "update-addon",
        FenceNodes = "fence-nodes",
        UpdateControlPlane = "update-control-plane",
        UpdateNodeClass = "update-node-class",
        ReplaceNodes = "replace-nodes",
        UpdateNodeGroup = "update-node-group",
        RestartWorkload = "restart-workload",
        /// Not a change of ours, but what a drain will do to a lone replica.
        InterruptWorkload = "interrupt-workload",
    }
}

impl Step {
    fn new(phase: Phase, action: Action, object: impl Display, from: impl Display, to: impl Display) -> Self {
        let (object, from, to) = (object.to_string(), from.to_string(), to.to_string());
        Self { phase, action, object, from, to, note: None, way_back: None, hop: None }
    }

    fn note(self, note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..self }
    }

    /// Says who makes it, unless that is ekslift through the APIs.
    fn driven_by(self, playbook: &Playbook) -> Self {
        let kind = match self.action {
            Action::UpdateControlPlane => ObjectKind::Cluster,
            Action::UpdateAddon => ObjectKind::Addons,
            Action::UpdateNodeClass => ObjectKind::Classes,
            Action::UpdateNodeGroup => ObjectKind::Groups,
            _ => return self,
        };
        let who = match playbook.driver_of(kind) {
            DriverKind::Api => return self,
            DriverKind::Terraform => "through Terraform",
            DriverKind::External => "you make this change when the run asks",
        };
        let note = self.note.as_ref().map_or(who.into(), |note| format!("{who}; {note}"));
        self.note(note)
    }

    fn way_back(self, way: impl Into<String>) -> Self {
        Self { way_back: Some(way.into()), ..self }
    }
}
