//! Making a saved plan, and previewing a run of one.

use std::sync::Arc;

use ekslift_model::aws::{AddonRoute, common_release};
use ekslift_model::upgrade::{Inventory, SavedAddon, SavedClass, SavedHop, SavedPlan};
use ekslift_model::{ReadResult, optional};

use super::Plan;
use super::upgrade::upgrade;
use crate::checks;
use crate::journal::Recorded;
use crate::target::DesiredState;

pub fn saved(desired: &DesiredState) -> ReadResult<SavedPlan> {
    let hops = checks::each_hop(desired, saved_hop)?;
    let cluster = desired.seen.cluster()?.identity.clone();
    Ok(SavedPlan { cluster, made_at: desired.now, made_from: Inventory::of(desired.seen)?, hops })
}

/// Resolves every version and AMI that the playbook would otherwise leave to the day of the run.
fn saved_hop(desired: &DesiredState) -> ReadResult<SavedHop> {
    let (playbook, seen) = (desired.playbook, desired.seen);
    let mut hop = SavedHop {
        from: playbook.from,
        to: playbook.to,
        playbook: playbook.terms(),
        addons: Default::default(),
        classes: Default::default(),
        groups: Default::default(),
    };
    let running = desired.running()?;
    for (name, addon) in seen.addons()? {
        // An add-on with no path to the target has been waived, and the run leaves it alone.
        let AddonRoute { before, after } =
            desired.addon_plan(name, running)?.map(|it| it.route).unwrap_or_default();
        hop.addons.insert(name.clone(), SavedAddon { from: addon.version.clone(), before, after });
    }
    for class in seen.classes_in_use()? {
        let images = desired.target_amis(class)?;
        let saved = SavedClass {
            selector: desired.target_selector(class),
            release: common_release(&images).map(|release| release.to_string()),
            images: images.iter().map(|ami| ami.id.clone()).collect(),
        };
        hop.classes.insert(class.name.clone(), saved);
    }
    for group in seen.node_groups()? {
        if desired.group_is_behind(group)? {
            hop.groups.extend(desired.exact_group_target(group)?.map(|target| (group.name.clone(), target)));
        }
    }
    Ok(hop)
}

/// What `run --plan` would find at preflight, and do.
pub fn following(desired: &DesiredState, saved: &Arc<SavedPlan>) -> ReadResult<Plan> {
    let mut recorded = Recorded { saved_plan: Some(saved.clone()), ..desired.recorded.clone() };
    let to_keep = optional(DesiredState { recorded: &recorded, ..*desired }.releases_to_keep())?;
    recorded.kept_releases.extend(to_keep.unwrap_or_default().into_keys());
    upgrade(&DesiredState { recorded: &recorded, ..*desired })
}
