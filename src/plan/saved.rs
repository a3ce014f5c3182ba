//! Making a saved plan, and previewing a run of one.

use std::sync::Arc;

use super::{Plan, upgrade};
use crate::checks::{self, Subject};
use crate::model::*;

pub fn saved(subject: &Subject) -> Seen<SavedPlan> {
    let hops = checks::each_hop(subject, saved_hop)?;
    let cluster = subject.seen.cluster()?.identity.clone();
    Ok(SavedPlan { cluster, made_at: subject.now, made_from: Inventory::of(subject.seen)?, hops })
}

/// Settles every choice that the playbook leaves to the day of the run.
fn saved_hop(subject: &Subject) -> Seen<SavedHop> {
    let (playbook, seen) = (subject.playbook, subject.seen);
    let mut hop = SavedHop {
        from: playbook.from,
        to: playbook.to,
        playbook: playbook.terms(),
        addons: Default::default(),
        classes: Default::default(),
        groups: Default::default(),
    };
    let running = subject.running()?;
    for (name, addon) in seen.addons()? {
        // One with no way has been waived, and the run leaves it alone.
        let AddonRoute { before, after } =
            subject.addon_plan(name, running)?.map(|it| it.route).unwrap_or_default();
        hop.addons.insert(name.clone(), SavedAddon { from: addon.version.clone(), before, after });
    }
    for class in seen.classes_in_use()? {
        let images = subject.target_images(class)?;
        let saved = SavedClass {
            selector: subject.target_selector(class),
            release: common_release(&images).map(|release| release.to_string()),
            images: images.iter().map(|image| image.id.clone()).collect(),
        };
        hop.classes.insert(class.name.clone(), saved);
    }
    for group in seen.node_groups()? {
        if subject.group_is_behind(group)? {
            hop.groups.extend(subject.exact_group_target(group)?.map(|target| (group.name.clone(), target)));
        }
    }
    Ok(hop)
}

/// What `run --plan` would find at preflight, and do.
pub fn following(subject: &Subject, saved: &Arc<SavedPlan>) -> Seen<Plan> {
    let mut recorded = Recorded { saved_plan: Some(saved.clone()), ..subject.recorded.clone() };
    let to_keep = optional(Subject { recorded: &recorded, ..*subject }.releases_to_keep())?;
    recorded.kept_releases.extend(to_keep.unwrap_or_default().into_keys());
    upgrade(&Subject { recorded: &recorded, ..*subject })
}
