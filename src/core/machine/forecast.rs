//! The time that a run still needs, from its own waves where it has any and from the plan otherwise.

use std::collections::BTreeMap;
use std::time::Duration;

use ekslift_model::k8s::{KarpenterNode, KarpenterNodes};
use ekslift_model::upgrade::Phase;
use ekslift_model::{NodePoolName, Observation, ReadResult};
use ekslift_playbook::VersionData;
use jiff::Timestamp;

use super::context::Context;
use super::phases::{bake, drift};
use super::{Run, marks};
use crate::journal::{Event, Timer, Wave};
use crate::plan::estimate::WavePace;
use crate::plan::{estimate, waves};

/// Nodes go in bursts, so an average of fewer gaps than this is unreliable.
const FEWEST_GAPS: u32 = 5;

/// The measured speed of node replacement in this run's waves, including the current wave.
#[derive(Clone, Debug, Default)]
pub struct PaceSeen {
    /// From a wave's release until its first node is gone.
    round: Mean,
    gaps: BTreeMap<NodePoolName, Mean>,
    /// `None` after an interruption, which would distort the measured pace.
    lap: Option<Lap>,
}

#[derive(Clone, Copy, Debug)]
struct Lap {
    began: Timestamp,
    nodes_left: usize,
    is_first: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Mean {
    sum: Duration,
    samples: u32,
}

impl Mean {
    fn add(&mut self, sum: Duration, samples: usize) {
        (self.sum, self.samples) = (self.sum + sum, self.samples + samples as u32);
    }

    fn of_at_least(self, samples: u32) -> Option<Duration> {
        (self.samples >= samples).then(|| self.sum / self.samples)
    }
}

impl PaceSeen {
    /// `wave` is the one that is under way after the event.
    pub(super) fn note(&mut self, event: &Event, at: Timestamp, wave: Option<&Wave>) {
        match (event, wave) {
            (Event::WaveReleased { wave, .. }, _) => {
                self.lap = Some(Lap { began: at, nodes_left: wave.nodes.len(), is_first: true })
            }
            (&Event::WaveAdvanced { nodes_left, .. }, Some(wave)) => {
                if let Some(lap) = self.lap {
                    let gone @ 1.. = lap.nodes_left.saturating_sub(nodes_left) else { return };
                    let gap = self.gaps.entry(wave.pool.clone()).or_default();
                    if lap.is_first {
                        self.round.add(elapsed(lap.began, at), 1);
                        gap.add(Duration::ZERO, gone - 1);
                    } else {
                        gap.add(elapsed(lap.began, at), gone);
                    }
                }
                self.lap = Some(Lap { began: at, nodes_left, is_first: false });
            }
            (
                Event::Stopping { .. }
                | Event::RunResumed { .. }
                | Event::ClockJumped { .. }
                | Event::NodesDeferred { .. }
                | Event::WindowOpened
                | Event::TimerStarted { timer: Timer::Window },
                _,
            ) => self.lap = None,
            _ => {}
        }
    }

    fn round(&self) -> Duration {
        self.round.of_at_least(1).unwrap_or(WavePace::TYPICAL.round)
    }

    fn of(&self, pool: &NodePoolName) -> WavePace {
        let gap = self.gaps.get(pool).and_then(|gap| gap.of_at_least(FEWEST_GAPS));
        WavePace { round: self.round(), gap: gap.unwrap_or(WavePace::TYPICAL.gap) }
    }
}

/// Zero if `to` comes first.
fn elapsed(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().unwrap_or_default()
}

/// The estimated time to finish, or `None` if there is no data for one. It asks for no further read.
pub fn time_left(run: &Run, versions: &VersionData, seen: &Observation, now: Timestamp) -> Option<Duration> {
    let cx = Context { run, versions, seen, now };
    let planned = |phase: &Phase| {
        let mut estimates = run.planning.plan().into_iter().flat_map(|plan| &plan.estimates);
        Duration::from_secs(
            estimates.find(|estimate| estimate.phase == *phase).map_or(0, |estimate| estimate.seconds),
        )
    };
    if let Some(end) = bake::end_of_bake(run) {
        let later = run.phases().iter().filter(|phase| !run.progress.is_done(**phase)).map(planned);
        return Some(elapsed(now, end) + later.sum::<Duration>());
    }
    let phase = run.progress.phase()?;
    let present = match run.rotation.wave() {
        Some(wave) => rotation(&cx, wave).ok()?,
        None if run.is_rolling_back() || run.planning.plan().is_none() => return None,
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
    run.rotation.pace().round()
}

/// The expected time to replace a wave's nodes, without the soak.
pub(super) fn wave_time(run: &Run, wave: &Wave) -> Duration {
    run.rotation.pace().of(&wave.pool).time(wave.nodes.len(), wave.rounds)
}

/// What is left of the wave under way, and all those after it.
fn rotation(cx: &Context, wave: &Wave) -> ReadResult<Duration> {
    let (karpenter_nodes, rotation, desired) =
        (KarpenterNodes::without_pods(cx.seen)?, &cx.run.rotation, cx.desired());
    let time = |pool: &NodePoolName, size| estimate::of_wave(&desired, pool, size, rotation.pace().of(pool));
    let to_go = |member: &&KarpenterNode| match cx.run.lifecycle.rollback() {
        None => drift::is_outdated(cx, member),
        Some(_) => marks::is_new(cx, member.node),
    };
    let (present, later): (Vec<_>, Vec<_>) = karpenter_nodes
        .members
        .iter()
        .filter(to_go)
        .partition(|member| wave.nodes.contains_key(&member.claim.name));
    let spent = match (cx.run.timers.started_at(Timer::Soak), rotation.pace().lap) {
        (Some(began), _) => elapsed(began, cx.now),
        (None, Some(lap)) if !present.is_empty() => elapsed(lap.began, cx.now).min(round(cx.run)),
        (None, _) => Duration::ZERO,
    };
    let mut total = time(&wave.pool, present.len())?.saturating_sub(spent);
    for (pool, left) in waves::pool_sizes(&later) {
        let progress = rotation.pools().get(&pool).copied().unwrap_or_default();
        let (is_current, is_canary) = (pool == wave.pool, wave.canary.is_some());
        let done = progress.waves_passed + usize::from(is_current && !is_canary);
        let had_canary = progress.had_canary || (is_current && is_canary);
        let sizes =
            waves::remaining(&cx.run.playbook.nodes.waves, progress.size.max(left), left, done, had_canary);
        total += sizes.into_iter().map(|size| time(&pool, size)).sum::<ReadResult<Duration>>()?;
    }
    Ok(total)
}
