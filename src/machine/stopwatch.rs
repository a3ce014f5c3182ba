//! How long each phase has taken. Pauses, crashes and the wait for an approval are no part of that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::Event;
use crate::model::Phase;

#[derive(Clone, Debug, Default)]
pub struct Stopwatch {
    spent: BTreeMap<Phase, Duration>,
    skipped: BTreeSet<Phase>,
    /// The phase that is being timed, and its last record.
    running: Option<(Phase, Timestamp)>,
}

impl Stopwatch {
    /// `working_on` is the phase that is under way after the event.
    pub(super) fn note(&mut self, event: &Event, at: Timestamp, working_on: Option<Phase>) {
        let was_idle = match event {
            Event::Stopping { stop } => stop.reason == super::Reason::Approval,
            Event::Approved { .. } | Event::DeletionAnswered { .. } => true,
            Event::RunResumed { .. } | Event::RollbackStarted { .. } | Event::ClockJumped { .. } => true,
            _ => false,
        };
        if let Some((phase, _)) = self.running.filter(|_| !was_idle) {
            self.spent.insert(phase, self.spent(phase, at).unwrap_or_default());
        }
        match event {
            Event::PhaseStarted { phase } => {
                self.spent.insert(*phase, Duration::ZERO);
                self.skipped.remove(phase);
            }
            Event::PhaseCompleted { phase, skipped: true, .. } => _ = self.skipped.insert(*phase),
            _ => {}
        }
        self.running = working_on.map(|phase| (phase, at));
    }

    /// `None` for a phase that this journal has not seen begin.
    pub fn spent(&self, phase: Phase, now: Timestamp) -> Option<Duration> {
        let since = self.running.filter(|(running, _)| *running == phase).map_or(now, |(_, since)| since);
        Some(*self.spent.get(&phase)? + Duration::try_from(now.duration_since(since)).unwrap_or_default())
    }

    pub fn was_skipped(&self, phase: Phase) -> bool {
        self.skipped.contains(&phase)
    }
}
