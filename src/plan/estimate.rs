//! How long each phase may take. A guess from typical figures, until a run has measured its own waves.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Action, Step, waves};
use crate::checks::Subject;
use crate::model::*;

const ADDON_UPDATE: Duration = Duration::from_secs(75);
const CONTROL_PLANE_UPDATE: Duration = Duration::from_mins(8);
/// From choosing as many nodes as the budget allows until they are gone.
pub const KARPENTER_ROUND: Duration = Duration::from_mins(3);
const GROUP_ROUND: Duration = Duration::from_mins(5);
const RESTART: Duration = Duration::from_mins(2);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub phase: Phase,
    pub seconds: u64,
}

pub fn phases(subject: &Subject, steps: &[Step]) -> Seen<Vec<Estimate>> {
    let playbook = subject.playbook;
    let mut estimates = Vec::new();
    for steps in steps.chunk_by(|one, other| one.phase == other.phase) {
        let mut total = Duration::ZERO;
        for step in steps {
            total += match step.action {
                Action::UpdateAddon => ADDON_UPDATE,
                Action::UpdateControlPlane => CONTROL_PLANE_UPDATE + playbook.timing.settle,
                Action::RestartWorkload => RESTART,
                Action::UpdateNodeGroup => {
                    let name = GroupName::new(&*step.object);
                    let group = subject.seen.node_groups()?.iter().find(|group| group.name == name);
                    let at_once = group.and_then(|group| group.max_unavailable).unwrap_or(1).max(1);
                    GROUP_ROUND * subject.seen.nodes_of(&name)?.len().div_ceil(at_once) as u32
                        + playbook.nodes.soak
                }
                Action::ReplaceNodes => {
                    let pool = PoolName::new(&*step.object);
                    let size = subject
                        .seen
                        .nodes()?
                        .values()
                        .filter(|node| node.pool.as_ref() == Some(&pool) && subject.is_due(node))
                        .count();
                    of_waves(
                        subject,
                        &pool,
                        &waves::sizes(&playbook.nodes.waves, size, true),
                        KARPENTER_ROUND,
                    )?
                }
                Action::FenceNodes | Action::UpdateNodeClass | Action::InterruptWorkload => Duration::ZERO,
            };
        }
        estimates.extend(steps.first().map(|step| Estimate { phase: step.phase, seconds: total.as_secs() }));
    }
    Ok(estimates)
}

/// How many turns the pool's budget makes of a wave.
pub fn rounds(subject: &Subject, pool: &PoolName, wave: usize) -> Seen<usize> {
    let nodes = subject.seen.nodes()?.values().filter(|node| node.pool.as_ref() == Some(pool)).count();
    Ok(wave
        .div_ceil(subject.seen.pools()?.get(pool).map_or(1, |pool| pool.drift_allowance(nodes, subject.now))))
}

pub fn of_waves(subject: &Subject, pool: &PoolName, waves: &[usize], round: Duration) -> Seen<Duration> {
    let soak = if subject.rollback.is_some() { Duration::ZERO } else { subject.playbook.nodes.soak };
    waves.iter().map(|&wave| Ok(round * rounds(subject, pool, wave)? as u32 + soak)).sum()
}
