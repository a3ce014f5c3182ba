//! The loop. It carries out what `decide` says, and journals every intent before the write that it stands for.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::events::Announcements;
use super::progress::Census;
use super::status::{AN_ANSWER, Waiting};
use super::tenure::{Tenure, TenureError};
use super::watch::Watch;
use super::{Answer, Error, Prompt, Session, Status, evidence, news, sampling};
use crate::machine::{self, *};
use crate::model::*;
use crate::{aws, kube};

/// How soon a halt or an answer is noticed.
pub(super) const GLANCE: Duration = Duration::from_millis(100);
/// A difference between the two clocks, or an overslept wait, that is more than jitter.
const JUMP: SignedDuration = SignedDuration::from_secs(20);

pub(super) struct Runner<'s, 'a> {
    pub session: &'s mut Session<'a>,
    pub run: Run,
    /// `None` for a bystander, who only puts the fence back for a runner that does not answer.
    pub tenure: Option<Tenure>,
    /// Kept from one decision to the next, until a write or a wait outdates it.
    seen: Observation,
    watch: Watch,
    census: Census,
    announcements: Announcements,
    time_left: Option<Duration>,
    last_wait: Option<Waiting>,
    /// When each present blocker was first seen.
    blocked_since: BTreeMap<(Cause, String), Timestamp>,
    clocks: (Timestamp, Duration),
    failed_writes: u32,
    pub works: super::terraform::Works,
}

/// Whether a write may go ahead.
pub(super) enum Right {
    Held,
    /// A halt has just been recorded.
    Withdrawn,
    Unproven(Failure),
}

impl<'s, 'a> Runner<'s, 'a> {
    pub fn new(session: &'s mut Session<'a>, run: Run) -> Self {
        session.aim_at(&run);
        let clock = session.observer.clock();
        let clocks = (clock.now(), clock.elapsed());
        // The journal's copy of the playbook lacks whatever might be secret.
        let watch = Watch::new(&session.playbook.gates.0, session.playbook.timing, clock.clone());
        Self {
            watch,
            session,
            run,
            tenure: Some(Tenure::default()),
            seen: Observation::default(),
            census: Census::default(),
            announcements: Announcements::default(),
            time_left: None,
            last_wait: None,
            blocked_since: BTreeMap::new(),
            clocks,
            failed_writes: 0,
            works: Default::default(),
        }
    }

    /// Runs until the run is paused, halted or closed.
    pub async fn drive(mut self) -> Result<Run, Error> {
        // Another operator may have left a request to halt, or taken the run.
        self.keep_tenure().await?;
        self.tenure.as_ref().and(self.session.observer.workshop()).inspect(|workshop| workshop.sweep());
        loop {
            if let Some(request) = self.session.halts.pending(&self.run) {
                self.halt(&request)?;
                self.session.halts.clear()?;
            }
            Box::pin(self.tend_terraform()).await?;
            let Some(decision) = self.think().await else { continue };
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
                    let evidence = self.gather(phase.as_str()).await?;
                    self.record(Event::PhaseCompleted { phase, skipped: !self.run.phase_worked, evidence })?;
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
                Decision::Exit if Box::pin(self.linger()).await? => {}
                Decision::Exit => return self.exit().await,
            }
        }
    }

    pub fn record(&mut self, mut event: Event) -> Result<(), Error> {
        if let Event::Stopping { stop } | Event::UpdateFailed { stop: Some(stop), .. } = &mut event {
            self.date(&mut stop.blockers);
        }
        let record = Record { at: self.now(), event };
        // Folded first, so that an illegal event never reaches the journal.
        self.run.apply(&record)?;
        self.session.journal.append(&self.run.id, &record)?;
        if record.event.is_progress() {
            self.watch.lapse();
        }
        self.session.operator.recorded(&record, &self.run);
        self.announcements.note(&record, &self.run);
        // These come with most polls, and the wait that follows takes its own.
        if !matches!(
            record.event,
            Event::WaveAdvanced { .. }
                | Event::NodesChanged(_)
                | Event::Sampled { .. }
                | Event::Outages { .. }
                | Event::LedgerAmended { .. }
        ) {
            self.census.take(&self.seen, &self.run);
        }
        if matches!(
            record.event,
            Event::Stopping { .. } | Event::UpdateSucceeded { .. } | Event::UpdateFailed { .. }
        ) {
            self.seen = Observation::default();
        }
        let status = self.status();
        self.session.operator.moved(&status);
        Ok(self.session.journal.publish(&status)?)
    }

    /// Which nodes have come and gone, from what has been read anyway.
    fn turnover(&self, seen: &Observation) -> Option<Event> {
        let nodes = seen.nodes().ok().filter(|_| self.tenure.is_some())?;
        self.run.roster.turnover(nodes).map(Event::NodesChanged)
    }

    /// It comes before the turnover, which forgets the nodes that the departed pods ran on.
    fn record_news(&mut self) -> Result<(), Error> {
        let reader =
            self.session.observer.connected().filter(|_| self.tenure.is_some() && !self.run.is_closed());
        let events = reader.map(|reader| news::events(reader, &self.run, self.now()));
        events.into_iter().flatten().try_for_each(|event| self.record(event))
    }

    /// Ahead of any evidence, and otherwise when they bring news or have waited long enough.
    fn record_samples(&mut self, next: &Decision) -> Result<(), Error> {
        let now = match next {
            Decision::Checkpoint(_) => self.run.phase_worked,
            next => matches!(next, Decision::Stopped { .. } | Decision::Close),
        };
        self.watch.hand_over(now).map_or(Ok(()), |series| self.record(Event::Sampled { series }))
    }

    /// Says how long each blocker has stood, and forgets those that have gone.
    fn date(&mut self, blockers: &mut [Blocker]) {
        let (known, now) = (std::mem::take(&mut self.blocked_since), self.now());
        for blocker in blockers {
            let key = (blocker.cause, blocker.object.clone());
            blocker.since = known.get(&key).copied().or(Some(now));
            self.blocked_since.extend(blocker.since.map(|since| (key, since)));
        }
    }

    fn status(&self) -> Status {
        let seconds_left = self
            .time_left
            .filter(|_| self.run.course == Course::Going)
            .map(|left| left.saturating_add(self.run.time_of_later_hops()).as_secs());
        let mut status = Status { seconds_left, ..Status::of(&self.run, self.now()).onward() };
        Trend::follow(&mut status.gates, self.watch.unrecorded());
        self.census.fill(status)
    }

    pub(super) fn now(&self) -> Timestamp {
        self.session.observer.clock().now()
    }

    /// A run that is closing has nothing left to halt, unless another hop follows.
    fn halt(&mut self, request: &HaltRequest) -> Result<(), Error> {
        let is_over = self.run.outcome.is_some() && self.run.stop().is_none() && !self.run.leads_on();
        if self.run.halted_by_person() || is_over {
            return Ok(());
        }
        self.record(Event::Stopping { stop: Stop::requested(request) })
    }

    /// `None` if a halt came while the cluster was being read, which can take as long as a timeout.
    async fn think(&mut self) -> Option<Decision> {
        let Self { session: Session { observer, versions, halts, .. }, run, seen, watch, .. } = self;
        let clock = observer.clock().clone();
        let decided = sampling::decide(run, versions, observer, seen, watch);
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
        let token = match &self.run.update {
            Some(UpdateIntent { change: open, progress: UpdateProgress::Intended { token, .. }, .. })
                if *open == change && !token.is_empty() =>
            {
                token.clone()
            }
            _ => {
                let token = RequestToken::new(uuid::Uuid::new_v4().to_string());
                self.record(Event::UpdateIntended { change: change.clone(), token: token.clone(), earlier })?;
                token
            }
        };
        let sent = match self.prove_right().await? {
            Right::Held => aws::Writer::beside(&self.session.observer.aws).start(&change, &token).await,
            Right::Withdrawn => return Ok(()),
            Right::Unproven(failure) if failure.may_pass() => Err(failure),
            Right::Unproven(failure) => {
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
                    if self.run.write_trouble().is_none_or(|known| known.cause != blocker.cause) {
                        self.record(Event::UpdateDelayed { blocker: blocker.clone() })?;
                    }
                    self.back_off(format!("EKS to accept the update of {}", change.subject()), blocker).await
                }
                other => self.record(other),
            },
        }
    }

    async fn edit(&mut self, edit: Edit) -> Result<(), Error> {
        if self.run.edit.as_ref().is_none_or(|open| open.edit != edit) {
            self.record(Event::EditIntended { edit: edit.clone() })?;
        }
        let right = self.prove_right().await?;
        self.seen = Observation::default();
        let made = match right {
            Right::Withdrawn => return Ok(()),
            Right::Unproven(failure) if self.run.stop().is_none() => Err(failure),
            // Putting the fence back harms nobody, so only a Lease known to be another's prevents it.
            Right::Held | Right::Unproven(_) => {
                let (observer, run) = (&mut self.session.observer, self.run.id.clone());
                async { kube::Writer::beside(&observer.kubernetes().await?, run).edit(&edit).await }.await
            }
        };
        let Err(failure) = made else {
            self.failed_writes = 0;
            return self.record(Event::EditEnded { made: true });
        };
        if failure.kind == FailureKind::Credentials && self.run.stop().is_none() {
            return self.record(Event::Stopping { stop: Stop::unable_to_write(&failure) });
        }
        let (blocker, lasting) = (Blocker::of_failure(Cause::WriteFailed, &failure), !failure.may_pass());
        if lasting || self.run.edit.as_ref().is_some_and(|open| open.failure.is_none()) {
            self.record(Event::EditFailed { blocker: blocker.clone(), lasting })?;
        }
        if lasting { Ok(()) } else { self.back_off("the cluster to take a write".into(), blocker).await }
    }

    async fn ask(&mut self, question: &Question) -> Result<(), Error> {
        let event = match (self.session.operator.ask(&Prompt::Machine(question), &self.run), question) {
            (Answer::Pending, _) => {
                let wait = Wait {
                    timer: None,
                    on: AN_ANSWER.into(),
                    blockers: Vec::new(),
                    since: self.now(),
                    until: None,
                };
                return self.wait(wait, self.run.playbook.timing.poll).await;
            }
            (Answer::Yes(by), Question::Approve(approval)) => {
                Event::Approved { approval: approval.clone(), by }
            }
            (Answer::No, Question::Approve(approval)) => {
                Event::Stopping { stop: Stop::new(Reason::Approval, approval.needed()) }
            }
            (Answer::Yes(by), Question::DeleteUnready(_)) => Event::DeletionAnswered { consent: true, by },
            (Answer::No, Question::DeleteUnready(_)) => {
                Event::DeletionAnswered { consent: false, by: self.session.operator.name() }
            }
        };
        self.record(event)
    }

    /// A first retry comes quickly, since a halt may be waiting on it.
    async fn back_off(&mut self, on: String, blocker: Blocker) -> Result<(), Error> {
        let longest = self.run.playbook.timing.poll * if self.run.stop().is_some() { 1 } else { 4 };
        let pause = (GLANCE * 2u32.pow(self.failed_writes.min(12))).min(longest);
        self.failed_writes += 1;
        let since =
            self.run.edit.as_ref().map(|open| open.at).or(self.run.update.as_ref().map(|open| open.at));
        self.wait(
            Wait {
                timer: None,
                on,
                blockers: vec![blocker],
                since: since.unwrap_or(self.now()),
                until: None,
            },
            pause,
        )
        .await
    }

    pub(super) async fn wait(&mut self, mut wait: Wait, longest: Duration) -> Result<(), Error> {
        let seen = std::mem::take(&mut self.seen);
        // A new node carries its own time of birth, so it can wait for the next record.
        let has_lost_nodes = seen.nodes().is_ok_and(|nodes| self.run.roster.has_lost_any(nodes));
        let turnover = if has_lost_nodes { self.turnover(&seen) } else { None };
        self.census.take(&seen, &self.run);
        self.time_left =
            machine::time_left(&self.run, self.session.versions, &seen, self.now()).or(self.time_left);
        // While it is held, every update to the caches would copy them.
        drop(seen);
        self.record_news()?;
        turnover.map_or(Ok(()), |event| self.record(event))?;
        self.date(&mut wait.blockers);
        let left =
            wait.until.map(|until| until.duration_since(self.now()).try_into().unwrap_or(Duration::ZERO));
        let status = self.status().waiting(wait, self.last_wait.as_ref());
        self.last_wait.clone_from(&status.waiting);
        self.session.journal.publish(&status)?;
        self.session.operator.waiting(&status);

        let clock = self.session.observer.clock().clone();
        let end = clock.elapsed() + left.map_or(longest, |left| left.min(longest));
        let was_going = self.run.stop().is_none();
        self.keep_tenure().await?;
        self.announce();
        let halted_from_afar = was_going && self.run.stop().is_some();
        while !halted_from_afar
            && !self.session.operator.has_answered()
            && !self.works.has_news()
            && self.session.halts.pending(&self.run).is_none()
        {
            let before = clock.elapsed();
            let Some(left) = end.checked_sub(before).filter(|left| !left.is_zero()) else { break };
            clock.sleep(left.min(GLANCE)).await;
            self.notice_jump(clock.elapsed().saturating_sub(before))?;
            if sampling::tend(&self.run, &self.session.observer, &mut self.watch).await {
                break;
            }
        }
        Ok(())
    }

    /// A laptop that sleeps stops one clock and not the other; a process that is suspended oversleeps.
    fn notice_jump(&mut self, slept: Duration) -> Result<bool, Error> {
        let clock = self.session.observer.clock();
        let (wall, monotonic) = std::mem::replace(&mut self.clocks, (clock.now(), clock.elapsed()));
        let signed = |duration: Duration| SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX);
        let drift = self
            .clocks
            .0
            .duration_since(wall)
            .saturating_sub(signed(self.clocks.1.saturating_sub(monotonic)));
        let Some(by) =
            [drift, signed(slept)].into_iter().find(|gap| gap.abs() > JUMP).filter(|_| !self.run.is_closed())
        else {
            return Ok(false);
        };
        self.session.observer.forget();
        // A reading that was under way has timed the sleep.
        self.watch.rest();
        self.seen = Observation::default();
        self.record(Event::ClockJumped { by }).map(|()| true)
    }

    /// A run that has changed nothing writes no Event either, and nor does a bystander.
    fn announce(&mut self) {
        let may_write = self.run.holds_cluster() && self.tenure.is_some();
        if let Some(reader) = self.session.observer.connected().filter(|_| may_write) {
            self.announcements.send(reader);
        }
    }

    /// Between writes, a renewal that fails can wait for the next.
    async fn keep_tenure(&mut self) -> Result<(), Error> {
        let due = self
            .tenure
            .as_ref()
            .is_some_and(|tenure| tenure.is_due(&self.run, self.session.observer.clock()));
        if due && self.run.holds_cluster() && self.run.outcome.is_none() {
            self.prove_right().await?;
        }
        Ok(())
    }

    pub(super) async fn prove_right(&mut self) -> Result<Right, Error> {
        let Self { session: Session { observer, .. }, tenure: Some(tenure), run, .. } = self else {
            return Ok(Right::Held);
        };
        let renewed =
            async { tenure.renew(&observer.kubernetes().await?, run, observer.clock()).await }.await;
        let request = match renewed {
            Ok(request) => request.or_else(|| self.session.halts.pending(&self.run)),
            Err(TenureError::Lost(error)) => return Err(error),
            Err(TenureError::Failed(failure)) => return Ok(Right::Unproven(failure)),
        };
        let was_halted = self.run.halted_by_person();
        request.map(|request| self.halt(&request)).transpose()?;
        Ok(if self.run.halted_by_person() && !was_halted { Right::Withdrawn } else { Right::Held })
    }

    async fn gather(&mut self, label: &str) -> Result<Vec<Evidence>, Error> {
        if self.tenure.is_none() {
            return Ok(Vec::new());
        }
        let files = evidence::gather(&mut self.session.observer, &mut self.seen, &self.run).await;
        // A read that failed only for the evidence must not count against the next decision.
        self.seen.forget_failures();
        self.record_news()?;
        self.turnover(&self.seen).map_or(Ok(()), |event| self.record(event))?;
        self.keep(label, files)
    }

    pub(super) fn forget_sight(&mut self) {
        self.seen = Observation::default();
    }

    /// Stores files in the next numbered folder of the evidence.
    pub(super) fn keep(
        &mut self,
        label: &str,
        files: Vec<(String, Vec<u8>)>,
    ) -> Result<Vec<Evidence>, Error> {
        let mut folders: Vec<_> = self.run.evidence.iter().map(|kept| kept.name.split('/').next()).collect();
        folders.dedup();
        let folder = format!("{:02}-{label}", folders.len() + 1);
        let keep = |(name, content): (String, Vec<u8>)| {
            let digest = self.session.journal.keep_evidence(&content)?;
            Ok(Evidence { name: format!("{folder}/{name}"), digest, bytes: content.len() })
        };
        files.into_iter().map(keep).collect()
    }

    async fn close(&mut self) -> Result<(), Error> {
        let Self { session: Session { observer, .. }, tenure, run, .. } = self;
        if let Some(tenure) = tenure.as_mut().filter(|_| run.holds_cluster()) {
            match async { tenure.leave(&observer.kubernetes().await?, run).await }.await {
                Ok(()) => {}
                Err(TenureError::Lost(error)) => return Err(error),
                Err(TenureError::Failed(failure)) => return self.failed_to_close(&failure).await,
            }
        }
        let was_cut_short = self.run.touched && self.run.outcome == Some(Outcome::Aborted);
        let evidence = if was_cut_short { self.gather("abort").await? } else { Vec::new() };
        self.record(Event::Closed { evidence, still_fenced: self.still_fenced() })
    }

    /// The marks have been mended by now, so whatever fence is left is meant to stay.
    fn still_fenced(&self) -> Vec<NodeName> {
        let nodes = self.seen.nodes().into_iter().flat_map(|nodes| nodes.values());
        nodes
            .filter(|node| node.marks.fence && self.run.may_have_marks)
            .map(|node| node.name.clone())
            .collect()
    }

    /// Closes a hop that another follows. The Lease stays, and the ConfigMap says that this hop is done.
    async fn hand_on(&mut self) -> Result<(), Error> {
        match self.prove_right().await? {
            Right::Held => {
                self.record(Event::Closed { evidence: Vec::new(), still_fenced: self.still_fenced() })
            }
            Right::Withdrawn => Ok(()),
            Right::Unproven(failure) => self.failed_to_close(&failure).await,
        }
    }

    async fn failed_to_close(&mut self, failure: &Failure) -> Result<(), Error> {
        if failure.may_pass() && self.failed_writes < 8 {
            let blocker = Blocker::of_failure(Cause::WriteFailed, failure);
            return self.back_off("the cluster to take a write".into(), blocker).await;
        }
        self.record(Event::Stopping { stop: Stop::unable_to_write(failure) })
    }

    async fn exit(mut self) -> Result<Run, Error> {
        let Self { session: Session { observer, .. }, tenure, run, .. } = &mut self;
        if let Some(tenure) = tenure.as_mut().filter(|_| run.holds_cluster() && !run.is_closed()) {
            // The journal has it all, and a Lease left live only lapses a little later.
            let clock = observer.clock().clone();
            let rest = async { tenure.rest(&observer.kubernetes().await?, run).await };
            if !matches!(clock.within(Duration::from_secs(5), rest).await, Ok(Ok(()))) {
                tracing::warn!(run = %run.id, "the cluster's ConfigMap and Lease may be out of date");
            }
        }
        self.announce();
        self.announcements.finish(self.session.observer.clock()).await;
        Ok(self.run)
    }
}
