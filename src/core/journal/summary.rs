//! What a run opens with, and the summary of it that the cluster keeps.

use std::collections::BTreeSet;

use ekslift_model::aws::Identity;
use ekslift_model::upgrade::{Journey, Phase};
use ekslift_model::{HolderId, Minor, RunId};
use ekslift_playbook::HopPlaybook;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::journal::{Limits, Outcome, Recorded, RollbackRequest, Stop, Unsettled, UpdateIntent};

/// What a run starts from, whether it is new or taken over from the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Opening {
    pub summary: Summary,
    #[serde(with = "super::forms::StoredHop")]
    pub playbook: HopPlaybook,
    pub holder: HolderId,
    pub limits: Limits,
    pub by: String,
    /// The Terraform files that earlier hops have edited.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub edited: BTreeSet<std::path::PathBuf>,
}

/// Enough of a run to halt, abort, roll back or continue it without its journal. The run's ConfigMap holds a copy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub id: RunId,
    pub identity: Identity,
    pub from: Minor,
    pub to: Minor,
    pub started_at: Timestamp,
    pub recorded: Recorded,
    /// The phase under way, or the next one. `None` when all are done.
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
    /// A smaller copy for the ConfigMap. It drops the baseline's workloads, which only the report needs, and the
    /// ledger entries that have no Ready pod to guard.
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
