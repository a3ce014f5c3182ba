//! Every write that a run can make, each with the value that it replaces.

use serde::{Deserialize, Serialize};

use super::*;

/// A change that EKS carries out in the background, under an update id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EksChange {
    Addon { name: AddonName, from: AddonVersion, to: AddonVersion, role_arn: Option<String>, overwrite: bool },
    ControlPlane { from: Minor, to: Minor },
    Group { name: GroupName, from: GroupImage, to: GroupImage },
}

impl EksChange {
    pub fn target(&self) -> UpdateTarget {
        match self {
            Self::Addon { name, .. } => UpdateTarget::Addon(name.clone()),
            Self::ControlPlane { .. } => UpdateTarget::Cluster,
            Self::Group { name, .. } => UpdateTarget::Group(name.clone()),
        }
    }

    pub fn subject(&self) -> &str {
        match self {
            Self::Addon { name, .. } => name,
            Self::ControlPlane { .. } => "the control plane",
            Self::Group { name, .. } => name,
        }
    }

    /// The versions before and after, for people.
    pub fn versions(&self) -> (String, String) {
        match self {
            Self::Addon { from, to, .. } => (from.to_string(), to.to_string()),
            Self::ControlPlane { from, to } => (from.to_string(), to.to_string()),
            Self::Group { from, to, .. } => (from.to_string(), to.to_string()),
        }
    }

    pub fn is_made_by(&self, update: &Update) -> bool {
        match self {
            Self::Addon { to, .. } => update.moves_to(to.as_str()),
            Self::ControlPlane { to, .. } | Self::Group { to: GroupImage::Eks { minor: to, .. }, .. } => {
                update.moves_to(&to.to_string())
            }
            Self::Group { to: GroupImage::Template { version, .. }, .. } => {
                update.template_version.as_ref() == Some(version)
            }
        }
    }
}

/// A write to the cluster that takes effect at once, and shows in the next look.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Edit {
    Mark(Vec<Marking>),
    SelectImages {
        class: ClassName,
        from: ImageSelector,
        to: ImageSelector,
    },
    /// A rolling restart. Making it again with the same stamp changes nothing.
    Restart {
        workloads: Vec<WorkloadRef>,
        stamp: String,
    },
    Evict(Vec<PodId>),
    /// Only unready pods, and only with the operator's consent.
    DeletePods(Vec<PodId>),
    /// Only claims of failed new nodes that serve nothing.
    DeleteClaims(Vec<ClaimName>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Marking {
    pub node: NodeName,
    pub from: Marks,
    pub to: Marks,
}

/// A StatefulSet reuses pod names, so the uid keeps a write off the successor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodId {
    pub pod: ObjectRef,
    pub uid: String,
}

impl From<&Pod> for PodId {
    fn from(pod: &Pod) -> Self {
        Self { pod: pod.id.clone(), uid: pod.uid.to_string() }
    }
}
