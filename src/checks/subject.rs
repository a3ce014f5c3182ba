//! What a check is handed, and what the playbook asks of the cluster as it stands.

use jiff::Timestamp;

use crate::model::*;
use crate::playbook::{ClassImages, Playbook, VersionData, VersionPolicy};

#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub playbook: &'a Playbook,
    pub versions: &'a VersionData,
    pub recorded: &'a Recorded,
    /// Set while a run is being undone.
    pub rollback: Option<Scope>,
    pub seen: &'a Observation,
    pub now: Timestamp,
}

pub struct AddonPlan {
    pub target: AddonVersion,
    pub route: AddonRoute,
    /// The policy was `default`, and the catalogue marks none.
    pub lacks_default: bool,
}

impl Subject<'_> {
    /// Where an add-on is going and how, or the finding that says why it cannot.
    pub fn addon_plan(&self, name: &AddonName, running: Minor) -> Seen<Result<AddonPlan, Finding>> {
        let to = self.playbook.to;
        let catalogue = self.seen.catalogue(name)?;
        let Some(installed) = self.seen.addons()?.get(name).map(|addon| &addon.version) else {
            let fix = format!("remove `addons.{name}` from the playbook, or install the add-on");
            return Ok(Err(Finding::block(name, "the playbook names an add-on that is not installed", fix)));
        };
        let offered = || catalogue.installable(name, to).filter(|version| version.build().is_some());
        let kept = catalogue.supports(installed, to).then_some(installed);
        let minimal = kept.or_else(|| offered().find(|version| *version > installed));
        let default = catalogue.defaults.get(&to);

        let policy = self.playbook.addon(name).version;
        let target = match (&policy, self.recorded.addon_targets.get(name)) {
            (VersionPolicy::Exact(pin), _) if !catalogue.supports(pin, to) => {
                let message = format!("the pin {pin} is not in this region's catalogue for {to}");
                return Ok(Err(Finding::block(
                    name,
                    message,
                    format!("pin one of {}", some_of(offered().rev())),
                )));
            }
            (VersionPolicy::Exact(pin), _) => Some(pin),
            (_, Some(planned)) => Some(planned).max(kept),
            (VersionPolicy::Default, None) => default.filter(|default| *default >= installed).or(minimal),
            (VersionPolicy::Minimal, None) => minimal,
            (VersionPolicy::Latest, None) => {
                offered().next_back().filter(|latest| *latest >= installed).or(kept)
            }
        };
        let Some(target) = target else {
            let message = format!("this region lists no version from {installed} up that supports {to}");
            return Ok(Err(Finding::block(name, message, "wait for its publisher, or remove the add-on")));
        };
        let Some(route) = catalogue.route(name, installed, target, running, to) else {
            let message = format!("no safe path leads from {installed} on {running} to {target} on {to}");
            let fix =
                "it needs a version that supports both minors, and VPC CNI one in every minor on the way";
            return Ok(Err(Finding::block(name, message, fix)));
        };
        let lacks_default = policy == VersionPolicy::Default && default.is_none();
        Ok(Ok(AddonPlan { target: target.clone(), route, lacks_default }))
    }

    /// The selector that a class should have on the target.
    pub fn target_selector(&self, class: &Class) -> ImageSelector {
        let pinned_by_rollback = self.recorded.old_images.get(&class.name).filter(|old| old.is_pinned(class));
        let owners = pinned_by_rollback.map_or(&class.selector, |old| &old.selector);
        match self.playbook.nodes.classes.get(&class.name) {
            Some(ClassImages::Alias(alias)) => owners.following(alias),
            Some(ClassImages::AmiIds(ids)) => owners.pinned_to(ids),
            None => owners.clone(),
        }
    }

    /// Whether a node has yet to reach the target.
    pub fn lags(&self, node: &Node) -> bool {
        node.minor != Some(self.playbook.to)
    }
}
