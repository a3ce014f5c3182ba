//! What a valid playbook holds, with every default filled in. A run's journal keeps a copy.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{
    AddonName, AddonVersion, AmiId, ClassName, ClusterName, GroupName, LabelSelector, Minor, PoolName, Waiver,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Playbook {
    pub cluster: ClusterSettings,
    pub from: Minor,
    pub to: Minor,
    /// No `from` was written, so it goes from wherever the cluster is. Until then, `from` is the minor before `to`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub starts_anywhere: bool,
    /// Set once this is narrowed to one hop of several. Checks, plans and runs only see narrowed playbooks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub journey: Option<crate::model::Journey>,
    /// By each hop's target. Once this is narrowed, the complete settings of the hops after it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub hops: BTreeMap<Minor, super::HopSettings>,
    pub ticket: Option<String>,
    /// For every kind that `drivers` leaves out. Ask `driver_of`.
    pub driver: DriverKind,
    #[serde(default)]
    pub drivers: BTreeMap<crate::model::ObjectKind, DriverKind>,
    #[serde(default)]
    pub terraform: Option<super::TerraformSettings>,
    pub addons: BTreeMap<AddonName, AddonSettings>,
    pub nodes: NodeSettings,
    pub on_failure: OnFailure,
    pub waivers: Vec<Waiver>,
    pub timing: Timing,
    #[serde(default)]
    pub gates: super::Gates,
    /// How long the run rests between the add-ons and the nodes.
    #[serde(default)]
    pub bake: Duration,
    #[serde(default)]
    pub schedule: super::Schedule,
    #[serde(default)]
    pub notify: super::Notify,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requires: Vec<super::RequiredRun>,
}

impl Playbook {
    /// The playbook that has only the required keys.
    pub fn minimal(name: ClusterName, to: Minor) -> Self {
        Self {
            cluster: ClusterSettings { name, ..ClusterSettings::default() },
            from: to.previous(),
            to,
            starts_anywhere: true,
            journey: None,
            hops: BTreeMap::new(),
            ticket: None,
            driver: DriverKind::default(),
            drivers: BTreeMap::new(),
            terraform: None,
            addons: BTreeMap::new(),
            nodes: NodeSettings::default(),
            on_failure: OnFailure::default(),
            waivers: Vec::new(),
            timing: Timing::default(),
            gates: super::Gates::default(),
            bake: Duration::ZERO,
            schedule: super::Schedule::default(),
            notify: super::Notify::default(),
            requires: Vec::new(),
        }
    }

    pub fn waives(&self, check: &str, object: &str, now: jiff::Timestamp) -> bool {
        self.waivers.iter().any(|waiver| waiver.covers(check, object) && waiver.expired(now).is_none())
    }

    pub fn addon(&self, name: &AddonName) -> AddonSettings {
        self.addons.get(name).cloned().unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClusterSettings {
    pub name: ClusterName,
    pub region: Option<String>,
    pub account: Option<String>,
    pub profile: Option<String>,
    pub role_arn: Option<String>,
    pub kube_context: Option<String>,
}

crate::model::listed! {
    #[derive(Default)]
    pub enum DriverKind {
        #[default]
        Api = "api",
        Terraform = "terraform",
        External = "external",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AddonSettings {
    pub version: VersionPolicy,
    /// If any are given, the only versions at which the way to an exact one may stop.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub via: Vec<AddonVersion>,
    pub on_conflict: OnConflict,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum VersionPolicy {
    /// The catalogue's default for the target, and never a downgrade.
    #[default]
    Default,
    /// The least change that works on the target.
    Minimal,
    Latest,
    Exact(AddonVersion),
}

/// What an add-on update does with edits made in the cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnConflict {
    #[default]
    Preserve,
    Overwrite,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeSettings {
    pub classes: BTreeMap<ClassName, ClassImages>,
    /// Never empty. The last size repeats.
    pub waves: Vec<WaveSize>,
    pub soak: Duration,
    pub steer: bool,
    /// Pools to rotate first, in this order. The rest follow by name.
    pub order: Vec<PoolName>,
    /// Nodes that go after all others.
    pub last: Option<LabelSelector>,
    /// Nodes that the run leaves out.
    pub skip: Option<LabelSelector>,
    /// The Deployments whose lone replicas are restarted elsewhere before their node drains.
    pub surge: Option<LabelSelector>,
    /// `None` holds each class that the run can, and keeps the fence up in a pause. `true` must hold them all, and lifts it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold_images: Option<bool>,
    pub groups: BTreeMap<GroupName, GroupTarget>,
    pub level_groups: bool,
}

/// What a managed node group should boot from on the target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GroupTarget {
    LaunchTemplateVersion(String),
    ReleaseVersion(String),
}

impl Default for NodeSettings {
    fn default() -> Self {
        Self {
            classes: BTreeMap::new(),
            waves: vec![WaveSize::Nodes(1), WaveSize::Percent(10), WaveSize::Percent(25)],
            soak: Duration::from_mins(5),
            steer: true,
            order: Vec::new(),
            last: None,
            skip: None,
            surge: Some(LabelSelector::default()),
            hold_images: None,
            groups: BTreeMap::new(),
            level_groups: false,
        }
    }
}

/// The images that a node class should select on the target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClassImages {
    /// `family@release`, such as `al2023@v20260114`.
    Alias(String),
    AmiIds(Vec<AmiId>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WaveSize {
    Nodes(usize),
    /// Of the pool's old nodes at the start, rounded up.
    Percent(u8),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnFailure {
    #[default]
    Halt,
    Rollback,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    /// Between looks at the cluster.
    pub poll: Duration,
    /// How long a released node may go unchosen before the steering taint comes off its pool.
    pub steer: Duration,
    /// How long a wait on the cluster may go without progress.
    pub stall: Duration,
    /// How long EKS may take over one update, or refuse to start it.
    pub update: Duration,
    /// How long the control plane must report one version before it is believed.
    pub settle: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            poll: Duration::from_secs(5),
            steer: Duration::from_mins(1),
            stall: Duration::from_mins(10),
            update: Duration::from_mins(90),
            settle: Duration::from_mins(1),
        }
    }
}

impl Playbook {
    /// Unless it is asked for, no class is held that someone else would have to edit.
    pub fn may_hold_images(&self) -> bool {
        self.nodes
            .hold_images
            .unwrap_or(self.driver_of(crate::model::ObjectKind::Classes) != DriverKind::External)
    }

    /// How long an add-on's update has to hold. It moves few pods, and a long soak for each would add up.
    pub fn addon_soak(&self) -> Duration {
        self.nodes.soak.min(self.timing.settle)
    }
}

impl WaveSize {
    pub fn of(self, pool_size: usize) -> usize {
        match self {
            Self::Nodes(nodes) => nodes.max(1),
            Self::Percent(percent) => (pool_size * usize::from(percent)).div_ceil(100).max(1),
        }
    }

    /// The most nodes of a pool that go together.
    pub fn largest(waves: &[Self], pool_size: usize) -> usize {
        let (mut left, mut largest) = (pool_size, 0);
        for wave in waves {
            let size = wave.of(pool_size).min(left);
            (left, largest) = (left - size, largest.max(size));
        }
        largest
    }
}
