//! The phases of an upgrade and of a rollback.

use serde::{Deserialize, Serialize};
use strum::VariantArray;

/// A phase of an upgrade or of a rollback. The variants of each are in the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[derive(strum::Display, strum::IntoStaticStr, strum::EnumIter, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Phase {
    Preflight,
    AddonCompat,
    ControlPlane,
    AddonUpdate,
    KarpenterDrift,
    NodeGroups,
    Verify,
    RollbackImages,
    RollbackNodes,
    RollbackAddons,
    RollbackControlPlane,
    RollbackVerify,
}

/// How far a rollback goes. Each scope includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[derive(strum::Display, strum::IntoStaticStr, strum::EnumIter, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Scope {
    Images,
    Nodes,
    Addons,
    ControlPlane,
}

impl Phase {
    pub const UPGRADE: &[Self] = Self::VARIANTS.split_at(Self::RollbackImages as usize).0;
}

impl Scope {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Addons => "add-ons",
            Self::ControlPlane => "control plane",
            other => other.into_str(),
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
