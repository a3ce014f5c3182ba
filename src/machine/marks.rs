//! The marks that each node should carry follow from the run's state. This finds the difference.
//!
//! So a node that is born, or a mark that someone removes, needs no code of its own.

use std::collections::BTreeSet;

use super::context::Context;
use super::{Decision, drift};
use crate::model::*;
use crate::plan::waves;

pub fn mend(cx: &Context) -> Seen<Option<Decision>> {
    let run = cx.run;
    if !run.may_have_marks {
        return Ok(None);
    }
    let (released, steered) = exceptions(cx)?;
    let mut markings = Vec::new();
    for node in cx.seen.nodes()?.values() {
        let to = match run.fenced_since {
            None => Marks::default(),
            Some(_) if node.deleting || !node.kind.drifts() => continue,
            Some(_) => Marks {
                // New nodes too: were `@latest` to move with no runner alive, they would all drift to an untried image.
                fence: !node.protected && !released.contains(&node.name),
                taint: steered.contains(&node.name),
                cordon: run.rotation.cordoning
                    && run.rollback.is_some()
                    && is_new(cx, node)
                    && !node.unschedulable,
            },
        };
        if to != node.marks || node.marks_broken {
            markings.push(Marking { node: node.name.clone(), from: node.marks, to });
        }
    }
    // Fences go up first and come off last, after the taints that steer what a release sets moving.
    let turn = |marking: &Marking| i8::from(marking.from.fence) - i8::from(marking.to.fence);
    let Some(first) = markings.iter().map(turn).min() else { return Ok(None) };
    markings.retain(|marking| turn(marking) == first);
    Ok(Some(cx.edit(Edit::Mark(markings))))
}

/// Auto Mode nodes have no image to pin, and return only with the control plane.
pub fn is_new(cx: &Context, node: &Node) -> bool {
    node.kind == NodeKind::Karpenter && !cx.subject().lags(node)
}

type Nodes<'a> = BTreeSet<&'a NodeName>;

/// The nodes to release and to taint. A run that is stopping has neither, and reads nothing for them.
fn exceptions<'a>(cx: &Context<'a>) -> Seen<(Nodes<'a>, Nodes<'a>)> {
    let rotation = &cx.run.rotation;
    let (mut released, mut steered) = (Nodes::new(), Nodes::new());
    if cx.run.fenced_since.is_none() || !(rotation.wave_open || rotation.steering) {
        return Ok((released, steered));
    }
    let fleet = Fleet::of(cx.seen)?;
    let wave = rotation.wave.as_ref().filter(|_| rotation.wave_open);
    for member in &fleet.members {
        let in_wave = wave.is_some_and(|wave| wave.nodes.contains_key(&member.claim.name));
        if in_wave && (member.in_flight() || !waves::would_be_forced(&fleet, member, cx.now)) {
            released.insert(&member.node.name);
        }
        if rotation.steering && drift::is_outdated(cx, member) && is_steerable(cx, &member.claim.pool)? {
            steered.insert(&member.node.name);
        }
    }
    Ok((released, steered))
}

/// A static pool replaces one for one whatever the taints, so there the taint could only get in the way.
pub fn is_steerable(cx: &Context, pool: &PoolName) -> Seen<bool> {
    let lifted = cx.run.rotation.pools.get(pool).is_some_and(|pool| pool.unsteered);
    Ok(!lifted && cx.seen.pools()?.get(pool).is_some_and(|pool| !pool.is_static))
}
