//! Nodes, and the marks that a run puts on them.

use serde::{Deserialize, Serialize};

use super::{GroupName, Labels, Minor, NodeName, NodeOs, PoolName, ProviderId, shell_word, spelled};

#[derive(Clone, Debug, Serialize)]
pub struct Node {
    pub name: NodeName,
    pub kind: NodeKind,
    pub pool: Option<PoolName>,
    pub node_group: Option<GroupName>,
    pub zone: Option<String>,
    pub provider_id: Option<ProviderId>,
    #[serde(skip)]
    pub labels: Labels,
    pub kubelet: String,
    pub os: NodeOs,
    /// `None` when the kubelet's version makes no sense.
    pub minor: Option<Minor>,
    pub born: Option<jiff::Timestamp>,
    pub ready: bool,
    /// The conditions that hold and should not, such as `DiskPressure`.
    #[serde(skip)]
    pub pressures: Vec<&'static str>,
    pub deleting: bool,
    /// Other than Karpenter's own.
    pub finalizers: Vec<String>,
    /// Karpenter has picked it for disruption. Nothing calls that off.
    pub chosen: bool,
    pub marks: Marks,
    /// A fence or cordon still signed as ours, which someone has undone.
    pub marks_broken: bool,
    /// Someone else's `karpenter.sh/do-not-disrupt`.
    pub protected: bool,
    /// Someone else's cordon.
    pub unschedulable: bool,
    /// Taints are one list, so a write carries all of them, on condition of `resource_version`.
    pub taints: Vec<Taint>,
    pub resource_version: String,
}

impl Node {
    /// Its pool or managed group.
    pub fn owner(&self) -> Option<&str> {
        self.pool.as_deref().or(self.node_group.as_deref())
    }

    /// `None` for a node that is no EC2 instance.
    pub fn instance_id(&self) -> Option<&str> {
        self.provider_id.as_ref()?.instance()
    }

    pub fn describe_command(&self) -> String {
        format!("`kubectl describe node {}`", shell_word(&self.name))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

spelled! {
    pub enum NodeKind {
        Karpenter = "karpenter",
        AutoMode = "auto-mode",
        ManagedGroup = "managed-group",
        Fargate = "fargate",
        Hybrid = "hybrid",
        SelfManaged = "self-managed",
    }
}

impl NodeKind {
    /// Whether a Karpenter replaces it, so that the fence paces it.
    pub fn drifts(self) -> bool {
        matches!(self, Self::Karpenter | Self::AutoMode)
    }

    /// What its owner must do, for a kind that no run can replace.
    pub fn owners_task(self) -> Option<&'static str> {
        match self {
            Self::Hybrid => Some("its owner must run `nodeadm upgrade` on it after the bump, or replace it"),
            Self::SelfManaged => Some("its owner must drain and replace it after the bump"),
            _ => None,
        }
    }
}

/// A run's own marks on one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    /// Karpenter may not choose the node.
    pub fence: bool,
    /// Displaced pods avoid the node.
    pub taint: bool,
    pub cordon: bool,
}
