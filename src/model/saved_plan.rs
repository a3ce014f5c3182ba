//! A saved plan: the exact versions and images of an upgrade, and the cluster that they were chosen for.
//!
//! The plan's file and the journal both hold it, so it is a stored format: add to it, but never reshape.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedPlan {
    pub cluster: Identity,
    pub made_at: Timestamp,
    pub made_from: Inventory,
    /// One for each minor, in order.
    pub hops: Vec<SavedHop>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedHop {
    pub from: Minor,
    pub to: Minor,
    /// What the playbook said, by key, wherever that shapes the plan and is not the default.
    pub playbook: BTreeMap<String, String>,
    pub addons: BTreeMap<AddonName, SavedAddon>,
    pub classes: BTreeMap<ClassName, SavedClass>,
    /// Those that are to be rolled.
    pub groups: BTreeMap<GroupName, GroupImage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedAddon {
    pub from: AddonVersion,
    /// The versions to install in turn, on either side of the control plane's move.
    pub before: Vec<AddonVersion>,
    pub after: Vec<AddonVersion>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedClass {
    pub selector: ImageSelector,
    /// Such as `al2023@v20260114`. Custom images have none.
    pub release: Option<String>,
    /// Empty if the class had none for the target, and that was waived.
    pub images: BTreeSet<AmiId>,
}

impl SavedPlan {
    pub fn hop(&self, to: Minor) -> Option<&SavedHop> {
        self.hops.iter().find(|hop| hop.to == to)
    }

    /// The hop that leads to this one's start.
    pub fn before(&self, hop: &SavedHop) -> Option<&SavedHop> {
        self.hop(hop.from)
    }
}

impl SavedAddon {
    pub fn steps(&self) -> impl DoubleEndedIterator<Item = &AddonVersion> {
        self.before.iter().chain(&self.after)
    }

    pub fn target(&self) -> &AddonVersion {
        self.steps().next_back().unwrap_or(&self.from)
    }

    /// What is left of the way for an add-on that is on `installed`, if that lies on it.
    pub fn rest(&self, installed: &AddonVersion, is_bumped: bool) -> Option<AddonRoute> {
        let way: Vec<_> = [&self.from].into_iter().chain(self.steps()).cloned().collect();
        // A way that overshoots its target passes the same version on both sides of the bump.
        let reach = if is_bumped { way.len() } else { 1 + self.before.len() };
        let done = 1 + way[..reach].iter().rposition(|version| version == installed)?;
        let (before, after) = way[done..].split_at(if is_bumped { 0 } else { reach - done });
        Some(AddonRoute { before: before.to_vec(), after: after.to_vec() })
    }
}

impl SavedClass {
    /// Karpenter may know more builds of a release than we do.
    pub fn allows(&self, image: &Image) -> bool {
        self.images.is_empty()
            || self.images.contains(&image.id)
            || self.release.as_ref().is_some_and(|release| *release == image.edition())
    }

    /// For a class on `@latest`: the selector that gives the saved images once that has moved on.
    pub fn pinned(&self) -> Option<ImageSelector> {
        let release = self.release.as_ref().filter(|_| self.selector.follows_latest())?;
        Some(self.selector.following(release))
    }

    pub fn in_words(&self) -> String {
        self.release.clone().unwrap_or_else(|| some_of(&self.images))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_of_a_way_depends_on_the_side_of_the_bump() {
        let versions = |text: &str| text.split(' ').map(AddonVersion::new).collect();
        let way = SavedAddon { from: AddonVersion::new("a"), before: versions("b c"), after: versions("b") };
        let rest = |installed: &str, is_bumped| {
            let route = way.rest(&AddonVersion::new(installed), is_bumped);
            route.map_or("none".into(), |route| format!("{} | {}", all_of(route.before), all_of(route.after)))
        };
        assert_eq!(["a", "b", "c", "x"].map(|at| rest(at, false)), ["b, c | b", "c | b", " | b", "none"]);
        assert_eq!(["a", "b", "c", "x"].map(|at| rest(at, true)), [" | b, c, b", " | ", " | b", "none"]);
    }
}
