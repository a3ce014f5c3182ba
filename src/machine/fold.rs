//! The one transition function. It serves a live run and a replay alike.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::*;
use crate::playbook::Playbook;

#[derive(Debug, thiserror::Error)]
#[error("the journal holds an event that cannot follow those before it: {0}")]
pub struct IllegalEvent(pub(super) &'static str);

fn require(legal: bool, what: &'static str) -> Result<(), IllegalEvent> {
    if legal { Ok(()) } else { Err(IllegalEvent(what)) }
}

impl Run {
    pub fn replay<'a>(records: impl IntoIterator<Item = &'a Record>) -> Result<Self, IllegalEvent> {
        let mut records = records.into_iter();
        let mut run = match records.next().map(|record| &record.event) {
            Some(Event::RunStarted(opening) | Event::TakenOver(opening)) => Self::open(opening),
            _ => return Err(IllegalEvent("a first event that opens no run")),
        };
        records.try_for_each(|record| run.apply(record))?;
        Ok(run)
    }

    /// After a take-over the phase under way begins again, and finds what is left to do.
    pub fn open(opening: &Opening) -> Self {
        let Opening { summary, playbook, holder, limits, edited, .. } = opening.clone();
        let under_way = summary.recorded.baseline.is_some();
        let touched = under_way && summary.previous.is_none();
        let phases = summary.rollback.map_or(Phase::UPGRADE, |request| request.scope.phases());
        let earlier = phases.iter().copied().take_while(|phase| Some(*phase) != summary.phase);
        let done = earlier.chain(under_way.then_some(Phase::Preflight)).collect();
        Self {
            id: summary.id,
            identity: summary.identity,
            holder,
            playbook,
            started_at: summary.started_at,
            limits,
            recorded: summary.recorded.migrated(),
            follows: summary.follows,
            previous: summary.previous,
            plan: None,
            later_seconds: 0,
            outdated: BTreeSet::new(),
            verification: None,
            evidence: Vec::new(),
            gates: Vec::new(),
            failed_in_bump: BTreeSet::new(),
            roster: Roster::default(),
            excused: BTreeSet::new(),
            down: BTreeSet::new(),
            still_fenced: Vec::new(),
            closed_at: None,
            moved_at: summary.started_at,
            course: summary.stop.map_or(Course::Going, Course::Stopped),
            outcome: summary.outcome,
            rollback: summary.rollback,
            left_by_upgrade: summary.update.as_ref().map(|intent| intent.change.clone()),
            restarted: BTreeMap::new(),
            phase: None,
            stopwatch: stopwatch::Stopwatch::default(),
            update_nodes_left: None,
            rollout_pods_left: None,
            images_held: false,
            done,
            approved: BTreeSet::new(),
            checked: None,
            begun: summary.begun,
            timers: BTreeMap::new(),
            carried: BTreeMap::new(),
            touched,
            phase_worked: false,
            has_written: false,
            update: summary.update,
            unsettled: summary.unsettled,
            edit: None,
            handoff: None,
            code: Code { changed: edited, ..Code::default() },
            fenced_since: summary.fenced_since,
            may_have_marks: under_way,
            rotation: Rotation::default(),
        }
    }

    pub fn apply(&mut self, Record { at, event }: &Record) -> Result<(), IllegalEvent> {
        let reopens = matches!(event, Event::RollbackStarted { .. } | Event::TakenOver(_));
        // A finished upgrade is verified again by each `run` that finds nothing to do.
        let may_follow_close = reopens || matches!(event, Event::Verified { .. });
        require(!self.is_closed() || may_follow_close, "an event after the run closed")?;
        if event.is_progress() {
            self.moved_at = *at;
            self.timers.clear();
            if !matches!(event, Event::WindowOpened | Event::ClockJumped { .. }) {
                self.carried.clear();
            }
        }
        self.mind_code(event);
        self.mind_ledger(event);
        match event {
            Event::RunStarted(_) => return Err(IllegalEvent("a second start")),
            Event::TakenOver(opening) => {
                let roster = std::mem::take(&mut self.roster);
                *self = Self { evidence: std::mem::take(&mut self.evidence), roster, ..Self::open(opening) };
            }
            Event::RunResumed { playbook, limits, clear_halt, .. } => {
                self.resume(playbook, *limits, *clear_halt, *at)
            }
            Event::ClockJumped { .. } => self.edit = None,
            Event::TimerStarted { timer } => {
                if *timer == Timer::Window && self.rotation.wave.is_some() {
                    self.carry_timers(*at);
                }
                self.timers.insert(*timer, *at);
            }
            Event::TimerStopped { timer } => {
                let blind_since = self.stop_timer(*timer).filter(|_| *timer == Timer::Read);
                // Time in which the cluster could not be read proves nothing.
                if blind_since.is_some_and(|since| {
                    at.duration_since(since).unsigned_abs() > self.playbook.timing.poll * 6
                }) {
                    self.timers.retain(|timer, _| !matches!(timer, Timer::Soak | Timer::Settle));
                }
            }

            Event::PhaseStarted { phase } => {
                require(self.phase.is_none() && self.next_phase() == Some(*phase), "a phase out of order")?;
                (self.phase, self.phase_worked, self.verification) = (Some(*phase), false, None);
            }
            Event::PhaseCompleted { phase, evidence, .. } => {
                require(self.phase == Some(*phase), "the end of a phase that had not begun")?;
                self.done.insert(*phase);
                self.evidence.extend_from_slice(evidence);
                (self.phase, self.unsettled, self.edit) = (None, None, None);
                self.update.take_if(|_| *phase != Phase::RollbackImages);
            }
            Event::Planned { plan } => {
                let own = plan.of_hop(self.playbook.to);
                self.later_seconds = plan.seconds().saturating_sub(own.seconds());
                (self.plan, self.phase_worked) = (Some(own), true);
                self.outdated.clear();
            }
            Event::Recorded { recorded } => self.recorded = (**recorded).clone().migrated(),
            Event::LedgerTaken { .. } | Event::LedgerAmended { .. } | Event::RestartProved => {}
            Event::Excused { blockers } => self.excused.extend(blockers.iter().map(|it| it.object.clone())),
            Event::Outages { began, ended } => {
                self.down.extend(began.keys().cloned());
                self.down.retain(|workload| !ended.contains(workload));
            }
            Event::Approved { approval, .. } => _ = self.approved.insert(approval.clone()),
            Event::Sampled { series } => self.take_samples(series),
            Event::Checked { .. } => self.checked = self.phase,
            Event::Verified { findings, .. } => {
                (self.verification, self.phase_worked) = (Some(findings.clone()), true)
            }

            Event::UpdateIntended { change, token, earlier } => {
                let progress =
                    UpdateProgress::Intended { token: token.clone(), earlier: earlier.clone(), delay: None };
                self.update = Some(UpdateIntent { change: change.clone(), at: *at, progress });
                self.work();
            }
            Event::UpdateDelayed { blocker } => match &mut self.update {
                Some(UpdateIntent { progress: UpdateProgress::Intended { delay, .. }, .. }) => {
                    *delay = Some(blocker.clone())
                }
                _ => return Err(IllegalEvent("a delay with no update intended")),
            },
            Event::UpdateAccepted { change, id, adopted } => {
                self.has_written |= !adopted;
                let at = self.update.as_ref().map_or(*at, |intent| intent.at);
                if matches!(change, EksChange::ControlPlane { from, to } if from < to) {
                    self.recorded.upgraded_at = Some(at);
                }
                self.update = Some(UpdateIntent {
                    change: change.clone(),
                    at,
                    progress: UpdateProgress::Accepted(id.clone()),
                });
                self.work();
            }
            Event::UpdateAdvanced { nodes_left } => self.update_nodes_left = Some(*nodes_left),
            Event::RolloutAdvanced { pods_left } => self.rollout_pods_left = Some(*pods_left),
            Event::GroupRefused { name, .. } => {
                self.rotation.refused_groups.insert(name.clone());
                self.update = None;
            }
            Event::UpdateSucceeded { change } => self.end_update(change, true)?,
            Event::UpdateFailed { change, stop } => {
                self.end_update(change, false)?;
                stop.iter().for_each(|stop| self.begin_stop(stop));
            }
            Event::UpdateDropped => (self.update, self.left_by_upgrade) = (None, None),
            Event::UpdateSettled { .. } => (self.unsettled, self.rollout_pods_left) = (None, None),

            Event::EditIntended { edit } => {
                self.edit = Some(EditIntent { edit: edit.clone(), at: *at, failure: None, lasting: false });
                // Keeping the fence whole is no phase's own work.
                self.phase_worked |= !matches!(edit, Edit::Mark(_));
                self.touched = true;
                self.images_held &= !matches!(edit, Edit::SelectImages { .. });
            }
            Event::EditFailed { blocker, lasting } => {
                let intent =
                    self.edit.as_mut().ok_or(IllegalEvent("the failure of an edit that was not intended"))?;
                (intent.failure, intent.lasting) = (Some(blocker.clone()), *lasting);
            }
            Event::EditEnded { made } => {
                self.has_written |= made;
                let intent =
                    self.edit.take().ok_or(IllegalEvent("the end of an edit that was not intended"))?;
                match intent.edit {
                    Edit::SelectImages { class, to, .. } if *made => {
                        _ = self.rotation.selected.insert(class, to)
                    }
                    // Each restart has its own time to finish.
                    Edit::Restart { workloads, stamp } if *made => {
                        self.stop_timer(Timer::Stall);
                        self.rollout_pods_left = None;
                        self.restarted
                            .extend(workloads.into_iter().map(|workload| (workload, stamp.clone())));
                    }
                    _ => {}
                }
            }

            Event::Handoff(event) => self.hand_off(event, *at)?,
            Event::BakeStarted => self.recorded.bake = Some(Bake { since: *at, is_over: false }),
            Event::BakeEnded => {
                self.recorded
                    .bake
                    .as_mut()
                    .ok_or(IllegalEvent("the end of a bake that had not begun"))?
                    .is_over = true
            }

            Event::FenceRaised => {
                (self.fenced_since, self.may_have_marks) = (Some(*at), true);
                self.work();
            }
            Event::FenceLifted => self.fenced_since = None,
            Event::ImagesHeld => self.images_held = true,
            Event::WindowOpened => {}
            Event::ReleaseKept { class, .. } => _ = self.recorded.kept_releases.insert(class.clone()),
            Event::ImagesResolved { .. }
            | Event::WaveReleased { .. }
            | Event::WaveAdvanced { .. }
            | Event::SteeringLifted { .. }
            | Event::NodesDeferred { .. }
            | Event::SoakStarted
            | Event::SoakBroken { .. }
            | Event::WaveEnded { .. }
            | Event::NewNodesCordoned => {
                self.rotate(event, *at)?;
                self.work();
            }

            Event::NodesChanged(turnover) => self.roster.apply(turnover),

            Event::RollbackStarted { request, .. } => self.begin_rollback(*request),
            Event::DeletionAnswered { consent, .. } => {
                let request = self.rollback.as_mut().ok_or(IllegalEvent("an answer outside a rollback"))?;
                request.delete_unready = Some(*consent);
            }

            Event::Stopping { stop } => self.begin_stop(stop),
            Event::Stopped { in_flight, unconfirmed, evidence } => {
                let Course::Stopping(stop) = &self.course else {
                    return Err(IllegalEvent("a stop that had not begun"));
                };
                let stop =
                    Stop { in_flight: in_flight.clone(), unconfirmed: unconfirmed.clone(), ..stop.clone() };
                self.course = Course::Stopped(stop);
                self.evidence.extend_from_slice(evidence);
            }
            Event::Closing { outcome, .. } => {
                (self.course, self.outcome, self.fenced_since, self.edit) =
                    (Course::Going, Some(*outcome), None, None);
                self.previous.take_if(|_| *outcome == Outcome::Done);
                // Even a hop with nothing to do takes the Lease, to hand it on.
                self.touched |= self.leads_on();
            }
            Event::Closed { evidence, still_fenced } => {
                (self.still_fenced, self.closed_at) = (still_fenced.clone(), Some(*at));
                require(self.outcome.is_some(), "a close with no outcome")?;
                (self.course, self.has_written) = (Course::Closed, false);
                self.evidence.extend_from_slice(evidence);
            }
        }
        if self.touched {
            self.previous = None;
        }
        self.begun.extend(self.phase.filter(|_| self.phase_worked));
        self.rotation.pace.note(event, *at, self.rotation.wave.as_ref());
        self.stopwatch.note(event, *at, self.phase.filter(|_| self.course == Course::Going));
        Ok(())
    }

    /// Follows each ledger from being taken, through its step, to being proved.
    fn mind_ledger(&mut self, event: &Event) {
        if let Event::LedgerTaken { ledger } | Event::WaveReleased { ledger: Some(ledger), .. } = event {
            self.recorded.ledger = Some(Ledger::follow(self.ledger(), ledger).into());
        }
        let has_succeeded = self.unsettled.as_ref().is_some_and(|it| it.succeeded);
        let mut change = |change: &dyn Fn(&mut Ledger)| {
            self.recorded.ledger.iter_mut().for_each(|it| change(Arc::make_mut(it)))
        };
        match event {
            Event::WaveReleased { .. } | Event::UpdateAccepted { .. } | Event::BakeStarted => {
                change(&|it| it.has_begun = true)
            }
            Event::EditIntended { edit: Edit::Restart { workloads, .. } } => change(&|ledger| {
                ledger.has_begun = true;
                ledger.owners.iter_mut().for_each(|(id, entry)| entry.is_restarted |= workloads.contains(id));
            }),
            Event::LedgerAmended { owners } => change(&|ledger| ledger.owners.extend(owners.clone())),
            // What succeeded on other images says nothing of these.
            Event::ImagesResolved { .. } => {
                change(&|ledger| ledger.owners.values_mut().for_each(|entry| entry.succeeded_in.clear()))
            }
            Event::UpdateSettled { .. } if !has_succeeded => {}
            Event::UpdateSettled { .. }
            | Event::WaveEnded { .. }
            | Event::RestartProved
            | Event::BakeEnded => change(&|it| it.is_proved = true),
            Event::RollbackStarted { .. } => change(&|it| it.step = LedgerStep::Earlier),
            _ => {}
        }
    }

    /// A budget has closed on the wave. Were its timers to start afresh at each opening, a short one
    /// would never let them run out.
    fn carry_timers(&mut self, at: Timestamp) {
        for timer in [Timer::Stall, Timer::Steer] {
            let Some(since) = self.timers.remove(&timer) else { continue };
            // The budget may have been closed for any part of the time before a resume.
            let watched = at.duration_since(since.max(self.moved_at));
            *self.carried.entry(timer).or_default() += Duration::try_from(watched).unwrap_or_default();
        }
    }

    fn stop_timer(&mut self, timer: Timer) -> Option<Timestamp> {
        self.carried.remove(&timer);
        self.timers.remove(&timer)
    }

    fn take_samples(&mut self, series: &[Series]) {
        Trend::follow(&mut self.gates, series);
        let has_failed = |it: &&Series| it.samples.iter().any(|sample| sample.verdict == GateVerdict::Fail);
        if self.is_bumping() && self.rollback.is_none() {
            let failed = series.iter().filter(has_failed).filter(|it| !it.gate.observe_only);
            self.failed_in_bump.extend(failed.map(|it| it.gate.name.clone()));
        }
    }

    pub(super) fn work(&mut self) {
        (self.touched, self.phase_worked) = (true, true);
    }

    fn resume(&mut self, playbook: &Playbook, limits: Limits, clear_halt: bool, at: Timestamp) {
        // A halt that a crash cut short is finished first: the operator has not seen it yet.
        let unfinished =
            matches!(&self.course, Course::Stopping(stop) if stop.reason.is_halt()) || self.owes_rollback();
        let stands = if self.halted_by_person() { !clear_halt } else { unfinished };
        if let Some(stop) = self.stop().filter(|_| !stands) {
            if stop.reason == Reason::ImagesPinned {
                (self.rollback, self.rotation) = (None, Rotation::default());
            } else if stop.reason == Reason::ImagesChanged {
                self.rotation = Rotation::default();
            }
            self.course = Course::Going;
            if self.rollback.is_some() {
                self.verification = None;
            }
            self.timers.clear();
            self.carried.clear();
            self.rotation.deferred.clear();
            self.rotation.selected.clear();
            self.rotation.refused_groups.clear();
            self.rotation.soak_breaks.clear();
        }
        // A deadline outlives a crash, but time that nobody watched proves nothing.
        self.timers.retain(|timer, since| matches!(timer, Timer::Stall | Timer::Update) && *since <= at);
        (self.edit, self.checked) = (None, None);
        if !self.done.contains(&Phase::Preflight) {
            (self.plan, self.recorded.baseline) = (None, None);
            self.recorded.addon_targets.clear();
        }
        if playbook.nodes.classes != self.playbook.nodes.classes && self.rollback.is_none() {
            self.rotation = Rotation::default();
            self.approved.remove(&Approval::Phase(Phase::KarpenterDrift));
        }
        if playbook.nodes != self.playbook.nodes {
            self.outdated.extend([Phase::KarpenterDrift, Phase::NodeGroups]);
        }
        // Days may have passed, and this may be someone else.
        self.approved.retain(|approval| {
            !matches!(approval, Approval::Phase(Phase::ControlPlane | Phase::RollbackControlPlane))
        });
        if playbook.addons != self.playbook.addons {
            self.outdated.extend([Phase::AddonCompat, Phase::AddonUpdate]);
            let earlier = &self.playbook;
            self.recorded
                .addon_targets
                .retain(|name, _| playbook.addon(name).version == earlier.addon(name).version);
            self.approved.retain(|approval| {
                !matches!(approval, Approval::Phase(Phase::AddonCompat | Phase::AddonUpdate))
            });
        }
        self.gates.retain(|trend| playbook.gates.0.iter().any(|gate| gate.name == trend.gate.name));
        (self.playbook, self.limits, self.moved_at) = (playbook.clone(), limits, at);
    }

    fn end_update(&mut self, change: &EksChange, succeeded: bool) -> Result<(), IllegalEvent> {
        require(self.update.take().is_some(), "the end of an update that was not intended")?;
        // A failed upgrade or a finished rollback leaves the old minor.
        if matches!(change, EksChange::ControlPlane { from, to } if (from < to) != succeeded) {
            self.recorded.upgraded_at = None;
        }
        (self.update_nodes_left, self.rollout_pods_left, self.rotation.soak_breaks) =
            (None, None, Vec::new());
        self.unsettled = Some(Unsettled { change: change.clone(), succeeded });
        Ok(())
    }

    pub(super) fn begin_stop(&mut self, stop: &Stop) {
        self.course = Course::Stopping(stop.over(self.stop()));
        if stop.blockers.iter().any(|blocker| blocker.cause == Cause::Gate) {
            self.failed_in_bump.clear();
            // The hours in which it stays halted show nothing good.
            self.recorded.bake.take_if(|bake| !bake.is_over);
        }
        (self.rotation.wave_open, self.rotation.steering, self.edit) = (false, false, None);
    }

    /// Every phase runs again, forwards too if the upgrade is resumed, since this may undo its work.
    fn begin_rollback(&mut self, request: RollbackRequest) {
        self.left_by_upgrade = self.update.as_ref().map(|intent| intent.change.clone());
        (self.course, self.outcome, self.rollback) = (Course::Going, None, Some(request));
        (self.phase, self.edit, self.limits) = (None, None, Limits::default());
        self.done.retain(|phase| *phase == Phase::Preflight);
        self.approved.clear();
        self.images_held = false;
        self.rotation = Rotation { cordoning: self.rotation.cordoning, ..Rotation::default() };
    }

    fn rotate(&mut self, event: &Event, at: Timestamp) -> Result<(), IllegalEvent> {
        let rotation = &mut self.rotation;
        match (event, &mut rotation.wave) {
            (Event::ImagesResolved { images }, _) => {
                (rotation.images, self.images_held) = (Some(images.clone()), false)
            }
            (Event::NewNodesCordoned, _) => rotation.cordoning = true,
            (Event::WaveReleased { wave, .. }, None) => {
                require(self.fenced_since.is_some(), "a wave with no fence")?;
                rotation.pools.entry(wave.pool.clone()).or_default().size = wave.pool_size;
                (rotation.wave, rotation.wave_open) = (Some(wave.clone()), true);
                (rotation.waves_released, rotation.soak_breaks) = (wave.number, Vec::new());
                rotation.steering = self.playbook.nodes.steer && self.rollback.is_none();
            }
            (Event::WaveAdvanced { work_left, .. }, Some(wave)) => wave.work_left = *work_left,
            (Event::SteeringLifted { pool }, _) => {
                rotation.pools.entry(pool.clone()).or_default().unsteered = true
            }
            (Event::NodesDeferred { nodes, .. }, Some(wave)) => {
                for claim in nodes.keys() {
                    wave.nodes.remove(claim);
                    *rotation.deferred.entry(claim.clone()).or_default() += 1;
                }
            }
            (Event::SoakStarted, wave) => {
                // The taint draws every new pod to the new nodes, which the canary has yet to earn.
                rotation.steering &= wave.as_ref().is_some_and(|wave| wave.canary.is_none());
                self.timers.insert(Timer::Soak, at);
            }
            (Event::SoakBroken { blockers }, _) => {
                rotation.soak_breaks.push(blockers.iter().map(|it| it.object.clone()).collect())
            }
            (Event::WaveEnded { result, proved, .. }, Some(wave)) => {
                let pool = rotation.pools.entry(wave.pool.clone()).or_default();
                match (&wave.canary, result) {
                    (Some(class), WaveResult::Passed) => {
                        for proved in proved.iter().chain(proved.is_empty().then_some(class)) {
                            rotation.proven.insert(proved.clone());
                            self.approved.remove(&Approval::Canary(proved.clone()));
                        }
                        rotation.stood_in_for.insert(class.clone());
                        pool.had_canary = true;
                    }
                    (None, WaveResult::Passed) => pool.waves_passed += usize::from(rotation.wave_open),
                    _ => {}
                }
                (rotation.wave, rotation.wave_open) = (None, false);
            }
            _ => return Err(IllegalEvent("a wave's event out of turn")),
        }
        Ok(())
    }
}

impl Event {
    /// Whether the run has moved on, so that the next wait starts its own clock.
    pub fn is_progress(&self) -> bool {
        !matches!(
            self,
            Self::RunResumed { .. }
                | Self::TimerStarted { .. }
                | Self::TimerStopped { .. }
                | Self::Sampled { .. }
                | Self::NodesChanged(_)
                | Self::LedgerTaken { .. }
                | Self::LedgerAmended { .. }
                | Self::Excused { .. }
                | Self::Outages { .. }
                | Self::UpdateDelayed { .. }
                | Self::EditIntended { .. }
                | Self::EditFailed { .. }
                | Self::EditEnded { .. }
        )
    }
}
