//! A class's images before the bump. Afterwards no alias yields them, so a rollback pins them by id.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OldImages {
    /// The owner's selector, which a second attempt puts back.
    pub selector: ImageSelector,
    /// Every old image that the class resolved or its nodes ran.
    pub known: BTreeSet<AmiId>,
    /// One image for each architecture, or why there is no faithful choice.
    pub pin: Result<Vec<AmiId>, String>,
}

impl OldImages {
    /// The record for every class that a pool uses. One that a rollback pinned, or that has no old
    /// image left, keeps its `earlier` one.
    pub fn of_all(
        seen: &Observation,
        to: Minor,
        earlier: &BTreeMap<ClassName, Self>,
    ) -> Seen<BTreeMap<ClassName, Self>> {
        let (fleet, pools) = (Fleet::without_pods(seen)?, seen.pools()?);
        let record = |class: &Class| match (Self::of(class, &fleet, pools, to), earlier.get(&class.name)) {
            (live, Some(earlier)) if earlier.is_pinned(class) || live.known.is_empty() => earlier.clone(),
            (live, _) => live,
        };
        Ok(seen.classes_in_use()?.into_iter().map(|class| (class.name.clone(), record(class))).collect())
    }

    /// Whether the class selects old images by id, and so cannot follow the control plane.
    pub fn is_pinned(&self, class: &Class) -> bool {
        self.is_pin(&class.selector)
    }

    /// Whether the class had no image before the run, and has none now. It launches nothing, so it needs no pin.
    pub fn is_dormant(&self, class: &Class) -> bool {
        self.known.is_empty() && class.images.is_empty()
    }

    pub fn is_pin(&self, selector: &ImageSelector) -> bool {
        selector.ids().is_some_and(|ids| ids.iter().all(|id| self.known.contains(id)))
    }

    fn of(class: &Class, fleet: &Fleet, pools: &BTreeMap<PoolName, Pool>, to: Minor) -> Self {
        let resolved: Vec<_> =
            class.images.iter().filter(|image| image.minor().is_none_or(|minor| minor < to)).collect();
        let mut in_use: BTreeMap<Platform, BTreeMap<&AmiId, usize>> = BTreeMap::new();
        for Member { node, claim, .. } in &fleet.members {
            let old = claim.class == class.name && node.minor.is_some_and(|minor| minor < to);
            if let Some(image) = claim.image.as_ref().filter(|_| old) {
                *in_use.entry(claim.platform).or_default().entry(image).or_default() += 1;
            }
        }
        let running = in_use.values().flat_map(BTreeMap::keys).map(|&id| id.clone());
        let known = resolved.iter().map(|image| image.id.clone()).chain(running).collect();

        // An architecture with no node today still needs an image, or its pool could not scale up.
        let allowed = pools.values().filter(|pool| pool.class.as_ref() == Some(&class.name));
        let allowed: BTreeSet<_> = allowed.flat_map(Pool::architectures).collect();
        let spare = resolved.iter().filter(|image| {
            image.platform.variant == Variant::Standard && allowed.contains(&image.platform.arch)
        });
        let pin = commonest_by_arch(&in_use).and_then(|mut pin| {
            for image in spare {
                pin.entry(image.platform.arch).or_insert(&image.id);
            }
            if pin.is_empty() {
                return Err(format!("it has no image from before {to} to return to"));
            }
            Ok(pin.into_values().cloned().collect())
        });
        Self { selector: class.selector.clone(), known, pin }
    }
}

/// Karpenter keeps one image for each architecture from a pin by id, so two variants cannot both be pinned.
fn commonest_by_arch<'a>(
    in_use: &BTreeMap<Platform, BTreeMap<&'a AmiId, usize>>,
) -> Result<BTreeMap<Arch, &'a AmiId>, String> {
    let mut pin = BTreeMap::new();
    for (platform, images) in in_use {
        let Some((&image, _)) = images.iter().max_by_key(|(_, nodes)| **nodes) else { continue };
        if pin.insert(platform.arch, image).is_some_and(|other| other != image) {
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
