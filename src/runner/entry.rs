//! The ways into the loop: start, resume, take over, halt, roll back and abort.

use std::sync::Arc;
use std::time::Duration;

use ekslift_adapters::WriteAccess;
use ekslift_adapters::kube::ConfigMapPatch;
use ekslift_core::journal::{
    Event, HaltRequest, Limits, Opening, Outcome, Record, Recorded, RollbackRequest, Stop, Summary,
};
use ekslift_core::machine::{Prompt, Run};
use ekslift_core::plan::Plan;
use ekslift_core::status::Status;
use ekslift_core::target::DesiredState;
use ekslift_core::{machine, plan};
use ekslift_model::aws::Identity;
use ekslift_model::upgrade::{Fix, RecordedWaiver, SavedPlan, Scope};
use ekslift_model::{ApiError, HolderId, RunId};
use ekslift_playbook::{HopPlaybook, Playbook, VersionData, class_key};

use super::{Answer, Error, Frontend, Halts, Journal, Network, Observer, Runs};
use crate::cluster_state::ClusterState;
use crate::copier::Copier;
use crate::drive::{GLANCE, Runner};
use crate::find::Found;
use crate::hops::previous_run;
use crate::recall::{Recall, Standing, has_way_back};
use crate::refusals::{
    check_cluster, check_drivers, check_pins_in_time, check_pins_moved, check_still_wanted, check_target,
    check_version, closed, identity, no_run,
};
use crate::writes::Writer;

/// How long a halt waits to learn whether the cluster still holds its run.
const HALT_PATIENCE: Duration = Duration::from_secs(5);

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
    /// The state directory's waivers, which the run takes to the cluster.
    pub(super) waivers: Vec<RecordedWaiver>,
    /// `--wait`.
    pub(super) stays: bool,
    copier: Option<&'a Copier>,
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
        let (observer, writer) = connect(network, playbook);
        let (saved_plan, waivers, stays, copier) = (None, Vec::new(), false, None);
        Self {
            playbook,
            versions,
            observer,
            writer,
            journal,
            frontend,
            halts,
            saved_plan,
            waivers,
            stays,
            copier,
        }
    }

    pub(super) fn reconnect(&mut self, network: Network) {
        (self.observer, self.writer) = connect(network, self.playbook);
    }

    pub fn share_waivers(&mut self, waivers: Vec<RecordedWaiver>) {
        self.waivers = waivers;
    }

    /// Has each approval and checkpoint reach the state store before the run goes on, while the store answers.
    pub fn copy_with(&mut self, copier: Option<&'a Copier>) {
        self.copier = copier;
    }

    pub(super) async fn await_copy(&self) {
        if let Some(copier) = self.copier {
            copier.hurry().await;
        }
    }

    /// Holds the run that this session starts, and its later hops, to a saved plan.
    pub fn follow(&mut self, plan: Option<Arc<SavedPlan>>) {
        self.saved_plan = plan;
    }

    /// Runs every remaining hop, and returns the run of the last hop that it reached.
    pub async fn start(&mut self, limits: Limits) -> Result<Run, Error> {
        let identity = identity(&mut self.observer).await?;
        // If the cluster cannot be read, preflight says why.
        let mut cluster = self.read_cluster().await.unwrap_or_default();
        if cluster.open.is_none() {
            self.catch_up(&cluster)?;
        }
        let last = self.present_run()?;
        let open = last.as_ref().filter(|run| !run.is_closed());
        let is_between_hops = open.is_some_and(|run| run.previous.is_some());
        // Between hops `run` resumes, unless it has a saved plan: resuming would ignore that plan.
        if is_between_hops && self.saved_plan.is_none() {
            return Box::pin(self.resume(Resume { limits, ..Resume::default() })).await;
        }
        let stands = |run: &&Run| run.halted_by_person() || (run.writes.has_touched() && !is_between_hops);
        if let Some(run) = open.filter(stands) {
            let resume = Fix::ekslift(if run.is_held_by_person() { "resume --clear-halt" } else { "resume" });
            let [rollback, abort] = ["rollback", "abort"].map(Fix::ekslift);
            let hint = resume + " continues it, " + rollback + " undoes it, and " + abort + " closes it";
            let why = run.stop().map(|stop| format!(": {}", stop.message)).unwrap_or_default();
            return Err(Error::bad_input(format!("run {} is still open{why}", run.id), hint));
        }
        Box::pin(self.clear_untouched(&mut cluster, false)).await?;
        if let Some(theirs) = &cluster.open
            && !(is_between_hops && self.recall(&cluster).standing(theirs)? == Standing::Holder)
        {
            let Status { run, holder, message, .. } =
                theirs.status(self.playbook, self.observer.clock().now());
            let (holder, why) =
                (holder.unwrap_or_default(), message.map(|it| format!(": {it}")).unwrap_or_default());
            return Err(Error::held(format!("the cluster has an open run, {run}, held by {holder}{why}")));
        }
        self.catch_up(&cluster)?;
        let (open, last) =
            (self.last_run()?.filter(|run| !run.is_closed()), self.recall(&cluster).last_attempt()?);

        let playbook = Box::pin(self.observer.aim_at_next_hop(last.as_ref())).await?;
        let attempt = last.as_ref().filter(|run| run.is_upgrade_of(&identity, playbook.to));
        // If an earlier attempt at this hop changed nothing, the previous hop can still be rolled back.
        let unbegun = attempt.filter(|run| run.previous.is_some());
        // Close any open run. It was blocked or never approved, and so has changed nothing.
        open.iter().try_for_each(|run| self.give_way(run))?;
        if let Some(done) =
            attempt.filter(|run| run.is_closed() && run.lifecycle.outcome() == Some(Outcome::Done))
            && let Some(done) = Box::pin(self.verify_again(done, &playbook)).await?
        {
            return Ok(done);
        }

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
        let cluster = self.cluster_for_open_run(take_over).await?;
        let is_catching_up = take_over && cluster.open.is_none() && self.recall(&cluster).missed()?.is_some();
        if is_catching_up {
            self.catch_up(&cluster)?;
        }
        let here = self.present_run()?;
        let found = self.find(here, &cluster, take_over).await?;
        if found.run.is_closed() {
            // A pipeline that has lost its state directory cannot tell a finished run from an open one.
            if is_catching_up && found.run.lifecycle.outcome() == Some(Outcome::Done) {
                let (run, hop) = (&found.run, &found.run.playbook);
                return Box::pin(self.verify_again(run, hop)).await?.ok_or_else(|| closed(run));
            }
            return Err(closed(&found.run));
        }
        let (summary, hop) = (found.summary(), found.run.summary().narrow(self.playbook));
        check_still_wanted(self.playbook, &found.run)?;
        check_pins_moved(&hop, &found.run)?;
        check_pins_in_time(&hop, &summary)?;
        check_drivers(self.playbook, &found.run)?;
        if !take_over {
            self.check_still_held(&found.run, &cluster)?;
        }
        if found.run.is_rolling_back() {
            check_version(&mut self.observer, &found.run).await?;
        }
        // Whoever names other images after `rollback --scope images` means them to be tried.
        let has_other_images =
            hop.nodes.classes.keys().map(class_key).any(|key| {
                summary.pins.as_ref().is_some_and(|before| before.get(&key) != hop.pins().get(&key))
            });
        let is_held = found.run.halted_by_person() || (found.run.is_held_by_person() && !has_other_images);
        let clear_halt =
            clear_halt || (is_held && self.confirm(&Prompt::ClearHalt, &found.run).await.is_some());
        if is_held && !clear_halt && !found.run.halted_by_person() {
            let message =
                format!("run {} is halted on its old images, and the playbook names no others", found.run.id);
            let hint = "pin other images in `nodes.classes`; "
                + Fix::ekslift("resume --clear-halt")
                + " tries the same ones again";
            return Err(Error::Halted { message, hint });
        }
        let event =
            Event::RunResumed { playbook: Box::new(hop), limits, clear_halt, by: self.frontend.name() };
        let run = self.continue_with(found, vec![event], clear_halt).await?;
        self.go_on(run).await
    }

    pub async fn roll_back(
        &mut self,
        scope: Option<Scope>,
        delete_unready: bool,
        take_over: bool,
    ) -> Result<Run, Error> {
        let mut cluster = self.read_cluster().await?;
        // A run that only waits for its first approval does not stand in the way of undoing the one before.
        if self.recall(&cluster).to_undo()?.is_some_and(|run| run.is_closed()) {
            Box::pin(self.clear_untouched(&mut cluster, true)).await?;
        }
        if cluster.open.is_none() {
            self.catch_up(&cluster)?;
        }
        let here = self.recall(&ClusterState::default()).to_undo()?;
        let mut found = self.find(here, &cluster, take_over).await?;
        let mut before = self.hop_before(&found.run);
        if let Some(last) =
            self.last_run()?.filter(|last| found.take_over.is_none() && last.id != found.run.id)
        {
            before =
                before.or_else(|| Some(self.opening(self.reopened(found.run.summary()), Limits::default())));
            found.run = last;
        } else if !take_over && !found.run.is_closed() {
            self.check_still_held(&found.run, &cluster)?;
        }
        let run = before.as_ref().map_or_else(|| found.run.clone(), Run::open);
        if !has_way_back(&run) {
            let message = "the run never got past preflight, so it has nothing to undo";
            return Err(Error::bad_input(message, Fix::ekslift("abort") + " closes it"));
        }
        check_version(&mut self.observer, &run).await?;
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

    /// Records a waiver, or its withdrawal, in the cluster if that has a run.
    pub async fn publish_waivers(&mut self, waivers: &[RecordedWaiver]) -> Result<(), Error> {
        let mut patch = ConfigMapPatch::default();
        waivers.iter().for_each(|waiver| _ = patch.waiver(waiver));
        Ok(self.writer.run_state(&self.observer.kubernetes().await?).leave_request(&patch).await?)
    }

    pub async fn abort(&mut self) -> Result<Run, Error> {
        let here = self.present_run()?;
        let is_open = here.as_ref().is_some_and(|run| !run.is_closed());
        let (found, cluster) = match here {
            // The run wrote nothing, so closing it needs neither AWS nor the cluster.
            Some(run) if is_open && !run.holds_cluster() => {
                (Found { run, take_over: None }, ClusterState::default())
            }
            here => {
                let cluster = self.read_cluster().await?;
                if is_open && cluster.open.is_none() && self.recall(&cluster).missed()?.is_some() {
                    self.catch_up(&cluster)?;
                    return self.last_run()?.ok_or_else(no_run);
                }
                (self.find(here, &cluster, !is_open).await?, cluster)
            }
        };
        if found.run.is_closed() {
            return Err(closed(&found.run));
        }
        // Keep the AMI pins if a colleague has taken the run over, since their rollback may depend on them.
        let (mut run, mut events) = (found.run.clone(), Vec::new());
        let is_in_cluster =
            cluster.open.is_some_and(|it| it.summary.id == run.id && it.summary.rollback.is_none());
        if !run.recorded.held_classes.is_empty() && !is_in_cluster {
            run.recorded.held_classes.clear();
            events.push(Event::Recorded { recorded: Box::new(run.recorded.clone()) });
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
        // A known API server proves which cluster it is by its CA, so a halt need not wait for EKS.
        if run.fence.is_up() && !self.observer.knows_api_server() {
            check_cluster(&mut self.observer, &run.identity).await?;
        }
        // If the cluster cannot be read, the halt is still recorded, and says that the fence is unconfirmed.
        let clock = self.observer.clock().clone();
        if let Ok(Ok(cluster)) = clock.within(HALT_PATIENCE, self.observer.cluster_state_once()).await {
            self.check_still_held(&run, &cluster)?;
            let standing =
                cluster.open.as_ref().map(|open| self.recall(&cluster).standing(open)).transpose()?;
            if standing.is_some_and(|standing| standing != Standing::Holder) {
                return Err(Error::held("another state folder holds the cluster's run"));
            }
        }
        let mut runner = Runner::new(self, run);
        runner.owes_sharing = true;
        runner.lease_holder.iter_mut().for_each(|holder| holder.overrules_halt = true);
        runner.record(Event::Stopping { stop: Stop::requested(request) })?;
        runner.session.halts.clear_file()?;
        runner.drive().await
    }

    /// Halts a run whose runner hangs or is elsewhere. The request stays in the cluster for it to find.
    pub async fn halt_from_outside(&mut self, by: &str, reason: &str) -> Result<Run, Error> {
        let no_run = || {
            let hint = "a run that has changed nothing yet is known only to its own state folder; check `--playbook` and `--state-dir`";
            Error::bad_input("the cluster holds no run to halt", hint)
        };
        let id = self.observer.cluster_state().await?.open.ok_or_else(no_run)?.summary.id;
        let request = HaltRequest { run: id, by: by.into(), reason: reason.into() };
        let writer = self.writer.run_state(&self.observer.kubernetes().await?);
        writer
            .leave_request(ConfigMapPatch::default().halt_request(Some(&request)).approval(None::<&()>))
            .await?;
        // Read again: from here on the runner makes no write without seeing the request.
        let open = self.observer.cluster_state().await?.open.ok_or_else(no_run)?;
        let run = Run::open(&Opening {
            stamp: open.may_have_runner().then(random_tag),
            ..open.opening(self.playbook)
        });
        let mut runner = Runner::new(self, run);
        runner.lease_holder = None;
        runner.record(Event::Stopping { stop: Stop::requested(&request) })?;
        runner.drive().await
    }

    /// A run that has written nothing can go on without the cluster's answer: it retries reads, and takes the Lease
    /// before it writes.
    async fn cluster_for_open_run(&mut self, take_over: bool) -> Result<ClusterState, Error> {
        match self.read_cluster().await {
            Err(_)
                if !take_over
                    && self
                        .last_run()?
                        .is_some_and(|run| !run.writes.has_written() && run.follows.is_none()) =>
            {
                Ok(ClusterState::default())
            }
            read => Ok(read?),
        }
    }

    async fn continue_with(
        &mut self,
        found: Found,
        events: Vec<Event>,
        overrules_halt: bool,
    ) -> Result<Run, Error> {
        if let Some((opening, _)) = &found.take_over {
            // The directory may have an older run open, which the cluster has long since closed.
            self.last_run()?
                .filter(|last| last.id != opening.summary.id)
                .iter()
                .try_for_each(|last| self.give_way(last))?;
            self.open(opening, Event::TakenOver)?;
        }
        let mut runner = Runner::new(self, found.run);
        runner.lease_holder.iter_mut().for_each(|holder| holder.overrules_halt = overrules_halt);
        if let Some((_, lease)) = &found.take_over {
            Box::pin(runner.seize(lease.as_ref())).await?;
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

    /// Who agreed, if anyone did.
    async fn confirm(&mut self, prompt: &Prompt<'_>, run: &Run) -> Option<String> {
        while self.halts.signalled().is_none() {
            match self.frontend.ask(prompt, run) {
                Answer::Yes(by) => return Some(by),
                Answer::No | Answer::Nobody => break,
                Answer::Pending => self.observer.clock().sleep(GLANCE).await,
            }
        }
        None
    }

    pub(super) fn new_id(&self) -> RunId {
        RunId::new(format!("{}-{}", self.observer.clock().now().strftime("%Y%m%d-%H%M%S"), random_tag()))
    }

    pub(super) fn new_holder(&self) -> HolderId {
        HolderId::new(format!("{} ({})", self.frontend.name(), random_tag()))
    }

    pub(super) fn summary_of_new_run(&self, identity: Identity, playbook: &HopPlaybook) -> Summary {
        Summary::new(self.new_id(), identity, playbook, self.observer.clock().now())
    }

    pub(super) fn opening(&self, summary: Summary, limits: Limits) -> Opening {
        let (playbook, holder, by) = (summary.narrow(self.playbook), self.new_holder(), self.frontend.name());
        Opening { summary, playbook, holder, limits, by, edited: Default::default(), stamp: None }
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

fn connect(network: Network, playbook: &Playbook) -> (Observer, Writer) {
    let writer = Writer::new(WriteAccess::new(&network.aws, playbook.cluster.name.clone()));
    (Observer::new(network, playbook).watching(playbook.timing.poll), writer)
}

/// Plans the rollback of the last run that changed the cluster, and returns the playbook of the hop that it would
/// undo. It only reads.
pub async fn preview_rollback(
    observer: &mut Observer,
    runs: &dyn Runs,
    playbook: &Playbook,
    versions: &VersionData,
    scope: Option<Scope>,
) -> Result<(Plan, HopPlaybook), Error> {
    let cluster = &observer.cluster_state().await?;
    let run = Recall { runs, cluster, playbook }.to_undo()?.ok_or_else(no_run)?;
    check_cluster(observer, &run.identity).await?;
    check_target(playbook, &run.summary())?;
    let run = previous_run(&run, playbook).unwrap_or(run);
    check_version(observer, &run).await?;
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

pub(super) fn random_tag() -> String {
    uuid::Uuid::new_v4().simple().to_string().chars().take(6).collect()
}
