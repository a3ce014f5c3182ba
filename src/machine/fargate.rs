//! Fargate has no update: a pod gets the new version by being made again. So its workload is restarted.

use std::collections::BTreeSet;

use super::context::{Context, first};
use super::*;
use crate::ledger::{Moves, Reach};

/// One workload at a time, each healthy again before the next. `None` when no more can be done.
pub fn step(cx: &Context) -> Seen<Option<Decision>> {
    // The same all through a run, so that no crash restarts a workload twice.
    let stamp = cx.run.started_at.to_string();
    let behind = cx.subject().fargate_workloads()?;
    let is_rolling = |workload: &&Workload| {
        cx.has_restarted(workload, &stamp) && behind.iter().any(|other| other.id == workload.id)
    };
    let rolling: Vec<_> = cx.seen.workloads()?.values().filter(is_rolling).collect();
    first!(proof::await_rollouts(cx, "restarted Fargate pods to be Ready".into(), &rolling, Reach::Moved)?);
    let next = behind.iter().find(|workload| !cx.has_restarted(workload, &stamp));
    let is_unproved = |ledger: &Ledger| match &ledger.step {
        LedgerStep::Restart(restarted) => !ledger.is_proved && next.is_none_or(|next| next.id != *restarted),
        _ => false,
    };
    if cx.run.ledger().is_some_and(is_unproved) {
        first!(proof::hold(cx, Reach::Moved, proof::is_needed)?);
        return cx.seen.confirm().map(|()| Some(Event::RestartProved.into()));
    }
    let Some(next) = next else { return emptied_nodes(cx) };
    first!(cx.may_begin(Approval::Fargate));
    first!(cx.expect_version(cx.run.playbook.to)?);
    cx.seen.confirm()?;
    first!(proof::open(cx, LedgerStep::Restart(next.id.clone()), &Moves::Workload(&next.id))?);
    Ok(Some(cx.edit(Edit::Restart { workloads: vec![next.id.clone()], stamp })))
}

/// A Fargate node goes a little after its pod. Verification would otherwise report it as left behind.
fn emptied_nodes(cx: &Context) -> Seen<Option<Decision>> {
    let hosts: BTreeSet<_> =
        cx.seen.pods()?.values().filter(|pod| pod.is_active()).filter_map(|pod| pod.node.as_ref()).collect();
    let is_emptied = |node: &Node| {
        node.kind == NodeKind::Fargate && cx.subject().is_due(node) && !hosts.contains(&node.name)
    };
    let lingering = cx.seen.nodes()?.values().any(is_emptied);
    Ok(cx.wait(Timer::Stall, cx.timing().stall, "the old Fargate nodes to go", &[]).filter(|_| lingering))
}
