//! The ways into the loop: start, resume, take over, halt, roll back and abort.

use std::sync::Arc;

use super::drive::{GLANCE, Runner};
use super::find::{
    Found, check_cluster, check_drivers, check_pins_moved, check_still_wanted, check_target, closed,
    identity, no_run,
};
use super::hops::previous_run;
use super::*;
use crate::checks::Subject;
use crate::kube::HandoverWriter;
use crate::machine::{self, *};
use crate::model::*;
use crate::plan::{self, Plan};
use crate::playbook::{Playbook, VersionData};

/// Everything that one command brings to a run.
pub struct Session<'a> {
    pub(super) playbook: &'a Playbook,
    pub(super) versions: &'a VersionData,
    pub(super) observer: Observer,
    pub(super) journal: &'a mut dyn Journal,
    pub(super) operator: &'a mut dyn Operator,
    pub(super) halts: Halts,
    saved_plan: Option<Arc<SavedPlan>>,
}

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
        operator: &'a mut dyn Operator,
        halts: Halts,
    ) -> Self {
        let observer = Observer::new(network, playbook).watching(playbook.timing.poll);
        Self { playbook, versions, observer, journal, operator, halts, saved_plan: None }
    }

    /// Holds the run that this session starts, and its later hops, to a saved plan.
    pub fn follow(&mut self, plan: Option<Arc<SavedPlan>>) {
        self.saved_plan = plan;
    }

    /// Takes every hop that is left, and returns the run of the last one that it came to.
    pub async fn start(&mut self, limits: Limits) -> Result<Run, Error> {
        let identity = identity(&mut self.observer).await?;
        let last = self.present_run()?;
        let open = last.as_ref().filter(|run| !run.is_closed());
        let is_between_hops = open.is_some_and(|run| run.previous.is_some());
        // Resuming would keep the plan that it has, or the lack of one.
        if is_between_hops && self.saved_plan.is_none() {
            return Box::pin(self.resume(Resume { limits, ..Resume::default() })).await;
        }
        let stands = |run: &&Run| run.holds_cluster() && (!is_between_hops || run.halted_by_person());
        if let Some(run) = open.filter(stands) {
            let hint =
                "`ekslift resume` continues it, `ekslift rollback` undoes it, and `ekslift abort` closes it";
            return Err(Error::misfit(format!("run {} is still open", run.id), hint));
        }
        self.observer.aim(self.playbook.clone());
        let playbook = Box::pin(self.observer.aim_at_next_hop(last.as_ref())).await?;
        let attempt = last.as_ref().filter(|run| run.is_upgrade_of(&identity, playbook.to));
        // An attempt at this hop that changed nothing has left the way back to the hop before it open.
        let unbegun = attempt.filter(|run| run.previous.is_some());
        // If the cluster cannot be read, preflight says why.
        if let Ok(Some(Handover { summary, lease, .. })) = self.observer.handover().await
            && unbegun.zip(lease.as_ref()).is_none_or(|(run, lease)| run.holder != lease.holder)
        {
            let holder = lease.map(|lease| format!(", held by {}", lease.holder)).unwrap_or_default();
            return Err(Error::held(format!("the cluster has an open run, {}{holder}", summary.id)));
        }
        if let Some(done) = attempt.filter(|run| run.is_closed() && run.outcome == Some(Outcome::Done))
            && let Some(done) = Box::pin(self.verify_again(done, &playbook)).await?
        {
            return Ok(done);
        }
        // One that was blocked or never approved has changed nothing, and simply gives way.
        open.into_iter().try_for_each(|run| self.give_way(run))?;

        let summary = Summary {
            recorded: Recorded {
                saved_plan: self.saved_plan.clone(),
                ..attempt.map(Run::bequest).unwrap_or_default()
            },
            previous: unbegun.and_then(|run| run.previous.clone()),
            ..self.summary_of_new_run(identity, &playbook)
        };
        let opening = match unbegun {
            Some(before) => self.opening_after(before, summary, limits),
            None => self.opening(summary, limits),
        };
        let run = self.open(&opening, Event::RunStarted)?;
        let run = Box::pin(Runner::new(self, run).drive()).await?;
        self.go_on(run).await
    }

    pub async fn resume(&mut self, Resume { limits, clear_halt, take_over }: Resume) -> Result<Run, Error> {
        let here = self.present_run()?;
        let found = self.find(here, take_over).await?;
        if found.run.is_closed() {
            return Err(closed(&found.run));
        }
        check_still_wanted(self.playbook, &found.run)?;
        check_pins_moved(&self.hop_of(&found.run), &found.run)?;
        check_drivers(self.playbook, &found.run)?;
        if !take_over {
            self.check_still_held(&found.run).await?;
        }
        let clear_halt = clear_halt
            || (found.run.halted_by_person() && self.confirm(&Prompt::ClearHalt, &found.run).await.is_some());
        let event = Event::RunResumed {
            playbook: Box::new(self.hop_of(&found.run)),
            limits,
            clear_halt,
            by: self.operator.name(),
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
            return Err(Error::misfit(
                "the run never got past preflight, so it has nothing to undo",
                "`ekslift abort` closes it",
            ));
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
        let playbook = Box::new(self.hop_of(&found.run));
        let reread = Event::RunResumed {
            playbook,
            limits: Limits::default(),
            clear_halt: true,
            by: self.operator.name(),
        };
        self.continue_with(found, vec![Event::RollbackStarted { request, by }, reread], true).await
    }

    pub async fn abort(&mut self) -> Result<Run, Error> {
        let here = self.present_run()?;
        let is_open = here.as_ref().is_some_and(|run| !run.is_closed());
        let found = match here {
            // It wrote nothing, so closing it needs neither AWS nor the cluster.
            Some(run) if is_open && !run.holds_cluster() => Found { run, take_over: None },
            // A run whose cluster has gone could otherwise never be closed.
            Some(run) if is_open && self.cluster_is_gone(&run).await => return self.write_off(run).await,
            here => self.find(here, !is_open).await?,
        };
        if found.run.is_closed() {
            return Err(closed(&found.run));
        }
        // If a colleague has taken the run over since, the same pin may now be that of their rollback.
        let (mut run, mut events) = (found.run.clone(), Vec::new());
        if !run.recorded.held_classes.is_empty() {
            let in_cluster = self.observer.handover().await?.map(|it| it.summary);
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

    /// Halts the run of this folder, whose runner has gone.
    pub async fn halt(&mut self, request: &HaltRequest) -> Result<Run, Error> {
        let run = self.present_run()?.ok_or_else(no_run)?;
        if run.is_closed() {
            return Err(closed(&run));
        }
        if run.fenced_since.is_some() {
            check_cluster(&mut self.observer, &run.identity).await?;
            self.check_still_held(&run).await?;
        }
        self.continue_with(
            Found { run, take_over: None },
            vec![Event::Stopping { stop: Stop::requested(request) }],
            true,
        )
        .await
    }

    /// Halts a run whose runner hangs or is elsewhere. The request stays in the cluster for it to find.
    pub async fn halt_from_outside(&mut self, by: &str, reason: &str) -> Result<Run, Error> {
        let no_run = || {
            let hint = "a run that has changed nothing yet is known only to its own state folder; check `--playbook` and `--state-dir`";
            Error::misfit("the cluster holds no run to halt", hint)
        };
        let id = self.observer.handover().await?.ok_or_else(no_run)?.summary.id;
        let request = HaltRequest { run: id, by: by.into(), reason: reason.into() };
        HandoverWriter::beside(&self.observer.kubernetes().await?).write_halt_request(Some(&request)).await?;
        // Read again: from here on the runner makes no write without seeing the request.
        let run = self.observer.handover().await?.ok_or_else(no_run)?.run(self.playbook);
        let mut runner = Runner::new(self, run);
        runner.tenure = None;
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
        if let Some(tenure) = &mut runner.tenure {
            tenure.overrules_halt = overrules_halt;
            if let Some((_, lease)) = &found.take_over {
                tenure
                    .seize(&runner.session.observer.kubernetes().await?, lease.as_ref(), &runner.run)
                    .await?;
            }
        }
        events.into_iter().try_for_each(|event| runner.record(event))?;
        if overrules_halt {
            runner.session.halts.clear_file()?;
        }
        Box::pin(runner.drive()).await
    }

    /// Closes a run that has changed nothing, in the journal alone.
    pub(super) fn give_way(&mut self, run: &Run) -> Result<(), Error> {
        if run.is_closed() {
            return Ok(());
        }
        let at = self.observer.clock().now();
        let closing = Event::Closing { outcome: Outcome::Aborted, by: Some(self.operator.name()) };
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
            match self.operator.ask(prompt, run) {
                Answer::Yes(by) => return Some(by),
                Answer::No => break,
                Answer::Pending => self.observer.clock().sleep(GLANCE).await,
            }
        }
        None
    }

    pub(super) fn summary_of_new_run(&self, identity: Identity, playbook: &Playbook) -> Summary {
        let now = self.observer.clock().now();
        let id = RunId::new(format!("{}-{}", now.strftime("%Y%m%d-%H%M%S"), random_tag()));
        Summary::new(id, identity, playbook, now)
    }

    pub(super) fn opening(&self, summary: Summary, limits: Limits) -> Opening {
        let by = self.operator.name();
        let holder = HolderId::new(format!("{by} ({})", random_tag()));
        let playbook = summary.narrow(self.playbook);
        Opening { summary, playbook, holder, limits, by, edited: Default::default() }
    }

    pub(super) fn open(&mut self, opening: &Opening, event: fn(Box<Opening>) -> Event) -> Result<Run, Error> {
        let record = Record { at: self.observer.clock().now(), event: event(Box::new(opening.clone())) };
        let run = Run::open(opening);
        self.journal.append(&run.id, &record)?;
        self.operator.recorded(&record, &run);
        self.journal.publish(&Status::of(&run, record.at))?;
        Ok(run)
    }
}

/// What a rollback of this folder's run, or else of the cluster's, would do, and the one hop that it undoes.
/// It only reads.
pub async fn preview_rollback(
    observer: &mut Observer,
    here: Option<Run>,
    playbook: &Playbook,
    versions: &VersionData,
    scope: Option<Scope>,
) -> Result<(Plan, Playbook), Error> {
    let run = match here {
        Some(run) => run,
        None => observer.handover().await?.ok_or_else(no_run)?.run(playbook),
    };
    check_cluster(observer, &run.identity).await?;
    check_target(playbook, &run.summary())?;
    let run = previous_run(&run, playbook).unwrap_or(run);
    observer.aim(run.summary().narrow(playbook));
    let plan = rollback_plan(observer, &run, versions, run.scope_for(scope)).await?;
    Ok((plan, Playbook { journey: None, ..run.playbook }))
}

async fn rollback_plan(
    observer: &mut Observer,
    run: &Run,
    versions: &VersionData,
    scope: Scope,
) -> Result<Plan, Failure> {
    let now = observer.clock().now();
    let (playbook, recorded) = (&run.playbook, &run.recorded);
    observer
        .conclude(|seen| {
            plan::rollback(&Subject { playbook, versions, recorded, rollback: Some(scope), seen, now }, scope)
        })
        .await
}

fn random_tag() -> String {
    uuid::Uuid::new_v4().simple().to_string().chars().take(6).collect()
}
