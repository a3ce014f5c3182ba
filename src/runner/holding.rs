//! When the loop renews, shares and gives up its hold on the cluster.

use std::time::Duration;

use ekslift_adapters::kube::Lease;
use ekslift_core::journal::Event;
use ekslift_model::{ApiError, NodeName};

use crate::drive::Runner;
use crate::lease::{Holding, LeaseError, LeaseHolder};
use crate::{Error, Session};

/// How long a write of the Lease may take where the run can do without it.
const BEST_EFFORT: Duration = Duration::from_secs(5);

/// The result of renewing the Lease before a write, which says whether the write may go ahead.
pub(super) enum LeaseCheck {
    Held,
    /// A halt has just been recorded.
    Withdrawn,
    Unproven(ApiError),
}

impl Runner<'_, '_> {
    /// `None` when halting from outside, which holds no Lease.
    async fn holding(&mut self) -> Result<Option<(&mut LeaseHolder, Holding<'_>)>, ApiError> {
        let Self {
            session: Session { observer, writer, waivers, .. },
            lease_holder: Some(holder),
            run,
            shown,
            ..
        } = self
        else {
            return Ok(None);
        };
        let reader = observer.kubernetes().await?;
        let (writer, clock) = (writer.run_state(&reader), observer.clock().clone());
        Ok(Some((holder, Holding { reader, writer, clock, run, status: shown, waivers })))
    }

    /// Renews the Lease if that is due. A failed call is ignored, since every write renews the Lease first.
    pub(super) async fn keep_lease(&mut self) -> Result<(), Error> {
        let clock = self.session.observer.clock();
        let is_due = self.lease_holder.as_ref().is_some_and(|holder| holder.is_due(&self.run, clock));
        if is_due && self.run.holds_cluster() && self.run.lifecycle.outcome().is_none() {
            self.renew_lease().await?;
        }
        Ok(())
    }

    pub(super) async fn renew_lease(&mut self) -> Result<LeaseCheck, Error> {
        if self.lease_holder.is_none() {
            return Ok(LeaseCheck::Held);
        }
        let renewed = Box::pin(async {
            let Some((holder, holding)) = self.holding().await? else { return Ok(None) };
            holder.renew(&holding).await
        });
        let request = match renewed.await {
            Ok(request) => request.or_else(|| self.session.halts.pending(&self.run)),
            Err(LeaseError::Lost(error)) => return Err(error),
            Err(LeaseError::Failed(failure)) => return Ok(LeaseCheck::Unproven(failure)),
        };
        let was_halted = self.run.halted_by_person();
        request.map(|request| self.halt(&request)).transpose()?;
        Ok(if self.run.halted_by_person() && !was_halted { LeaseCheck::Withdrawn } else { LeaseCheck::Held })
    }

    pub(super) async fn seize(&mut self, seen: Option<&Lease>) -> Result<(), Error> {
        let Some((holder, holding)) = self.holding().await? else { return Ok(()) };
        holder.seize(&holding, seen).await
    }

    /// Puts a run that has written nothing into the cluster, if this identity may and no other run is there.
    pub(super) async fn share(&mut self) -> Result<(), Error> {
        if self.run.holds_cluster() || self.run.is_closed() {
            return Ok(());
        }
        let clock = self.session.observer.clock().clone();
        if let Ok(Err(error @ Error::Store(_))) = clock.within(BEST_EFFORT, self.renew_lease()).await {
            return Err(error);
        }
        if self.lease_holder.as_ref().is_some_and(LeaseHolder::was_held) {
            self.record(Event::Shared)
        } else {
            Ok(())
        }
    }

    /// Best effort: the journal has the state, and a Lease that is left live expires soon anyway.
    pub(super) async fn rest(&mut self) {
        if !self.run.holds_cluster() || self.run.is_closed() {
            return;
        }
        let clock = self.session.observer.clock().clone();
        let rest = Box::pin(async {
            let Some((holder, holding)) = self.holding().await? else { return Ok(()) };
            holder.rest(&holding).await
        });
        if !matches!(clock.within(BEST_EFFORT, rest).await, Ok(Ok(()))) {
            tracing::warn!(run = %self.run.id, "the cluster's ConfigMap and Lease may be out of date");
        }
    }

    pub(super) async fn leave(&mut self, still_fenced: Vec<NodeName>) -> Result<(), LeaseError> {
        if !self.run.holds_cluster() {
            return Ok(());
        }
        let Some((holder, holding)) = self.holding().await? else { return Ok(()) };
        Box::pin(holder.leave(&holding, still_fenced)).await
    }
}
