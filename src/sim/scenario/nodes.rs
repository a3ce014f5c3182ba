//! Where pods run: Karpenter's classes and pools, Auto Mode's pools, and all other hosts.

use std::time::Duration;

use serde::Deserialize;

use super::{Arch, Labels, duration};
use crate::model::Minor;
use crate::sim::objects::keys;

/// An EC2NodeClass. It selects images by `alias`, unless one of the next five keys is given.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClassSpec {
    pub name: String,
    /// Also decides the family, whatever selects the images.
    pub alias: String,
    /// Select by id the images that `alias` gives its pools at the start.
    pub pinned: bool,
    pub ami_ids: Vec<String>,
    /// Such as `amazon-eks-node-al2023-x86_64-standard-1.34-*`.
    pub ami_name: Option<String>,
    /// Only `custom_images` have tags.
    pub ami_tags: Labels,
    /// One of AWS's public `image_id` parameters.
    pub ssm_parameter: Option<String>,
    pub user_data: Option<String>,
    pub labels: Labels,
    pub annotations: Labels,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PoolSpec {
    pub name: String,
    pub class: String,
    /// EKS runs this pool. `class` then names an `eks.amazonaws.com` NodeClass, and is not in `classes`.
    pub auto_mode: bool,
    /// How many nodes it starts with. Karpenter adds and removes nodes to suit the workloads.
    pub nodes: usize,
    /// It has `replicas`, and so keeps that many nodes whatever the workloads need.
    #[serde(rename = "static")]
    pub is_static: bool,
    pub arch: Arch,
    /// Its instances have a GPU, and so need the NVIDIA image.
    pub gpu: bool,
    pub spot: bool,
    /// Karpenter tries the heaviest pool first.
    pub weight: Option<u8>,
    /// Their keys.
    pub startup_taints: Vec<String>,
    /// Of its nodes.
    pub labels: Labels,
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
    /// `limits.nodes`, the only limit that a static pool may have.
    pub node_limit: Option<u32>,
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
    /// Its nodes have the taint `CriticalAddonsOnly`, which keeps off all workloads but those that name it.
    pub tainted: bool,
    /// Of its nodes.
    pub labels: Labels,
    /// A managed group has a launch template of its own name, with versions 1 to 3, and is on version 1.
    pub launch_template: bool,
    /// A managed group has that template and `amiType: CUSTOM`. Version 1 holds an image of `minor`,
    /// 2 one of the scenario's target, and 3 one of the minor before that.
    pub custom_image: bool,
    /// Of every version of its launch template.
    pub user_data: Option<String>,
    /// Its nodes run Amazon Linux 2 and containerd 1.7.
    pub amazon_linux_2: bool,
    /// In a twin, the real group.
    #[serde(skip)]
    pub found: Option<std::sync::Arc<crate::sim::twin::FoundGroup>>,
    /// EKS health codes, such as `AsgInstanceLaunchFailures`, which make a managed group DEGRADED.
    pub health_issues: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HostKind {
    SelfManaged,
    ManagedGroup,
    /// Each node has one pod: Karpenter's, or else one of a Deployment in `default` with this entry's name.
    Fargate,
    Hybrid,
}

impl ClassSpec {
    /// Whether a new control plane brings it new images with no edit.
    pub(in crate::sim) fn follows_alias(&self) -> bool {
        !self.pinned
            && self.ami_ids.is_empty()
            && self.ami_name.is_none()
            && self.ami_tags.is_empty()
            && self.ssm_parameter.is_none()
    }
}

impl HostSpec {
    /// The label that its nodes are known by.
    pub(in crate::sim) fn node_label(&self) -> (&'static str, &str) {
        match self.kind {
            HostKind::SelfManaged | HostKind::Hybrid => ("example.com/group", &self.name),
            HostKind::ManagedGroup => (keys::NODE_GROUP, &self.name),
            HostKind::Fargate => (keys::COMPUTE_TYPE, "fargate"),
        }
    }
}
