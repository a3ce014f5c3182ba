//! What a cluster is made of, in brief. A saved plan and a promotion both compare one with another.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub version: Minor,
    pub karpenter: Option<Release>,
    pub addons: BTreeMap<AddonName, AddonVersion>,
    /// Those that some pool launches from.
    pub classes: BTreeMap<ClassName, ClassStock>,
    /// With their nodes.
    pub pools: BTreeMap<PoolName, usize>,
    pub groups: BTreeMap<GroupName, GroupStock>,
    pub nodes: usize,
    pub pods: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClassStock {
    pub selector: ImageSelector,
    /// What a launch would use.
    pub images: Vec<Image>,
    /// What its nodes have booted from, and what they are.
    pub booted: BTreeSet<AmiId>,
    pub platforms: BTreeSet<Platform>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupStock {
    pub image: Option<GroupImage>,
    pub ami_type: AmiType,
    pub nodes: usize,
}

impl Inventory {
    pub fn of(seen: &Observation) -> Seen<Self> {
        let (fleet, nodes) = (Fleet::without_pods(seen)?, seen.nodes()?);
        let claims = || fleet.members.iter().map(|member| member.claim);
        let class = |class: &Class| {
            let own = || claims().filter(|claim| claim.class == class.name);
            let stock = ClassStock {
                selector: class.selector.clone(),
                images: class.images.clone(),
                booted: own().filter_map(|claim| claim.image.clone()).collect(),
                platforms: own().map(|claim| claim.platform).collect(),
            };
            (class.name.clone(), stock)
        };
        let pool = |name: &PoolName| (name.clone(), claims().filter(|claim| claim.pool == *name).count());
        let group = |group: &NodeGroup| {
            let nodes = nodes.values().filter(|node| node.node_group.as_ref() == Some(&group.name)).count();
            (
                group.name.clone(),
                GroupStock { image: group.image.clone(), ami_type: AmiType::of(group), nodes },
            )
        };
        Ok(Self {
            version: seen.cluster()?.version,
            karpenter: seen.workloads()?.values().find_map(|workload| workload.karpenter.as_ref()?.release),
            addons: seen
                .addons()?
                .iter()
                .map(|(name, addon)| (name.clone(), addon.version.clone()))
                .collect(),
            classes: seen.classes_in_use()?.into_iter().map(class).collect(),
            pools: seen.pools()?.keys().map(pool).collect(),
            groups: seen.node_groups()?.iter().map(group).collect(),
            nodes: nodes.len(),
            pods: seen.pods()?.values().filter(|pod| pod.is_active()).count(),
        })
    }
}

impl ClassStock {
    /// Those of its present images that some node runs.
    pub fn tried(&self) -> Vec<&Image> {
        self.images.iter().filter(|image| self.booted.contains(&image.id)).collect()
    }
}
