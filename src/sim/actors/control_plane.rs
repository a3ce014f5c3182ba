//! EKS carrying out an update of the control plane.

use super::Turn;
use crate::sim::Fault;
use crate::sim::eks::Goal;
use crate::sim::objects::after;

pub fn update(turn: &mut Turn) {
    let Some(update) = turn.world.eks.running_update(None).cloned() else { return };
    let Goal::ControlPlane { from, to } = update.goal else { return };
    let duration = turn.timings.control_plane_update;

    if update.will_apply
        && turn.world.eks.api_server != to
        && turn.reached(after(update.created, duration * 4 / 5))
    {
        turn.world.eks.api_server = to;
        turn.world.changes += 1;
    }
    if !turn.reached(after(update.created, duration)) {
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
}
