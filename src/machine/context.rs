//! What every phase decides from, and the moves that they share.

use std::time::Duration;

use jiff::Timestamp;

use super::*;
use crate::checks::Subject;
use crate::playbook::Timing;

pub struct Context<'a> {
    pub run: &'a Run,
    pub versions: &'a VersionData,
    pub seen: &'a Observation,
    pub now: Timestamp,
}

/// Returns from a phase with the decision, if there is one.
macro_rules! first {
    ($decision:expr) => {
        if let Some(decision) = $decision {
            return Ok(decision.into());
        }
    };
}
pub(super) use first;

impl<'a> Context<'a> {
    pub fn subject(&self) -> Subject<'a> {
        Subject {
            playbook: &self.run.playbook,
            versions: self.versions,
            recorded: &self.run.recorded,
            rollback: self.run.rollback_scope(),
            seen: self.seen,
            now: self.now,
        }
    }

    pub fn timing(&self) -> Timing {
        self.run.playbook.timing
    }

    pub fn is_past(&self, since: Timestamp, limit: Duration) -> bool {
        self.now >= after(since, limit)
    }

    /// What is left of `limit` for the timer's present stretch.
    pub fn allowance(&self, timer: Timer, limit: Duration) -> Duration {
        limit.saturating_sub(self.run.carried.get(&timer).copied().unwrap_or_default())
    }

    /// Waits until the timer has run for `limit`. `None` means that it has.
    pub fn wait(
        &self,
        timer: Timer,
        limit: Duration,
        on: impl Into<String>,
        blockers: &[Blocker],
    ) -> Option<Decision> {
        let Some(&since) = self.run.timers.get(&timer) else {
            return Some(Event::TimerStarted { timer }.into());
        };
        let limit = self.allowance(timer, limit);
        let wait = || Wait {
            on: on.into(),
            blockers: blockers.to_vec(),
            timer: Some(timer),
            since,
            until: Some(after(since, limit)),
        };
        (!self.is_past(since, limit)).then(|| Decision::Wait(wait()))
    }

    /// Waits for up to `timing.stall`, then stops.
    pub fn hold(&self, on: impl Into<String>, blockers: Vec<Blocker>, reason: Reason) -> Seen<Decision> {
        self.hold_for(Timer::Stall, self.timing().stall, on.into(), blockers, reason)
    }

    /// Waits for up to `timing.update`, then halts.
    pub fn hold_long(&self, on: impl Into<String>, blockers: Vec<Blocker>) -> Seen<Decision> {
        self.hold_for(Timer::Update, self.timing().update, on.into(), blockers, Reason::Stalled)
    }

    /// Waits twice as long, then halts. A team takes longer over a bad deploy than EKS does over an update.
    pub fn hold_for_owners(&self, on: impl Into<String>, blockers: Vec<Blocker>) -> Seen<Decision> {
        self.hold_for(Timer::Update, self.timing().update * 2, on.into(), blockers, Reason::Stalled)
    }

    /// The same for what may have stalled, but has a reason to be slow. The stall's limit starts afresh after it.
    pub fn hold_past_stall(&self, on: impl Into<String>, blockers: Vec<Blocker>) -> Seen<Decision> {
        if [Timer::Stall, Timer::Update].iter().all(|timer| self.run.timers.contains_key(timer)) {
            return Ok(Event::TimerStopped { timer: Timer::Stall }.into());
        }
        self.hold_for_owners(on, blockers)
    }

    fn hold_for(
        &self,
        timer: Timer,
        limit: Duration,
        on: String,
        blockers: Vec<Blocker>,
        reason: Reason,
    ) -> Seen<Decision> {
        first!(self.wait(timer, limit, &on, &blockers));
        self.seen.confirm()?;
        Ok(Stop::new(reason, format!("waited {} for {on}", span(limit))).because(blockers).into())
    }

    /// What comes before new work: the time limit, the window, then the approval. `None` means go ahead.
    pub fn may_begin(&self, approval: Approval) -> Option<Decision> {
        self.out_of_time().or_else(|| schedule::before_asking(self, &approval)).or_else(|| self.ask(approval))
    }

    pub fn ask(&self, approval: Approval) -> Option<Decision> {
        (!self.run.approved.contains(&approval)).then_some(Decision::Ask(Question::Approve(approval)))
    }

    pub fn out_of_time(&self) -> Option<Decision> {
        let stop =
            || Stop::new(Reason::TimeLimit, "`--max-duration` has passed, so nothing new was started").into();
        self.run.limits.not_after.is_some_and(|limit| self.now >= limit).then(stop)
    }

    pub fn has_restarted(&self, workload: &Workload, stamp: &str) -> bool {
        [workload.restarted_at.as_ref(), self.run.restarted.get(&workload.id)]
            .into_iter()
            .flatten()
            .any(|made| made == stamp)
    }

    pub fn is_waived(&self, check: &str, object: &str) -> bool {
        self.subject().is_waived(check, object)
    }

    /// The reads of this look that have failed, less those that the run has been told to do without.
    pub fn failures(&self) -> impl Iterator<Item = &'a Failure> {
        let counts = |it: &&Failure| {
            it.kind != FailureKind::Offline && !self.is_waived(crate::checks::PERMISSIONS.id, &it.call)
        };
        self.seen.failures().filter(counts)
    }

    pub fn checkpoint(&self) -> Decision {
        self.run.phase.map_or(Decision::Exit, Decision::Checkpoint)
    }

    pub fn raise_fence(&self) -> Option<Event> {
        self.run.fenced_since.is_none().then_some(Event::FenceRaised)
    }

    /// Completes a phase that replaced nodes.
    pub fn lift_fence_and_complete(&self) -> Seen<Decision> {
        self.seen.confirm()?;
        Ok(if self.run.fenced_since.is_some() { Event::FenceLifted.into() } else { self.checkpoint() })
    }

    /// Makes an edit, unless that very edit has failed for good or for too long.
    pub fn edit(&self, edit: Edit) -> Decision {
        match &self.run.edit {
            Some(EditIntent { edit: open, at, failure: Some(failure), lasting })
                if *open == edit && (*lasting || self.is_past(*at, stop::patience(self))) =>
            {
                stop::give_up(self, "a write to the cluster failed", failure.clone())
            }
            _ => Decision::Edit(edit),
        }
    }

    /// Gives a class another selector, once. Fighting whoever puts it back would drift the fleet to and fro.
    pub fn select_images(&self, class: &Class, to: ImageSelector) -> Decision {
        if self.run.rotation.selected.get(&class.name) == Some(&to) {
            let message = format!("it was set to {to}, and now selects {}", class.selector);
            let blocker = Blocker::new(Cause::ChangedElsewhere, &class.name, message)
                .fix("make the change where the class is kept");
            return Stop::new(Reason::Stalled, "someone else has changed a node class")
                .because(vec![blocker])
                .into();
        }
        let (class, from) = (class.name.clone(), class.selector.clone());
        let change = OwnedChange::Class { class: class.clone(), from: from.clone(), to: to.clone() };
        handoff::start(self, change, &[]).unwrap_or_else(|| self.edit(Edit::SelectImages { class, from, to }))
    }

    /// Holds the run unless EKS reports `expected`. Just after an update its answers can differ.
    pub fn expect_version(&self, expected: Minor) -> Seen<Option<Decision>> {
        let cluster = self.seen.cluster()?;
        if cluster.version == expected {
            return Ok(None);
        }
        let blocker =
            Blocker::new(Cause::ChangedElsewhere, &cluster.name, format!("EKS reports {}", cluster.version))
                .fix("find out who changed it; `ekslift abort` closes this run");
        self.hold(format!("the control plane to be on {expected}"), vec![blocker], Reason::Stalled).map(Some)
    }
}

pub fn after(since: Timestamp, limit: Duration) -> Timestamp {
    since.saturating_add(limit).unwrap_or(Timestamp::MAX)
}
