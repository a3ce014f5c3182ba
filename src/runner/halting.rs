//! `halt`, for a run whose runner cannot be asked to stop.

use std::time::Duration;

use ekslift_adapters::kube::ConfigMapPatch;
use ekslift_core::journal::{Event, HaltRequest, Opening, Stop};
use ekslift_core::machine::Run;

use super::Error;
use crate::drive::Runner;
use crate::recall::Standing;
use crate::refusals::{check_cluster, closed, no_run};
use crate::session::{Session, random_tag};

/// How long a halt waits to learn whether the cluster still holds its run.
const HALT_PATIENCE: Duration = Duration::from_secs(5);

impl Session<'_> {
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
}
