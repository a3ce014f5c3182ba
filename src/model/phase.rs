//! The phases of an upgrade and of a rollback.

use serde::{Deserialize, Serialize};

use super::spelled;

spelled! {
    #[derive(PartialOrd, Ord)]
    pub enum Phase {
        Preflight = "preflight",
        AddonCompat = "addon-compat",
        ControlPlane = "control-plane",
        AddonUpdate = "addon-update",
        KarpenterDrift = "karpenter-drift",
        NodeGroups = "node-groups",
        Verify = "verify",
        RollbackImages = "rollback-images",
        RollbackNodes = "rollback-nodes",
        RollbackAddons = "rollback-addons",
        RollbackControlPlane = "rollback-control-plane",
        RollbackVerify = "rollback-verify",
    }

    /// How far a rollback goes. Each scope includes those before it.
    #[derive(PartialOrd, Ord)]
    pub enum Scope {
        Images = "images",
        Nodes = "nodes",
        Addons = "addons",
        ControlPlane = "control-plane",
    }
}

impl Phase {
    pub const ALL: &[Self] = &[
        Self::Preflight,
        Self::AddonCompat,
        Self::ControlPlane,
        Self::AddonUpdate,
        Self::KarpenterDrift,
        Self::NodeGroups,
        Self::Verify,
        Self::RollbackImages,
        Self::RollbackNodes,
        Self::RollbackAddons,
        Self::RollbackControlPlane,
        Self::RollbackVerify,
    ];

    pub const UPGRADE: &[Self] = Self::ALL.split_at(Self::RollbackImages as usize).0;
}

impl Scope {
    pub const ALL: &[Self] = &[Self::Images, Self::Nodes, Self::Addons, Self::ControlPlane];

    pub fn in_words(self) -> &'static str {
        match self {
            Self::Addons => "add-ons",
            Self::ControlPlane => "control plane",
            other => other.as_str(),
        }
    }

    pub fn phases(self) -> &'static [Phase] {
        use Phase::*;
        match self {
            Self::Images => &[RollbackImages],
            Self::Nodes => &[RollbackImages, RollbackNodes, RollbackVerify],
            Self::Addons => &[RollbackImages, RollbackNodes, RollbackAddons, RollbackVerify],
            Self::ControlPlane => {
                &[RollbackImages, RollbackNodes, RollbackAddons, RollbackControlPlane, RollbackVerify]
            }
        }
    }
}
