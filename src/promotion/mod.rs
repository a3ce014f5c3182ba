//! Pure: turns what a run proved into pins for another cluster's playbook, and edits that playbook's text.

mod differences;
mod edit;
mod pins;
mod yaml;

pub use differences::Difference;
pub use edit::{edit, to_paste};

use serde::Serialize;

use crate::checks::Subject;
use crate::model::*;
use crate::playbook::{ClassImages, Playbook, addon_key, class_key, group_key};

pub struct Promotion {
    pub differences: Vec<Difference>,
    pub pins: Vec<Pin>,
    /// What cannot be pinned in this region blocks. What the run did not prove is a warning.
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Pin {
    Addon {
        name: AddonName,
        version: AddonVersion,
        via: Vec<AddonVersion>,
    },
    Class {
        name: ClassName,
        #[serde(flatten)]
        images: ClassImages,
    },
    Group {
        name: GroupName,
        release_version: String,
    },
}

impl Pin {
    pub fn key(&self) -> String {
        match self {
            Self::Addon { name, .. } => addon_key(name),
            Self::Class { name, .. } => class_key(name),
            Self::Group { name, .. } => group_key(name),
        }
    }

    pub fn value(&self) -> String {
        match self {
            Self::Addon { version, via, .. } if via.is_empty() => version.to_string(),
            Self::Addon { version, via, .. } => format!("{version} via {}", all_of(via)),
            Self::Class { images, .. } => images.to_string(),
            Self::Group { release_version, .. } => release_version.clone(),
        }
    }
}

/// The inner error says why the run has nothing to show to this cluster.
pub fn promote(subject: &Subject, proof: &Proof) -> Seen<Result<Promotion, Unfit>> {
    let hops: Vec<_> = std::iter::successors(Some(subject.playbook.clone()), Playbook::next_hop).collect();
    let Some((playbook, earlier)) =
        hops.iter().position(|hop| hop.to == proof.to).map(|at| (&hops[at], &hops[..at]))
    else {
        return Ok(Err(proof.other_target(subject.playbook.whole_way().to)));
    };
    let subject = &Subject { playbook, ..*subject };
    if let Some(unfit) = proof.own_run(&subject.seen.cluster()?.identity) {
        return Ok(Err(unfit));
    }
    let here = Inventory::of(subject.seen)?;
    let (pins, mut findings) = pins::choose(subject, proof, &here)?;
    findings.extend(earlier.iter().flat_map(|hop| pins::left_open(hop, &pins)));
    let region = subject.seen.cluster()?.identity.region();
    Ok(Ok(Promotion { differences: differences::between(proof, &here, region), pins, findings }))
}
