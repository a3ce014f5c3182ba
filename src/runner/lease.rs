//! Maintains the Lease that allows a runner to write, and the ConfigMap that lets someone else take the run over.

use std::time::Duration;

use ekslift_adapters::kube;
use ekslift_adapters::kube::{ConfigMapPatch, Lease, Packed, RunConfigMap};
use ekslift_core::journal::{Finished, Grant, HaltRequest, Summary};
use ekslift_core::machine::Run;
use ekslift_core::status::Status;
use ekslift_model::clock::Clock;
use ekslift_model::upgrade::{Fix, RecordedWaiver};
use ekslift_model::{ApiError, ApiErrorKind, Digest, NodeName};

use super::Error;

/// A runner's hold on the run's Kubernetes Lease and ConfigMap.
#[derive(Default)]
pub struct LeaseHolder {
    /// The Lease that the next write replaces: ours as last written, or an abandoned one.
    lease: Option<Lease>,
    /// We have held the Lease. If it is then missing, someone removed it, and it must not be recreated.
    was_held: bool,
    renewed_at: Option<Duration>,
    published: Option<Summary>,
    /// The operator has just overruled any halt that the ConfigMap still asks for.
    pub overrules_halt: bool,
    /// The answer that `ekslift approve` has left, as of the last renewal.
    grant: Option<Grant>,
    /// The question whose answer has been used, and has yet to be removed.
    spent: Option<Digest>,
}

/// The run that a Lease is held for, and the clients that reach it.
pub struct Holding<'a> {
    pub reader: kube::Reader,
    pub writer: kube::RunStateWriter,
    pub clock: Clock,
    pub run: &'a Run,
    pub status: &'a Status,
    /// The state directory's waivers.
    pub waivers: &'a [RecordedWaiver],
}

/// Why the Lease or the ConfigMap could not be written: the Lease was lost, or an API call failed.
#[derive(derive_more::From)]
pub enum LeaseError {
    Lost(Error),
    #[from]
    Failed(ApiError),
}

/// The Lease's duration: long enough to outlast a few slow polls, short enough for a quick take-over.
pub fn term(poll: Duration) -> Duration {
    (poll * 4).max(Duration::from_secs(5))
}

impl LeaseHolder {
    pub fn is_due(&self, run: &Run, clock: &Clock) -> bool {
        self.renewed_at
            .is_none_or(|at| clock.elapsed().saturating_sub(at) >= term(run.playbook.timing.poll) / 5)
    }

    pub fn was_held(&self) -> bool {
        self.was_held
    }

    /// Who has approved this question from elsewhere. An answer counts once.
    pub fn take_grant(&mut self, question: &Digest) -> Option<String> {
        let grant = self.grant.take_if(|grant| grant.question == *question)?;
        self.spent = Some(grant.question);
        Some(grant.by)
    }

    /// Proves that the Lease is still ours, brings the ConfigMap up to date, and collects a request to halt.
    pub async fn renew(&mut self, holding: &Holding<'_>) -> Result<Option<HaltRequest>, LeaseError> {
        // The ConfigMap is read first, and patched only if it is unchanged. So a runner that is suspended after it
        // renews the Lease cannot overwrite what a later holder has published.
        let config_map = holding.reader.run_config_map().await?;
        let has_no_run = config_map.as_ref().and_then(RunConfigMap::run).is_none();
        if has_no_run && !self.was_held {
            // A runner that is killed as it comes or goes leaves a Lease with no run to take over. Once that Lease
            // has lapsed, it is anyone's.
            self.lease = holding.reader.lease().await?.filter(|lease| !lease.is_live(holding.clock.now()));
        }
        self.write_lease(holding, true).await?;
        self.renewed_at = Some(holding.clock.elapsed());
        Ok(self.publish(holding, config_map.as_ref()).await?)
    }

    /// Leaves the Lease ours but idle, so that whoever comes next need not wait for it to lapse.
    pub async fn rest(&mut self, holding: &Holding<'_>) -> Result<(), LeaseError> {
        self.renew(holding).await?;
        self.write_lease(holding, false).await
    }

    /// Gives the cluster up. The ConfigMap keeps the last run that changed something, which may be an earlier one.
    pub async fn leave(
        &mut self,
        holding: &Holding<'_>,
        still_fenced: Vec<NodeName>,
    ) -> Result<(), LeaseError> {
        let Holding { reader, writer, clock, run, .. } = holding;
        let config_map = reader.run_config_map().await?;
        match reader.lease().await? {
            Some(lease) if lease.holder != run.holder => return Err(lost(&lease)),
            // The run has left already, or someone else has closed it.
            None if !config_map
                .as_ref()
                .and_then(RunConfigMap::run)
                .is_some_and(|id| run.answers_to(&id)) =>
            {
                return Ok(());
            }
            _ => {}
        }
        let summary =
            if run.writes.has_changed() { Some(run.summary()) } else { run.previous.as_deref().cloned() };
        let finished = summary.map(|summary| {
            let closed_at = if summary.id == run.id { clock.now() } else { run.started_at };
            Packed::of(&Finished { summary: summary.abridged(), closed_at, still_fenced })
        });
        Ok(vacate(writer, config_map.as_ref(), finished.transpose()?.as_ref()).await?)
    }

    /// Replaces a Lease that its holder has stopped renewing.
    pub async fn seize(&mut self, holding: &Holding<'_>, seen: Option<&Lease>) -> Result<(), Error> {
        let Holding { writer, run, status, .. } = holding;
        let written =
            writer.write_lease(seen, &run.holder, Some(term(run.playbook.timing.poll)), status).await;
        (self.lease, self.was_held) = (Some(written.map_err(renewed_meanwhile)?), true);
        Ok(())
    }

    async fn write_lease(&mut self, holding: &Holding<'_>, is_live: bool) -> Result<(), LeaseError> {
        let Holding { reader, writer, run, status, .. } = holding;
        let (holder, term) = (&run.holder, is_live.then(|| term(run.playbook.timing.poll)));
        let status = &status.abridged();
        // Clear the cached Lease, so that after a lost reply the next attempt reads the live one first.
        if let Some(ours) = self.lease.take() {
            match writer.write_lease(Some(&ours), holder, term, status).await {
                Err(failure) if matches!(failure.kind, ApiErrorKind::Busy | ApiErrorKind::NotFound) => {}
                written => {
                    (self.lease, self.was_held) = (Some(written?), true);
                    return Ok(());
                }
            }
        }
        let live = reader.lease().await?;
        match &live {
            Some(lease) if lease.holder != *holder => return Err(lost(lease)),
            None if self.was_held => {
                let hint =
                    "if nobody has closed the run, " + Fix::ekslift("resume") + " takes the Lease again";
                let message = "the run's Lease has been deleted, so this runner has stopped writing".into();
                return Err(LeaseError::Lost(Error::Held { message, hint }));
            }
            _ => {}
        }
        (self.lease, self.was_held) =
            (Some(writer.write_lease(live.as_ref(), holder, term, status).await?), true);
        Ok(())
    }

    async fn publish(
        &mut self,
        Holding { writer, run, waivers, .. }: &Holding<'_>,
        config_map: Option<&RunConfigMap>,
    ) -> Result<Option<HaltRequest>, ApiError> {
        let (mut patch, nothing) = (ConfigMapPatch::default(), RunConfigMap::default());
        let seen = config_map.unwrap_or(&nothing);
        // Every record moves the position on, so that alone is no reason to write.
        let summary = run.summary();
        let gist = Some(Summary { position: None, ..summary.clone() });
        if seen.run().is_none() || self.published != gist {
            // A ledger remembers every owner that it has seen, so it grows as the run goes on.
            let packed = Packed::of(&summary).or_else(|_| Packed::of(&summary.abridged()))?;
            let is_outdated = run.writes.has_changed() && run.writes.update().is_none();
            if seen.has_finished() && (is_outdated || !seen.has_room_for(&packed)) {
                patch.finished(None);
            }
            patch.open_run(&run.id, &packed);
        }
        let shared = seen.waivers();
        for waiver in
            waivers.iter().filter(|own| !shared.iter().any(|it| it.key() == own.key() && it.at >= own.at))
        {
            patch.waiver(waiver);
        }
        // Remove a halt request only once it is recorded, overruled or for another run, so that a crash cannot lose it.
        let mut request = seen.halt_request::<HaltRequest>();
        let is_dealt_with =
            |it: &mut HaltRequest| self.overrules_halt || run.halted_by_person() || !run.answers_to(&it.run);
        if request.take_if(is_dealt_with).is_some() {
            patch.halt_request(None::<&HaltRequest>);
        }
        self.grant = seen.approval();
        let is_halted = run.is_held_by_person() || run.stop().is_some_and(|stop| stop.reason.is_halt());
        if self.grant.take_if(|grant| self.spent == Some(grant.question) || is_halted).is_some() {
            patch.approval(None::<&Grant>);
        }
        if !patch.is_empty() {
            writer.write_config_map(config_map, &patch).await?;
        }
        (self.published, self.overrules_halt, self.spent) = (gist, false, None);
        Ok(request)
    }
}

/// Removes the open run from the cluster. The Lease goes last, so that nobody starts while the ConfigMap is ours.
pub async fn vacate(
    writer: &kube::RunStateWriter,
    config_map: Option<&RunConfigMap>,
    finished: Option<&Packed>,
) -> Result<(), ApiError> {
    let mut patch = ConfigMapPatch::default();
    match (finished, config_map) {
        (Some(finished), _) => {
            writer.write_config_map(config_map, patch.no_open_run().finished(Some(finished))).await?
        }
        (None, Some(seen)) if seen.has_finished() => {
            writer.write_config_map(config_map, patch.no_open_run()).await?
        }
        (None, Some(seen)) => writer.delete_config_map(seen).await?,
        (None, None) => {}
    }
    writer.delete_lease().await
}

/// The error for a Lease that could not be seized.
pub fn renewed_meanwhile(failure: ApiError) -> Error {
    match failure.kind {
        ApiErrorKind::Busy => Error::held("the run's Lease was renewed at the last moment"),
        _ => failure.into(),
    }
}

fn lost(lease: &Lease) -> LeaseError {
    LeaseError::Lost(Error::held(format!(
        "{} holds the cluster's Lease, so this runner writes nothing",
        lease.holder
    )))
}
