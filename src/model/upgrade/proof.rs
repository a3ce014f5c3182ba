//! What a finished and verified run proves, for promoting its versions to another cluster.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{InputError, Inventory, NodeClassInventory};
use crate::aws::{Ami, AmiType, GroupAmi, Identity, common_release, editions};
use crate::text::some_of;
use crate::{AddonName, AddonVersion, ClusterName, Digest, GroupName, Minor, NodeClassName, RunId};

/// The record of a finished and verified run, such as staging's, that another cluster's upgrade can rely on.
#[derive(Clone, Debug)]
pub struct Proof {
    pub run: RunId,
    pub cluster: ClusterName,
    pub identity: Identity,
    pub from: Minor,
    pub to: Minor,
    pub verified_at: Timestamp,
    /// The digest of the evidence bundle that this was read from, if any.
    pub digest: Option<Digest>,
    pub before: Inventory,
    pub after: Inventory,
    /// Every version that each add-on ran during the upgrade, including the first and the last.
    pub passed: BTreeMap<AddonName, BTreeSet<AddonVersion>>,
    /// The criteria for success that it met only by a waiver.
    pub excused: Vec<String>,
}

impl Proof {
    /// An error if the run was on `cluster` itself, since a cluster cannot vouch for its own upgrade.
    pub fn own_run(&self, cluster: &Identity) -> Option<InputError> {
        let message = format!("run {} is of this same cluster", self.run);
        (self.identity.arn == cluster.arn)
            .then(|| InputError::new(message, "name a run of another cluster, such as staging"))
    }

    pub fn other_target(&self, to: Minor) -> InputError {
        InputError::new(
            format!("run {} took {} to {}, and this playbook goes to {to}", self.run, self.cluster, self.to),
            format!("take {} to {to} first, and name that run", self.cluster),
        )
    }

    /// The AMIs that the run's nodes used in the EC2NodeClass of this name, or else in any of this AMI family.
    /// Custom AMIs have no family, so they are matched by the EC2NodeClass's name alone.
    pub fn matching_amis(&self, name: &NodeClassName, family: Option<&str>) -> Result<Vec<&Ami>, String> {
        let of_family = |class| -> Vec<&Ami> {
            let tried = NodeClassInventory::tried(class).into_iter();
            tried.filter(|ami| ami.release().map(|release| release.family) == family).collect()
        };
        let namesake = self.after.classes.get(name).map(of_family).filter(|amis| !amis.is_empty());
        let cluster = &self.cluster;
        let Some(family) = family else {
            return namesake.ok_or_else(|| format!("{cluster} ran no custom image in a class of this name"));
        };
        let amis = namesake.unwrap_or_else(|| self.after.classes.values().flat_map(of_family).collect());
        match common_release(amis.iter().copied()) {
            Some(_) => Ok(amis),
            None if amis.is_empty() => Err(format!("Karpenter ran no {family} node in {cluster}")),
            None => Err(format!("{cluster} ran several releases ({})", editions(amis))),
        }
    }

    /// The AMI release of the run's node group of this name, or else of its groups with the same operating system.
    pub fn release_like(&self, name: &GroupName, ami_type: &AmiType) -> Result<&str, String> {
        let releases: BTreeMap<_, _> = self
            .after
            .groups
            .iter()
            .filter(|(_, group)| group.nodes > 0 && group.ami_type.system() == ami_type.system())
            .filter_map(|(name, group)| match &group.image {
                Some(GroupAmi::Eks { minor, release: Some(release) }) if *minor == self.to => {
                    Some((name, release.as_str()))
                }
                _ => None,
            })
            .collect();
        let distinct = Vec::from_iter(releases.values().copied().collect::<BTreeSet<_>>());
        match (releases.get(name).copied(), &distinct[..]) {
            (Some(release), _) | (None, &[release]) => Ok(release),
            (None, []) => Err(format!("{} has no managed group on {}", self.cluster, ami_type.system())),
            (None, several) => Err(format!("{} ran several releases ({})", self.cluster, some_of(several))),
        }
    }
}
