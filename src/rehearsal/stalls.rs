//! From a run that has stopped to the few things that stopped it.

use super::{Point, Stall};
use crate::machine::{Event, Record, Run, Stop};
use crate::model::*;

impl Stall {
    /// One for each object to blame, and never none.
    pub fn all_of(run: &Run, stop: &Stop, records: &[Record]) -> Vec<Self> {
        let here = Point {
            to: run.playbook.to,
            phase: run.next_phase().unwrap_or(Phase::Verify).as_str(),
            wave: run.rotation.wave.as_ref().map(|wave| wave.number),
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
            let of_check = blocker.message.strip_suffix(']').and_then(|rest| rest.rsplit_once(" ["));
            let of_check = of_check.filter(|_| blocker.cause == Cause::Finding);
            let stall = Self {
                point: Point { wave: first_put_off(blocker, records).or(here.wave), ..here },
                cause: Some(blocker.cause),
                check: of_check.map(|(_, check)| check.into()),
                object: blocker.object.clone(),
                node: blocker.node.clone(),
                message: of_check.map_or(blocker.message.as_str(), |(message, _)| message).into(),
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
            point: Point { to, phase: phase.as_str(), wave: None },
            reason: crate::machine::Reason::Blocked,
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

/// A halt also lists what merely follows from its cause. If that outlasts the cause, the next halt names it.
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

/// A held node is put last, so the run halts long after the wave that met the obstacle.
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
