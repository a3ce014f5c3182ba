//! Restarts the workloads on Fargate, where a pod gets the new version only by being recreated.

use std::collections::BTreeSet;

use ekslift_model::ReadResult;
use ekslift_model::k8s::{Node, NodeKind, Workload};
use ekslift_model::upgrade::Edit;

use crate::journal::{Approval, Event, Ledger, LedgerStep, Timer};
use crate::ledger::{Moves, Reach};
use crate::machine::context::{Context, first};
use crate::machine::{Decision, proof};

/// One workload at a time, each healthy again before the next. `None` when no more can be done.
pub fn step(cx: &Context) -> ReadResult<Option<Decision>> {
    // The stamp is constant for a run, so that a crash cannot restart a workload twice.
    let stamp = cx.run.started_at.to_string();
    let behind = cx.desired().fargate_workloads()?;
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

/// Waits for emptied Fargate nodes, which outlive their pods briefly. Verification would report them as outdated.
fn emptied_nodes(cx: &Context) -> ReadResult<Option<Decision>> {
    let hosts: BTreeSet<_> =
        cx.seen.pods()?.values().filter(|pod| pod.is_active()).filter_map(|pod| pod.node.as_ref()).collect();
    let is_emptied = |node: &Node| {
        node.kind == NodeKind::Fargate && cx.desired().is_due(node) && !hosts.contains(&node.name)
    };
    let lingering = cx.seen.nodes()?.values().any(is_emptied);
    if !lingering {
        return Ok(None);
    }
    Ok(cx.wait(Timer::Stall, cx.timing().stall, "the old Fargate nodes to go", &[]))
}
