//! EKS carrying out an update of the control plane.

use std::time::Duration;

use ekslift_model::Minor;

use super::Turn;
use crate::eks::{Update, UpdateError, UpdateTarget};
use crate::objects::after;
use crate::{Fault, UpdateGoal};

pub fn update(turn: &mut Turn) {
    let Some(update) = turn.world.eks.running_update(UpdateTarget::ControlPlane).cloned() else { return };
    let UpdateGoal::ControlPlane { from, to } = update.goal else { return };
    let Some(began) = update.began else { return return_auto_mode_nodes(turn, &update, to) };
    let duration = turn.timings.control_plane_update;

    if update.will_apply && turn.world.eks.api_server != to && turn.reached(after(began, duration * 4 / 5)) {
        turn.world.eks.api_server = to;
        turn.world.changes += 1;
    }
    if !turn.reached(after(began, duration)) {
        return;
    }

    let (world, now) = (&mut *turn.world, turn.now);
    world.eks.finish(&update.id, now);
    if update.will_apply {
        world.eks.version = to;
        world.eks.upgraded = (to > from).then_some(now);
        let flaps = world.faults.take(|fault| match fault {
            Fault::VersionFlaps { lasting } => Some(*lasting),
            _ => None,
        });
        world.eks.flapping = flaps.map(|lasting| (after(now, lasting), from));
    }
    set_auto_mode_minor(turn, turn.world.eks.version);
}

/// The first phase of a rollback, in which the cluster stays ACTIVE. No fence, budget or PDB is overridden.
fn return_auto_mode_nodes(turn: &mut Turn, update: &Update, to: Minor) {
    let asked = update.request["rollbackConfig"]["timeoutMinutes"].as_u64();
    let timeout =
        asked.map_or(turn.timings.rollback_timeout, |minutes| Duration::from_mins(minutes.min(10_080)));
    let ahead = turn.objects.nodes.values().filter(|node| node.is_auto_mode() && node.minor > Some(to));
    let resources: Vec<_> = ahead.map(|node| node.id.to_string()).collect();
    if resources.is_empty() {
        let running = turn.world.eks.updates.iter_mut().filter(|running| running.id == update.id);
        running.for_each(|running| running.began = Some(turn.now));
        turn.world.changes += 1;
    } else if turn.reached(after(update.created, timeout)) {
        let message = "The Auto Mode nodes did not return to the previous version in time.";
        turn.world.eks.fail(&update.id, UpdateError { code: "Unknown", message, resources }, turn.now);
        return set_auto_mode_minor(turn, turn.world.eks.version);
    }
    set_auto_mode_minor(turn, to);
}

fn set_auto_mode_minor(turn: &mut Turn, minor: Minor) {
    if std::mem::replace(&mut turn.world.eks.auto_mode_minor, minor) != minor {
        turn.world.changes += 1;
    }
}
