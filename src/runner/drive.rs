//! The loop. It carries out what `decide` says, and journals every intent before the write that it stands for.

use std::collections::BTreeMap;
use std::time::Duration;

use ekslift_core::journal::{Event, Evidence, HaltRequest, Outcome, Reason, Record, Stop};
use ekslift_core::machine;
use ekslift_core::machine::{Decision, Prompt, Question, Run, Wait};
use ekslift_core::status::{NodeProgress, Status, Waiting};
use ekslift_model::upgrade::{Blocker, Cause, Edit, EksChange, Trend};
use ekslift_model::{ApiError, ApiErrorKind, NodeName, Observation, UpdateId};
use futures::future::LocalBoxFuture;
use jiff::{SignedDuration, Timestamp};

use super::{Answer, Error, Session};
use crate::events::RunEvents;
use crate::gate_sampler::GateSampler;
use crate::journal::{Intent, Write};
use crate::lease::{LeaseError, LeaseHolder};
use crate::terraform::TerraformJobs;
use crate::writes::UpdateRequest;
use crate::{evidence, pod_changes, sampling};

/// How often to check for a halt request or an answer.
pub(super) const GLANCE: Duration = Duration::from_millis(100);
/// A gap between the wall and monotonic clocks, or an overslept wait, counts as a clock jump beyond this.
const JUMP: SignedDuration = SignedDuration::from_secs(20);

/// The loop that drives one run: it reads the cluster, asks `decide`, journals the result and carries it out.
pub(super) struct Runner<'s, 'a> {
    pub session: &'s mut Session<'a>,
    pub run: Run,
    /// `None` when halting from outside, which only puts the fence back for a runner that does not answer.
    pub lease_holder: Option<LeaseHolder>,
    /// Kept from one decision to the next, until a write or a wait outdates it.
    seen: Observation,
    sampler: GateSampler,
    node_progress: NodeProgress,
    run_events: RunEvents,
    time_left: Option<Duration>,
    last_wait: Option<Waiting>,
    /// When each present blocker was first seen.
    blocked_since: BTreeMap<(Cause, String), Timestamp>,
    clocks: (Timestamp, Duration),
    failed_writes: u32,
    pub terraform_jobs: TerraformJobs,
}

/// The result of renewing the Lease before a write, which says whether the write may go ahead.
pub(super) enum LeaseCheck {
    Held,
    /// A halt has just been recorded.
    Withdrawn,
    Unproven(ApiError),
}

impl<'s, 'a> Runner<'s, 'a> {
    pub fn new(session: &'s mut Session<'a>, run: Run) -> Self {
        session.aim_at(&run);
        let clock = session.observer.clock();
        let clocks = (clock.now(), clock.elapsed());
        // The journal's copy of the playbook lacks whatever might be secret.
        let sampler = GateSampler::new(&session.playbook.gates.0, session.playbook.timing, clock.clone());
        Self {
            sampler,
            session,
            run,
            lease_holder: Some(LeaseHolder::default()),
            seen: Observation::default(),
            node_progress: NodeProgress::default(),
            run_events: RunEvents::default(),
            time_left: None,
            last_wait: None,
            blocked_since: BTreeMap::new(),
            clocks,
            failed_writes: 0,
            terraform_jobs: Default::default(),
        }
    }

    /// Runs until the run is paused, halted or closed. The future is boxed so that it is compiled once, here, and
    /// not again in each crate that awaits it.
    pub fn drive(self) -> LocalBoxFuture<'s, Result<Run, Error>> {
        Box::pin(self.run_loop())
    }

    async fn run_loop(mut self) -> Result<Run, Error> {
        // Another operator may have left a request to halt, or taken the run.
        self.keep_lease().await?;
        self.lease_holder.as_ref().and(self.session.observer.workdir()).inspect(|workdir| workdir.sweep());
        loop {
            if let Some(request) = self.session.halts.pending(&self.run) {
                self.halt(&request)?;
                self.session.halts.clear()?;
            }
            Box::pin(self.poll_terraform()).await?;
            let Some(decision) = self.decide().await else { continue };
            if self.notice_jump(Duration::ZERO)? {
                continue;
            }
            tracing::debug!(run = %self.run.id, ?decision, "decided");
            self.record_samples(&decision)?;
            match decision {
                Decision::Record(event) => self.record(event)?,
                Decision::Update { change, earlier } => self.update(change, earlier).await?,
                Decision::Edit(edit) => self.edit(edit).await?,
                Decision::Terraform(task) => Box::pin(self.terraform(task)).await?,
                Decision::Ask(question) => self.ask(&question).await?,
                Decision::Wait(wait) => self.wait(wait, self.run.playbook.timing.poll).await?,
                Decision::Checkpoint(phase) => {
                    let evidence = self.gather(phase.into_str()).await?;
                    self.record(Event::PhaseCompleted {
                        phase,
                        skipped: !self.run.progress.has_worked(),
                        evidence,
                    })?;
                }
                Decision::Stopped { in_flight, unconfirmed } => {
                    let is_halt = self.run.stop().is_some_and(|stop| stop.reason.is_halt());
                    let evidence = if is_halt { self.gather("halt").await? } else { Vec::new() };
                    self.record(Event::Stopped { in_flight, unconfirmed, evidence })?;
                }
                Decision::Close if self.run.leads_on() => {
                    Box::pin(self.hand_on()).await?;
                    // A halt that comes now is left for the next hop to find.
                    if self.run.is_closed() {
                        return self.exit().await;
                    }
                }
                Decision::Close => self.close().await?,
                Decision::Exit if Box::pin(self.await_apply()).await? => {}
                Decision::Exit => return self.exit().await,
            }
        }
    }

    pub fn record(&mut self, mut event: Event) -> Result<(), Error> {
        if let Event::Stopping { stop } | Event::UpdateFailed { stop: Some(stop), .. } = &mut event {
            self.date_blockers(&mut stop.blockers);
        }
        let record = Record { at: self.now(), event };
        crate::journal::commit(self.session.journal, &mut self.run, &record)?;
        self.follow(record)
    }

    /// Journals the intent to make a write, unless an earlier try has done so.
    pub(super) fn intend<W: Write>(&mut self, write: W) -> Result<Intent<W>, Error> {
        let now = self.now();
        let (intent, record) = Intent::commit(self.session.journal, &mut self.run, now, write)?;
        record.map_or(Ok(()), |record| self.follow(record))?;
        Ok(intent)
    }

    /// Tells the frontend, the gates and the status file of a record that has been journaled.
    fn follow(&mut self, record: Record) -> Result<(), Error> {
        if record.event.is_progress() {
            self.sampler.lapse();
        }
        self.session.frontend.recorded(&record, &self.run);
        self.run_events.note(&record, &self.run);
        // Skip the node count for these frequent events: the wait that follows counts the nodes anyway.
        if !matches!(
            record.event,
            Event::WaveAdvanced { .. }
                | Event::NodesChanged(_)
                | Event::Sampled { .. }
                | Event::Outages { .. }
                | Event::LedgerAmended { .. }
        ) {
            self.node_progress.take(&self.seen, &self.run);
        }
        if matches!(
            record.event,
            Event::Stopping { .. } | Event::UpdateSucceeded { .. } | Event::UpdateFailed { .. }
        ) {
            self.seen = Observation::default();
        }
        let status = self.status();
        self.session.frontend.moved(&status);
        Ok(self.session.journal.publish(&status)?)
    }

    /// Which nodes have come and gone, from what has been read anyway.
    fn turnover(&self, seen: &Observation) -> Option<Event> {
        if self.lease_holder.is_some()
            && let Ok(nodes) = seen.nodes()
        {
            self.run.known_nodes.turnover(nodes).map(Event::NodesChanged)
        } else {
            None
        }
    }

    /// Records ledger amendments and outages. Call it before `turnover`, which forgets the departed pods' nodes.
    fn record_news(&mut self) -> Result<(), Error> {
        if self.lease_holder.is_none() || self.run.is_closed() {
            return Ok(());
        }
        let reader = self.session.observer.connected();
        let events = reader.map(|reader| pod_changes::events(reader, &self.run, self.now()));
        events.into_iter().flatten().try_for_each(|event| self.record(event))
    }

    /// Journals the gate samples before evidence is gathered, or when a verdict has changed or the batch is due.
    fn record_samples(&mut self, next: &Decision) -> Result<(), Error> {
        let now = match next {
            Decision::Checkpoint(_) => self.run.progress.has_worked(),
            next => matches!(next, Decision::Stopped { .. } | Decision::Close),
        };
        self.sampler.hand_over(now).map_or(Ok(()), |series| self.record(Event::Sampled { series }))
    }

    /// Sets when each blocker was first seen, and forgets the blockers that have gone.
    fn date_blockers(&mut self, blockers: &mut [Blocker]) {
        let (known, now) = (std::mem::take(&mut self.blocked_since), self.now());
        for blocker in blockers {
            let key = (blocker.cause, blocker.object.clone());
            blocker.since = known.get(&key).copied().or(Some(now));
            self.blocked_since.extend(blocker.since.map(|since| (key, since)));
        }
    }

    fn status(&self) -> Status {
        let time_left = if self.run.is_going() { self.time_left } else { None };
        let seconds_left = time_left.map(|left| left.saturating_add(self.run.time_of_later_hops()).as_secs());
        let mut status = Status { seconds_left, ..Status::of(&self.run, self.now()).onward() };
        Trend::follow(&mut status.gates, self.sampler.unrecorded());
        self.node_progress.fill(status)
    }

    pub(super) fn now(&self) -> Timestamp {
        self.session.observer.clock().now()
    }

    /// A run that is closing has nothing left to halt, unless another hop follows.
    fn halt(&mut self, request: &HaltRequest) -> Result<(), Error> {
        let is_over =
            self.run.lifecycle.outcome().is_some() && self.run.stop().is_none() && !self.run.leads_on();
        if self.run.halted_by_person() || is_over {
            return Ok(());
        }
        self.record(Event::Stopping { stop: Stop::requested(request) })
    }

    /// `None` if a halt came while the cluster was being read, which can take as long as a timeout.
    async fn decide(&mut self) -> Option<Decision> {
        let Self { session: Session { observer, versions, halts, .. }, run, seen, sampler, .. } = self;
        let clock = observer.clock().clone();
        let decided = sampling::decide(run, versions, observer, seen, sampler);
        let halted = async {
            while {
                clock.sleep(GLANCE).await;
                halts.pending(run).is_none()
            } {}
        };
        tokio::select! {
            biased;
            decision = decided => Some(decision),
            () = halted => None,
        }
    }

    async fn update(&mut self, change: EksChange, earlier: Vec<UpdateId>) -> Result<(), Error> {
        let intent = self.intend(UpdateRequest::new(&self.run, change.clone(), earlier))?;
        let sent = match self.renew_lease().await? {
            LeaseCheck::Held => self.session.writer.update(&intent).await,
            LeaseCheck::Withdrawn => return Ok(()),
            LeaseCheck::Unproven(failure) if failure.is_retryable() => Err(failure),
            LeaseCheck::Unproven(failure) => {
                return self.record(Event::Stopping { stop: Stop::unable_to_write(&failure) });
            }
        };
        let seen = std::mem::take(&mut self.seen);
        match sent {
            Ok(id) => {
                self.failed_writes = 0;
                self.record(Event::UpdateAccepted { change, id, adopted: false })
            }
            Err(failure) => match machine::not_accepted(&self.run, &change, &failure, seen.cluster().ok()) {
                Event::UpdateDelayed { blocker } => {
                    if self.run.writes.blocker().is_none_or(|known| known.cause != blocker.cause) {
                        self.record(Event::UpdateDelayed { blocker: blocker.clone() })?;
                    }
                    self.back_off(format!("EKS to accept the update of {}", change.subject()), blocker).await
                }
                other => self.record(other),
            },
        }
    }

    async fn edit(&mut self, edit: Edit) -> Result<(), Error> {
        let intent = self.intend(edit)?;
        let lease_check = self.renew_lease().await?;
        self.seen = Observation::default();
        let made = match lease_check {
            LeaseCheck::Withdrawn => return Ok(()),
            LeaseCheck::Unproven(failure) if self.run.stop().is_none() => Err(failure),
            // Putting the fence back is harmless, so a stop does it unless someone else is known to hold the Lease.
            LeaseCheck::Held | LeaseCheck::Unproven(_) => {
                let Session { observer, writer, .. } = &mut *self.session;
                async { writer.edit(&intent, &observer.kubernetes().await?, self.run.id.clone()).await }.await
            }
        };
        let Err(failure) = made else {
            self.failed_writes = 0;
            return self.record(Event::EditEnded { made: true });
        };
        if failure.kind == ApiErrorKind::Credentials && self.run.stop().is_none() {
            return self.record(Event::Stopping { stop: Stop::unable_to_write(&failure) });
        }
        let (blocker, lasting) = (Blocker::of_failure(Cause::WriteFailed, &failure), !failure.is_retryable());
        if lasting || self.run.writes.edit().is_some_and(|open| open.failure.is_none()) {
            self.record(Event::EditFailed { blocker: blocker.clone(), lasting })?;
        }
        if lasting { Ok(()) } else { self.back_off("the cluster to take a write".into(), blocker).await }
    }

    async fn ask(&mut self, question: &Question) -> Result<(), Error> {
        let event = match (self.session.frontend.ask(&Prompt::Machine(question), &self.run), question) {
            (Answer::Pending, _) => {
                self.take_stock()?;
                self.blocked_since.clear();
                return self.sleep(self.status().awaiting_answer(), self.run.playbook.timing.poll).await;
            }
            (Answer::Yes(by), Question::Approve(approval)) => {
                Event::Approved { approval: approval.clone(), by }
            }
            (Answer::No, Question::Approve(approval)) => {
                Event::Stopping { stop: Stop::new(Reason::Approval, approval.needed()) }
            }
            (Answer::Yes(by), Question::DeleteUnready(_)) => Event::DeletionAnswered { consent: true, by },
            (Answer::No, Question::DeleteUnready(_)) => {
                Event::DeletionAnswered { consent: false, by: self.session.frontend.name() }
            }
        };
        self.record(event)
    }

    /// Waits before retrying a write, with exponential backoff. The first retry is quick, since a halt may be waiting.
    async fn back_off(&mut self, on: String, blocker: Blocker) -> Result<(), Error> {
        let longest = self.run.playbook.timing.poll * if self.run.stop().is_some() { 1 } else { 4 };
        let pause = (GLANCE * 2u32.pow(self.failed_writes.min(12))).min(longest);
        self.failed_writes += 1;
        let since =
            self.run.writes.edit().map(|open| open.at).or(self.run.writes.update().map(|open| open.at));
        let since = since.unwrap_or(self.now());
        self.wait(Wait { timer: None, on, blockers: vec![blocker], since, until: None }, pause).await
    }

    pub(super) async fn wait(&mut self, mut wait: Wait, longest: Duration) -> Result<(), Error> {
        self.take_stock()?;
        self.date_blockers(&mut wait.blockers);
        let left =
            wait.until.map(|until| until.duration_since(self.now()).try_into().unwrap_or(Duration::ZERO));
        let status = self.status().waiting(wait, self.last_wait.as_ref());
        self.sleep(status, left.map_or(longest, |left| left.min(longest))).await
    }

    /// Records what the last observation shows of the nodes and pods, and then drops it.
    fn take_stock(&mut self) -> Result<(), Error> {
        let seen = std::mem::take(&mut self.seen);
        // Only lost nodes are recorded at once. A new node has a creation time, so it can wait for a later record.
        let has_lost_nodes = seen.nodes().is_ok_and(|nodes| self.run.known_nodes.has_lost_any(nodes));
        let turnover = if has_lost_nodes { self.turnover(&seen) } else { None };
        self.node_progress.take(&seen, &self.run);
        self.time_left =
            machine::time_left(&self.run, self.session.versions, &seen, self.now()).or(self.time_left);
        // Drop the observation now: while it shares the watch caches, every update would copy them.
        drop(seen);
        self.record_news()?;
        turnover.map_or(Ok(()), |event| self.record(event))
    }

    /// Shows the status and sleeps for `time`, or until a halt, an answer, a gate or Terraform needs attention.
    async fn sleep(&mut self, status: Status, time: Duration) -> Result<(), Error> {
        self.last_wait.clone_from(&status.waiting);
        self.session.journal.publish(&status)?;
        self.session.frontend.waiting(&status);

        let clock = self.session.observer.clock().clone();
        let end = clock.elapsed() + time;
        let was_going = self.run.stop().is_none();
        self.keep_lease().await?;
        self.announce();
        let halted_from_afar = was_going && self.run.stop().is_some();
        while !halted_from_afar
            && !self.session.frontend.has_answered()
            && !self.terraform_jobs.has_news()
            && self.session.halts.pending(&self.run).is_none()
        {
            let before = clock.elapsed();
            let Some(left) = end.checked_sub(before).filter(|left| !left.is_zero()) else { break };
            clock.sleep(left.min(GLANCE)).await;
            self.notice_jump(clock.elapsed().saturating_sub(before))?;
            if sampling::poll(&self.run, &self.session.observer, &mut self.sampler).await {
                break;
            }
        }
        Ok(())
    }

    /// Records a clock jump, if there was one. A laptop that sleeps stops the monotonic clock but not the wall clock,
    /// and a suspended process oversleeps.
    fn notice_jump(&mut self, slept: Duration) -> Result<bool, Error> {
        let clock = self.session.observer.clock();
        let (wall, monotonic) = std::mem::replace(&mut self.clocks, (clock.now(), clock.elapsed()));
        let signed = |duration: Duration| SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX);
        let drift = self
            .clocks
            .0
            .duration_since(wall)
            .saturating_sub(signed(self.clocks.1.saturating_sub(monotonic)));
        let Some(by) = [drift, signed(slept)].into_iter().find(|gap| gap.abs() > JUMP) else {
            return Ok(false);
        };
        if self.run.is_closed() {
            return Ok(false);
        }
        self.session.observer.forget();
        // Drop the gate readings under way, whose timings would include the jump.
        self.sampler.rest();
        self.seen = Observation::default();
        self.record(Event::ClockJumped { by }).map(|()| true)
    }

    /// Sends the queued Kubernetes Events, unless the run has changed nothing or is being halted from outside.
    fn announce(&mut self) {
        let may_write = self.run.holds_cluster() && self.lease_holder.is_some();
        if may_write && let Some(reader) = self.session.observer.connected() {
            self.run_events.send(self.session.writer.events(reader));
        }
    }

    /// Renews the Lease if that is due. A failed call is ignored, since every write renews the Lease first.
    async fn keep_lease(&mut self) -> Result<(), Error> {
        let due = self
            .lease_holder
            .as_ref()
            .is_some_and(|lease_holder| lease_holder.is_due(&self.run, self.session.observer.clock()));
        if due && self.run.holds_cluster() && self.run.lifecycle.outcome().is_none() {
            self.renew_lease().await?;
        }
        Ok(())
    }

    pub(super) async fn renew_lease(&mut self) -> Result<LeaseCheck, Error> {
        let Self { session: Session { observer, writer, .. }, lease_holder: Some(lease_holder), run, .. } =
            self
        else {
            return Ok(LeaseCheck::Held);
        };
        let renewed =
            async { lease_holder.renew(writer, &observer.kubernetes().await?, run, observer.clock()).await }
                .await;
        let request = match renewed {
            Ok(request) => request.or_else(|| self.session.halts.pending(&self.run)),
            Err(LeaseError::Lost(error)) => return Err(error),
            Err(LeaseError::Failed(failure)) => return Ok(LeaseCheck::Unproven(failure)),
        };
        let was_halted = self.run.halted_by_person();
        request.map(|request| self.halt(&request)).transpose()?;
        Ok(if self.run.halted_by_person() && !was_halted { LeaseCheck::Withdrawn } else { LeaseCheck::Held })
    }

    async fn gather(&mut self, label: &str) -> Result<Vec<Evidence>, Error> {
        if self.lease_holder.is_none() {
            return Ok(Vec::new());
        }
        let files = evidence::gather(&mut self.session.observer, &mut self.seen, &self.run).await;
        // A read that failed only for the evidence must not count against the next decision.
        self.seen.forget_failures();
        self.record_news()?;
        self.turnover(&self.seen).map_or(Ok(()), |event| self.record(event))?;
        self.keep(label, files)
    }

    pub(super) fn clear_observation(&mut self) {
        self.seen = Observation::default();
    }

    /// Stores files in the next numbered directory of the evidence.
    pub(super) fn keep(
        &mut self,
        label: &str,
        files: Vec<(String, Vec<u8>)>,
    ) -> Result<Vec<Evidence>, Error> {
        let mut directories: Vec<_> =
            self.run.evidence.iter().map(|kept| kept.name.split('/').next()).collect();
        directories.dedup();
        let directory = format!("{:02}-{label}", directories.len() + 1);
        let keep = |(name, content): (String, Vec<u8>)| {
            let digest = self.session.journal.keep_evidence(&content)?;
            Ok(Evidence { name: format!("{directory}/{name}"), digest, bytes: content.len() })
        };
        files.into_iter().map(keep).collect()
    }

    async fn close(&mut self) -> Result<(), Error> {
        let Self { session: Session { observer, writer, .. }, lease_holder, run, .. } = self;
        if run.holds_cluster()
            && let Some(lease_holder) = lease_holder.as_mut()
        {
            match async { lease_holder.leave(writer, &observer.kubernetes().await?, run).await }.await {
                Ok(()) => {}
                Err(LeaseError::Lost(error)) => return Err(error),
                Err(LeaseError::Failed(failure)) => return self.failed_to_close(&failure).await,
            }
        }
        let was_cut_short =
            self.run.writes.has_touched() && self.run.lifecycle.outcome() == Some(Outcome::Aborted);
        let evidence = if was_cut_short { self.gather("abort").await? } else { Vec::new() };
        self.record(Event::Closed { evidence, still_fenced: self.still_fenced() })
    }

    /// The nodes that keep their fence. The marks are reconciled by now, so any remaining fence is meant to stay.
    fn still_fenced(&self) -> Vec<NodeName> {
        let nodes = self.seen.nodes().into_iter().flat_map(|nodes| nodes.values());
        nodes
            .filter(|node| node.marks.fence && self.run.fence.may_have_marks())
            .map(|node| node.name.clone())
            .collect()
    }

    /// Closes a hop that another follows. The Lease stays, and the ConfigMap says that this hop is done.
    async fn hand_on(&mut self) -> Result<(), Error> {
        match self.renew_lease().await? {
            LeaseCheck::Held => {
                self.record(Event::Closed { evidence: Vec::new(), still_fenced: self.still_fenced() })
            }
            LeaseCheck::Withdrawn => Ok(()),
            LeaseCheck::Unproven(failure) => self.failed_to_close(&failure).await,
        }
    }

    async fn failed_to_close(&mut self, failure: &ApiError) -> Result<(), Error> {
        if failure.is_retryable() && self.failed_writes < 8 {
            let blocker = Blocker::of_failure(Cause::WriteFailed, failure);
            return self.back_off("the cluster to take a write".into(), blocker).await;
        }
        self.record(Event::Stopping { stop: Stop::unable_to_write(failure) })
    }

    async fn exit(mut self) -> Result<Run, Error> {
        let Self { session: Session { observer, writer, .. }, lease_holder, run, .. } = &mut self;
        if run.holds_cluster()
            && !run.is_closed()
            && let Some(lease_holder) = lease_holder.as_mut()
        {
            // Best effort: the journal has the state, and a Lease that is left live expires soon anyway.
            let clock = observer.clock().clone();
            let rest = async { lease_holder.rest(writer, &observer.kubernetes().await?, run).await };
            if !matches!(clock.within(Duration::from_secs(5), rest).await, Ok(Ok(()))) {
                tracing::warn!(run = %run.id, "the cluster's ConfigMap and Lease may be out of date");
            }
        }
        self.announce();
        self.run_events.finish(self.session.observer.clock()).await;
        Ok(self.run)
    }
}
