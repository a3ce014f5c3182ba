//! Releasing a wave of nodes and following it until they are gone, for an upgrade or a rollback.

use std::collections::BTreeSet;

use super::context::{Context, first};
use super::*;
use crate::plan::waves::{self, Picker};

/// A node that has stalled this often halts the run.
const MOST_DEFERRALS: usize = 2;

/// Releases the next wave out of `outdated`, with a canary first for each class that `needs_canary`.
pub fn release<'a>(
    cx: &Context<'a>,
    fleet: &'a Fleet<'a>,
    outdated: &[&'a Member<'a>],
    needs_canary: impl Fn(&ClassName) -> bool,
) -> Seen<Decision> {
    let rotation = &cx.run.rotation;
    let deferrals = |member: &Member| rotation.deferred.get(&member.claim.name).copied().unwrap_or(0);
    let worth_trying = |member: &&Member<'a>| match deferrals(member) {
        0 => true,
        times => times < MOST_DEFERRALS && waves::holds(fleet, member, cx.now).is_empty(),
    };
    let releasable = |member: &&Member<'a>| {
        let ours_to_release = member.claim.drifted && !member.in_flight() && !member.node.protected;
        ours_to_release && !waves::would_be_forced(fleet, member, cx.now)
    };
    let mut candidates: Vec<_> = outdated.iter().copied().filter(releasable).filter(worth_trying).collect();
    let fewest = candidates.iter().map(|member| deferrals(member)).min();
    candidates.retain(|member| Some(deferrals(member)) == fewest);

    let Some(lead) = candidates
        .iter()
        .copied()
        .min_by_key(|member| (!needs_canary(&member.claim.class), &member.claim.pool))
    else {
        let blockers = outdated.iter().flat_map(|member| explain(cx, fleet, member)).collect();
        if outdated.iter().all(|member| deferrals(member) > 0 && !member.in_flight()) {
            cx.seen.confirm()?;
            let message = format!("{} will not move, and no other is left", count(outdated.len(), "node"));
            return Ok(Stop::new(Reason::Stalled, message).because(blockers).into());
        }
        return cx.hold("a node that can be released", blockers, Reason::Stalled);
    };

    cx.seen.confirm()?;
    let pool = &lead.claim.pool;
    candidates.retain(|member| member.claim.pool == *pool);
    let progress = rotation.pools.get(pool).copied().unwrap_or_else(|| PoolProgress {
        size: outdated.iter().filter(|member| member.claim.pool == *pool).count(),
        ..PoolProgress::default()
    });
    let picker = Picker { fleet, workloads: cx.seen.workloads()?, now: cx.now };
    let canary = Some(&lead.claim.class).filter(|class| needs_canary(class));
    let members = match canary {
        Some(_) => picker.canary(&candidates).into_iter().collect(),
        None => {
            let sizes = &cx.run.playbook.nodes.waves;
            picker.wave(
                &candidates,
                waves::next_size(sizes, progress.size, progress.waves_passed, progress.had_canary),
            )
        }
    };
    let serving = members.iter().flat_map(|member| member.moving_pods()).filter(|pod| pod.ready);
    let wave = Wave {
        number: rotation.waves_released + 1,
        pool: pool.clone(),
        pool_size: progress.size,
        canary: canary.cloned(),
        nodes: members.iter().map(|member| (member.claim.name.clone(), member.node.name.clone())).collect(),
        workloads: serving.filter_map(|pod| pod.workload.clone()).collect::<BTreeSet<_>>(),
        work_left: members.iter().map(|member| work_on(member)).sum(),
    };
    Ok(Event::WaveReleased { wave }.into())
}

/// Being chosen is no progress: with an image that never joins, Karpenter chooses the same node for ever.
fn work_on(member: &Member) -> usize {
    member.moving_pods().count() + if member.is_leaving() { 2 } else { 3 }
}

/// Follows the wave; `None` once its nodes are gone. At a stall, `fault` may blame the new nodes.
pub fn follow<'a>(
    cx: &Context<'a>,
    fleet: &'a Fleet<'a>,
    wave: &Wave,
    fault: impl FnOnce() -> Seen<Option<Stop>>,
) -> Seen<Option<Decision>> {
    let in_wave = |claim: &Claim| wave.nodes.contains_key(&claim.name);
    let members = fleet.members.iter().filter(|member| in_wave(member.claim));
    let left: Vec<_> = members.filter(|member| cx.run.rotation.wave_open || member.in_flight()).collect();
    let terminating = fleet.nodeless.iter().filter(|claim| in_wave(claim)).count();
    if left.is_empty() && terminating == 0 {
        return Ok(None);
    }
    let work_left = left.iter().map(|member| work_on(member)).sum::<usize>() + terminating;
    if work_left < wave.work_left {
        return Ok(Some(Event::WaveAdvanced { nodes_left: left.len(), work_left }.into()));
    }
    first!(steer(cx, fleet, wave, &left)?.map(Decision::from));

    let launching = launching(fleet);
    let mut blockers: Vec<_> = left.iter().flat_map(|member| explain(cx, fleet, member)).collect();
    // While Karpenter works on some of the wave, the rest are only queueing for the budget.
    let queueing = left.iter().any(|member| member.in_flight());
    blockers.retain(|blocker| !(queueing && blocker.cause == Cause::NotChosen));
    blockers.extend(launching.iter().cloned());
    let on = format!("Karpenter to replace wave {}", wave.number);
    first!(cx.wait(Timer::Stall, cx.timing().stall, &on, &blockers));

    cx.seen.confirm()?;
    let waited = span(cx.timing().stall);
    let unstarted: Vec<_> = left.iter().filter(|member| !member.in_flight()).collect();
    Ok(Some(if !launching.is_empty() {
        let reason = if cx.run.rollback.is_some() { Reason::Stalled } else { Reason::BadImage };
        Stop::new(reason, format!("no replacement node came up in {waited}")).because(launching).into()
    } else if let Some(stop) = fault()? {
        stop.into()
    } else if unstarted.is_empty() {
        Stop::new(Reason::Stalled, format!("waited {waited} for {on}")).because(blockers).into()
    } else {
        let nodes =
            unstarted.iter().map(|member| (member.claim.name.clone(), member.node.name.clone())).collect();
        Event::NodesDeferred { nodes, blockers }.into()
    }))
}

/// The taint can itself block a pool that cannot launch. It comes off when nothing else explains a wait.
fn steer<'a>(cx: &Context<'a>, fleet: &Fleet<'a>, wave: &Wave, left: &[&Member<'a>]) -> Seen<Option<Event>> {
    let timer = Timer::Steer;
    let budget_free = || {
        let mut pool = fleet.members.iter().filter(|member| member.claim.pool == wave.pool);
        pool.all(|member| member.node.ready && !member.in_flight())
    };
    let unexplained = cx.run.rotation.steering
        && marks::is_steerable(cx, &wave.pool)?
        && budget_free()
        && left.iter().any(|member| waves::holds(fleet, member, cx.now).is_empty());
    Ok(match (cx.run.timers.get(&timer), unexplained) {
        (None, true) => Some(Event::TimerStarted { timer }),
        (Some(_), false) => Some(Event::TimerStopped { timer }),
        (Some(since), true) if cx.is_past(*since, cx.timing().steer) => {
            Some(Event::SteeringLifted { pool: wave.pool.clone() })
        }
        _ => None,
    })
}

/// The claims that have not come up yet.
pub fn launching(fleet: &Fleet) -> Vec<Blocker> {
    let blocker = |claim: &Claim| {
        let state = match &claim.image {
            None => "has no instance yet".into(),
            Some(image) if claim.registered => format!("has joined from {image}, but is not initialised"),
            Some(image) => format!("was launched from {image}, and has not joined"),
        };
        let reason = claim.waiting_on.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        Blocker::new(Cause::Replacement, &claim.name, format!("this new node {state}{reason}"))
            .fix(format!("kubectl describe nodeclaim {}", shell_word(&claim.name)))
    };
    fleet.claims().filter(|claim| !claim.initialized && !claim.deleting).map(blocker).collect()
}

/// Why an outdated node is still there.
pub fn explain<'a>(cx: &Context, fleet: &Fleet<'a>, member: &Member<'a>) -> Vec<Blocker> {
    let holds = waves::holds(fleet, member, cx.now);
    if !holds.is_empty() {
        return holds;
    }
    let node = &member.node.name;
    let describe = format!("kubectl describe nodeclaim {}", shell_word(&member.claim.name));
    let blocker = if member.is_leaving() {
        Blocker::new(
            Cause::Disruption,
            node,
            format!("draining, with {} to move", count(member.moving_pods().count(), "pod")),
        )
    } else if member.in_flight() {
        Blocker::new(Cause::Disruption, node, "chosen, and waiting for its replacement")
    } else if !member.claim.drifted {
        Blocker::new(
            Cause::NotDrifted,
            node,
            format!("it runs {}, but Karpenter has not marked it Drifted", member.node.kubelet),
        )
    } else {
        Blocker::new(
            Cause::NotChosen,
            node,
            "Karpenter has not chosen it; its pool's budgets or limits may be why",
        )
    };
    vec![blocker.on(node).fix(describe)]
}
