//! What a simulated cluster starts as. Every key is optional, and the defaults are the `runbook` scenario.

mod defaults;
mod load;
mod pace;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

pub use self::load::ScenarioError;
pub(super) use self::pace::duration;
pub use self::pace::{PlaybookTimings, Timings};
use super::Fault;
use crate::model::{AddonVersion, Minor, Release};

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    /// Decides names, page order and which calls a rate of faults hits.
    pub seed: u64,
    pub cluster: ClusterSpec,
    /// The minor that the playbook asks for. Images of this minor and later are the "new" ones.
    pub target: Minor,
    /// The controller's version.
    pub karpenter: Release,
    /// The simulated controller is off, and somebody runs a real one.
    #[serde(skip)]
    pub real_karpenter: bool,
    /// The region's add-on versions, by add-on.
    pub catalogue: BTreeMap<String, Vec<Offer>>,
    pub addons: Vec<AddonSpec>,
    /// Oldest first: the last one built for a minor is its `@latest`.
    pub releases: Vec<ImageRelease>,
    pub custom_images: Vec<CustomImage>,
    pub classes: Vec<ClassSpec>,
    pub pools: Vec<PoolSpec>,
    /// Nodes that Karpenter does not own. Its controller runs on these.
    pub hosts: Vec<HostSpec>,
    pub workloads: Vec<WorkloadSpec>,
    pub timings: Timings,
    pub playbook: PlaybookTimings,
    pub faults: Vec<Fault>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterSpec {
    pub name: String,
    pub region: String,
    pub account: String,
    pub version: Minor,
    /// The ARN of the key that encrypts secrets.
    pub kms_key: Option<String>,
    /// `upgradePolicy.supportType` is `EXTENDED`, and not `STANDARD`.
    pub extended_support: bool,
    /// EKS health codes, such as `InsufficientFreeAddresses`.
    pub health_issues: Vec<String>,
    /// How long the nodes and pods have been up at the start.
    #[serde(with = "duration")]
    pub age: Duration,
}

/// One version in the add-on catalogue.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Offer {
    pub version: AddonVersion,
    pub minors: Vec<Minor>,
    #[serde(default)]
    pub default_for: Vec<Minor>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AddonSpec {
    pub name: String,
    pub version: AddonVersion,
    pub role_arn: Option<String>,
    /// Service accounts that have a pod identity association.
    #[serde(default)]
    pub pod_identity: Vec<String>,
    pub configuration: Option<String>,
}

/// One release of an image family, with every architecture and variant.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ImageRelease {
    /// As in an alias: `al2023@v20260114` or `bottlerocket@v1.52.0`.
    pub alias: String,
    pub minors: Vec<Minor>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CustomImage {
    pub id: String,
    pub name: String,
    pub minor: Minor,
    #[serde(default)]
    pub arch: Arch,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Arch {
    #[default]
    Amd64,
    Arm64,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClassSpec {
    pub name: String,
    pub alias: String,
    /// Select by id the standard images that `alias` gives at the start.
    pub pinned: bool,
    /// Select these ids, whatever `alias` gives.
    pub ami_ids: Vec<String>,
    pub labels: Labels,
    pub annotations: Labels,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PoolSpec {
    pub name: String,
    pub class: String,
    /// How many nodes it starts with. Karpenter adds and removes nodes to suit the workloads.
    pub nodes: usize,
    pub arch: Arch,
    /// Its instances have a GPU, and so need the NVIDIA image.
    pub gpu: bool,
    pub budgets: Vec<BudgetSpec>,
    /// `None` is `Never`.
    #[serde(with = "duration::or_never")]
    pub consolidate_after: Option<Duration>,
    #[serde(with = "duration::or_never")]
    pub expire_after: Option<Duration>,
    #[serde(with = "duration::or_never")]
    pub termination_grace_period: Option<Duration>,
    /// `limits.cpu`. A node has 4.
    pub cpu_limit: Option<u32>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BudgetSpec {
    pub nodes: String,
    pub reasons: Vec<String>,
    pub schedule: Option<String>,
    pub duration: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HostSpec {
    pub name: String,
    pub kind: HostKind,
    pub nodes: usize,
    /// The cluster's, if not given.
    pub minor: Option<Minor>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HostKind {
    SelfManaged,
    ManagedGroup,
    Fargate,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkloadSpec {
    /// Also the value of its pods' `app` label.
    pub name: String,
    pub namespace: String,
    pub kind: WorkloadKind,
    pub replicas: usize,
    /// Each pod's request. A node has 3,920, less 125 for the add-ons' DaemonSets.
    pub millicpu: u32,
    pub spread: Spread,
    /// Keeps its pods on one pool.
    pub pool: Option<String>,
    /// Its pods carry `karpenter.sh/do-not-disrupt`.
    pub do_not_disrupt: bool,
    /// Named `<name>-pdb`.
    pub pdb: Option<PdbSpec>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WorkloadKind {
    Deployment,
    StatefulSet,
    DaemonSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Spread {
    Anywhere,
    /// Evenly over zones, as a hard rule.
    Zones,
    /// No two on one node.
    Nodes,
}

/// Each amount is a count or a percentage.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PdbSpec {
    pub min_available: Option<String>,
    pub max_unavailable: Option<String>,
    /// `unhealthyPodEvictionPolicy: AlwaysAllow`.
    pub always_allow_unhealthy: bool,
}

impl Scenario {
    /// Gives the first pool `nodes` nodes and the workloads `pods` pods in all, sized to fill them.
    /// What is not given keeps its present proportion. The last workload takes up the difference.
    pub fn resize(&mut self, nodes: Option<usize>, pods: Option<usize>) {
        /// What is left of a node for workloads, with a margin for the add-ons' own pods.
        const ROOM: usize = 3600;
        if nodes.is_none() && pods.is_none() {
            return;
        }
        let count_nodes =
            |pools: &[PoolSpec]| pools.iter().map(|pool| pool.nodes).fold(0, usize::saturating_add).max(1);
        let nodes_before = count_nodes(&self.pools);
        if let (Some(nodes), Some(pool)) = (nodes, self.pools.first_mut()) {
            pool.nodes = nodes;
        }
        let nodes = count_nodes(&self.pools);

        let mut sized: Vec<_> =
            self.workloads.iter_mut().filter(|w| w.kind != WorkloadKind::DaemonSet).collect();
        let pods_before: usize = sized.iter().map(|workload| workload.replicas).sum();
        let pods = pods.unwrap_or(pods_before.saturating_mul(nodes) / nodes_before);
        if let Some(last) = sized.last_mut() {
            last.replicas = pods.saturating_sub(pods_before - last.replicas);
        }
        for workload in sized {
            workload.millicpu = (ROOM / pods.div_ceil(nodes).max(1)) as u32;
        }
    }

    pub(super) fn offer(&self, addon: &str, version: &AddonVersion) -> Option<&Offer> {
        self.catalogue.get(addon)?.iter().find(|offer| offer.version == *version)
    }

    pub(super) fn supports(&self, addon: &str, version: &AddonVersion, minor: Minor) -> bool {
        self.offer(addon, version).is_some_and(|offer| offer.minors.contains(&minor))
    }
}

impl ClusterSpec {
    pub(super) fn zones(&self) -> [String; 3] {
        ['a', 'b', 'c'].map(|letter| format!("{}{letter}", self.region))
    }

    /// The ARN of an EKS resource, such as `cluster/prod`.
    pub(super) fn arn(&self, resource: &str) -> String {
        format!("arn:aws:eks:{}:{}:{resource}", self.region, self.account)
    }

    pub(super) fn role_arn(&self, name: &str) -> String {
        format!("arn:aws:iam::{}:role/{name}", self.account)
    }
}

impl Arch {
    pub(super) fn in_kubernetes(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    pub(super) fn in_ec2(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "arm64",
        }
    }
}
