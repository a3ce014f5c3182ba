//! What a run has learned that the live cluster cannot tell it again. The journal and the cluster's ConfigMap store it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::*;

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
    /// That of the step under way, or of the last one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ledger: Option<Arc<Ledger>>,
    /// The classes that this run holds on their old images until their canary.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub held_classes: BTreeSet<ClassName>,
}

impl Recorded {
    /// As it was stored, and with a ledger if the release that stored it kept none.
    pub fn migrated(self) -> Self {
        let ledger = self.ledger.or_else(|| self.baseline.as_ref().map(|it| Ledger::of_baseline(it).into()));
        Self { ledger, ..self }
    }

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
