//! The real runner at work on a twin, with a stand-in for the operator and a journal in memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Notify;

use super::remedy;
use crate::cli::exit::{Exit, Fault};
use crate::cli::in_process;
use crate::clock::Clock;
use crate::machine::{Event, Limits, Record, Run, Timer};
use crate::model::{Digest, Phase, RunId, Scope};
use crate::playbook::{Playbook, VersionData};
use crate::rehearsal::Stall;
use crate::report::Dossier;
use crate::runner::{Answer, Error, Halts, Journal, Network, Operator, Prompt, Resume, Session, Status};
use crate::sim::{Scenario, Sim};
use crate::store::StoreError;

/// A cluster that still stops the run after this many tries needs a person.
const MOST_STOPS: usize = 30;
/// For the twin to answer a mend before the run looks again.
const MENDING: Duration = Duration::from_mins(1);
/// No command takes this long, so one that does is going round in circles.
const FOR_EVER: Duration = Duration::from_hours(21 * 24);
/// A longer wait for a known time is slept through, since polling all the while would take real time.
const LONG_WAIT: Duration = Duration::from_mins(15);

#[derive(Clone, Copy)]
pub enum Command {
    Run,
    Resume,
    Rollback(Scope),
}

pub enum End {
    Closed,
    /// At a stop that the caller wanted, or that nothing clears.
    Stopped(Box<Run>),
    /// With no halt to resume from: a rollback was blocked.
    Refused,
    Killed,
}

/// How one command ended.
enum Given {
    Ran(Box<Run>),
    Refused(Vec<Stall>),
    Killed,
}

pub struct Player<'a> {
    pub sim: Sim,
    pub clock: Clock,
    pub playbook: Playbook,
    pub stalls: Vec<Stall>,
    /// Kills the runner at the first such event.
    pub kill_at: Option<fn(&Event) -> bool>,
    pub twin: &'a Scenario,
    versions: &'a VersionData,
    notebook: Notebook,
}

impl<'a> Player<'a> {
    pub fn new(twin: &'a Scenario, clock: Clock, playbook: Playbook, versions: &'a VersionData) -> Self {
        let sim = Sim::new(twin, clock.clone());
        sim.start_metering();
        tokio::spawn(sim.clone().run());
        let notebook = Notebook::default();
        Self { sim, clock, playbook, stalls: Vec::new(), kill_at: None, twin, versions, notebook }
    }

    /// Each has clients of its own, as a new process would.
    pub fn network(&self) -> Network {
        let wires = in_process::wires(&self.sim);
        let network = in_process::network(wires, &self.twin.cluster.region, self.clock.clone());
        Network { snapshot: self.twin.twin_of.clone(), ..network }
    }

    /// Of every hop.
    pub fn records(&self) -> &[Record] {
        &self.notebook.records
    }

    /// One for each hop.
    pub fn dossiers(&self) -> Result<Vec<Dossier>, Fault> {
        let read = |digest: &Digest| self.notebook.evidence.get(digest).cloned();
        let dossier = |records: &[Record]| {
            let mut dossier = Dossier::of(records.to_vec(), false, read)?;
            dossier.simulated = true;
            Ok(dossier)
        };
        self.notebook.runs().map(dossier).collect()
    }

    /// Gives the command, then notes and clears each stall and resumes, until the run closes or `is_wanted`.
    pub async fn play(
        &mut self,
        mut command: Command,
        is_wanted: impl Fn(&Run) -> bool,
    ) -> Result<End, Fault> {
        let mut stops = 0;
        loop {
            let run = match self.give(command).await? {
                Given::Ran(run) => run,
                Given::Refused(stalls) => {
                    self.stalls.extend(stalls);
                    return Ok(End::Refused);
                }
                Given::Killed => return Ok(End::Killed),
            };
            let Some(stop) = run.stop() else { return Ok(End::Closed) };
            stops += 1;
            if is_wanted(&run) {
                return Ok(End::Stopped(run));
            }
            let met = Stall::all_of(&run, stop, self.notebook.last());
            if !remedy::clear(self, met, stops < MOST_STOPS) {
                return Ok(End::Stopped(run));
            }
            self.clock.sleep(MENDING).await;
            command = Command::Resume;
        }
    }

    async fn give(&mut self, mut command: Command) -> Result<Given, Fault> {
        loop {
            let (network, leave) = (self.network(), Arc::new(Notify::new()));
            let mut operator = StandIn { leave: leave.clone(), kill_at: self.kill_at, ..StandIn::default() };
            let (playbook, journal) = (&self.playbook, &mut self.notebook);
            let mut session =
                Session::new(playbook, self.versions, network, journal, &mut operator, Halts::default());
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
                ended = self.clock.within(FOR_EVER, work) => Some(ended),
            };
            drop(session);
            match (ended, operator.back_at) {
                (Some(Ok(Err(Error::Blocked))), _) => return Ok(Given::Refused(operator.refusals)),
                (Some(Ok(run)), _) => return Ok(Given::Ran(Box::new(run?))),
                (Some(Err(_)), _) => {
                    let hint = "report this as a fault in ekslift, with `ekslift snapshot --anonymize`";
                    return Err(Fault::new(Exit::Unexpected, "the rehearsed run never ended", hint));
                }
                (None, Some(time)) => {
                    self.clock.sleep(time.duration_since(self.clock.now()).unsigned_abs()).await
                }
                (None, None) => return Ok(Given::Killed),
            }
            command = Command::Resume;
        }
    }
}

/// Approves everything, and tells nobody.
#[derive(Default)]
struct StandIn {
    leave: Arc<Notify>,
    kill_at: Option<fn(&Event) -> bool>,
    awaits_budget: bool,
    /// When the long wait ends that it has left for.
    back_at: Option<Timestamp>,
    /// What blocks the rollback that it was asked about.
    refusals: Vec<Stall>,
}

impl Operator for StandIn {
    fn name(&self) -> String {
        "the rehearsal".into()
    }

    fn recorded(&mut self, record: &Record, run: &Run) {
        self.awaits_budget = run.timers.contains_key(&Timer::Window);
        if self.kill_at.is_some_and(|kills| kills(&record.event)) {
            self.leave.notify_one();
        }
    }

    fn waiting(&mut self, status: &Status) {
        let until = status.waiting.as_ref().and_then(|waiting| waiting.until);
        let until = until.filter(|_| self.awaits_budget || until == status.bake_until);
        if until
            .is_some_and(|until| status.updated_at.saturating_add(LONG_WAIT).is_ok_and(|soon| soon < until))
        {
            self.back_at = until;
            self.leave.notify_one();
        }
    }

    fn ask(&mut self, prompt: &Prompt, run: &Run) -> Answer {
        if let Prompt::Rollback(_, plan) = prompt {
            let blocks = plan.findings.iter().filter(|finding| finding.holds_run());
            self.refusals =
                blocks.map(|it| Stall::of_finding(it, run.playbook.to, Phase::RollbackImages)).collect();
        }
        Answer::Yes(self.name())
    }

    fn has_answered(&self) -> bool {
        false
    }
}

#[derive(Default)]
struct Notebook {
    records: Vec<Record>,
    newest: RunId,
    /// Where the records of each run begin.
    starts: Vec<usize>,
    evidence: BTreeMap<Digest, Vec<u8>>,
}

impl Notebook {
    fn runs(&self) -> impl Iterator<Item = &[Record]> {
        let ends = self.starts.iter().skip(1).copied().chain([self.records.len()]);
        self.starts.iter().zip(ends).map(|(start, end)| &self.records[*start..end])
    }

    fn last(&self) -> &[Record] {
        self.runs().last().unwrap_or_default()
    }
}

impl Journal for Notebook {
    fn last_run(&self) -> Result<Vec<Record>, StoreError> {
        Ok(self.last().to_vec())
    }

    fn append(&mut self, run: &RunId, record: &Record) -> Result<(), StoreError> {
        if self.newest != *run {
            self.newest = run.clone();
            self.starts.push(self.records.len());
        }
        self.records.push(record.clone());
        Ok(())
    }

    fn keep_evidence(&mut self, content: &[u8]) -> Result<Digest, StoreError> {
        let digest = Digest::of(content);
        self.evidence.entry(digest).or_insert_with(|| content.to_vec());
        Ok(digest)
    }

    fn publish(&mut self, _: &Status) -> Result<(), StoreError> {
        Ok(())
    }
}
