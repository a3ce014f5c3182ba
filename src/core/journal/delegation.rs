//! The events of a change that Terraform or an external owner makes, and not ekslift itself.

use ekslift_model::UpdateId;
use ekslift_model::upgrade::{Blocker, CodeEdit, Finding, OwnedChange, TerraformError};
use serde::{Deserialize, Serialize};

use crate::journal::{Evidence, Stop};

/// A journal event for one stage of a delegated change. `earlier` means the same as in `Event::UpdateIntended`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DelegationEvent {
    /// A person or another tool is asked to make the change. `why` says why Terraform cannot.
    Requested {
        change: OwnedChange,
        earlier: Vec<UpdateId>,
        why: Option<String>,
    },
    EditIntended {
        change: OwnedChange,
        edits: Vec<CodeEdit>,
    },
    /// The plan guard has passed the Terraform plan. `findings` are the guard's warnings, and what was waived.
    Planned {
        summary: Vec<String>,
        findings: Vec<Finding>,
        evidence: Vec<Evidence>,
    },
    ApplyIntended {
        earlier: Vec<UpdateId>,
    },
    /// The run has stopped, and its runner stays until the apply ends.
    Lingering,
    Applied {
        trouble: Option<TerraformError>,
        evidence: Vec<Evidence>,
    },
    /// The cluster has the change, and Terraform's state may not.
    CatchingUp,
    /// The change was not made. With no `stop`, the phase decides again, and `why` says what happened.
    Abandoned {
        stop: Option<Stop>,
        why: Option<String>,
        evidence: Vec<Evidence>,
    },
    /// The edits to the Terraform code were reverted, except for those in `left`.
    PutBack {
        left: Vec<Blocker>,
    },
    /// `made` is false if the owner did something else.
    Ended {
        made: bool,
    },
    /// The final Terraform plan, which should be empty, has been reviewed.
    Checked {
        findings: Vec<Finding>,
        evidence: Vec<Evidence>,
    },
}

impl DelegationEvent {
    pub fn abandoned(stop: impl Into<Option<Stop>>) -> Self {
        Self::Abandoned { stop: stop.into(), why: None, evidence: Vec::new() }
    }

    pub fn start_over(why: &str) -> Self {
        Self::Abandoned { stop: None, why: Some(why.into()), evidence: Vec::new() }
    }
}
