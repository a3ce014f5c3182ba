//! What a finished and verified run shows to another cluster.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::*;

#[derive(Clone, Debug)]
pub struct Proof {
    pub run: RunId,
    pub cluster: ClusterName,
    pub identity: Identity,
    pub from: Minor,
    pub to: Minor,
    pub verified_at: Timestamp,
    /// Of the bundle that shows it, if one does.
    pub digest: Option<Digest>,
    pub before: Inventory,
    pub after: Inventory,
    /// Every version that each add-on ran on the way, both ends included.
    pub passed: BTreeMap<AddonName, BTreeSet<AddonVersion>>,
    /// The criteria for success that it met only by a waiver.
    pub excused: Vec<String>,
}

impl Proof {
    /// Why it shows nothing to this cluster, if it is this cluster's own run.
    pub fn own_run(&self, cluster: &Identity) -> Option<Unfit> {
        (self.identity.arn == cluster.arn).then(|| Unfit {
            message: format!("run {} is of this same cluster", self.run),
            fix: "name a run of another cluster, such as staging".into(),
        })
    }

    pub fn other_target(&self, to: Minor) -> Unfit {
        Unfit {
            message: format!(
                "run {} took {} to {}, and this playbook goes to {to}",
                self.run, self.cluster, self.to
            ),
            fix: format!("take {} to {to} first, and name that run", self.cluster),
        }
    }

    /// The images that its nodes ran in the class of this name, or else in those of this family.
    /// Custom images have no family, and go by the name alone.
    pub fn images_like(&self, name: &ClassName, family: Option<&str>) -> Result<Vec<&Image>, String> {
        let of_family = |class| -> Vec<&Image> {
            let tried = ClassStock::tried(class).into_iter();
            tried.filter(|image| image.release().map(|release| release.family) == family).collect()
        };
        let namesake = self.after.classes.get(name).map(of_family).filter(|images| !images.is_empty());
        let cluster = &self.cluster;
        let Some(family) = family else {
            return namesake.ok_or_else(|| format!("{cluster} ran no custom image in a class of this name"));
        };
        let images = namesake.unwrap_or_else(|| self.after.classes.values().flat_map(of_family).collect());
        match common_release(images.iter().copied()) {
            Some(_) => Ok(images),
            None if images.is_empty() => Err(format!("Karpenter ran no {family} node in {cluster}")),
            None => Err(format!("{cluster} ran several releases ({})", editions(images))),
        }
    }

    /// The release of its managed group of this name, or else of those on the same system.
    pub fn release_like(&self, name: &GroupName, ami_type: &AmiType) -> Result<&str, String> {
        let releases: BTreeMap<_, _> = self
            .after
            .groups
            .iter()
            .filter(|(_, group)| group.nodes > 0 && group.ami_type.system() == ami_type.system())
            .filter_map(|(name, group)| match &group.image {
                Some(GroupImage::Eks { minor, release: Some(release) }) if *minor == self.to => {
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
