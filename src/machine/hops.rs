//! Several minors: which hop is to be taken, and what links one hop's run to the next.

use std::time::Duration;

use super::*;
use crate::playbook::Playbook;

/// The playbook, narrowed to the first hop that the cluster has not finished. Where none fits the cluster
/// it is the nearest, and `target-version` blocks it.
pub fn hop_to_take(playbook: &Playbook, last: Option<&Run>, seen: &Observation) -> Seen<Playbook> {
    if !playbook.starts_anywhere && playbook.whole_way().hops() <= 1 {
        return Ok(playbook.hop(playbook.from, playbook.to));
    }
    let Some(cluster) = optional(seen.cluster())? else {
        return Ok(playbook.hop(playbook.from, playbook.from.next()));
    };
    let running = cluster.version;
    let last = last.filter(|run| run.identity.difference(&cluster.identity).is_none());
    let start = if playbook.starts_anywhere {
        let begun = last.and_then(|run| run.playbook.journey).filter(|journey| journey.to == playbook.to);
        let earliest = Minor::new(playbook.to.number().saturating_sub(Journey::MOST_HOPS));
        begun.map_or(running, |journey| journey.from.min(running)).max(earliest).min(playbook.to.previous())
    } else {
        playbook.from
    };
    let is_unfinished = start < running
        && running < playbook.to
        && match last {
            Some(run) if run.playbook.from == running => false,
            Some(run) if run.playbook.to == running => run.outcome != Some(Outcome::Done),
            _ => optional(seen.nodes())?
                .is_some_and(|nodes| nodes.values().any(|it| is_left(playbook, it, running))),
        };
    let to = if is_unfinished { running } else { running.max(start).next().min(playbook.to) };
    Ok(playbook.hop(start, to))
}

/// Whether the hop to `running` would still replace this node.
fn is_left(playbook: &Playbook, node: &Node, running: Minor) -> bool {
    let is_skipped = playbook.nodes.skip.as_ref().is_some_and(|skip| skip.matches(&node.labels));
    node.kind.owners_task().is_none() && !is_skipped && node.minor.is_some_and(|minor| minor < running)
}

impl Summary {
    /// Of a run that has yet to do anything.
    pub fn new(id: RunId, identity: Identity, playbook: &Playbook, started_at: Timestamp) -> Self {
        Self {
            id,
            identity,
            from: playbook.from,
            to: playbook.to,
            started_at,
            recorded: Recorded::default(),
            phase: Some(Phase::Preflight),
            begun: Default::default(),
            update: None,
            unsettled: None,
            fenced_since: None,
            rollback: None,
            outcome: None,
            stop: None,
            journey: playbook.journey,
            follows: None,
            previous: None,
        }
    }

    pub fn whole_way(&self) -> Journey {
        self.journey.unwrap_or(Journey { from: self.from, to: self.to })
    }

    /// A playbook as it was written, narrowed to this run's hop.
    pub fn narrow(&self, playbook: &Playbook) -> Playbook {
        playbook.hop(self.whole_way().from, self.to)
    }
}

impl Run {
    /// It has done its hop, and another follows.
    pub fn leads_on(&self) -> bool {
        self.outcome == Some(Outcome::Done) && self.playbook.has_next_hop()
    }

    /// A hop that is done is rolled back in a new run, if the next hop has been opened.
    pub fn undoes(&self, earlier: &Self) -> bool {
        self.rollback.is_some() && self.is_upgrade_of(&earlier.identity, earlier.playbook.to)
    }

    /// Whether the cluster has its Lease and ConfigMap. They pass from hop to hop, so that there is no
    /// moment at which a halt finds no run, or someone else can start one.
    pub fn holds_cluster(&self) -> bool {
        self.touched || self.follows.is_some()
    }

    /// A halt that was meant for the run before may arrive after that has closed.
    pub fn answers_to(&self, id: &RunId) -> bool {
        self.id == *id || self.follows.as_ref() == Some(id)
    }

    /// The minor to which this hop's first change will end the way back.
    pub fn ends_way_back_to(&self) -> Option<Minor> {
        let from = self.playbook.from;
        (!self.touched && self.playbook.whole_way().from < from).then_some(from.previous())
    }

    /// As planned, with their bakes.
    pub fn time_of_later_hops(&self) -> Duration {
        let hops = Journey { from: self.playbook.to, to: self.playbook.whole_way().to }.hops();
        let bakes = self.playbook.bake.saturating_mul(hops.into());
        let is_ahead = hops > 0 && self.rollback.is_none();
        if is_ahead { Duration::from_secs(self.later_seconds).saturating_add(bakes) } else { Duration::ZERO }
    }
}
