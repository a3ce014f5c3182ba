//! Drives the real runner on a twin, with a frontend that approves everything and a journal in memory.

use std::sync::Arc;
use std::time::Duration;

use ekslift_core::history::RunHistory;
use ekslift_core::journal::{Event, Limits, Record, Timer};
use ekslift_core::machine::{Prompt, Run};
use ekslift_core::rehearsal::Stall;
use ekslift_core::status::Status;
use ekslift_model::clock::Clock;
use ekslift_model::upgrade::{Phase, Scope};
use ekslift_model::{Digest, RunId};
use ekslift_playbook::{Playbook, VersionData};
use ekslift_runner::{Answer, Error, Frontend, Halts, MemoryJournal, Network, Resume, Session};
use ekslift_sim::Sim;
use ekslift_sim::scenario::Scenario;
use jiff::Timestamp;
use tokio::sync::Notify;

use super::RehearsalError;
use crate::{in_process, remedy};

/// A cluster that still stops the run after this many tries needs a person.
const MOST_STOPS: usize = 30;
/// How long the twin gets to react to a remedy before the run is resumed.
const REMEDY_WAIT: Duration = Duration::from_mins(1);
/// A command that takes this long on the twin's clock is taken to be in an endless loop.
const COMMAND_TIMEOUT: Duration = Duration::from_hours(21 * 24);
/// A longer wait for a known time is slept through, since polling all the while would take real time.
const LONG_WAIT: Duration = Duration::from_mins(15);

/// The ekslift command that a rehearsal gives the runner.
#[derive(Clone, Copy)]
pub enum Command {
    Run,
    Resume,
    Rollback(Scope),
}

/// How `Player::play` ended.
pub enum End {
    Closed,
    /// The run stopped where the caller wanted, or at a stall that no remedy clears.
    Stopped(Box<Run>),
    /// A finding blocked the rollback, so there is no halted run to resume.
    Refused,
    Killed,
}

/// How one command ended.
enum CommandEnd {
    Ran(Box<Run>),
    Refused(Vec<Stall>),
    Killed,
}

/// A simulated cluster and an automatic operator for it, which gives commands, clears stalls and resumes the run.
pub struct Player<'a> {
    pub sim: Sim,
    pub clock: Clock,
    pub playbook: Playbook,
    pub stalls: Vec<Stall>,
    /// Kills the runner at the first such event.
    pub kill_at: Option<fn(&Event) -> bool>,
    pub twin: &'a Scenario,
    versions: &'a VersionData,
    journal: MemoryJournal,
}

impl<'a> Player<'a> {
    pub fn new(twin: &'a Scenario, clock: Clock, playbook: Playbook, versions: &'a VersionData) -> Self {
        let sim = Sim::new(twin, clock.clone());
        sim.start_metering();
        tokio::spawn(sim.clone().run());
        let journal = MemoryJournal::default();
        Self { sim, clock, playbook, stalls: Vec::new(), kill_at: None, twin, versions, journal }
    }

    /// New clients for the twin on every call, as a new process would have.
    pub fn network(&self) -> Network {
        let wires = in_process::wires(&self.sim);
        let network = in_process::network(wires, &self.twin.cluster.region, self.clock.clone());
        Network { snapshot: self.twin.twin_of.clone(), ..network }
    }

    /// The journal records of every hop.
    pub fn records(&self) -> Vec<Record> {
        self.journal.runs().iter().flat_map(|(_, records)| records).cloned().collect()
    }

    /// The history of each hop's run.
    pub fn run_histories(&self) -> Result<Vec<RunHistory>, RehearsalError> {
        let read = |digest: &Digest| self.journal.evidence().get(digest).cloned();
        let run_history = |(_, records): &(RunId, Vec<Record>)| {
            let mut run_history = RunHistory::of(records.clone(), false, read)?;
            run_history.simulated = true;
            Ok(run_history)
        };
        self.journal.runs().iter().map(run_history).collect()
    }

    /// Gives the command, then records and clears each stall and resumes. Ends when the run closes, when
    /// `is_wanted` accepts a stop, or when a stall cannot be cleared.
    pub async fn play(
        &mut self,
        mut command: Command,
        is_wanted: impl Fn(&Run) -> bool,
    ) -> Result<End, RehearsalError> {
        let mut stops = 0;
        loop {
            let run = match self.give(command).await? {
                CommandEnd::Ran(run) => run,
                CommandEnd::Refused(stalls) => {
                    self.stalls.extend(stalls);
                    return Ok(End::Refused);
                }
                CommandEnd::Killed => return Ok(End::Killed),
            };
            let Some(stop) = run.stop() else { return Ok(End::Closed) };
            stops += 1;
            if is_wanted(&run) {
                return Ok(End::Stopped(run));
            }
            let records = self.journal.runs().last().map(|(_, records)| &records[..]);
            let met = Stall::all_of(&run, stop, records.unwrap_or_default());
            if !remedy::clear(self, met, stops < MOST_STOPS) {
                return Ok(End::Stopped(run));
            }
            self.clock.sleep(REMEDY_WAIT).await;
            command = Command::Resume;
        }
    }

    async fn give(&mut self, mut command: Command) -> Result<CommandEnd, RehearsalError> {
        loop {
            let (network, leave) = (self.network(), Arc::new(Notify::new()));
            let mut frontend =
                AutoApprover { leave: leave.clone(), kill_at: self.kill_at, ..AutoApprover::default() };
            let (playbook, journal) = (&self.playbook, &mut self.journal);
            let mut session =
                Session::new(playbook, self.versions, network, journal, &mut frontend, Halts::default());
            let work = Box::pin(async {
                match command {
                    Command::Run => session.start(Limits::default()).await,
                    Command::Resume => session.resume(Resume::default()).await,
                    Command::Rollback(scope) => session.roll_back(Some(scope), true, false).await,
                }
            });
            let ended = tokio::select! {
                biased;
                () = leave.notified() => None,
                ended = self.clock.within(COMMAND_TIMEOUT, work) => Some(ended),
            };
            drop(session);
            match (ended, frontend.back_at) {
                (Some(Ok(Err(Error::Blocked))), _) => return Ok(CommandEnd::Refused(frontend.refusals)),
                (Some(Ok(run)), _) => return Ok(CommandEnd::Ran(Box::new(run?))),
                (Some(Err(_)), _) => return Err(RehearsalError::NeverEnded),
                (None, Some(time)) => {
                    self.clock.sleep(time.duration_since(self.clock.now()).unsigned_abs()).await
                }
                (None, None) => return Ok(CommandEnd::Killed),
            }
            command = Command::Resume;
        }
    }
}

/// A frontend that approves every prompt and prints nothing. It interrupts the runner to kill it or to skip a
/// long wait.
#[derive(Default)]
struct AutoApprover {
    leave: Arc<Notify>,
    kill_at: Option<fn(&Event) -> bool>,
    awaits_budget: bool,
    /// When the long wait that is being skipped ends.
    back_at: Option<Timestamp>,
    /// What blocks the rollback that it was asked about.
    refusals: Vec<Stall>,
}

impl Frontend for AutoApprover {
    fn name(&self) -> String {
        "the rehearsal".into()
    }

    fn recorded(&mut self, record: &Record, run: &Run) {
        self.awaits_budget = run.timers.is_running(Timer::Window);
        if self.kill_at.is_some_and(|kills| kills(&record.event)) {
            self.leave.notify_one();
        }
    }

    fn waiting(&mut self, status: &Status) {
        let until = status.waiting.as_ref().and_then(|waiting| waiting.until);
        if !self.awaits_budget && until != status.bake_until {
            return;
        }
        if until
            .is_some_and(|until| status.updated_at.saturating_add(LONG_WAIT).is_ok_and(|soon| soon < until))
        {
            self.back_at = until;
            self.leave.notify_one();
        }
    }

    fn ask(&mut self, prompt: &Prompt, run: &Run) -> Answer {
        if let Prompt::Rollback(_, plan) = prompt {
            let blocks = plan.findings.iter().filter(|finding| finding.blocks_run());
            self.refusals =
                blocks.map(|it| Stall::of_finding(it, run.playbook.to, Phase::RollbackImages)).collect();
        }
        Answer::Yes(self.name())
    }

    fn has_answered(&self) -> bool {
        false
    }
}
