//! The right to write: the Lease, and the ConfigMap that lets someone else take the run over.

use std::time::Duration;

use super::Error;
use crate::clock::Clock;
use crate::kube::{self, HandoverWriter, Lease};
use crate::machine::{HaltRequest, Run, Summary};
use crate::model::{Failure, FailureKind, HolderId};

#[derive(Default)]
pub struct Tenure {
    /// Ours, as last written.
    lease: Option<Lease>,
    /// Once it has been ours, a missing Lease has been taken away, and is not made again.
    was_held: bool,
    renewed_at: Option<Duration>,
    published: Option<Summary>,
    /// The operator has just overruled any halt that the ConfigMap still asks for.
    pub overrules_halt: bool,
}

pub enum TenureError {
    Lost(Error),
    Failed(Failure),
}

impl From<Failure> for TenureError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// Long enough to outlast a few slow looks, short enough that a take-over need not wait long.
fn term(run: &Run) -> Duration {
    (run.playbook.timing.poll * 4).max(Duration::from_secs(5))
}

impl Tenure {
    pub fn is_due(&self, run: &Run, clock: &Clock) -> bool {
        self.renewed_at.is_none_or(|at| clock.elapsed().saturating_sub(at) >= term(run) / 5)
    }

    /// Proves that the Lease is still ours, brings the ConfigMap up to date, and collects a request to halt.
    pub async fn renew(
        &mut self,
        reader: &kube::Reader,
        run: &Run,
        clock: &Clock,
    ) -> Result<Option<HaltRequest>, TenureError> {
        self.write_lease(reader, &run.holder, Some(term(run))).await?;
        self.renewed_at = Some(clock.elapsed());
        self.publish(reader, run).await
    }

    /// Leaves the Lease ours but idle, so that whoever comes next need not wait for it to lapse.
    pub async fn rest(&mut self, reader: &kube::Reader, run: &Run) -> Result<(), TenureError> {
        self.write_lease(reader, &run.holder, Some(term(run))).await?;
        self.publish(reader, run).await?;
        self.write_lease(reader, &run.holder, None).await
    }

    pub async fn leave(&mut self, reader: &kube::Reader, run: &Run) -> Result<(), TenureError> {
        match reader.lease().await? {
            Some(lease) if lease.holder != run.holder => Err(lost(&lease)),
            _ => Ok(HandoverWriter::beside(reader).remove().await?),
        }
    }

    /// Replaces a Lease that its holder has stopped renewing.
    pub async fn seize(
        &mut self,
        reader: &kube::Reader,
        seen: Option<&Lease>,
        run: &Run,
    ) -> Result<(), Error> {
        match HandoverWriter::beside(reader).write_lease(seen, &run.holder, Some(term(run))).await {
            Err(failure) if failure.kind == FailureKind::Busy => {
                Err(Error::held("the run's Lease was renewed at the last moment"))
            }
            written => {
                written.map(|lease| (self.lease, self.was_held) = (Some(lease), true)).map_err(Error::from)
            }
        }
    }

    async fn write_lease(
        &mut self,
        reader: &kube::Reader,
        holder: &HolderId,
        term: Option<Duration>,
    ) -> Result<(), TenureError> {
        let writer = HandoverWriter::beside(reader);
        // Taken, so that after a lost reply the next attempt looks first.
        if let Some(ours) = self.lease.take() {
            match writer.write_lease(Some(&ours), holder, term).await {
                Err(failure) if matches!(failure.kind, FailureKind::Busy | FailureKind::NotFound) => {}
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
                let hint = "if nobody has closed the run, `ekslift resume` takes the Lease again".into();
                let message = "the run's Lease has been deleted, so this runner has stopped writing".into();
                return Err(TenureError::Lost(Error::Held { message, hint }));
            }
            _ => {}
        }
        (self.lease, self.was_held) = (Some(writer.write_lease(live.as_ref(), holder, term).await?), true);
        Ok(())
    }

    async fn publish(
        &mut self,
        reader: &kube::Reader,
        run: &Run,
    ) -> Result<Option<HaltRequest>, TenureError> {
        let (writer, note, summary) = (HandoverWriter::beside(reader), reader.note().await?, run.summary());
        if note.is_none() || self.published.as_ref() != Some(&summary) {
            // A ledger remembers every owner that it has seen, so it grows as the run goes on.
            let packed = kube::PackedSummary::of(&summary)
                .or_else(|_| kube::PackedSummary::of(&summary.abridged()))?;
            writer.write_summary(&run.id, &packed).await?;
            self.published = Some(summary);
        }
        let mut request = note.and_then(|note| note.halt_request::<HaltRequest>());
        // It goes only once the summary says that the run is halted, so that a crash cannot lose it.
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

fn lost(lease: &Lease) -> TenureError {
    TenureError::Lost(Error::held(format!(
        "{} holds the cluster's Lease, so this runner writes nothing",
        lease.holder
    )))
}
