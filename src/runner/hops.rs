//! From one hop's run to the next, and back to the one before.

use super::drive::Runner;
use super::find::Found;
use super::{Error, Handover, Observer, Session};
use crate::machine::{self, *};
use crate::model::*;
use crate::playbook::Playbook;

/// The hop before one that has changed nothing, to look at.
pub(super) fn previous_run(run: &Run, playbook: &Playbook) -> Option<Run> {
    let summary = run.previous.as_deref()?.clone();
    Some(Handover { summary, halt: None, lease: None }.run(playbook))
}

impl Observer {
    /// Narrows the playbook that it was made with to the hop that the cluster has to take next.
    pub async fn aim_at_next_hop(&mut self, last: Option<&Run>) -> Result<Playbook, Failure> {
        let whole = self.playbook.clone();
        let hop = self.conclude(|seen| machine::hop_to_take(&whole, last, seen)).await?;
        self.aim(hop.clone());
        Ok(hop)
    }
}

impl Session<'_> {
    /// Runs the hops that follow a run, for as long as each is done.
    pub(super) async fn go_on(&mut self, mut run: Run) -> Result<Run, Error> {
        while let Some(next) = self.open_next_hop(&run)? {
            let mut runner = Runner::new(self, next);
            // Pausing here, and not in the hop that is done, lets the same command take the next hop.
            if run.limits.until == Some(Phase::Verify) {
                let stop =
                    Stop::new(Reason::Until, format!("{} is verified, as `--until` asked", run.playbook.to));
                runner.record(Event::Stopping { stop })?;
            }
            run = Box::pin(runner.drive()).await?;
        }
        Ok(run)
    }

    /// This folder's last run. If its runner died between two hops, that is the second, which this opens.
    pub(super) fn present_run(&mut self) -> Result<Option<Run>, Error> {
        let Some(last) = self.last_run()? else { return Ok(None) };
        Ok(Some(self.open_next_hop(&last)?.unwrap_or(last)))
    }

    fn open_next_hop(&mut self, done: &Run) -> Result<Option<Run>, Error> {
        let Some(playbook) = done.playbook.next_hop().filter(|_| done.is_closed() && done.leads_on()) else {
            return Ok(None);
        };
        let summary = Summary {
            recorded: done.recorded.for_next_hop(),
            previous: Some(Box::new(done.summary())),
            ..self.summary_of_new_run(done.identity.clone(), &playbook)
        };
        let opening = Opening { playbook, ..self.opening_after(done, summary, done.limits) };
        self.open(&opening, Event::RunStarted).map(Some)
    }

    /// For a run that takes over the Lease, the halts and the edited files of the one before it.
    pub(super) fn opening_after(&self, before: &Run, summary: Summary, limits: Limits) -> Opening {
        let summary = Summary { follows: Some(before.id.clone()), ..summary };
        Opening {
            holder: before.holder.clone(),
            edited: before.code.changed.clone(),
            ..self.opening(summary, limits)
        }
    }

    /// The hop before one that has changed nothing, as a new run in which to undo it.
    pub(super) fn hop_before(&self, run: &Run) -> Option<Opening> {
        let previous = run.previous.as_deref()?.clone();
        let Summary { id, started_at, .. } = self.summary_of_new_run(run.identity.clone(), &run.playbook);
        Some(self.opening_after(
            run,
            Summary { id, started_at, outcome: None, ..previous },
            Limits::default(),
        ))
    }

    /// Leaves the hop that has changed nothing for the one before it, which opens with its rollback begun.
    pub(super) fn step_back(
        &mut self,
        untouched: Found,
        mut opening: Opening,
        request: RollbackRequest,
    ) -> Result<Found, Error> {
        opening.summary.rollback = Some(request);
        opening.summary.phase = request.scope.phases().first().copied();
        if let Some((_, lease)) = untouched.take_over {
            return Ok(Found { run: Run::open(&opening), take_over: Some((opening, lease)) });
        }
        self.give_way(&untouched.run)?;
        Ok(Found { run: self.open(&opening, Event::RunStarted)?, take_over: None })
    }
}
