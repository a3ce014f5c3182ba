//! Fargate has no update: a pod gets the new version by being made again. So its workload is restarted.

use std::collections::BTreeSet;

use super::context::{Context, first};
use super::*;

/// One workload at a time, each healthy again before the next. `None` when no more can be done.
pub fn step(cx: &Context) -> Seen<Option<Decision>> {
    // The same all through a run, so that no crash restarts a workload twice.
    let stamp = cx.run.started_at.to_string();
    let behind = cx.subject().fargate_workloads()?;
    let mut blockers = Vec::new();
    for workload in cx.seen.workloads()?.values().filter(|workload| cx.has_restarted(workload, &stamp)) {
        let rolling = !workload.rolled_out || behind.iter().any(|other| other.id == workload.id);
        let still_rolling = || {
            Blocker::new(Cause::Workload, &workload.id.object, "its old pods are still running")
                .fix(workload.id.describe_command())
        };
        blockers.extend(health::shortfall(cx, workload)?.or_else(|| rolling.then(still_rolling)));
    }
    if !blockers.is_empty() {
        first!(health::rollout_step(cx, |workload| cx.has_restarted(workload, &stamp))?);
        return cx.hold("restarted Fargate pods to be Ready", blockers, Reason::Failed).map(Some);
    }
    let Some(next) = behind.first() else { return emptied_nodes(cx) };
    first!(cx.may_begin(Approval::Fargate));
    first!(cx.expect_version(cx.run.playbook.to)?);
    cx.seen.confirm()?;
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
