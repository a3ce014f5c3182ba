//! Releasing a wave of nodes and following it until they are gone, for an upgrade or a rollback.

use std::collections::BTreeSet;

use ekslift_model::k8s::{Closed, KarpenterNode, KarpenterNodes, NodeClaim, Pdb, Pod};
use ekslift_model::text::{count, span};
use ekslift_model::upgrade::{Blocker, Cause};
use ekslift_model::{NodePoolName, ReadResult};

use super::context::{Context, first};
use super::state::PoolProgress;
use super::{Decision, Wait, explain, marks, proof, schedule, surge};
use crate::journal::{Event, LedgerStep, Reason, Stop, Timer, Wave};
use crate::ledger::Moves;
use crate::plan::allowance::EvictionAllowance;
use crate::plan::waves::WavePicker;
use crate::plan::{estimate, waves};

/// A node that has stalled this often halts the run.
const MOST_DEFERRALS: usize = 2;

/// Releases the next wave out of `outdated`, with a canary first wherever a node `needs_canary`.
pub fn release<'a>(
    cx: &Context<'a>,
    karpenter_nodes: &'a KarpenterNodes<'a>,
    outdated: &[&'a KarpenterNode<'a>],
    needs_canary: impl Fn(&KarpenterNode) -> bool,
) -> ReadResult<Decision> {
    let (rotation, desired) = (&cx.run.rotation, cx.desired());
    let deferrals =
        |member: &KarpenterNode| rotation.deferred().get(&member.claim.name).copied().unwrap_or(0);
    let (spare, mut candidates, mut withheld) =
        (EvictionAllowance::of(&desired, karpenter_nodes)?, Vec::new(), Vec::new());
    for &member in
        outdated.iter().filter(|member| member.claim.drifted && !member.in_flight() && !member.node.protected)
    {
        let worth_trying = match deferrals(member) {
            0 => {
                !waves::would_be_forced(karpenter_nodes, member, cx.now)
                    || !surge::pending(cx, member)?.is_empty()
            }
            times => times < MOST_DEFERRALS && waves::holds(karpenter_nodes, member, cx.now).is_empty(),
        };
        let awaited = if !cx.run.is_rolling_back() { awaited_pdb(karpenter_nodes, member) } else { None };
        let closed = awaited.map(|pdb| {
            let message = format!("this PDB is closed until more of its pods are Ready: {}", pdb.figures());
            Blocker::new(Cause::Pdb, &pdb.id, message).on(&member.node.name).fix(pdb.fix())
        });
        match spare.drain_blocker(member)?.or(closed) {
            Some(blocker) => withheld.push(blocker),
            None => candidates.extend(worth_trying.then_some(member)),
        }
    }
    let turn = |member: &KarpenterNode| (deferrals(member), desired.goes_last(member.node));
    let first_turn = candidates.iter().map(|member| turn(member)).min();
    candidates.retain(|member| Some(turn(member)) == first_turn);

    let rank =
        |member: &&'a KarpenterNode<'a>| (!needs_canary(member), desired.pool_rank(&member.claim.pool));
    let Some(lead) = candidates.iter().copied().min_by_key(rank) else {
        // Teams fix their own deploys at their own pace, so this wait gets longer than a Karpenter stall.
        if !withheld.is_empty() {
            return cx.hold_for_owners("workloads to be able to spare their pods", withheld);
        }
        let blockers = explain::all(cx, karpenter_nodes, outdated)?;
        if outdated.iter().all(|member| deferrals(member) > 0 && !member.in_flight()) {
            cx.seen.confirm()?;
            let message = format!("{} will not move, and no other is left", count(outdated.len(), "node"));
            return Ok(Stop::new(Reason::Stalled, message).because(blockers).into());
        }
        return cx.hold("a node that can be released", blockers, Reason::Stalled);
    };
    let pool = &lead.claim.pool;
    // Do not release nodes while the budget is closed: they would wait for hours with no fence.
    first!(wait_for_window(cx, pool)?);

    cx.seen.confirm()?;
    let canary = needs_canary(lead).then_some(&lead.claim.class);
    candidates.retain(|member| member.claim.pool == *pool && needs_canary(member) == canary.is_some());
    let progress = rotation.pools().get(pool).copied().unwrap_or_else(|| PoolProgress {
        size: outdated.iter().filter(|member| member.claim.pool == *pool).count(),
        ..PoolProgress::default()
    });
    let picker = WavePicker { karpenter_nodes, workloads: cx.seen.workloads()?, spare, now: cx.now };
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
    let wave = Wave {
        number: rotation.waves_released() + 1,
        pool: pool.clone(),
        pool_size: progress.size,
        canary: canary.cloned(),
        nodes: members.iter().map(|member| (member.claim.name.clone(), member.node.name.clone())).collect(),
        workloads: members
            .iter()
            .flat_map(|member| member.ready_by_workload().map(|(workload, _)| workload))
            .cloned()
            .collect::<BTreeSet<_>>(),
        released_at: cx.now,
        rounds: estimate::rounds(&desired, pool, members.len())? as u32,
        work_left: members.iter().map(|member| work_on(member)).sum(),
    };
    first!(schedule::before_wave(cx, &wave));
    let ledger =
        proof::take(cx, LedgerStep::Wave(wave.number), &Moves::Nodes(wave.nodes.values().collect()))?;
    Ok(Event::WaveReleased { wave, ledger: Some(ledger) }.into())
}

/// A PDB that holds this node only until its workload has its pods Ready.
pub fn awaited_pdb<'a>(karpenter_nodes: &KarpenterNodes<'a>, member: &KarpenterNode<'a>) -> Option<&'a Pdb> {
    let lasting = member.moving_pods().filter(|pod| !pod.runs_to_end);
    lasting
        .flat_map(|pod| karpenter_nodes.pdbs_over(pod).filter(move |pdb| pdb.holds(pod)))
        .find(|pdb| pdb.awaits_its_pods())
}

/// Waits for a scheduled disruption budget to open. That wait never counts as a stall, however long it lasts.
fn wait_for_window(cx: &Context, pool: &NodePoolName) -> ReadResult<Option<Decision>> {
    let Some((Closed::Until(opens), blocker)) = explain::closed_budget(cx, pool)? else {
        return Ok(cx.run.timers.is_running(Timer::Window).then(|| Event::WindowOpened.into()));
    };
    first!(cx.out_of_time().or_else(|| schedule::before_any_wave(cx)));
    let Some(since) = cx.run.timers.started_at(Timer::Window) else {
        return Ok(Some(Event::TimerStarted { timer: Timer::Window }.into()));
    };
    Ok(Some(Decision::Wait(Wait {
        on: format!("the budget of {pool} to open"),
        blockers: vec![blocker],
        since,
        until: Some(opens),
        timer: Some(Timer::Window),
    })))
}

/// The work left on a node. Being chosen does not reduce it: with an AMI that never joins, Karpenter chooses the same
/// node forever.
fn work_on(member: &KarpenterNode) -> usize {
    member.moving_pods().count() + if member.is_leaving() { 2 } else { 3 }
}

/// Follows the wave; `None` once its nodes are gone.
pub fn follow<'a>(
    cx: &Context<'a>,
    karpenter_nodes: &'a KarpenterNodes<'a>,
    wave: &Wave,
) -> ReadResult<Option<Decision>> {
    let claims = wave.claims();
    let in_wave = |claim: &NodeClaim| claims.contains(&claim.name);
    let members = karpenter_nodes.members.iter().filter(|member| in_wave(member.claim));
    let left: Vec<_> =
        members.filter(|member| cx.run.rotation.is_wave_open() || member.in_flight()).collect();
    let terminating: Vec<_> =
        karpenter_nodes.nodeless.iter().copied().filter(|claim| in_wave(claim)).collect();
    let work_left = left.iter().map(|member| work_on(member)).sum::<usize>() + terminating.len();
    if work_left < wave.work_left {
        return Ok(Some(Event::WaveAdvanced { nodes_left: left.len(), work_left }.into()));
    }
    if work_left == 0 {
        return Ok(None);
    }
    first!(surge::step(cx, wave, &left)?);
    let unstarted: Vec<_> = left.iter().copied().filter(|member| !member.in_flight()).collect();
    if unstarted.len() == left.len() && terminating.is_empty() {
        first!(wait_for_window(cx, &wave.pool)?);
    }

    let mut blockers = explain::all(cx, karpenter_nodes, &left)?;
    blockers.extend(terminating.into_iter().map(explain::terminating));
    first!(steer(cx, karpenter_nodes, wave, &blockers)?.map(Decision::from));
    let on = format!("Karpenter to replace wave {}", wave.number);
    if let Some(until) = slow_stop(cx, &left) {
        return Ok(Some(Decision::Wait(Wait {
            on,
            blockers,
            timer: Some(Timer::Update),
            since: cx.run.timers.moved_at(),
            until: Some(until),
        })));
    }
    if cx.run.timers.is_running(Timer::Update) && proof::excuses_stall(cx, karpenter_nodes, &left)? {
        return cx.hold_past_stall(on, blockers).map(Some);
    }
    first!(cx.wait(Timer::Stall, cx.timing().stall, &on, &blockers));
    // Karpenter may have chosen a node only as the time ran out, and its replacement has yet to boot.
    let overdue = explain::launching(karpenter_nodes, |claim| explain::is_overdue(cx, claim));
    let has_just_launched = karpenter_nodes.claims().any(|claim| !explain::is_overdue(cx, claim));
    if has_just_launched && overdue.is_empty() && unstarted.len() < left.len() {
        first!(cx.wait(Timer::Stall, cx.timing().stall + explain::time_to_boot(cx), &on, &blockers));
    }

    cx.seen.confirm()?;
    let waited = span(cx.timing().stall);
    let has = |causes: &[Cause]| blockers.iter().any(|blocker| causes.contains(&blocker.cause));

    let stop = if has(&[Cause::KarpenterDown, Cause::NoCapacity, Cause::ClassNotReady]) {
        Stop::new(Reason::Stalled, format!("waited {waited} for {on}")).because(blockers)
    } else if !overdue.is_empty() {
        let reason = if cx.run.is_rolling_back() { Reason::Stalled } else { Reason::BadImage };
        Stop::new(reason, format!("no replacement node came up in {waited}")).because(overdue)
    } else if let Some(stop) = proof::explain_stall(cx)? {
        stop
    } else if proof::excuses_stall(cx, karpenter_nodes, &left)? {
        return cx.hold_past_stall(on, blockers).map(Some);
    } else if unstarted.len() < left.len() || unstarted.is_empty() || has(&[Cause::Budget, Cause::PoolLimits])
    {
        // Deferring would not help: a drain has begun, or the blocker affects the NodePool's next wave too.
        Stop::new(Reason::Stalled, format!("waited {waited} for {on}")).because(blockers)
    } else {
        return Ok(Some(defer(&unstarted, blockers).into()));
    };
    Ok(Some(stop.into()))
}

/// The end of the last grace period among the wave's stopping pods, of those longer than half of `timing.stall`.
fn slow_stop(cx: &Context, left: &[&KarpenterNode]) -> Option<jiff::Timestamp> {
    let stopping = left.iter().filter(|member| member.is_leaving()).flat_map(|member| member.pods());
    let is_slow =
        |pod: &&Pod| pod.is_stopping(cx.now) && pod.grace_seconds as u64 > (cx.timing().stall / 2).as_secs();
    stopping.filter(is_slow).filter_map(|pod| pod.stops_by).max()
}

/// Defers the blocked nodes until the others are done, or all of the nodes if no blocker names one.
fn defer(unstarted: &[&KarpenterNode], blockers: Vec<Blocker>) -> Event {
    let is_held = |member: &KarpenterNode| {
        blockers.iter().any(|it| it.cause != Cause::NotChosen && it.node.as_ref() == Some(&member.node.name))
    };
    let any_held = unstarted.iter().any(|member| is_held(member));
    let nodes = unstarted.iter().filter(|member| !any_held || is_held(member));
    Event::NodesDeferred {
        nodes: nodes.map(|member| (member.claim.name.clone(), member.node.name.clone())).collect(),
        blockers,
    }
}

/// Lifts the steering taint when nothing else explains a wait, since it can block a NodePool that cannot launch.
fn steer(
    cx: &Context,
    karpenter_nodes: &KarpenterNodes,
    wave: &Wave,
    blockers: &[Blocker],
) -> ReadResult<Option<Event>> {
    let timer = Timer::Steer;
    let has = |causes: &[Cause]| blockers.iter().any(|blocker| causes.contains(&blocker.cause));
    let is_idle = || {
        karpenter_nodes.members.iter().all(|member| member.claim.pool != wave.pool || !member.is_leaving())
    };
    let suspect = cx.run.rotation.is_steering()
        && has(&[Cause::NotChosen, Cause::PoolLimits, Cause::NoCapacity])
        && !has(&[Cause::Budget, Cause::KarpenterDown, Cause::Surge])
        && is_idle()
        && marks::is_steerable(cx, &wave.pool)?;
    Ok(match (cx.run.timers.started_at(timer), suspect) {
        (None, true) => Some(Event::TimerStarted { timer }),
        (Some(_), false) => Some(Event::TimerStopped { timer }),
        (Some(since), true) if cx.is_past(since, cx.allowance(timer, cx.timing().steer)) => {
            Some(Event::SteeringLifted { pool: wave.pool.clone() })
        }
        _ => None,
    })
}
