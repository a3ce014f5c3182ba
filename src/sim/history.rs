//! What clients asked for, and what really changed.

use ekslift_model::{AddonVersion, Minor};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

/// One request from a client.
#[derive(Clone, Debug, Serialize)]
pub struct Request {
    /// An AWS service's IAM prefix, such as `eks`, or `kubernetes`.
    pub service: &'static str,
    pub method: String,
    /// Without the query.
    pub path: String,
    /// What the server answered, even if the answer was then lost. 0 if it was down.
    pub status: u16,
    pub time: Timestamp,
    /// Named as in `Fault`: `UpdateAddon`, `patch nodes`.
    pub call: String,
    /// Whether it asks for a change. Many AWS reads are POSTs.
    pub write: bool,
    /// The request's body, kept only for a write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<Value>,
}

/// A `Change` and its time: one entry in the simulator's history.
#[derive(Clone, Debug, Serialize)]
pub struct HistoryEntry {
    pub time: Timestamp,
    #[serde(flatten)]
    pub change: Change,
}

/// A change to the simulated cluster that tests assert on. Pods are named `namespace/name`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "change", rename_all = "kebab-case")]
pub enum Change {
    /// EKS created a control-plane upgrade or rollback.
    ControlPlaneUpdate {
        from: Minor,
        to: Minor,
    },
    /// EKS created an add-on update.
    AddonUpdate {
        addon: String,
        from: AddonVersion,
        to: AddonVersion,
    },
    /// EKS created a node group upgrade or rollback. The minors are those of the AMIs.
    GroupUpdate {
        group: String,
        from: Minor,
        to: Minor,
    },
    /// A client set `restartedAt` on this `namespace/name`.
    Restarted {
        workload: String,
    },
    /// Karpenter's leading pod stopped serving, so the controller forgot its disruptions.
    KarpenterRestarted,
    /// A client changed an EC2NodeClass's spec. `terms` are the aliases or AMI ids that it then had.
    ClassEdited {
        class: String,
        terms: Vec<String>,
    },
    Launched {
        claim: String,
        image: String,
        minor: Minor,
    },
    /// Karpenter chose the node.
    Disrupted {
        node: String,
        claim: String,
        minor: Option<Minor>,
        reason: Reason,
    },
    Evicted {
        pod: String,
        node: String,
        by_client: bool,
    },
    /// A client deleted the pod, which bypasses any PDB.
    PodDeleted {
        pod: String,
    },
    /// A client deleted the NodeClaim.
    ClaimDeleted {
        claim: String,
    },
}

/// The reason why Karpenter disrupted a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Reason {
    Drifted,
    Empty,
    Underutilized,
    Expired,
    /// EC2 gave notice on a Spot instance.
    Interrupted,
}

impl Reason {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Drifted => "Drifted",
            Self::Empty => "Empty",
            Self::Underutilized => "Underutilized",
            Self::Expired => "Expired",
            Self::Interrupted => "Interrupted",
        }
    }
}
