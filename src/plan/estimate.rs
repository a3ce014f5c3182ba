//! How long each phase may take. A guess from typical figures, until a run has measured its own waves.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Action, Step, waves};
use crate::checks::Subject;
use crate::model::*;
use crate::playbook::Playbook;

pub const ADDON_UPDATE: Duration = Duration::from_secs(75);
pub const CONTROL_PLANE_UPDATE: Duration = Duration::from_mins(8);
pub const GROUP_ROUND: Duration = Duration::from_mins(5);
pub const RESTART: Duration = Duration::from_mins(2);

/// How fast Karpenter replaces a pool's nodes. A wave takes as long as the slower of the two makes it.
#[derive(Clone, Copy)]
pub struct WavePace {
    /// From choosing as many nodes as the budget allows until they are gone.
    pub round: Duration,
    /// From one node to the next, whatever the budget. Karpenter takes one drifted node a pass, and none
    /// whose pods would go to a node that is still starting.
    pub gap: Duration,
}

impl WavePace {
    /// The real controller took 943 s over 40 nodes that had room to spare.
    pub const TYPICAL: Self = Self { round: Duration::from_mins(3), gap: Duration::from_secs(24) };

    /// With no soak.
    pub fn time(self, nodes: usize, rounds: u32) -> Duration {
        let in_turn = nodes.checked_sub(1).map(|others| self.round + self.gap * others as u32);
        in_turn.unwrap_or_default().max(self.round * rounds)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub phase: Phase,
    pub seconds: u64,
    /// The target of its hop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hop: Option<Minor>,
}

/// To the minute, since it is a guess.
pub fn roughly(time: Duration) -> String {
    format!("about {}", span(Duration::from_mins(time.as_secs().div_ceil(60).max(1))))
}

/// `parts` are those of each step.
pub fn phases(steps: &[Step], parts: &[Vec<Duration>]) -> Vec<Estimate> {
    let timed: Vec<_> = steps.iter().zip(parts).collect();
    let estimate = |of_phase: &[(&Step, &Vec<Duration>)]| {
        let (step, _) = of_phase.first()?;
        let total: Duration = of_phase.iter().flat_map(|(_, parts)| parts.iter()).sum();
        Some(Estimate { phase: step.phase, seconds: total.as_secs(), hop: step.hop })
    };
    timed.chunk_by(|(one, _), (other, _)| one.phase == other.phase).filter_map(estimate).collect()
}

/// The parts of a step, between which a run can pause.
pub fn parts(subject: &Subject, step: &Step) -> Seen<Vec<Duration>> {
    Ok(match step.action {
        Action::UpdateAddon => vec![addon_update(subject.playbook)],
        Action::UpdateControlPlane => vec![control_plane(subject.playbook)],
        Action::RestartWorkload => vec![RESTART],
        Action::UpdateNodeGroup => vec![of_roll(subject, &GroupName::new(&*step.object))?],
        Action::ReplaceNodes => {
            let pool = PoolName::new(&*step.object);
            let is_due = |node: &&Node| node.pool.as_ref() == Some(&pool) && subject.is_due(node);
            let size = subject.seen.nodes()?.values().filter(is_due).count();
            let sizes = waves::sizes(&subject.playbook.nodes.waves, size, true);
            let time = |&wave: &usize| of_wave(subject, &pool, wave, WavePace::TYPICAL);
            sizes.iter().map(time).collect::<Seen<_>>()?
        }
        Action::FenceNodes | Action::UpdateNodeClass | Action::InterruptWorkload => Vec::new(),
    })
}

pub fn addon_update(playbook: &Playbook) -> Duration {
    ADDON_UPDATE + playbook.addon_soak()
}

pub fn control_plane(playbook: &Playbook) -> Duration {
    CONTROL_PLANE_UPDATE + playbook.timing.settle
}

pub fn of_roll(subject: &Subject, name: &GroupName) -> Seen<Duration> {
    let group = subject.seen.node_groups()?.iter().find(|group| group.name == *name);
    let at_once = group.and_then(|group| group.max_unavailable).unwrap_or(1).max(1);
    Ok(GROUP_ROUND * subject.seen.nodes_of(name)?.len().div_ceil(at_once) as u32
        + subject.playbook.nodes.soak)
}

/// How many turns the pool's budget makes of a wave.
pub fn rounds(subject: &Subject, pool: &PoolName, wave: usize) -> Seen<usize> {
    let nodes = subject.seen.nodes()?.values().filter(|node| node.pool.as_ref() == Some(pool)).count();
    Ok(wave
        .div_ceil(subject.seen.pools()?.get(pool).map_or(1, |pool| pool.drift_allowance(nodes, subject.now))))
}

/// With its soak.
pub fn of_wave(subject: &Subject, pool: &PoolName, wave: usize, pace: WavePace) -> Seen<Duration> {
    let soak = if subject.rollback.is_some() { Duration::ZERO } else { subject.playbook.nodes.soak };
    Ok(pace.time(wave, rounds(subject, pool, wave)? as u32) + soak)
}
