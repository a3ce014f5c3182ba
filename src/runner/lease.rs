//! Maintains the Lease that allows a runner to write, and the ConfigMap that lets someone else take the run over.

use std::time::Duration;

use ekslift_adapters::kube;
use ekslift_adapters::kube::Lease;
use ekslift_core::journal::{HaltRequest, Summary};
use ekslift_core::machine::Run;
use ekslift_model::clock::Clock;
use ekslift_model::upgrade::Fix;
use ekslift_model::{ApiError, ApiErrorKind, HolderId};

use super::Error;
use crate::writes::Writer;

/// A runner's hold on the run's Kubernetes Lease and ConfigMap.
#[derive(Default)]
pub struct LeaseHolder {
    /// Our Lease, as last written.
    lease: Option<Lease>,
    /// We have held the Lease. If it is then missing, someone removed it, and it must not be recreated.
    was_held: bool,
    renewed_at: Option<Duration>,
    published: Option<Summary>,
    /// The operator has just overruled any halt that the ConfigMap still asks for.
    pub overrules_halt: bool,
}

/// Why the Lease or the ConfigMap could not be written: the Lease was lost, or an API call failed.
#[derive(derive_more::From)]
pub enum LeaseError {
    Lost(Error),
    #[from]
    Failed(ApiError),
}

/// The Lease's duration: long enough to outlast a few slow polls, short enough for a quick take-over.
fn term(run: &Run) -> Duration {
    (run.playbook.timing.poll * 4).max(Duration::from_secs(5))
}

impl LeaseHolder {
    pub fn is_due(&self, run: &Run, clock: &Clock) -> bool {
        self.renewed_at.is_none_or(|at| clock.elapsed().saturating_sub(at) >= term(run) / 5)
    }

    /// Proves that the Lease is still ours, brings the ConfigMap up to date, and collects a request to halt.
    pub async fn renew(
        &mut self,
        writer: &Writer,
        reader: &kube::Reader,
        run: &Run,
        clock: &Clock,
    ) -> Result<Option<HaltRequest>, LeaseError> {
        self.write_lease(writer, reader, &run.holder, Some(term(run))).await?;
        self.renewed_at = Some(clock.elapsed());
        self.publish(writer, reader, run).await
    }

    /// Leaves the Lease ours but idle, so that whoever comes next need not wait for it to lapse.
    pub async fn rest(
        &mut self,
        writer: &Writer,
        reader: &kube::Reader,
        run: &Run,
    ) -> Result<(), LeaseError> {
        self.write_lease(writer, reader, &run.holder, Some(term(run))).await?;
        self.publish(writer, reader, run).await?;
        self.write_lease(writer, reader, &run.holder, None).await
    }

    pub async fn leave(
        &mut self,
        writer: &Writer,
        reader: &kube::Reader,
        run: &Run,
    ) -> Result<(), LeaseError> {
        match reader.lease().await? {
            Some(lease) if lease.holder != run.holder => Err(lost(&lease)),
            _ => Ok(writer.run_state(reader).remove().await?),
        }
    }

    /// Replaces a Lease that its holder has stopped renewing.
    pub async fn seize(
        &mut self,
        writer: &Writer,
        reader: &kube::Reader,
        seen: Option<&Lease>,
        run: &Run,
    ) -> Result<(), Error> {
        match writer.run_state(reader).write_lease(seen, &run.holder, Some(term(run))).await {
            Err(failure) if failure.kind == ApiErrorKind::Busy => {
                Err(Error::held("the run's Lease was renewed at the last moment"))
            }
            written => {
                written.map(|lease| (self.lease, self.was_held) = (Some(lease), true)).map_err(Error::from)
            }
        }
    }

    async fn write_lease(
        &mut self,
        writer: &Writer,
        reader: &kube::Reader,
        holder: &HolderId,
        term: Option<Duration>,
    ) -> Result<(), LeaseError> {
        let writer = writer.run_state(reader);
        // Clear the cached Lease, so that after a lost reply the next attempt reads the live one first.
        if let Some(ours) = self.lease.take() {
            match writer.write_lease(Some(&ours), holder, term).await {
                Err(failure) if matches!(failure.kind, ApiErrorKind::Busy | ApiErrorKind::NotFound) => {}
                written => {
                    self.lease = Some(written?);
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
        (self.lease, self.was_held) = (Some(writer.write_lease(live.as_ref(), holder, term).await?), true);
        Ok(())
    }

    async fn publish(
        &mut self,
        writer: &Writer,
        reader: &kube::Reader,
        run: &Run,
    ) -> Result<Option<HaltRequest>, LeaseError> {
        let (writer, note, summary) = (writer.run_state(reader), reader.note().await?, run.summary());
        if note.is_none() || self.published.as_ref() != Some(&summary) {
            // A ledger remembers every owner that it has seen, so it grows as the run goes on.
            let packed = kube::PackedSummary::of(&summary)
                .or_else(|_| kube::PackedSummary::of(&summary.abridged()))?;
            writer.write_summary(&run.id, &packed).await?;
            self.published = Some(summary);
        }
        let mut request = note.and_then(|note| note.halt_request::<HaltRequest>());
        // Remove a halt request only once it is recorded, overruled or for another run, so that a crash cannot lose it.
        if request.as_ref().is_some_and(|request| {
            self.overrules_halt || run.halted_by_person() || !run.answers_to(&request.run)
        }) {
            writer.write_halt_request(None::<&HaltRequest>).await?;
            request = None;
        }
        self.overrules_halt = false;
        Ok(request)
    }
}

fn lost(lease: &Lease) -> LeaseError {
    LeaseError::Lost(Error::held(format!(
        "{} holds the cluster's Lease, so this runner writes nothing",
        lease.holder
    )))
}
