//! Moving lone replicas with no gap: cordon the wave, roll the Deployment, and release only once its
//! new pod is Ready elsewhere.
//!
//! The whole wave waits, or the new pod could land on another node of it just as that one drains.

use super::context::Context;
use super::{Decision, Wave};
use crate::model::*;

/// The Deployments that must leave this node before it is released.
pub fn pending<'a>(cx: &Context<'a>, member: &Member<'a>) -> Seen<Vec<&'a Workload>> {
    if cx.run.playbook.nodes.surge.is_none() || member.in_flight() {
        return Ok(Vec::new());
    }
    let subject = cx.subject();
    let stamp = cx.run.rotation.wave.as_ref().map(stamp);
    // One that is lone only because its other replicas are starting needs no restart.
    let is_due = |workload: &&Workload| {
        workload.ready >= workload.desired
            || stamp.as_ref().is_some_and(|stamp| cx.has_restarted(workload, stamp))
    };
    Ok(subject
        .lone_on(member)?
        .into_iter()
        .filter(|workload| subject.surges(workload))
        .filter(is_due)
        .collect())
}

/// The same, once the marks are in place. They keep such a node held, so a released one needs no search.
fn awaited<'a>(cx: &Context<'a>, member: &Member<'a>) -> Seen<Vec<&'a Workload>> {
    if member.node.marks.fence || member.node.protected { pending(cx, member) } else { Ok(Vec::new()) }
}

pub fn step<'a>(cx: &Context<'a>, wave: &Wave, members: &[&Member<'a>]) -> Seen<Option<Decision>> {
    let (stamp, mut workloads) = (stamp(wave), Vec::new());
    for member in members {
        let settled =
            awaited(cx, member)?.into_iter().filter(|it| it.rolled_out && !cx.has_restarted(it, &stamp));
        workloads.extend(settled.map(|workload| workload.id.clone()));
    }
    Ok((!workloads.is_empty()).then(|| cx.edit(Edit::Restart { workloads, stamp })))
}

pub fn blockers<'a>(cx: &Context<'a>, member: &Member<'a>) -> Seen<Vec<Blocker>> {
    let blocker = |workload: &Workload| {
        Blocker::new(
            Cause::Surge,
            &workload.id.object,
            "its only Ready pod is here, and no new one is Ready elsewhere yet",
        )
        .on(&member.node.name)
        .fix(workload.id.describe_command())
    };
    Ok(awaited(cx, member)?.into_iter().map(blocker).collect())
}

/// The same all through a wave, so that no crash restarts a workload twice.
fn stamp(wave: &Wave) -> String {
    wave.released_at.to_string()
}
