//! Times each phase, leaving out pauses, crashes and waits for approval.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ekslift_model::upgrade::Phase;
use jiff::Timestamp;

use crate::journal::{Event, Reason};

/// The working time spent in each phase.
#[derive(Clone, Debug, Default)]
pub struct Stopwatch {
    spent: BTreeMap<Phase, Duration>,
    skipped: BTreeSet<Phase>,
    /// The phase that is being timed, and the time of its last record.
    running: Option<(Phase, Timestamp)>,
}

impl Stopwatch {
    /// `working_on` is the phase that is under way after the event.
    pub(crate) fn note(&mut self, event: &Event, at: Timestamp, working_on: Option<Phase>) {
        let was_idle = match event {
            Event::Stopping { stop } => stop.reason == Reason::Approval,
            Event::Approved { .. } | Event::DeletionAnswered { .. } | Event::Shared | Event::TakenOver(_) => {
                true
            }
            Event::RunResumed { .. } | Event::RollbackStarted { .. } | Event::ClockJumped { .. } => true,
            _ => false,
        };
        if !was_idle && let Some((phase, _)) = self.running {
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
