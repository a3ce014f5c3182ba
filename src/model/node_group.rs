//! EKS's managed node groups.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{GroupName, Minor};

#[derive(Clone, Debug, Serialize)]
pub struct NodeGroup {
    pub name: GroupName,
    pub status: String,
    pub health_issues: Vec<String>,
    pub version: Option<Minor>,
    /// `None` for a custom AMI that has no launch template, which cannot be updated at all.
    pub image: Option<GroupImage>,
    /// How many nodes EKS replaces at once, where that is given as a number.
    pub max_unavailable: Option<usize>,
}

impl NodeGroup {
    pub fn is_changing(&self) -> bool {
        matches!(self.status.as_str(), "CREATING" | "UPDATING" | "DELETING")
    }

    pub fn is_custom(&self) -> bool {
        !matches!(self.image, Some(GroupImage::Eks { .. }))
    }
}

/// What a group's nodes boot from. EKS refuses a request that mixes the two forms.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GroupImage {
    /// EKS's own image; the newest for the minor, with no `release`.
    Eks {
        minor: Minor,
        release: Option<String>,
    },
    Template {
        id: String,
        version: String,
    },
}

impl GroupImage {
    /// Whether a group that has `self` has what `wanted` asks for.
    pub fn satisfies(&self, wanted: &Self) -> bool {
        match (self, wanted) {
            (Self::Eks { minor, .. }, Self::Eks { minor: wanted, release: None }) => minor == wanted,
            _ => self == wanted,
        }
    }
}

impl fmt::Display for GroupImage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Eks { release: Some(release), .. } => f.write_str(release),
            Self::Eks { minor, .. } => write!(f, "{minor}"),
            Self::Template { version, .. } => write!(f, "launch template version {version}"),
        }
    }
}
