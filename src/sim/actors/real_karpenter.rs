//! The actors that support a real Karpenter controller, when one replaces the simulated controller.

use super::{Actor, Turn};
use crate::fleet::State;
use crate::objects::{NodeClaim, condition, text};
use crate::{Change, Kind, Reason};

pub(super) fn cast() -> [Actor; 2] {
    [Actor::new(stop_instances, &[]), Actor::new(witness_choices, &[Kind::Claim])]
}

fn stop_instances(turn: &mut Turn) {
    let mut machines = std::mem::take(&mut turn.world.fleet.machines);
    for (id, machine) in &mut machines {
        if machine.state != State::ShuttingDown || !turn.waited("instance", id, turn.timings.instance_stop) {
            continue;
        }
        machine.state = State::Terminated;
        if let Some(instance) = turn.world.instances.remove(id) {
            turn.world.terminate_host(&instance.node);
        }
    }
    turn.world.fleet.machines = machines;
}

/// Records each node that the controller chooses to disrupt, and has the rule watcher check it.
fn witness_choices(turn: &mut Turn) {
    let (objects, world, now) = (turn.objects, &mut *turn.world, turn.now);
    let known = std::mem::take(&mut world.fleet.chosen);
    for claim in objects.claims.values() {
        let (Some(reason), Some(node)) = (why_chosen(claim), objects.node_of(claim)) else { continue };
        world.fleet.chosen.insert(claim.id.clone());
        if !known.contains(&claim.id) {
            world.watcher.judge_choice(&world.scenario, &world.eks, claim, node, reason, now);
            let (node, claim, minor) = (node.name().into(), claim.name().into(), node.minor);
            world.record(now, Change::Disrupted { node, claim, minor, reason });
        }
    }
}

fn why_chosen(claim: &NodeClaim) -> Option<Reason> {
    let given = text(&condition(claim.status(), "DisruptionReason")["reason"]);
    [Reason::Drifted, Reason::Empty, Reason::Underutilized]
        .into_iter()
        .find(|reason| reason.as_str() == given)
}
