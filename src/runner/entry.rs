//! The ways into the loop: start, resume, take over, halt, roll back and abort.

use std::sync::Arc;

use ekslift_adapters::WriteAccess;
use ekslift_core::journal::{
    Event, HaltRequest, Limits, Opening, Outcome, Record, Recorded, RollbackRequest, Stop, Summary,
};
use ekslift_core::machine::{Prompt, Run};
use ekslift_core::plan::Plan;
use ekslift_core::status::Status;
use ekslift_core::target::DesiredState;
use ekslift_core::{machine, plan};
use ekslift_model::aws::Identity;
use ekslift_model::upgrade::{Fix, SavedPlan, Scope};
use ekslift_model::{ApiError, HolderId, RunId};
use ekslift_playbook::{HopPlaybook, Playbook, VersionData};

use super::{Answer, Error, Frontend, Halts, Journal, Network, Observer};
use crate::drive::{GLANCE, Runner};
use crate::find::{
    Found, check_cluster, check_drivers, check_pins_moved, check_still_wanted, check_target, closed,
    identity, no_run,
};
use crate::hops::previous_run;
use crate::observer::ClusterRunState;
use crate::writes::Writer;

/// One command's access to a run: the playbook, the cluster, the journal, the frontend and halt requests.
pub struct Session<'a> {
    pub(super) playbook: &'a Playbook,
    pub(super) versions: &'a VersionData,
    pub(super) observer: Observer,
    pub(super) writer: Writer,
    pub(super) journal: &'a mut dyn Journal,
    pub(super) frontend: &'a mut dyn Frontend,
    pub(super) halts: Halts,
    saved_plan: Option<Arc<SavedPlan>>,
}

/// The options of `ekslift resume`.
#[derive(Clone, Copy, Default)]
pub struct Resume {
    pub limits: Limits,
    pub clear_halt: bool,
    pub take_over: bool,
}

impl<'a> Session<'a> {
    pub fn new(
        playbook: &'a Playbook,
        versions: &'a VersionData,
        network: Network,
        journal: &'a mut dyn Journal,
        frontend: &'a mut dyn Frontend,
        halts: Halts,
    ) -> Self {
        let writer = Writer::new(WriteAccess::new(&network.aws, playbook.cluster.name.clone()));
        let observer = Observer::new(network, playbook).watching(playbook.timing.poll);
        Self { playbook, versions, observer, writer, journal, frontend, halts, saved_plan: None }
    }

    /// Holds the run that this session starts, and its later hops, to a saved plan.
    pub fn follow(&mut self, plan: Option<Arc<SavedPlan>>) {
        self.saved_plan = plan;
    }

    /// Runs every remaining hop, and returns the run of the last hop that it reached.
    pub async fn start(&mut self, limits: Limits) -> Result<Run, Error> {
        let identity = identity(&mut self.observer).await?;
        let last = self.present_run()?;
        let open = last.as_ref().filter(|run| !run.is_closed());
        let is_between_hops = open.is_some_and(|run| run.previous.is_some());
        // Between hops `run` resumes, unless it has a saved plan: resuming would ignore that plan.
        if is_between_hops && self.saved_plan.is_none() {
            return Box::pin(self.resume(Resume { limits, ..Resume::default() })).await;
        }
        let stands = |run: &&Run| run.holds_cluster() && (!is_between_hops || run.halted_by_person());
        if let Some(run) = open.filter(stands) {
            let [resume, rollback, abort] = ["resume", "rollback", "abort"].map(Fix::ekslift);
            let hint = resume + " continues it, " + rollback + " undoes it, and " + abort + " closes it";
            return Err(Error::bad_input(format!("run {} is still open", run.id), hint));
        }

        let playbook = Box::pin(self.observer.aim_at_next_hop(last.as_ref())).await?;
        let attempt = last.as_ref().filter(|run| run.is_upgrade_of(&identity, playbook.to));
        // If an earlier attempt at this hop changed nothing, the previous hop can still be rolled back.
        let unbegun = attempt.filter(|run| run.previous.is_some());
        // If the cluster cannot be read, preflight says why.
        if let Ok(Some(ClusterRunState { summary, lease, .. })) = self.observer.cluster_run_state().await
            && unbegun.zip(lease.as_ref()).is_none_or(|(run, lease)| run.holder != lease.holder)
        {
            let holder = lease.map(|lease| format!(", held by {}", lease.holder)).unwrap_or_default();
            return Err(Error::held(format!("the cluster has an open run, {}{holder}", summary.id)));
        }
        if let Some(done) =
            attempt.filter(|run| run.is_closed() && run.lifecycle.outcome() == Some(Outcome::Done))
            && let Some(done) = Box::pin(self.verify_again(done, &playbook)).await?
        {
            return Ok(done);
        }
        // Close any open run. It was blocked or never approved, and so has changed nothing.
        open.into_iter().try_for_each(|run| self.give_way(run))?;

        let summary = Summary {
            recorded: Recorded {
                saved_plan: self.saved_plan.clone(),
                ..attempt.map(Run::carried_over).unwrap_or_default()
            },
            previous: unbegun.and_then(|run| run.previous.clone()),
            ..self.summary_of_new_run(identity, &playbook)
        };
        let opening = match unbegun {
            Some(before) => self.opening_after(before, summary, limits),
            None => self.opening(summary, limits),
        };
        let run = self.open(&opening, Event::RunStarted)?;
        let run = Runner::new(self, run).drive().await?;
        self.go_on(run).await
    }

    pub async fn resume(&mut self, Resume { limits, clear_halt, take_over }: Resume) -> Result<Run, Error> {
        let here = self.present_run()?;
        let found = self.find(here, take_over).await?;
        if found.run.is_closed() {
            return Err(closed(&found.run));
        }
        check_still_wanted(self.playbook, &found.run)?;
        check_pins_moved(&found.run.summary().narrow(self.playbook), &found.run)?;
        check_drivers(self.playbook, &found.run)?;
        if !take_over {
            self.check_still_held(&found.run).await?;
        }
        let clear_halt = clear_halt
            || (found.run.halted_by_person() && self.confirm(&Prompt::ClearHalt, &found.run).await.is_some());
        let event = Event::RunResumed {
            playbook: Box::new(found.run.summary().narrow(self.playbook)),
            limits,
            clear_halt,
            by: self.frontend.name(),
        };
        let run = self.continue_with(found, vec![event], clear_halt).await?;
        self.go_on(run).await
    }

    pub async fn roll_back(
        &mut self,
        scope: Option<Scope>,
        delete_unready: bool,
        take_over: bool,
    ) -> Result<Run, Error> {
        let found = self.find(self.last_run()?, take_over).await?;
        let before = self.hop_before(&found.run);
        let run = before.as_ref().map_or_else(|| found.run.clone(), Run::open);
        if run.recorded.without_saved_plan() == Recorded::default() {
            let message = "the run never got past preflight, so it has nothing to undo";
            return Err(Error::bad_input(message, Fix::ekslift("abort") + " closes it"));
        }
        let scope = run.scope_for(scope);
        self.aim_at(&run);
        let plan = rollback_plan(&mut self.observer, &run, self.versions, scope).await?;
        let by = self.confirm(&Prompt::Rollback(scope, &plan), &run).await;
        if plan.is_blocked() {
            return Err(Error::Blocked);
        }
        let by = by.ok_or(Error::NotApproved)?;
        let request =
            RollbackRequest { scope, automatic: false, delete_unready: delete_unready.then_some(true) };
        let found = match before {
            Some(opening) => self.step_back(found, opening, request)?,
            None => found,
        };
        let playbook = Box::new(found.run.summary().narrow(self.playbook));
        let reread = Event::RunResumed {
            playbook,
            limits: Limits::default(),
            clear_halt: true,
            by: self.frontend.name(),
        };
        self.continue_with(found, vec![Event::RollbackStarted { request, by }, reread], true).await
    }

    pub async fn abort(&mut self) -> Result<Run, Error> {
        let here = self.present_run()?;
        let is_open = here.as_ref().is_some_and(|run| !run.is_closed());
        let found = match here {
            // The run wrote nothing, so closing it needs neither AWS nor the cluster.
            Some(run) if is_open && !run.holds_cluster() => Found { run, take_over: None },
            // A run whose cluster has gone could otherwise never be closed.
            Some(run) if is_open && self.cluster_is_gone(&run).await => return self.write_off(run).await,
            here => self.find(here, !is_open).await?,
        };
        if found.run.is_closed() {
            return Err(closed(&found.run));
        }
        // Keep the AMI pins if a colleague has taken the run over, since their rollback may depend on them.
        let (mut run, mut events) = (found.run.clone(), Vec::new());
        if !run.recorded.held_classes.is_empty() {
            let in_cluster = self.observer.cluster_run_state().await?.map(|it| it.summary);
            if !in_cluster.is_some_and(|it| it.id == run.id && it.rollback.is_none()) {
                run.recorded.held_classes.clear();
                events.push(Event::Recorded { recorded: Box::new(run.recorded.clone()) });
            }
        }
        let consequences = self.observer.conclude(|seen| machine::after_abort(&run, seen)).await?;
        let by = self.confirm(&Prompt::Abort(&consequences), &found.run).await.ok_or(Error::NotApproved)?;
        events.push(Event::Closing { outcome: Outcome::Aborted, by: Some(by) });
        self.continue_with(found, events, true).await
    }

    /// Halts this state directory's run, whose runner has gone.
    pub async fn halt(&mut self, request: &HaltRequest) -> Result<Run, Error> {
        let run = self.present_run()?.ok_or_else(no_run)?;
        if run.is_closed() {
            return Err(closed(&run));
        }
        if run.fence.is_up() {
            check_cluster(&mut self.observer, &run.identity).await?;
            self.check_still_held(&run).await?;
        }
        let stopping = Event::Stopping { stop: Stop::requested(request) };
        self.continue_with(Found { run, take_over: None }, vec![stopping], true).await
    }

    /// Halts a run whose runner hangs or is elsewhere. The request stays in the cluster for it to find.
    pub async fn halt_from_outside(&mut self, by: &str, reason: &str) -> Result<Run, Error> {
        let no_run = || {
            let hint = "a run that has changed nothing yet is known only to its own state folder; check `--playbook` and `--state-dir`";
            Error::bad_input("the cluster holds no run to halt", hint)
        };
        let id = self.observer.cluster_run_state().await?.ok_or_else(no_run)?.summary.id;
        let request = HaltRequest { run: id, by: by.into(), reason: reason.into() };
        self.writer.run_state(&self.observer.kubernetes().await?).write_halt_request(Some(&request)).await?;
        // Read again: from here on the runner makes no write without seeing the request.
        let run = self.observer.cluster_run_state().await?.ok_or_else(no_run)?.run(self.playbook);
        let mut runner = Runner::new(self, run);
        runner.lease_holder = None;
        runner.record(Event::Stopping { stop: Stop::requested(&request) })?;
        runner.drive().await
    }

    async fn continue_with(
        &mut self,
        found: Found,
        events: Vec<Event>,
        overrules_halt: bool,
    ) -> Result<Run, Error> {
        if let Some((opening, _)) = &found.take_over {
            self.open(opening, Event::TakenOver)?;
        }
        let mut runner = Runner::new(self, found.run);
        if let Some(lease_holder) = &mut runner.lease_holder {
            lease_holder.overrules_halt = overrules_halt;
            if let Some((_, lease)) = &found.take_over {
                let reader = runner.session.observer.kubernetes().await?;
                lease_holder.seize(&runner.session.writer, &reader, lease.as_ref(), &runner.run).await?;
            }
        }
        events.into_iter().try_for_each(|event| runner.record(event))?;
        if overrules_halt {
            runner.session.halts.clear_file()?;
        }
        runner.drive().await
    }

    /// Closes a run that has changed nothing, in the journal alone.
    pub(super) fn give_way(&mut self, run: &Run) -> Result<(), Error> {
        if run.is_closed() {
            return Ok(());
        }
        let at = self.observer.clock().now();
        let closing = Event::Closing { outcome: Outcome::Aborted, by: Some(self.frontend.name()) };
        for event in [closing, Event::Closed { evidence: Vec::new(), still_fenced: Vec::new() }] {
            self.journal.append(&run.id, &Record { at, event })?;
        }
        Ok(())
    }

    async fn write_off(&mut self, run: Run) -> Result<Run, Error> {
        let consequences =
            ["The run's cluster has been deleted and created again, so there is nothing to clean up."
                .to_owned()];
        let by = self.confirm(&Prompt::Abort(&consequences), &run).await.ok_or(Error::NotApproved)?;
        let mut runner = Runner::new(self, run);
        runner.record(Event::Closing { outcome: Outcome::Aborted, by: Some(by) })?;
        runner.record(Event::Closed { evidence: Vec::new(), still_fenced: Vec::new() })?;
        Ok(runner.run)
    }

    /// Who agreed, if anyone did.
    async fn confirm(&mut self, prompt: &Prompt<'_>, run: &Run) -> Option<String> {
        while self.halts.signalled().is_none() {
            match self.frontend.ask(prompt, run) {
                Answer::Yes(by) => return Some(by),
                Answer::No => break,
                Answer::Pending => self.observer.clock().sleep(GLANCE).await,
            }
        }
        None
    }

    pub(super) fn summary_of_new_run(&self, identity: Identity, playbook: &HopPlaybook) -> Summary {
        let now = self.observer.clock().now();
        let id = RunId::new(format!("{}-{}", now.strftime("%Y%m%d-%H%M%S"), random_tag()));
        Summary::new(id, identity, playbook, now)
    }

    pub(super) fn opening(&self, summary: Summary, limits: Limits) -> Opening {
        let by = self.frontend.name();
        let holder = HolderId::new(format!("{by} ({})", random_tag()));
        let playbook = summary.narrow(self.playbook);
        Opening { summary, playbook, holder, limits, by, edited: Default::default() }
    }

    pub(super) fn open(&mut self, opening: &Opening, event: fn(Box<Opening>) -> Event) -> Result<Run, Error> {
        let record = Record { at: self.observer.clock().now(), event: event(Box::new(opening.clone())) };
        let run = Run::open(opening);
        self.journal.append(&run.id, &record)?;
        self.frontend.recorded(&record, &run);
        self.journal.publish(&Status::of(&run, record.at))?;
        Ok(run)
    }
}

/// Plans the rollback of this state directory's run, or else of the cluster's, and returns the playbook of the hop
/// that it would undo. It only reads.
pub async fn preview_rollback(
    observer: &mut Observer,
    here: Option<Run>,
    playbook: &Playbook,
    versions: &VersionData,
    scope: Option<Scope>,
) -> Result<(Plan, HopPlaybook), Error> {
    let run = match here {
        Some(run) => run,
        None => observer.cluster_run_state().await?.ok_or_else(no_run)?.run(playbook),
    };
    check_cluster(observer, &run.identity).await?;
    check_target(playbook, &run.summary())?;
    let run = previous_run(&run, playbook).unwrap_or(run);
    observer.aim(run.summary().narrow(playbook));
    let plan = rollback_plan(observer, &run, versions, run.scope_for(scope)).await?;
    Ok((plan, HopPlaybook { journey: None, ..run.playbook }))
}

async fn rollback_plan(
    observer: &mut Observer,
    run: &Run,
    versions: &VersionData,
    scope: Scope,
) -> Result<Plan, ApiError> {
    let now = observer.clock().now();
    let (playbook, recorded) = (&run.playbook, &run.recorded);
    observer
        .conclude(|seen| {
            plan::rollback(
                &DesiredState { playbook, versions, recorded, rollback: Some(scope), seen, now },
                scope,
            )
        })
        .await
}

fn random_tag() -> String {
    uuid::Uuid::new_v4().simple().to_string().chars().take(6).collect()
}
