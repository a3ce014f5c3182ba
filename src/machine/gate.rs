//! Is what the run has moved as healthy as it was at the baseline?

use std::collections::{BTreeMap, BTreeSet};

use super::context::Context;
use crate::checks::is_core_workload;
use crate::model::*;

/// EKS does not say which workloads belong to which add-on, so all of theirs are judged together.
pub fn addon_workloads(cx: &Context) -> Seen<Vec<Blocker>> {
    let workloads = cx
        .seen
        .workloads()?
        .values()
        .filter(|workload| workload.from_addon || is_core_workload(&workload.id));
    let mut blockers = Vec::new();
    for workload in workloads {
        let rolling = || {
            Blocker::new(
                Cause::Workload,
                &workload.id.object,
                format!("this {} is still rolling out", workload.id.kind),
            )
        };
        let was_whole =
            cx.run.recorded.baseline.as_ref().is_none_or(|baseline| baseline.was_whole(&workload.id));
        blockers
            .extend(shortfall(cx, workload)?.or_else(|| (was_whole && !workload.rolled_out).then(rolling)));
    }
    Ok(blockers)
}

/// The new nodes, their DaemonSets, what runs on them, and what a wave has `moved`.
pub fn new_nodes(cx: &Context, new: &[&Member], moved: &BTreeSet<WorkloadRef>) -> Seen<Vec<Blocker>> {
    let mut blockers = Vec::new();
    let mut watched: BTreeSet<_> = moved.iter().collect();
    for member in new.iter().filter(|member| member.claim.initialized && !member.is_leaving()) {
        let node = &member.node.name;
        if !member.node.ready {
            let fix = format!("kubectl describe node {}", shell_word(node));
            blockers
                .push(Blocker::new(Cause::NodeNotReady, node, "this new node is NotReady").on(node).fix(fix));
            continue;
        }
        for pod in member.pods.iter().filter(|pod| pod.is_active()) {
            if pod.node_bound && !pod.ready && was_well(cx, pod) {
                blockers.push(unready(pod));
            } else if !pod.node_bound {
                watched.extend(pod.workload.as_ref().filter(|id| vitals(cx, id).is_some()));
            }
        }
    }
    let workloads = cx.seen.workloads()?;
    for workload in watched.into_iter().filter_map(|id| workloads.get(id)) {
        blockers.extend(shortfall(cx, workload)?);
    }
    Ok(blockers)
}

/// Pods on new nodes that crash again and again, and did not before. These need no waiting for.
pub fn crashes(cx: &Context, new: &[&Member]) -> Vec<Blocker> {
    let pods = new.iter().flat_map(|member| &member.pods);
    let mut one_each = BTreeMap::new();
    for pod in
        pods.filter(|pod| pod.is_crashing() && pod.restarts >= RESTARTS_THAT_COUNT && was_well(cx, pod))
    {
        one_each.entry(&pod.workload).or_insert_with(|| unready(pod));
    }
    one_each.into_values().collect()
}

fn vitals<'a>(cx: &Context<'a>, workload: &WorkloadRef) -> Option<&'a Vitals> {
    cx.run.recorded.baseline.as_ref()?.workloads.get(workload)
}

fn was_well(cx: &Context, pod: &Pod) -> bool {
    let before = pod.workload.as_ref().and_then(|workload| vitals(cx, workload));
    before.is_some_and(|before| match pod.node_bound {
        // A DaemonSet is short whenever one old node is unwell, which excuses nothing on a new one.
        true => before.ready > 0 || before.desired == 0,
        false => before.ready >= before.desired && !before.restarting,
    })
}

fn unready(pod: &Pod) -> Blocker {
    let state = pod.trouble.as_deref().unwrap_or("not Ready");
    let message = match pod.restarts {
        0 => format!("this pod is {state}"),
        restarts => format!("this pod is {state}, after {}", count(restarts as usize, "restart")),
    };
    let fix = (pod.restarts > 0).then(|| pod.logs_command());
    Blocker { node: pod.node.clone(), fix, ..Blocker::new(Cause::Pod, &pod.id, message) }
}

fn shortfall(cx: &Context, workload: &Workload) -> Seen<Option<Blocker>> {
    let needed = cx
        .run
        .recorded
        .baseline
        .as_ref()
        .map_or(workload.desired, |baseline| baseline.ready_needed(workload));
    if workload.ready >= needed {
        return Ok(None);
    }
    let mut pods = cx.seen.pods()?.values();
    let culprit =
        pods.find(|pod| pod.workload.as_ref() == Some(&workload.id) && pod.is_active() && !pod.ready);
    let detail =
        culprit.map(|pod| format!("; {} is {}", pod.id.name, pod.trouble.as_deref().unwrap_or("not Ready")));
    let message = format!(
        "{} of the {needed} pods that it needs are Ready{}",
        workload.ready,
        detail.unwrap_or_default()
    );
    let blocker =
        Blocker::new(Cause::Workload, &workload.id.object, message).fix(workload.id.describe_command());
    Ok(Some(Blocker { node: culprit.and_then(|pod| pod.node.clone()), ..blocker }))
}
