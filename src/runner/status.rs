//! A run at a glance. It is both the status file and `status --output json`, so fields are only ever added.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::progress::{PoolStatus, WaveStatus};
use crate::machine::{Course, EditIntent, HaltRequest, Outcome, Reason, Run, Stop, Timer, Wait};
use crate::model::*;
use crate::plan::calendar::Calendar;

/// What a runner waits for while its question is open.
pub(super) const AN_ANSWER: &str = "an answer at the terminal";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub run: RunId,
    pub cluster: ClusterName,
    pub from: Minor,
    pub to: Minor,
    pub ticket: Option<String>,
    pub state: State,
    /// Under way or next, and the last one once all are done.
    pub phase: Phase,
    pub phases: Vec<PhaseStatus>,
    pub rollback: Option<Scope>,
    pub started_at: Timestamp,
    pub updated_at: Timestamp,
    /// Why it is paused or halted.
    pub reason: Option<Reason>,
    /// Scale-up still launches an image that has failed.
    pub bad_image: bool,
    pub message: Option<String>,
    pub waiting: Option<Waiting>,
    pub blockers: Vec<Blocker>,
    /// What had begun when it stopped, and cannot be called off.
    pub in_flight: Vec<Blocker>,
    pub fenced_since: Option<Timestamp>,
    /// Why the fence may have gaps.
    pub fence_unconfirmed: Option<Blocker>,
    pub nodes: Option<NodeCounts>,
    /// A guess, and only while it is running.
    pub seconds_left: Option<u64>,
    /// Until when EKS is sure to take the control plane back.
    pub rollback_deadline: Option<Timestamp>,
    #[serde(default)]
    pub gates: Vec<Trend>,
    /// Set while the run bakes, or is stopped in its bake.
    #[serde(default)]
    pub bake_until: Option<Timestamp>,
    #[serde(default)]
    pub pools: Vec<PoolStatus>,
    #[serde(default)]
    pub wave: Option<WaveStatus>,
    /// It is putting the fence back, on its way to a pause or a halt.
    #[serde(default)]
    pub stopping: bool,
    /// When the open window closes or a freeze begins, if that is within two days.
    #[serde(default)]
    pub window_closes_at: Option<Timestamp>,
    /// When the window opens that a pause is waiting for.
    #[serde(default)]
    pub resume_at: Option<Timestamp>,
    /// The Terraform files that the run has edited.
    #[serde(default)]
    pub files_to_commit: Vec<std::path::PathBuf>,
    /// What the `api` driver has changed, and Terraform's next apply would undo.
    #[serde(default)]
    pub values_to_change: Vec<Setting>,
    /// Set if the run is one hop of several. `from` and `to` above are then that hop's.
    #[serde(default)]
    pub hop: Option<HopStatus>,
    /// The nodes that `nodes.skip` left out, and that kept their fence when the run closed.
    #[serde(default)]
    pub still_fenced: Vec<NodeName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HopStatus {
    pub number: u16,
    pub of: u16,
    /// Of the whole journey.
    pub from: Minor,
    pub to: Minor,
    /// The run before this one.
    pub follows: Option<RunId>,
    /// It is done, and the next has yet to open.
    pub leads_on: bool,
    /// It has changed nothing, so a rollback undoes the hop before it.
    pub can_step_back: bool,
    /// Until when EKS is then sure to take the control plane back.
    pub step_back_deadline: Option<Timestamp>,
}

impl HopStatus {
    fn of(run: &Run) -> Option<Self> {
        let journey = run.playbook.journey?;
        Some(Self {
            number: journey.number_of(run.playbook.to),
            of: journey.hops(),
            from: journey.from,
            to: journey.to,
            follows: run.follows.clone(),
            leads_on: run.is_closed() && run.leads_on(),
            can_step_back: run.previous.is_some(),
            step_back_deadline: run.previous.as_ref().and_then(|hop| rollback_deadline(&hop.recorded)),
        })
    }
}

impl std::fmt::Display for HopStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "hop {} of {}", self.number, self.of)
    }
}

spelled! {
    pub enum State {
        Running = "running",
        Paused = "paused",
        Halted = "halted",
        /// Its runner died.
        Interrupted = "interrupted",
        Done = "done",
        RolledBack = "rolled-back",
        Aborted = "aborted",
    }

    pub enum PhaseState {
        Done = "done",
        Current = "current",
        Ahead = "ahead",
    }

    #[derive(Default)]
    pub enum WaitKind {
        #[default]
        Work = "work",
        Soak = "soak",
        Answer = "answer",
        /// Half of its limit has gone by with no progress.
        Stall = "stall",
    }
}

impl State {
    pub fn is_open(self) -> bool {
        !matches!(self, Self::Done | Self::RolledBack | Self::Aborted)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PhaseStatus {
    pub phase: Phase,
    pub state: PhaseState,
    /// Spent on it so far, pauses aside.
    #[serde(default)]
    pub seconds: Option<u64>,
    #[serde(default)]
    pub planned_seconds: Option<u64>,
    #[serde(default)]
    pub skipped: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub on: String,
    /// The limit counts from here, and progress moves it on.
    pub since: Timestamp,
    pub until: Option<Timestamp>,
    #[serde(default)]
    pub kind: WaitKind,
    /// The first `since`, once that has moved on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub began: Option<Timestamp>,
}

impl Waiting {
    pub fn start(&self) -> Timestamp {
        self.began.unwrap_or(self.since)
    }
}

/// Of the nodes that the fence paces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeCounts {
    pub old: usize,
    pub new: usize,
    pub in_flight: usize,
    /// Running no workload, and kept only by the fence.
    pub empty: usize,
    /// Expiry ignores the fence.
    pub next_expiry: Option<Timestamp>,
}

impl NodeCounts {
    pub(super) fn of(fleet: &Fleet, to: Minor) -> Self {
        let tally =
            |test: &dyn Fn(&Member) -> bool| fleet.members.iter().filter(|member| test(member)).count();
        Self {
            old: tally(&|member| member.node.minor != Some(to)),
            new: tally(&|member| member.node.minor == Some(to)),
            in_flight: tally(&|member| member.in_flight()),
            empty: tally(&|member| {
                member.node.marks.fence && !member.in_flight() && member.moving_pods().next().is_none()
            }),
            next_expiry: fleet.claims().filter_map(|claim| claim.expires_at).min(),
        }
    }
}

fn rollback_deadline(recorded: &Recorded) -> Option<Timestamp> {
    recorded.upgraded_at?.checked_add(ROLLBACK_WINDOW).ok()
}

/// In a large cluster this one write takes long enough to be worth showing.
fn marking(run: &Run) -> Option<Waiting> {
    const MANY: usize = 20;
    let Some(EditIntent { edit: Edit::Mark(markings), at, .. }) = &run.edit else { return None };
    (markings.len() >= MANY).then(|| Waiting {
        on: format!("the marks of {} nodes to be written", markings.len()),
        since: *at,
        until: None,
        kind: WaitKind::Work,
        began: None,
    })
}

impl Status {
    pub fn of(run: &Run, now: Timestamp) -> Self {
        let stop = match &run.course {
            Course::Stopped(stop) => Some(stop),
            _ => None,
        };
        let has_relapsed =
            run.is_closed() && run.outcome == Some(Outcome::Done) && run.has_failed_verification();
        let state = match (stop, run.outcome.filter(|_| run.is_closed())) {
            _ if has_relapsed => State::Halted,
            (Some(stop), _) if stop.reason.is_halt() => State::Halted,
            (Some(_), _) => State::Paused,
            (_, Some(Outcome::Done)) => State::Done,
            (_, Some(Outcome::RolledBack)) => State::RolledBack,
            (_, Some(Outcome::Aborted)) => State::Aborted,
            (None, None) => State::Running,
        };

        let phase_status = |&phase: &Phase| {
            let state = match run.next_phase() {
                _ if run.done.contains(&phase) => PhaseState::Done,
                Some(next) if next == phase => PhaseState::Current,
                _ => PhaseState::Ahead,
            };
            let mut estimates = run.plan.iter().flat_map(|plan| &plan.estimates);
            let spent = run.stopwatch.spent(phase, now).filter(|_| state != PhaseState::Ahead);
            PhaseStatus {
                phase,
                state,
                seconds: spent.map(|spent| spent.as_secs()),
                planned_seconds: estimates.find(|it| it.phase == phase).map(|it| it.seconds),
                skipped: state == PhaseState::Done && run.stopwatch.was_skipped(phase),
            }
        };
        let schedule = Some(&run.playbook.schedule)
            .filter(|schedule| !schedule.is_empty() && state == State::Running && run.rollback.is_none());
        Self {
            run: run.id.clone(),
            cluster: run.playbook.cluster.name.clone(),
            from: run.playbook.from,
            to: run.playbook.to,
            ticket: run.playbook.ticket.clone(),
            state,
            phase: run.next_phase().or(run.phases().last().copied()).unwrap_or(Phase::Verify),
            phases: run.phases().iter().map(phase_status).collect(),
            rollback: run.rollback_scope(),
            started_at: run.started_at,
            updated_at: now,
            reason: stop.map(|stop| stop.reason),
            bad_image: stop.is_some_and(|stop| stop.after.unwrap_or(stop.reason) == Reason::BadImage),
            message: stop.map(|stop| stop.message.clone()).or(has_relapsed
                .then(|| "the upgrade finished, but the cluster no longer passes its verification".into())),
            waiting: marking(run).filter(|_| state == State::Running),
            blockers: match (run.stop(), &run.verification) {
                (Some(stop), _) => stop.blockers.clone(),
                (None, Some(findings)) if has_relapsed => Blocker::of_findings(findings),
                (None, _) => Vec::new(),
            },
            in_flight: stop.map(|stop| stop.in_flight.clone()).unwrap_or_default(),
            fenced_since: run.fence_wanted(),
            fence_unconfirmed: stop.and_then(|stop| stop.unconfirmed.clone()),
            nodes: None,
            seconds_left: None,
            gates: run.gates.clone(),
            bake_until: crate::machine::end_of_bake(run).filter(|_| state.is_open()),
            rollback_deadline: rollback_deadline(&run.recorded),
            files_to_commit: run.files_to_commit(),
            values_to_change: run.values_to_change(),
            pools: Vec::new(),
            wave: run.rotation.wave.as_ref().filter(|_| state.is_open()).map(WaveStatus::of),
            stopping: matches!(run.course, Course::Stopping(_)),
            window_closes_at: schedule.and_then(|schedule| Calendar::new(schedule, now, 2).closes()),
            resume_at: stop.and_then(|stop| stop.resume_at),
            hop: HopStatus::of(run),
            still_fenced: if state.is_open() { Vec::new() } else { run.still_fenced.clone() },
        }
    }

    /// As the status of the cluster, and not of one run in its history: half a journey is never `done`.
    pub fn onward(mut self) -> Self {
        if let Some(hop) = self.hop.as_ref().filter(|hop| hop.leads_on) {
            let message = format!("{hop} is done, and the hop to {} is next", self.to.next());
            (self.state, self.message) = (State::Running, Some(message));
        }
        self
    }

    /// Whether it is of that run, or of the hop after it.
    pub fn continues(&self, run: &RunId) -> bool {
        self.run == *run || self.hop.as_ref().is_some_and(|hop| hop.follows.as_ref() == Some(run))
    }

    pub(super) fn waiting(mut self, wait: Wait, last: Option<&Waiting>) -> Self {
        let now = self.updated_at;
        let is_half_gone = |until: Timestamp| now.duration_since(wait.since) >= until.duration_since(now);
        let kind = match wait.timer {
            Some(Timer::Soak | Timer::Settle) => WaitKind::Soak,
            Some(Timer::Window) => WaitKind::Work,
            Some(_) if wait.until.is_some_and(is_half_gone) => WaitKind::Stall,
            None if wait.until.is_some() && wait.until == self.bake_until => WaitKind::Soak,
            None if wait.on == AN_ANSWER => WaitKind::Answer,
            _ => WaitKind::Work,
        };
        let goes_on = |last: &&Waiting| wait.timer == Some(Timer::Stall) && last.on == wait.on;
        let began = last.filter(goes_on).map(Waiting::start).filter(|began| *began < wait.since);
        self.waiting = Some(Waiting { on: wait.on, since: wait.since, until: wait.until, kind, began });
        self.blockers = wait.blockers;
        self
    }

    pub fn waits_for(&self, kind: WaitKind) -> Option<&Waiting> {
        self.waiting.as_ref().filter(|waiting| waiting.kind == kind)
    }

    /// A request that no runner is there to take stands as a halt, since the next one takes it first.
    pub fn with_request(mut self, request: Option<&HaltRequest>) -> Self {
        let Some(stop) = request.filter(|request| self.continues(&request.run)).map(Stop::requested) else {
            return self;
        };
        match self.state {
            State::Interrupted | State::Paused => {
                (self.state, self.reason, self.message) =
                    (State::Halted, Some(stop.reason), Some(stop.message))
            }
            State::Running => {
                self.message = Some(format!("a halt is waiting for its runner: {}", stop.message))
            }
            _ => {}
        }
        self
    }

    /// Only a live runner makes a run `running`.
    pub fn with_runner(mut self, alive: bool) -> Self {
        if self.state == State::Running && !alive {
            (self.state, self.waiting) = (State::Interrupted, None);
        }
        self
    }
}
