//! Releasing a wave of nodes and following it until they are gone, for an upgrade or a rollback.

use std::collections::BTreeSet;

use super::context::{Context, first};
use super::*;
use crate::ledger::Moves;
use crate::plan::estimate;
use crate::plan::spare::Spare;
use crate::plan::waves::{self, Picker};

/// A node that has stalled this often halts the run.
const MOST_DEFERRALS: usize = 2;

/// Releases the next wave out of `outdated`, with a canary first wherever a node `needs_canary`.
pub fn release<'a>(
    cx: &Context<'a>,
    fleet: &'a Fleet<'a>,
    outdated: &[&'a Member<'a>],
    needs_canary: impl Fn(&Member) -> bool,
) -> Seen<Decision> {
    let (rotation, subject) = (&cx.run.rotation, cx.subject());
    let deferrals = |member: &Member| rotation.deferred.get(&member.claim.name).copied().unwrap_or(0);
    let (spare, mut candidates, mut withheld) = (Spare::of(&subject, fleet)?, Vec::new(), Vec::new());
    for &member in
        outdated.iter().filter(|member| member.claim.drifted && !member.in_flight() && !member.node.protected)
    {
        let worth_trying = match deferrals(member) {
            0 => !waves::would_be_forced(fleet, member, cx.now) || !surge::pending(cx, member)?.is_empty(),
            times => times < MOST_DEFERRALS && waves::holds(fleet, member, cx.now).is_empty(),
        };
        let closed = awaited_pdb(fleet, member).filter(|_| cx.run.rollback.is_none()).map(|pdb| {
            let message = format!("this PDB is closed until more of its pods are Ready: {}", pdb.figures());
            Blocker::new(Cause::Pdb, &pdb.id, message).on(&member.node.name).fix(pdb.fix())
        });
        match spare.withholds(member)?.or(closed) {
            Some(blocker) => withheld.push(blocker),
            None => candidates.extend(worth_trying.then_some(member)),
        }
    }
    let turn = |member: &Member| (deferrals(member), subject.goes_last(member.node));
    let first_turn = candidates.iter().map(|member| turn(member)).min();
    candidates.retain(|member| Some(turn(member)) == first_turn);

    let rank = |member: &&'a Member<'a>| (!needs_canary(member), subject.pool_rank(&member.claim.pool));
    let Some(lead) = candidates.iter().copied().min_by_key(rank) else {
        // Owners mend their own deploys in their own time, which is no stall of Karpenter's.
        if !withheld.is_empty() {
            return cx.hold_for_owners("workloads to be able to spare their pods", withheld);
        }
        let blockers = explain::all(cx, fleet, outdated)?;
        if outdated.iter().all(|member| deferrals(member) > 0 && !member.in_flight()) {
            cx.seen.confirm()?;
            let message = format!("{} will not move, and no other is left", count(outdated.len(), "node"));
            return Ok(Stop::new(Reason::Stalled, message).because(blockers).into());
        }
        return cx.hold("a node that can be released", blockers, Reason::Stalled);
    };
    let pool = &lead.claim.pool;
    // Released now, the nodes would only wait for hours with no fence.
    first!(wait_for_window(cx, pool)?);

    cx.seen.confirm()?;
    let canary = Some(&lead.claim.class).filter(|_| needs_canary(lead));
    candidates.retain(|member| member.claim.pool == *pool && needs_canary(member) == canary.is_some());
    let progress = rotation.pools.get(pool).copied().unwrap_or_else(|| PoolProgress {
        size: outdated.iter().filter(|member| member.claim.pool == *pool).count(),
        ..PoolProgress::default()
    });
    let picker = Picker { fleet, workloads: cx.seen.workloads()?, spare, now: cx.now };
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
        number: rotation.waves_released + 1,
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
        rounds: estimate::rounds(&subject, pool, members.len())? as u32,
        work_left: members.iter().map(|member| work_on(member)).sum(),
    };
    first!(schedule::before_wave(cx, &wave));
    let ledger =
        proof::take(cx, LedgerStep::Wave(wave.number), &Moves::Nodes(wave.nodes.values().collect()))?;
    Ok(Event::WaveReleased { wave, ledger: Some(ledger) }.into())
}

/// A PDB that holds this node only until its workload has its pods Ready.
pub fn awaited_pdb<'a>(fleet: &Fleet<'a>, member: &Member<'a>) -> Option<&'a Pdb> {
    let lasting = member.moving_pods().filter(|pod| !pod.runs_to_end);
    lasting
        .flat_map(|pod| fleet.pdbs_over(pod).filter(move |pdb| pdb.holds(pod)))
        .find(|pdb| pdb.awaits_its_pods())
}

/// A budget window that will end by itself is no stall, however long it lasts. Only the open time counts.
fn wait_for_window(cx: &Context, pool: &PoolName) -> Seen<Option<Decision>> {
    let Some((Closed::Until(opens), blocker)) = explain::closed_budget(cx, pool)? else {
        return Ok(cx.run.timers.contains_key(&Timer::Window).then(|| Event::WindowOpened.into()));
    };
    first!(cx.out_of_time().or_else(|| schedule::before_any_wave(cx)));
    let Some(&since) = cx.run.timers.get(&Timer::Window) else {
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

/// Being chosen is no progress: with an image that never joins, Karpenter chooses the same node for ever.
fn work_on(member: &Member) -> usize {
    member.moving_pods().count() + if member.is_leaving() { 2 } else { 3 }
}

/// Follows the wave; `None` once its nodes are gone.
pub fn follow<'a>(cx: &Context<'a>, fleet: &'a Fleet<'a>, wave: &Wave) -> Seen<Option<Decision>> {
    let claims = wave.claims();
    let in_wave = |claim: &Claim| claims.contains(&claim.name);
    let members = fleet.members.iter().filter(|member| in_wave(member.claim));
    let left: Vec<_> = members.filter(|member| cx.run.rotation.wave_open || member.in_flight()).collect();
    let terminating: Vec<_> = fleet.nodeless.iter().copied().filter(|claim| in_wave(claim)).collect();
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

    let mut blockers = explain::all(cx, fleet, &left)?;
    blockers.extend(terminating.into_iter().map(explain::terminating));
    first!(steer(cx, fleet, wave, &blockers)?.map(Decision::from));
    let on = format!("Karpenter to replace wave {}", wave.number);
    if let Some(until) = slow_stop(cx, &left) {
        return Ok(Some(Decision::Wait(Wait {
            on,
            blockers,
            timer: Some(Timer::Update),
            since: cx.run.moved_at,
            until: Some(until),
        })));
    }
    if cx.run.timers.contains_key(&Timer::Update) && proof::excuses_stall(cx, fleet, &left)? {
        return cx.hold_past_stall(on, blockers).map(Some);
    }
    first!(cx.wait(Timer::Stall, cx.timing().stall, &on, &blockers));
    // Karpenter may have chosen a node only as the time ran out, and its replacement has yet to boot.
    let overdue = explain::launching(fleet, |claim| explain::is_overdue(cx, claim));
    let has_just_launched = fleet.claims().any(|claim| !explain::is_overdue(cx, claim));
    if has_just_launched && overdue.is_empty() && unstarted.len() < left.len() {
        first!(cx.wait(Timer::Stall, cx.timing().stall + explain::time_to_boot(cx), &on, &blockers));
    }

    cx.seen.confirm()?;
    let waited = span(cx.timing().stall);
    let has = |causes: &[Cause]| blockers.iter().any(|blocker| causes.contains(&blocker.cause));

    let stop = if has(&[Cause::KarpenterDown, Cause::NoCapacity, Cause::ClassNotReady]) {
        Stop::new(Reason::Stalled, format!("waited {waited} for {on}")).because(blockers)
    } else if !overdue.is_empty() {
        let reason = if cx.run.rollback.is_some() { Reason::Stalled } else { Reason::BadImage };
        Stop::new(reason, format!("no replacement node came up in {waited}")).because(overdue)
    } else if let Some(stop) = proof::explain_stall(cx)? {
        stop
    } else if proof::excuses_stall(cx, fleet, &left)? {
        return cx.hold_past_stall(on, blockers).map(Some);
    } else if unstarted.len() < left.len() || unstarted.is_empty() || has(&[Cause::Budget, Cause::PoolLimits])
    {
        // A drain cannot be put off, and what holds a whole pool would hold its next wave too.
        Stop::new(Reason::Stalled, format!("waited {waited} for {on}")).because(blockers)
    } else {
        return Ok(Some(defer(&unstarted, blockers).into()));
    };
    Ok(Some(stop.into()))
}

/// When the grace period ends, if a pod of the wave is stopping and has been given longer than a stall allows for.
fn slow_stop(cx: &Context, left: &[&Member]) -> Option<jiff::Timestamp> {
    let stopping = left.iter().filter(|member| member.is_leaving()).flat_map(|member| member.pods());
    let is_slow =
        |pod: &&Pod| pod.is_stopping(cx.now) && pod.grace_seconds as u64 > (cx.timing().stall / 2).as_secs();
    stopping.filter(is_slow).filter_map(|pod| pod.stops_by).max()
}

/// Puts last the nodes that something holds, or all of them if there is no telling which.
fn defer(unstarted: &[&Member], blockers: Vec<Blocker>) -> Event {
    let is_held = |member: &Member| {
        blockers.iter().any(|it| it.cause != Cause::NotChosen && it.node.as_ref() == Some(&member.node.name))
    };
    let any_held = unstarted.iter().any(|member| is_held(member));
    let nodes = unstarted.iter().filter(|member| !any_held || is_held(member));
    Event::NodesDeferred {
        nodes: nodes.map(|member| (member.claim.name.clone(), member.node.name.clone())).collect(),
        blockers,
    }
}

/// The taint can itself block a pool that cannot launch. It comes off when that is all that could explain a wait.
fn steer(cx: &Context, fleet: &Fleet, wave: &Wave, blockers: &[Blocker]) -> Seen<Option<Event>> {
    let timer = Timer::Steer;
    let has = |causes: &[Cause]| blockers.iter().any(|blocker| causes.contains(&blocker.cause));
    let is_idle =
        || fleet.members.iter().all(|member| member.claim.pool != wave.pool || !member.is_leaving());
    let suspect = cx.run.rotation.steering
        && has(&[Cause::NotChosen, Cause::PoolLimits, Cause::NoCapacity])
        && !has(&[Cause::Budget, Cause::KarpenterDown, Cause::Surge])
        && is_idle()
        && marks::is_steerable(cx, &wave.pool)?;
    Ok(match (cx.run.timers.get(&timer), suspect) {
        (None, true) => Some(Event::TimerStarted { timer }),
        (Some(_), false) => Some(Event::TimerStopped { timer }),
        (Some(since), true) if cx.is_past(*since, cx.allowance(timer, cx.timing().steer)) => {
            Some(Event::SteeringLifted { pool: wave.pool.clone() })
        }
        _ => None,
    })
}
