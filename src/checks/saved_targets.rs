//! What a saved plan holds a run to. Waiving one of its findings frees that object from the plan.

use std::collections::BTreeMap;

use super::Subject;
use super::saved_plan::SAVED_PLAN;
use super::subject::AddonPlan;
use crate::model::*;
use crate::playbook::{DriverKind, addon_key, class_key, group_key};

impl<'a> Subject<'a> {
    pub fn saved_hop(&self) -> Option<&'a SavedHop> {
        self.recorded.saved_plan.as_ref()?.hop(self.playbook.to).filter(|_| self.rollback.is_none())
    }

    pub fn saved_class(&self, name: &ClassName) -> Option<&'a SavedClass> {
        self.saved_hop()?.classes.get(name).filter(|_| !self.is_waived(SAVED_PLAN, &class_key(name)))
    }

    pub(super) fn saved_group(&self, name: &GroupName) -> Option<&'a GroupImage> {
        self.saved_hop()?.groups.get(name).filter(|_| !self.is_waived(SAVED_PLAN, &group_key(name)))
    }

    /// Terraform code that pins no release has no place for one, so there the check has to watch it.
    pub(super) fn saved_group_target(&self, name: &GroupName) -> Option<GroupImage> {
        let can_name_it = self.playbook.driver_of(ObjectKind::Groups) != DriverKind::Terraform;
        self.saved_group(name).filter(|_| can_name_it).cloned()
    }

    pub(super) fn saved_selector(&self, class: &Class) -> Option<ImageSelector> {
        let saved = self.saved_class(&class.name)?;
        // Its owner may have made the pin for us.
        let is_kept =
            |pin: &ImageSelector| *pin == class.selector || self.recorded.kept_releases.contains(&class.name);
        let pinned = saved.pinned().filter(is_kept);
        Some(pinned.unwrap_or_else(|| saved.selector.clone()))
    }

    /// What is left of the add-on's saved way, whatever the catalogue now prefers.
    pub(super) fn saved_addon_plan(
        &self,
        name: &AddonName,
        installed: &AddonVersion,
        catalogue: &Catalogue,
        running: Minor,
    ) -> Option<Result<AddonPlan, Finding>> {
        let (key, to) = (addon_key(name), self.playbook.to);
        let saved = self.saved_hop()?.addons.get(name).filter(|_| !self.is_waived(SAVED_PLAN, &key))?;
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

    /// The images that a class would launch on the target, as the region stands today.
    pub fn target_images(&self, class: &Class) -> Seen<Vec<Image>> {
        let selector = self.target_selector(class);
        match (selector.alias(), selector.ids()) {
            (Some(alias), _) => self.seen.published(alias, self.playbook.to),
            (None, Some(ids)) => self.seen.images(&ids).cloned(),
            (None, None) => Ok(class.images.clone()),
        }
    }

    /// What a group would boot from on the target, with the release that "the newest" means today.
    pub fn exact_group_target(&self, group: &NodeGroup) -> Seen<Option<GroupImage>> {
        Ok(match self.group_target(group).ok() {
            Some(GroupImage::Eks { minor, release: None }) => Some(GroupImage::Eks {
                minor,
                release: self.seen.newest_release(&AmiType::of(group), minor)?,
            }),
            exact => exact,
        })
    }

    /// The classes on `@latest` that have to be pinned from now on, each with its saved release.
    pub fn releases_to_keep(&self) -> Seen<BTreeMap<ClassName, String>> {
        let mut to_keep = BTreeMap::new();
        if self.saved_hop().is_none() {
            return Ok(to_keep);
        }
        for class in self.seen.classes_in_use()? {
            let saved = self.saved_class(&class.name);
            let saved = saved.filter(|_| !self.recorded.kept_releases.contains(&class.name));
            let Some((saved, pinned)) = saved.zip(saved.and_then(SavedClass::pinned)) else { continue };
            // Karpenter caches `@latest` for a day, so it may disagree with the region.
            let resolved = class.images.iter().filter(|image| image.minor() == Some(self.playbook.to));
            let has_moved =
                self.target_images(class)?.iter().chain(resolved).any(|image| !saved.allows(image));
            // After preflight, nothing would warn that another tool may undo the pin.
            let may_pin = self.recorded.baseline.is_none() || self.rival_for(class).is_none();
            if class.selector == pinned || (has_moved && may_pin) {
                to_keep.insert(class.name.clone(), saved.in_words());
            }
        }
        Ok(to_keep)
    }
}
