//! How long each phase may take. A guess from typical figures, until a run has measured its own waves.

use std::time::Duration;

use ekslift_model::k8s::Node;
use ekslift_model::text::span;
use ekslift_model::upgrade::Phase;
use ekslift_model::{GroupName, Minor, NodePoolName, ReadResult};
use ekslift_playbook::HopPlaybook;
use serde::Serialize;

use super::{Action, Step, waves};
use crate::target::DesiredState;

pub const ADDON_UPDATE: Duration = Duration::from_secs(75);
pub const CONTROL_PLANE_UPDATE: Duration = Duration::from_mins(8);
pub const GROUP_ROUND: Duration = Duration::from_mins(5);
pub const RESTART: Duration = Duration::from_mins(2);

/// How fast Karpenter replaces a NodePool's nodes. Whichever of `round` and `gap` is slower sets a wave's duration.
#[derive(Clone, Copy)]
pub struct WavePace {
    /// From choosing as many nodes as the budget allows until they are gone.
    pub round: Duration,
    /// The time from one node to the next, whatever the budget. Karpenter takes one drifted node per pass, and
    /// none whose pods would go to a node that is still starting.
    pub gap: Duration,
}

impl WavePace {
    /// The gap is measured: the real controller took 943 s over 40 nodes that had room to spare.
    pub const TYPICAL: Self = Self { round: Duration::from_mins(3), gap: Duration::from_secs(24) };

    /// How long a wave of `nodes` takes in `rounds` rounds, without its soak.
    pub fn time(self, nodes: usize, rounds: u32) -> Duration {
        let in_turn = nodes.checked_sub(1).map(|others| self.round + self.gap * others as u32);
        in_turn.unwrap_or_default().max(self.round * rounds)
    }
}

/// The estimated duration of one phase of one hop.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    pub phase: Phase,
    pub seconds: u64,
    /// The target of its hop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hop: Option<Minor>,
}

/// Formats a duration rounded up to the minute, since it is a guess.
pub fn roughly(time: Duration) -> String {
    format!("about {}", span(Duration::from_mins(time.as_secs().div_ceil(60).max(1))))
}

/// Sums the steps' durations by phase. `parts` has, for each step, the result of `parts()`.
pub fn phases(steps: &[Step], parts: &[Vec<Duration>]) -> Vec<Estimate> {
    let timed: Vec<_> = steps.iter().zip(parts).collect();
    let estimate = |of_phase: &[(&Step, &Vec<Duration>)]| {
        let (step, _) = of_phase.first()?;
        let total: Duration = of_phase.iter().flat_map(|(_, parts)| parts.iter()).sum();
        Some(Estimate { phase: step.phase, seconds: total.as_secs(), hop: step.hop })
    };
    timed.chunk_by(|(one, _), (other, _)| one.phase == other.phase).filter_map(estimate).collect()
}

/// The durations of a step's parts, such as its waves. A run can pause between two parts.
pub fn parts(desired: &DesiredState, step: &Step) -> ReadResult<Vec<Duration>> {
    Ok(match step.action {
        Action::UpdateAddon => vec![addon_update(desired.playbook)],
        Action::UpdateControlPlane => vec![control_plane(desired.playbook)],
        Action::RestartWorkload => vec![RESTART],
        Action::UpdateNodeGroup => vec![of_roll(desired, &GroupName::new(&*step.object))?],
        Action::ReplaceNodes => {
            let pool = NodePoolName::new(&*step.object);
            let is_due = |node: &&Node| node.pool.as_ref() == Some(&pool) && desired.is_due(node);
            let size = desired.seen.nodes()?.values().filter(is_due).count();
            let sizes = waves::sizes(&desired.playbook.nodes.waves, size, true);
            let time = |&wave: &usize| of_wave(desired, &pool, wave, WavePace::TYPICAL);
            sizes.iter().map(time).collect::<ReadResult<_>>()?
        }
        Action::FenceNodes | Action::UpdateNodeClass | Action::InterruptWorkload => Vec::new(),
    })
}

pub fn addon_update(playbook: &HopPlaybook) -> Duration {
    ADDON_UPDATE + playbook.addon_soak()
}

pub fn control_plane(playbook: &HopPlaybook) -> Duration {
    CONTROL_PLANE_UPDATE + playbook.timing.settle
}

pub fn of_roll(desired: &DesiredState, name: &GroupName) -> ReadResult<Duration> {
    let group = desired.seen.node_groups()?.iter().find(|group| group.name == *name);
    let at_once = group.and_then(|group| group.max_unavailable).unwrap_or(1).max(1);
    Ok(GROUP_ROUND * desired.seen.nodes_of(name)?.len().div_ceil(at_once) as u32
        + desired.playbook.nodes.soak)
}

/// How many rounds a wave takes, given how many nodes the NodePool's budget lets drift at once.
pub fn rounds(desired: &DesiredState, pool: &NodePoolName, wave: usize) -> ReadResult<usize> {
    let nodes = desired.seen.nodes()?.values().filter(|node| node.pool.as_ref() == Some(pool)).count();
    Ok(wave
        .div_ceil(desired.seen.pools()?.get(pool).map_or(1, |pool| pool.drift_allowance(nodes, desired.now))))
}

/// How long a wave takes, including its soak. A rollback has no soak.
pub fn of_wave(
    desired: &DesiredState,
    pool: &NodePoolName,
    wave: usize,
    pace: WavePace,
) -> ReadResult<Duration> {
    let soak = if desired.rollback.is_some() { Duration::ZERO } else { desired.playbook.nodes.soak };
    Ok(pace.time(wave, rounds(desired, pool, wave)? as u32) + soak)
}
