//! The marks that each node should carry follow from the run's state. This finds the difference.
//!
//! So a node that is born, or a mark that someone removes, needs no code of its own.

use super::context::Context;
use super::{Decision, Timer, Wave, drift, surge};
use crate::model::*;
use crate::plan::waves;

pub fn mend(cx: &Context) -> Seen<Option<Decision>> {
    let run = cx.run;
    if !run.may_have_marks {
        return Ok(None);
    }
    let Exceptions { released, steered, cordoned } = exceptions(cx)?;
    let mut markings = Vec::new();
    for node in cx.seen.nodes()?.values() {
        let to = match run.fence_wanted() {
            None => Marks { fence: stays_fenced(cx, node), ..Marks::default() },
            Some(_) if node.deleting || !node.kind.drifts() => continue,
            Some(_) => Marks {
                // New nodes too: were `@latest` to move with no runner alive, they would all drift to an untried image.
                fence: !node.protected && !released.contains(&node.name),
                taint: steered.contains(&node.name),
                cordon: !node.unschedulable
                    && (cordoned.contains(&node.name)
                        || (run.rotation.cordoning && run.rollback.is_some() && is_new(cx, node))),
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

/// Without its fence, a node that the playbook leaves out would drift as soon as the run closed, with no canary or gate.
fn stays_fenced(cx: &Context, node: &Node) -> bool {
    let (run, subject) = (cx.run, cx.subject());
    let is_upgraded = run.recorded.upgraded_at.is_some() || run.done.contains(&Phase::ControlPlane);
    let is_left_out = node.kind.drifts() && subject.skips(node) && subject.lags(node);
    run.outcome.is_some()
        && run.rollback.is_none()
        && is_upgraded
        && is_left_out
        && !node.protected
        && !node.deleting
}

/// Auto Mode nodes have no image to pin, and return only with the control plane.
pub fn is_new(cx: &Context, node: &Node) -> bool {
    node.kind == NodeKind::Karpenter && !cx.subject().lags(node)
}

#[derive(Default)]
struct Exceptions<'a> {
    released: QuickSet<&'a NodeName>,
    steered: QuickSet<&'a NodeName>,
    cordoned: QuickSet<&'a NodeName>,
}

/// A run that is stopping makes none, and reads nothing for them.
fn exceptions<'a>(cx: &Context<'a>) -> Seen<Exceptions<'a>> {
    let (rotation, mut exceptions) = (&cx.run.rotation, Exceptions::default());
    if cx.run.fenced_since.is_none() || !(rotation.wave_open || rotation.steering) {
        return Ok(exceptions);
    }
    // The wave wants these next. Read one by one, each would make the decision begin again.
    let seen = cx.seen;
    let wanted = [seen.pools().map(drop), seen.classes().map(drop), seen.workloads().map(drop)];
    all_seen(wanted.into_iter().chain([seen.failed_launches().map(drop)]).map(optional))?;
    let fleet = Fleet::of(seen)?;
    let wave = rotation.wave.as_ref().filter(|_| rotation.wave_open);
    let claims = wave.map(Wave::claims).unwrap_or_default();
    let in_wave: Vec<_> = fleet.members.iter().filter(|member| claims.contains(&member.claim.name)).collect();
    let surging = in_wave
        .iter()
        .try_fold(false, |surging, member| Ok(surging || !surge::pending(cx, member)?.is_empty()))?;
    for member in in_wave {
        if member.in_flight() || !(surging || waves::would_be_forced(&fleet, member, cx.now)) {
            exceptions.released.insert(&member.node.name);
        }
        // It stays cordoned until it goes, so that no other lone replica is restarted onto it.
        if surging || member.node.marks.cordon {
            exceptions.cordoned.insert(&member.node.name);
        }
    }
    // Hours in a closed window would crowd every new pod onto the few new nodes.
    let steering = rotation.steering && !cx.run.timers.contains_key(&Timer::Window);
    for member in fleet.members.iter().filter(|member| steering && drift::is_outdated(cx, member)) {
        if is_steerable(cx, &member.claim.pool)? {
            exceptions.steered.insert(&member.node.name);
        }
    }
    Ok(exceptions)
}

/// A static pool replaces one for one whatever the taints, so there the taint could only get in the way.
pub fn is_steerable(cx: &Context, pool: &PoolName) -> Seen<bool> {
    let lifted = cx.run.rotation.pools.get(pool).is_some_and(|pool| pool.unsteered);
    Ok(!lifted && cx.seen.pools()?.get(pool).is_some_and(|pool| !pool.is_static))
}
