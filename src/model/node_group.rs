//! EKS's managed node groups.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{AmiId, GroupName, Minor, SubnetId, Tool, UserData};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeGroup {
    pub name: GroupName,
    pub status: String,
    pub health_issues: Vec<String>,
    pub version: Option<Minor>,
    /// `None` for a custom AMI that has no launch template, which cannot be updated at all.
    pub image: Option<GroupImage>,
    /// How many nodes EKS replaces at once.
    pub max_unavailable: Option<usize>,
    /// It launches new nodes before it ends old ones, as all but the `MINIMAL` strategy do.
    pub launches_first: bool,
    /// EKS's own word, such as `AL2023_x86_64_STANDARD`.
    pub ami_type: String,
    /// The owner's launch template, which a group on EKS's images may have too.
    pub template: Option<TemplateRef>,
    pub subnets: Vec<SubnetId>,
    pub owner: Option<Tool>,
}

impl NodeGroup {
    pub fn is_changing(&self) -> bool {
        matches!(self.status.as_str(), "CREATING" | "UPDATING" | "DELETING")
    }

    pub fn is_custom(&self) -> bool {
        !matches!(self.image, Some(GroupImage::Eks { .. }))
    }
}

/// One version of a launch template.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TemplateRef {
    pub id: String,
    /// A number, or `$Latest`.
    pub version: String,
}

impl TemplateRef {
    pub fn at(&self, version: &str) -> Self {
        Self { id: self.id.clone(), version: version.into() }
    }
}

#[derive(Clone, Debug)]
pub struct TemplateVersion {
    pub number: u64,
    pub image: Option<AmiId>,
    pub user_data: UserData,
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
