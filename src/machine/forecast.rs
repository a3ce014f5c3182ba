//! The time that a run still needs, from its own waves where it has any and from the plan otherwise.

use std::time::Duration;

use jiff::Timestamp;

use super::context::Context;
use super::{Run, drift, marks};
use crate::model::*;
use crate::plan::{estimate, waves};
use crate::playbook::VersionData;

/// `None` when there is nothing to go by. It asks for no more than `seen` already holds.
pub fn time_left(run: &Run, versions: &VersionData, seen: &Observation, now: Timestamp) -> Option<Duration> {
    let cx = Context { run, versions, seen, now };
    let since = |start: Timestamp| Duration::try_from(now.duration_since(start)).unwrap_or_default();
    let planned = |phase: &Phase| {
        let mut estimates = run.plan.iter().flat_map(|plan| &plan.estimates);
        Duration::from_secs(
            estimates.find(|estimate| estimate.phase == *phase).map_or(0, |estimate| estimate.seconds),
        )
    };
    if let Some(end) = super::end_of_bake(run) {
        let later = run.phases().iter().filter(|phase| !run.done.contains(phase)).map(planned);
        return Some(
            Duration::try_from(end.duration_since(now)).unwrap_or_default() + later.sum::<Duration>(),
        );
    }
    let phase = run.phase?;
    let present = match &run.rotation.wave {
        Some(wave) => rotation(&cx).ok()?.saturating_sub(since(wave.released_at).min(wave_time(
            &cx,
            &wave.pool,
            wave.nodes.len(),
        )?)),
        None if run.rollback.is_some() || run.plan.is_none() => return None,
        None => planned(&phase).saturating_sub(run.stopwatch.spent(phase, now).unwrap_or_default()),
    };
    let bake = if phase <= Phase::AddonUpdate && run.recorded.bake.is_none() {
        run.playbook.bake
    } else {
        Duration::ZERO
    };
    Some(present + bake + run.phases().iter().filter(|later| **later > phase).map(planned).sum::<Duration>())
}

pub(super) fn round(run: &Run) -> Duration {
    let (spent, rounds) = run.rotation.pace;
    spent.checked_div(rounds).unwrap_or(estimate::KARPENTER_ROUND)
}

fn wave_time(cx: &Context, pool: &PoolName, size: usize) -> Option<Duration> {
    estimate::of_waves(&cx.subject(), pool, &[size], round(cx.run)).ok()
}

/// The wave under way, whole, and all those after it.
fn rotation(cx: &Context) -> Seen<Duration> {
    let (fleet, rotation) = (Fleet::without_pods(cx.seen)?, &cx.run.rotation);
    let Some(wave) = &rotation.wave else { return Ok(Duration::ZERO) };
    let to_go = |member: &&Member| match cx.run.rollback {
        None => drift::is_outdated(cx, member),
        Some(_) => marks::is_new(cx, member.node),
    };
    let later: Vec<_> = fleet
        .members
        .iter()
        .filter(to_go)
        .filter(|member| !wave.nodes.contains_key(&member.claim.name))
        .collect();
    let mut total = estimate::of_waves(&cx.subject(), &wave.pool, &[wave.nodes.len()], round(cx.run))?;
    for (pool, left) in waves::pool_sizes(&later) {
        let progress = rotation.pools.get(&pool).copied().unwrap_or_default();
        let (is_current, is_canary) = (pool == wave.pool, wave.canary.is_some());
        let done = progress.waves_passed + usize::from(is_current && !is_canary);
        let had_canary = progress.had_canary || (is_current && is_canary);
        let sizes =
            waves::remaining(&cx.run.playbook.nodes.waves, progress.size.max(left), left, done, had_canary);
        total += estimate::of_waves(&cx.subject(), &pool, &sizes, round(cx.run))?;
    }
    Ok(total)
}
