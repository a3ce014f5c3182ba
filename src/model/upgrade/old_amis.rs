//! Records each EC2NodeClass's old AMIs. No alias resolves to them after the upgrade, so a rollback pins them by id.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::aws::{AmiSelector, Arch, Platform, Variant};
use crate::k8s::{Ec2NodeClass, KarpenterNode, KarpenterNodes, NodePool};
use crate::text::all_of;
use crate::{AmiId, Minor, NodeClassName, NodePoolName, Observation, ReadResult};

/// An EC2NodeClass's selector and AMIs from before the control-plane upgrade, kept for a rollback.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OldAmis {
    /// The user's original selector, which a second attempt at the upgrade restores.
    pub selector: AmiSelector,
    /// Every old AMI that the EC2NodeClass resolved to or its nodes ran.
    pub known: BTreeSet<AmiId>,
    /// The AMIs to pin, one for each architecture, or why no pin can reproduce the old nodes.
    pub pin: Result<Vec<AmiId>, String>,
}

impl OldAmis {
    /// The record for every EC2NodeClass that a NodePool uses. An EC2NodeClass that a rollback pinned,
    /// or that has no old AMI left, keeps its record from `earlier`.
    pub fn of_all(
        seen: &Observation,
        to: Minor,
        earlier: &BTreeMap<NodeClassName, Self>,
    ) -> ReadResult<BTreeMap<NodeClassName, Self>> {
        let (karpenter_nodes, pools) = (KarpenterNodes::without_pods(seen)?, seen.pools()?);
        let record = |class: &Ec2NodeClass| match (
            Self::of(class, &karpenter_nodes, pools, to),
            earlier.get(&class.name),
        ) {
            (live, Some(earlier)) if earlier.is_pinned(class) || live.known.is_empty() => earlier.clone(),
            (live, _) => live,
        };
        Ok(seen.classes_in_use()?.into_iter().map(|class| (class.name.clone(), record(class))).collect())
    }

    /// Whether the EC2NodeClass selects old AMIs by id, and so cannot follow the control plane's version.
    pub fn is_pinned(&self, class: &Ec2NodeClass) -> bool {
        self.is_pin(&class.selector)
    }

    /// Whether the EC2NodeClass had no AMI before the run and has none now. It launches nothing, so it needs no pin.
    pub fn is_dormant(&self, class: &Ec2NodeClass) -> bool {
        self.known.is_empty() && class.images.is_empty()
    }

    pub fn is_pin(&self, selector: &AmiSelector) -> bool {
        selector.ids().is_some_and(|ids| ids.iter().all(|id| self.known.contains(id)))
    }

    fn of(
        class: &Ec2NodeClass,
        karpenter_nodes: &KarpenterNodes,
        pools: &BTreeMap<NodePoolName, NodePool>,
        to: Minor,
    ) -> Self {
        let resolved: Vec<_> =
            class.images.iter().filter(|ami| ami.minor().is_none_or(|minor| minor < to)).collect();
        let mut in_use: BTreeMap<Platform, BTreeMap<&AmiId, usize>> = BTreeMap::new();
        for KarpenterNode { node, claim, .. } in &karpenter_nodes.members {
            let is_old = claim.class == class.name && node.minor.is_some_and(|minor| minor < to);
            if is_old && let Some(ami) = &claim.image {
                *in_use.entry(claim.platform).or_default().entry(ami).or_default() += 1;
            }
        }
        let running = in_use.values().flat_map(BTreeMap::keys).map(|&id| id.clone());
        let known = resolved.iter().map(|ami| ami.id.clone()).chain(running).collect();

        // An architecture with no node today still needs an AMI, or its NodePool could not scale up.
        let allowed = pools.values().filter(|pool| pool.class.as_ref() == Some(&class.name));
        let allowed: BTreeSet<_> = allowed.flat_map(NodePool::architectures).collect();
        let spare = resolved
            .iter()
            .filter(|ami| ami.platform.variant == Variant::Standard && allowed.contains(&ami.platform.arch));
        let pin = commonest_by_arch(&in_use).and_then(|mut pin| {
            for ami in spare {
                pin.entry(ami.platform.arch).or_insert(&ami.id);
            }
            if pin.is_empty() {
                return Err(format!("it has no image from before {to} to return to"));
            }
            Ok(pin.into_values().cloned().collect())
        });
        Self { selector: class.selector.clone(), known, pin }
    }
}

/// The most used AMI of each architecture. When AMIs are selected by id, Karpenter keeps one for each
/// architecture, so two variants cannot both be pinned.
fn commonest_by_arch<'a>(
    in_use: &BTreeMap<Platform, BTreeMap<&'a AmiId, usize>>,
) -> Result<BTreeMap<Arch, &'a AmiId>, String> {
    let mut pin = BTreeMap::new();
    for (platform, amis) in in_use {
        let Some((&ami, _)) = amis.iter().max_by_key(|(_, nodes)| **nodes) else { continue };
        if pin.insert(platform.arch, ami).is_some_and(|other| other != ami) {
            let variants =
                in_use.keys().filter(|other| other.arch == platform.arch).map(|other| other.variant);
            return Err(format!(
                "its {} nodes run several image variants ({}), and a pin by id keeps only one",
                platform.arch,
                all_of(variants)
            ));
        }
    }
    Ok(pin)
}
