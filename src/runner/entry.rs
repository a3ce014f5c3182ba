//! The ways into the loop: start, resume, take over, halt, roll back and abort.

use super::drive::{GLANCE, Runner};
use super::find::{Found, check_cluster, check_drivers, check_target, closed, identity, no_run};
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
        Self { playbook, versions, observer, journal, operator, halts }
    }

    pub async fn start(&mut self, limits: Limits) -> Result<Run, Error> {
        let identity = identity(&mut self.observer).await?;
        let last = self.last_run()?;
        let open = last.as_ref().filter(|run| !run.is_closed());
        if let Some(run) = open.filter(|run| run.touched) {
            let hint =
                "`ekslift resume` continues it, `ekslift rollback` undoes it, and `ekslift abort` closes it";
            return Err(Error::misfit(format!("run {} is still open", run.id), hint));
        }
        // If the cluster cannot be read, preflight says why.
        if let Ok(Some(Handover { summary, lease, .. })) = self.observer.handover().await {
            let holder = lease.map(|lease| format!(", held by {}", lease.holder)).unwrap_or_default();
            return Err(Error::held(format!("the cluster has an open run, {}{holder}", summary.id)));
        }
        // One that was blocked or never approved has changed nothing, and simply gives way.
        if let Some(run) = open.cloned() {
            let at = self.observer.clock().now();
            let closing = Event::Closing { outcome: Outcome::Aborted, by: Some(self.operator.name()) };
            for event in [closing, Event::Closed { evidence: Vec::new() }] {
                self.journal.append(&run.id, &Record { at, event })?;
            }
        }

        let now = self.observer.clock().now();
        let summary = Summary {
            id: RunId::new(format!("{}-{}", now.strftime("%Y%m%d-%H%M%S"), random_tag())),
            recorded: last
                .filter(|run| run.is_upgrade_of(&identity, self.playbook.to))
                .as_ref()
                .map(Run::bequest)
                .unwrap_or_default(),
            identity,
            from: self.playbook.from,
            to: self.playbook.to,
            started_at: now,
            phase: Some(Phase::Preflight),
            begun: Default::default(),
            update: None,
            unsettled: None,
            fenced_since: None,
            rollback: None,
            outcome: None,
            stop: None,
        };
        let opening = self.opening(summary, limits);
        let run = self.open(&opening, Event::RunStarted)?;
        Runner::new(self, run).drive().await
    }

    pub async fn resume(&mut self, Resume { limits, clear_halt, take_over }: Resume) -> Result<Run, Error> {
        let found = self.find(take_over).await?;
        if found.run.is_closed() {
            return Err(closed(&found.run));
        }
        check_drivers(self.playbook, &found.run)?;
        if !take_over {
            self.check_still_held(&found.run).await?;
        }
        let clear_halt = clear_halt
            || (found.run.halted_by_person() && self.confirm(&Prompt::ClearHalt, &found.run).await.is_some());
        let event = Event::RunResumed {
            playbook: Box::new(self.playbook.clone()),
            limits,
            clear_halt,
            by: self.operator.name(),
        };
        self.continue_with(found, vec![event], clear_halt).await
    }

    pub async fn roll_back(
        &mut self,
        scope: Option<Scope>,
        delete_unready: bool,
        take_over: bool,
    ) -> Result<Run, Error> {
        let found = self.find(take_over).await?;
        if found.run.recorded == Recorded::default() {
            return Err(Error::misfit(
                "the run never got past preflight, so it has nothing to undo",
                "`ekslift abort` closes it",
            ));
        }
        let scope = found.run.scope_for(scope);
        let plan = rollback_plan(&mut self.observer, &found.run, self.versions, scope).await?;
        let by = self.confirm(&Prompt::Rollback(scope, &plan), &found.run).await;
        if plan.is_blocked() {
            return Err(Error::Blocked);
        }
        let by = by.ok_or(Error::NotApproved)?;
        let request =
            RollbackRequest { scope, automatic: false, delete_unready: delete_unready.then_some(true) };
        let playbook = Box::new(self.playbook.clone());
        let reread = Event::RunResumed {
            playbook,
            limits: Limits::default(),
            clear_halt: true,
            by: self.operator.name(),
        };
        self.continue_with(found, vec![Event::RollbackStarted { request, by }, reread], true).await
    }

    pub async fn abort(&mut self) -> Result<Run, Error> {
        let here = self.last_run()?.filter(|run| !run.is_closed());
        let found = match here {
            // It wrote nothing, so closing it needs neither AWS nor the cluster.
            Some(run) if !run.touched => Found { run, take_over: None },
            // A run whose cluster has gone could otherwise never be closed.
            Some(run) if self.cluster_is_gone(&run).await => return self.write_off(run).await,
            here => self.find(here.is_none()).await?,
        };
        if found.run.is_closed() {
            return Err(closed(&found.run));
        }
        let consequences = self.observer.conclude(|seen| machine::after_abort(&found.run, seen)).await?;
        let by = self.confirm(&Prompt::Abort(&consequences), &found.run).await.ok_or(Error::NotApproved)?;
        self.continue_with(found, vec![Event::Closing { outcome: Outcome::Aborted, by: Some(by) }], true)
            .await
    }

    /// Halts the run of this folder, whose runner has gone.
    pub async fn halt(&mut self, request: &HaltRequest) -> Result<Run, Error> {
        let run = self.last_run()?.ok_or_else(no_run)?;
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
        runner.drive().await
    }

    async fn write_off(&mut self, run: Run) -> Result<Run, Error> {
        let consequences =
            ["The run's cluster has been deleted and created again, so there is nothing to clean up."
                .to_owned()];
        let by = self.confirm(&Prompt::Abort(&consequences), &run).await.ok_or(Error::NotApproved)?;
        let mut runner = Runner::new(self, run);
        runner.record(Event::Closing { outcome: Outcome::Aborted, by: Some(by) })?;
        runner.record(Event::Closed { evidence: Vec::new() })?;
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

    pub(super) fn opening(&self, summary: Summary, limits: Limits) -> Opening {
        let by = self.operator.name();
        let holder = HolderId::new(format!("{by} ({})", random_tag()));
        Opening { summary, playbook: self.playbook.clone(), holder, limits, by }
    }

    fn open(&mut self, opening: &Opening, event: fn(Box<Opening>) -> Event) -> Result<Run, Error> {
        let record = Record { at: self.observer.clock().now(), event: event(Box::new(opening.clone())) };
        let run = Run::open(opening);
        self.journal.append(&run.id, &record)?;
        self.operator.recorded(&record, &run);
        self.journal.publish(&Status::of(&run, record.at))?;
        Ok(run)
    }
}

/// What a rollback of this folder's run, or else of the cluster's, would do. It only reads.
pub async fn preview_rollback(
    observer: &mut Observer,
    here: Option<Run>,
    playbook: &Playbook,
    versions: &VersionData,
    scope: Option<Scope>,
) -> Result<Plan, Error> {
    let run = match here {
        Some(run) => run,
        None => observer.handover().await?.ok_or_else(no_run)?.run(playbook),
    };
    check_cluster(observer, &run.identity).await?;
    check_target(playbook, &run.summary())?;
    Ok(rollback_plan(observer, &run, versions, run.scope_for(scope)).await?)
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
