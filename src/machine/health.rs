//! Is what the run has moved as healthy as it was at the baseline?

use std::collections::{BTreeMap, BTreeSet};

use super::context::Context;
use super::{Decision, Event, Reason, Stop, Timer};
use crate::checks::is_system;
use crate::model::*;

/// A soak that is broken this often has failed, even if it recovers each time.
const MOST_BROKEN_SOAKS: usize = 3;

/// `None` once nothing has been wrong with `what` all through a soak.
pub fn soak(cx: &Context, what: &str, mut blockers: Vec<Blocker>, reason: Reason) -> Seen<Option<Decision>> {
    if !cx.run.timers.contains_key(&Timer::Soak) {
        if !blockers.is_empty() {
            return cx.hold(format!("the workloads of {what} to be healthy"), blockers, reason).map(Some);
        }
        return cx.seen.confirm().map(|()| Some(Event::SoakStarted.into()));
    }
    // Deploys and scale-ups go on during a soak, and a pod that is merely starting is no relapse.
    let (pods, grace) = (cx.seen.pods()?, cx.timing().stall / 5);
    let is_starting = |pod: &Pod| pod.restarts == 0 && pod.born.is_some_and(|born| !cx.is_past(born, grace));
    blockers.retain(|blocker| match &blocker.pod {
        Some(pod) => !pods.get(pod).is_some_and(is_starting),
        None => blocker.cause == Cause::NodeNotReady,
    });
    if blockers.is_empty() {
        let waiting = cx.wait(Timer::Soak, cx.run.playbook.nodes.soak, format!("{what} to soak"), &[]);
        return if waiting.is_some() { Ok(waiting) } else { cx.seen.confirm().map(|()| None) };
    }
    if cx.run.rotation.soaks_broken + 1 < MOST_BROKEN_SOAKS {
        return Ok(Some(Event::SoakBroken { blockers }.into()));
    }
    Ok(Some(
        Stop::new(reason, format!("{what} fell ill {MOST_BROKEN_SOAKS} times during its soak"))
            .because(blockers)
            .into(),
    ))
}

/// EKS does not say which workloads belong to which add-on, so all of theirs are judged together.
pub fn addon_workloads(cx: &Context) -> Seen<Vec<Blocker>> {
    let workloads = cx.seen.workloads()?.values().filter(|workload| is_system(workload));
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

/// A rollout takes as long as it has pods, so each step of it starts the stall's limit again.
pub fn rollout_step(cx: &Context, is_ours: impl Fn(&Workload) -> bool) -> Seen<Option<Decision>> {
    let ours = cx.seen.workloads()?.values().filter(|workload| is_ours(workload));
    let pods_left = ours.map(|workload| workload.pods_to_roll as usize).sum();
    let has_advanced = cx.run.rollout_pods_left.map_or(pods_left > 0, |fewest| pods_left < fewest);
    Ok(has_advanced.then(|| Event::RolloutAdvanced { pods_left }.into()))
}

/// What is unwell on Karpenter's new nodes, once they have come up.
pub fn new_nodes(cx: &Context, new: &[&Member], moved: &BTreeSet<WorkloadRef>) -> Seen<Vec<Blocker>> {
    let in_service = new.iter().filter(|member| member.claim.initialized && !member.is_leaving());
    nodes(cx, &in_service.map(|member| member.node).collect::<Vec<_>>(), moved)
}

/// These nodes, their DaemonSets, what runs on them, and what has been `moved`.
pub fn nodes(cx: &Context, nodes: &[&Node], moved: &BTreeSet<WorkloadRef>) -> Seen<Vec<Blocker>> {
    let not_ready = |node: &&Node| {
        Blocker::new(Cause::NodeNotReady, &node.name, "this new node is NotReady")
            .on(&node.name)
            .fix(node.describe_command())
    };
    let mut blockers: Vec<_> = nodes.iter().filter(|node| !node.ready).map(not_ready).collect();
    let ready: QuickSet<_> = nodes.iter().filter(|node| node.ready).map(|node| &node.name).collect();
    let is_on_them =
        |pod: &&Pod| pod.is_active() && pod.node.as_ref().is_some_and(|node| ready.contains(node));
    let pods = cx.seen.pods()?;
    let daemons = pods.ailing().filter(|pod| pod.node_bound && !pod.ready).filter(is_on_them);
    blockers.extend(daemons.filter(|pod| was_well(cx, pod)).map(unready));
    let runs_on_them = |id: &WorkloadRef| {
        let is_its = |pod: &&Pod| !pod.node_bound && pod.workload.as_ref() == Some(id);
        vitals(cx, id).is_some() && pods.beside(&id.object).filter(is_its).any(|pod| is_on_them(&pod))
    };
    for workload in cx.seen.workloads()?.those(|workload| workload.ready < workload.desired) {
        if moved.contains(&workload.id) || runs_on_them(&workload.id) {
            blockers.extend(shortfall(cx, workload)?);
        }
    }
    Ok(blockers)
}

/// Pods on new nodes that crash again and again, and did not before. These need no waiting for.
pub fn crashes(cx: &Context, new: &[&Member]) -> Seen<Vec<Blocker>> {
    let workloads = cx.seen.workloads()?;
    // A new revision that crashes is its author's doing. It fails the gate only if it costs Ready pods.
    let is_being_deployed = |pod: &Pod| {
        let workload = pod.workload.as_ref().and_then(|id| workloads.get(id));
        workload.is_some_and(|workload| !workload.rolled_out && !cx.run.restarted.contains_key(&workload.id))
    };
    let is_on_new = |pod: &&Pod| new.iter().any(|member| pod.node.as_ref() == Some(&member.node.name));
    let crashing =
        cx.seen.pods()?.ailing().filter(|pod| pod.is_crashing() && pod.restarts >= RESTARTS_THAT_COUNT);
    let crashing = crashing.filter(is_on_new);
    let mut one_each = BTreeMap::new();
    for pod in crashing.filter(|pod| was_well(cx, pod) && !is_being_deployed(pod)) {
        one_each.entry(&pod.workload).or_insert_with(|| unready(pod));
    }
    Ok(one_each.into_values().collect())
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

pub fn state_of(pod: &Pod) -> String {
    match (&pod.unschedulable, &pod.trouble) {
        (Some(why), _) => format!("fits on no node: {why}"),
        (None, Some(trouble)) => format!("is in {trouble}"),
        (None, None) => "is not Ready".into(),
    }
}

fn unready(pod: &Pod) -> Blocker {
    let message = match pod.restarts {
        0 => format!("this pod {}", state_of(pod)),
        restarts => format!("this pod {}, after {}", state_of(pod), count(restarts as usize, "restart")),
    };
    Blocker {
        fix: (pod.restarts > 0).then(|| pod.logs_command()),
        ..Blocker::new(Cause::Pod, &pod.id, message).at(pod)
    }
}

pub fn shortfall(cx: &Context, workload: &Workload) -> Seen<Option<Blocker>> {
    let needed = cx
        .run
        .recorded
        .baseline
        .as_ref()
        .map_or(workload.desired, |baseline| baseline.ready_needed(workload));
    if workload.ready >= needed {
        return Ok(None);
    }
    let message = format!("{} of the {needed} pods that it needs are Ready", workload.ready);
    let mut blocker =
        Blocker::new(Cause::Workload, &workload.id.object, message).fix(workload.id.describe_command());
    let unready = cx.seen.pods()?.unready_beside(&workload.id.object);
    let unready = unready.filter(|pod| pod.workload.as_ref() == Some(&workload.id));
    let Some(pod) = unready.min_by_key(|pod| pod.born) else {
        return Ok(Some(blocker));
    };
    blocker.message += &format!("; {} {}", pod.id.name, state_of(pod));
    if pod.unschedulable.is_some() {
        blocker.cause = Cause::Unschedulable;
    } else if pod.phase == PodPhase::Pending {
        // Why a sandbox cannot be made, for want of an address for instance, is told nowhere but in an event.
        let warning = optional(cx.seen.warning(&pod.id))?.and_then(Option::as_ref);
        blocker.message.extend(warning.map(|warning| format!(" ({warning})")));
    }
    Ok(Some(blocker.at(pod)))
}
