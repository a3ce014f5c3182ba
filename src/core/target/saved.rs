//! What a saved plan holds a run to. Waiving one of its findings frees that object from the plan.

use std::collections::BTreeMap;

use ekslift_model::aws::{Ami, AmiSelector, AmiType, Catalogue, GroupAmi, NodeGroup};
use ekslift_model::k8s::Ec2NodeClass;
use ekslift_model::upgrade::{Finding, ObjectKind, SavedClass, SavedHop};
use ekslift_model::{AddonName, AddonVersion, GroupName, Minor, NodeClassName, ReadResult};
use ekslift_playbook::{addon_key, class_key, group_key};

use super::desired_state::AddonPlan;
use super::{DesiredState, SAVED_PLAN};

impl<'a> DesiredState<'a> {
    pub fn saved_hop(&self) -> Option<&'a SavedHop> {
        if self.rollback.is_some() {
            return None;
        }
        self.recorded.saved_plan.as_ref()?.hop(self.playbook.to)
    }

    pub fn saved_class(&self, name: &NodeClassName) -> Option<&'a SavedClass> {
        let saved = self.saved_hop()?.classes.get(name)?;
        if self.is_waived(SAVED_PLAN, &class_key(name)) { None } else { Some(saved) }
    }

    pub(crate) fn saved_group(&self, name: &GroupName) -> Option<&'a GroupAmi> {
        let saved = self.saved_hop()?.groups.get(name)?;
        if self.is_waived(SAVED_PLAN, &group_key(name)) { None } else { Some(saved) }
    }

    /// The saved AMI to request for a node group. `None` under Terraform, whose code may have no place for a release.
    /// There the saved-plan check watches the release instead.
    pub(crate) fn saved_group_target(&self, name: &GroupName) -> Option<GroupAmi> {
        let can_name_it = !self.playbook.driver_of(ObjectKind::Groups).edits_code();
        if can_name_it { self.saved_group(name).cloned() } else { None }
    }

    pub(crate) fn saved_selector(&self, class: &Ec2NodeClass) -> Option<AmiSelector> {
        let saved = self.saved_class(&class.name)?;
        // Its owner may have made the pin for us.
        let is_kept =
            |pin: &AmiSelector| *pin == class.selector || self.recorded.kept_releases.contains(&class.name);
        let pinned = saved.pinned().filter(is_kept);
        Some(pinned.unwrap_or_else(|| saved.selector.clone()))
    }

    /// The add-on's remaining steps in the saved plan, whatever the catalogue now prefers.
    pub(crate) fn saved_addon_plan(
        &self,
        name: &AddonName,
        installed: &AddonVersion,
        catalogue: &Catalogue,
        running: Minor,
    ) -> Option<Result<AddonPlan, Finding>> {
        let (key, to) = (addon_key(name), self.playbook.to);
        let saved = self.saved_hop()?.addons.get(name)?;
        if self.is_waived(SAVED_PLAN, &key) {
            return None;
        }
        let fix =
            format!("save a new plan, or waive `{SAVED_PLAN}:{key}` to let the playbook choose its version");
        let Some(route) = saved.rest(installed, running == to) else {
            let message =
                format!("it is on {installed}, which is not on the saved plan's way to {}", saved.target());
            return Some(Err(Finding::block(name, message, fix)));
        };
        if saved.steps().next().is_none() && !catalogue.supports(installed, to) {
            let message = format!("the saved plan leaves it on {installed}, which does not support {to}");
            return Some(Err(Finding::block(name, message, fix)));
        }
        let steps = route.before.iter().map(|version| (version, running));
        let mut steps = steps.chain(route.after.iter().map(|version| (version, to)));
        if let Some((version, minor)) = steps.find(|(version, minor)| !catalogue.supports(version, *minor)) {
            let message =
                format!("the saved plan has {version}, which this region no longer lists for {minor}");
            return Some(Err(Finding::block(name, message, fix)));
        }
        Some(Ok(AddonPlan { target: saved.target().clone(), route, lacks_default: false }))
    }

    /// The AMIs that an EC2NodeClass would launch on the target version, as the region stands today.
    pub fn target_amis(&self, class: &Ec2NodeClass) -> ReadResult<Vec<Ami>> {
        let selector = self.target_selector(class);
        match (selector.alias(), selector.ids()) {
            (Some(alias), _) => self.seen.published(alias, self.playbook.to),
            (None, Some(ids)) => self.seen.images(&ids).cloned(),
            (None, None) => Ok(class.images.clone()),
        }
    }

    /// What a group would boot from on the target, with the release that "the newest" means today.
    pub fn exact_group_target(&self, group: &NodeGroup) -> ReadResult<Option<GroupAmi>> {
        Ok(match self.group_target(group).ok() {
            Some(GroupAmi::Eks { minor, release: None }) => {
                Some(GroupAmi::Eks { minor, release: self.seen.newest_release(&AmiType::of(group), minor)? })
            }
            exact => exact,
        })
    }

    /// The classes on `@latest` that have to be pinned from now on, each with its saved release.
    pub fn releases_to_keep(&self) -> ReadResult<BTreeMap<NodeClassName, String>> {
        let mut to_keep = BTreeMap::new();
        if self.saved_hop().is_none() {
            return Ok(to_keep);
        }
        for class in self.seen.classes_in_use()? {
            if self.recorded.kept_releases.contains(&class.name) {
                continue;
            }
            let saved = self.saved_class(&class.name);
            let Some((saved, pinned)) = saved.zip(saved.and_then(SavedClass::pinned)) else { continue };
            // Karpenter caches `@latest` for a day, so it may disagree with the region.
            let resolved = class.images.iter().filter(|ami| ami.minor() == Some(self.playbook.to));
            let has_moved = self.target_amis(class)?.iter().chain(resolved).any(|ami| !saved.allows(ami));
            // After preflight, nothing would warn that another tool may undo the pin.
            let may_pin = self.recorded.baseline.is_none() || self.reverting_tool(class).is_none();
            if class.selector == pinned || (has_moved && may_pin) {
                to_keep.insert(class.name.clone(), saved.in_words());
            }
        }
        Ok(to_keep)
    }
}
