//! Reduces a stopped run's blockers to the few root causes that a rehearsal reports.

use ekslift_model::Minor;
use ekslift_model::upgrade::{Blocker, Cause, Finding, Phase};

use super::{Point, Stall};
use crate::journal::{Event, Reason, Record, Stop};
use crate::machine::Run;

impl Stall {
    /// One stall for each object that stopped the run, or a single one for the cluster if the stop names none.
    pub fn all_of(run: &Run, stop: &Stop, records: &[Record]) -> Vec<Self> {
        let here = Point {
            to: run.playbook.to,
            phase: run.next_phase().unwrap_or(Phase::Verify).into_str(),
            wave: run.rotation.wave().map(|wave| wave.number),
        };
        let unnamed = Self {
            point: here,
            reason: stop.reason,
            cause: None,
            check: None,
            object: run.playbook.cluster.name.to_string(),
            node: None,
            message: stop.message.clone(),
            fix: None,
            cleared_by: None,
        };
        let gravest = stop.blockers.iter().map(weight).max();
        let mut stalls: Vec<Self> = Vec::new();
        for blocker in stop.blockers.iter().filter(|blocker| Some(weight(blocker)) == gravest) {
            let finding = blocker.finding.as_deref();
            let stall = Self {
                point: Point { wave: first_put_off(blocker, records).or(here.wave), ..here },
                cause: Some(blocker.cause),
                check: finding.map(|finding| finding.check.clone()),
                object: blocker.object.clone(),
                node: blocker.node.clone(),
                message: finding.map_or(&blocker.message, |finding| &finding.message).clone(),
                fix: blocker.fix.clone(),
                ..unnamed.clone()
            };
            if !stalls.iter().any(|known| known.is_same_as(&stall)) {
                stalls.push(stall);
            }
        }
        if stalls.is_empty() { vec![unnamed] } else { stalls }
    }

    pub fn of_finding(finding: &Finding, to: Minor, phase: Phase) -> Self {
        Self {
            point: Point { to, phase: phase.into_str(), wave: None },
            reason: Reason::Blocked,
            cause: Some(Cause::Finding),
            check: Some(finding.check.clone()),
            object: finding.object.clone(),
            node: None,
            message: finding.message.clone(),
            fix: finding.fix.clone(),
            cleared_by: None,
        }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.cause, &self.check, &self.object) == (other.cause, &other.check, &other.object)
    }

    pub(super) fn explains(&self, blocker: &Blocker) -> bool {
        self.cause == Some(blocker.cause) && self.object == blocker.object
    }
}

/// Ranks a blocker, with root causes highest. A halt also lists mere symptoms, which are dropped: if a symptom
/// outlasts its cause, the next halt names it.
fn weight(blocker: &Blocker) -> u8 {
    match blocker.cause {
        Cause::Disruption | Cause::Gate | Cause::UpdateFailed | Cause::Replacement => 0,
        Cause::NotChosen | Cause::NotDrifted | Cause::ClassImages => 1,
        _ => 2,
    }
}

pub(super) fn is_mere_delay(blocker: &Blocker) -> bool {
    matches!(blocker.cause, Cause::Disruption | Cause::Replacement)
}

/// The wave that first deferred a node for this blocker. A blocked node goes last, so the run halts long after
/// that wave.
fn first_put_off(blocker: &Blocker, records: &[Record]) -> Option<usize> {
    let mut number = None;
    for record in records {
        match &record.event {
            Event::WaveReleased { wave, .. } => number = Some(wave.number),
            Event::NodesDeferred { blockers, .. }
                if blockers.iter().any(|it| (it.cause, &it.object) == (blocker.cause, &blocker.object)) =>
            {
                return number;
            }
            _ => {}
        }
    }
    None
}
