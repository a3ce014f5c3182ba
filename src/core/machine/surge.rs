//! Moves lone replicas with no downtime: cordon the wave, restart the Deployment, and release the nodes only once its
//! new pod is Ready elsewhere.
//!
//! The whole wave waits, or the new pod could land on another of the wave's nodes just as that node drains.

use ekslift_model::ReadResult;
use ekslift_model::k8s::{KarpenterNode, Workload};
use ekslift_model::upgrade::{Blocker, Cause, Edit};

use super::Decision;
use super::context::Context;
use crate::journal::Wave;

/// The Deployments that must leave this node before it is released.
pub fn pending<'a>(cx: &Context<'a>, member: &KarpenterNode<'a>) -> ReadResult<Vec<&'a Workload>> {
    if cx.run.playbook.nodes.surge.is_none() || member.in_flight() {
        return Ok(Vec::new());
    }
    let desired = cx.desired();
    let stamp = cx.run.rotation.wave().map(stamp);
    // A Deployment whose other replicas are only starting needs no restart.
    let is_due = |workload: &&Workload| {
        workload.ready >= workload.desired
            || stamp.as_ref().is_some_and(|stamp| cx.has_restarted(workload, stamp))
    };
    Ok(desired
        .lone_on(member)?
        .into_iter()
        .filter(|workload| desired.surges(workload))
        .filter(is_due)
        .collect())
}

/// Like `pending`, but skips released nodes: `marks::reconcile` releases no node that has a pending surge.
fn awaited<'a>(cx: &Context<'a>, member: &KarpenterNode<'a>) -> ReadResult<Vec<&'a Workload>> {
    if member.node.marks.fence || member.node.protected { pending(cx, member) } else { Ok(Vec::new()) }
}

pub fn step<'a>(
    cx: &Context<'a>,
    wave: &Wave,
    members: &[&KarpenterNode<'a>],
) -> ReadResult<Option<Decision>> {
    let (stamp, mut workloads) = (stamp(wave), Vec::new());
    for member in members {
        let settled =
            awaited(cx, member)?.into_iter().filter(|it| it.rolled_out && !cx.has_restarted(it, &stamp));
        workloads.extend(settled.map(|workload| workload.id.clone()));
    }
    Ok((!workloads.is_empty()).then(|| cx.edit(Edit::Restart { workloads, stamp })))
}

pub fn blockers<'a>(cx: &Context<'a>, member: &KarpenterNode<'a>) -> ReadResult<Vec<Blocker>> {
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

/// The `restartedAt` stamp. It is constant for a wave, so that a crash cannot restart a workload twice.
fn stamp(wave: &Wave) -> String {
    wave.released_at.to_string()
}
