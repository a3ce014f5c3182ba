//! Finding the run that a command means, and making sure that it is this cluster's and ours to continue.
use std::time::Duration;

use ekslift_adapters::kube::Lease;
use ekslift_core::journal::{Limits, Opening, Stop, Summary};
use ekslift_core::machine::Run;
use ekslift_model::ApiError;
use ekslift_model::aws::Identity;
use ekslift_model::upgrade::{Fix, Journey, ObjectKind};
use ekslift_playbook::{ClassAmis, HopPlaybook, Playbook};
use strum::IntoEnumIterator;

use super::{Error, Observer, Session};
use crate::observer::ClusterRunState;

/// A run that a command may continue, and the Lease to seize first if it comes from the cluster.
pub(super) struct Found {
    pub run: Run,
    pub take_over: Option<(Opening, Option<Lease>)>,
}

impl Session<'_> {
    /// Fails if the run's ConfigMap has gone. A colleague may have taken the run over, rolled it back and closed it,
    /// and going on would undo that.
    pub(super) async fn check_still_held(&mut self, run: &Run) -> Result<(), Error> {
        let was_held = run.writes.has_written() || run.previous.is_some();
        if !was_held
            || (run.lifecycle.outcome().is_some() && !run.leads_on())
            || self.observer.cluster_run_state().await?.is_some()
        {
            return Ok(());
        }
        let message =
            format!("the cluster no longer holds run {}: someone has taken it over and closed it", run.id);
        let close = Fix::ekslift("abort") + " closes it here too";
        let go_on = Fix::ekslift("resume --take-over") + " goes on";
        let hint = close + "; if its Lease and ConfigMap were only deleted by mistake, " + go_on;
        Err(Error::Held { message, hint })
    }

    /// Finds this state directory's run, `here`, or with `take_over` the run that another directory holds.
    pub(super) async fn find(&mut self, here: Option<Run>, take_over: bool) -> Result<Found, Error> {
        if let Some(run) = here.as_ref().filter(|run| !run.is_closed() || !take_over) {
            check_cluster(&mut self.observer, &run.identity).await?;
        }
        let is_ours = |lease: &Lease| here.as_ref().is_some_and(|run| run.holder == lease.holder);
        let theirs = match self.observer.cluster_run_state().await {
            Ok(held) => {
                held.filter(|held| held.lease.as_ref().map_or(here.is_none(), |lease| !is_ours(lease)))
            }
            // Go on despite the failed read: the runner retries reads, and renews its Lease before it writes.
            Err(_) if here.is_some() && !take_over => None,
            Err(failure) => return Err(failure.into()),
        };
        let Some(ClusterRunState { summary, lease, halt }) = theirs else {
            let run = here.ok_or_else(no_run)?;
            check_target(self.playbook, &run.summary())?;
            return Ok(Found { run, take_over: None });
        };
        if !take_over {
            return Err(Error::held(format!("run {} is held from another state folder", summary.id)));
        }
        check_cluster(&mut self.observer, &summary.identity).await?;
        check_target(self.playbook, &summary)?;
        self.await_lease_expiry(lease.as_ref()).await?;
        let stop = halt.as_ref().map(Stop::requested).or(summary.stop.clone());
        let opening = self.opening(Summary { stop, ..summary }, Limits::default());
        Ok(Found { run: Run::open(&opening), take_over: Some((opening, lease)) })
    }

    /// Returns once the Lease has lapsed without being renewed.
    async fn await_lease_expiry(&mut self, lease: Option<&Lease>) -> Result<(), Error> {
        /// The longest wait, however far the holder's clock runs ahead of ours.
        const LONGEST: Duration = Duration::from_mins(5);
        let Some(lease) = lease else { return Ok(()) };
        let clock = self.observer.clock().clone();
        let began = clock.elapsed();
        while lease.live_until.is_some_and(|until| clock.now() < until)
            && clock.elapsed().saturating_sub(began) < LONGEST
        {
            clock.sleep(Duration::from_secs(1)).await;
            let now_held = self.observer.cluster_run_state().await?.and_then(|held| held.lease);
            if now_held.is_none_or(|now| now.version != lease.version) {
                return Err(Error::held(format!("{} is still running it", lease.holder)));
            }
        }
        Ok(())
    }

    pub(super) async fn cluster_is_gone(&mut self, run: &Run) -> bool {
        // Only a recreated cluster with the same ARN counts. From the wrong account or region, any cluster is missing.
        let live = identity(&mut self.observer).await;
        live.is_ok_and(|live| live.arn == run.identity.arn && run.identity.difference(&live).is_some())
    }

    /// Points the observer at the run's hop. It uses the session's playbook, since the journal's copy omits secrets.
    pub(super) fn aim_at(&mut self, run: &Run) {
        self.observer.aim(run.summary().narrow(self.playbook));
    }

    pub(super) fn last_run(&self) -> Result<Option<Run>, Error> {
        let records = self.journal.last_run()?;
        Ok((!records.is_empty()).then(|| Run::replay(&records)).transpose()?)
    }
}

pub(super) async fn identity(observer: &mut Observer) -> Result<Identity, ApiError> {
    observer.conclude(|seen| Ok(seen.cluster()?.identity.clone())).await
}

pub(super) async fn check_cluster(observer: &mut Observer, bound: &Identity) -> Result<(), Error> {
    let hint = "use the credentials, region and playbook that the run began with, or close it with "
        + Fix::ekslift("abort");
    bound
        .difference(&identity(observer).await?)
        .map_or(Ok(()), |difference| Err(Error::bad_input(difference, hint)))
}

/// Checks the playbook's `to` against the run. Hops that have not begun may be dropped, but none may be added, since
/// preflight has not checked them.
pub(super) fn check_target(playbook: &Playbook, summary: &Summary) -> Result<(), Error> {
    let Journey { from, to } = summary.whole_upgrade();
    let reached = summary.previous.as_ref().map_or(summary.to, |previous| previous.to);
    if (reached..=to).contains(&playbook.to) {
        return Ok(());
    }
    let message =
        format!("the run goes from {from} to {to}, but the playbook now says `to: \"{}\"`", playbook.to);
    Err(Error::bad_input(message, format!("set `to: \"{to}\"` again; a new target needs a new run")))
}

/// Refuses to resume a hop that the playbook has dropped. Such a hop can still be aborted or rolled back.
pub(super) fn check_still_wanted(playbook: &Playbook, run: &Run) -> Result<(), Error> {
    let (reached, to) = (playbook.to, run.playbook.to);
    if to <= reached {
        return Ok(());
    }
    let message = format!(
        "the cluster has reached the playbook's `to`, {reached}, and the open run is the hop to {to}"
    );
    let hint =
        Fix::ekslift("abort") + format!(" closes it and stays on {reached}; to go on, set `to: \"{to}\"`");
    Err(Error::bad_input(message, hint))
}

/// Refuses a lowered `to` that keeps the AMI pins of the old target. They would be used for the wrong minor, and a
/// custom AMI's name may not reveal that.
pub(super) fn check_pins_moved(hop: &HopPlaybook, run: &Run) -> Result<(), Error> {
    let (was, now) = (run.playbook.whole_upgrade().to, hop.whole_upgrade().to);
    if now >= was {
        return Ok(());
    }
    let Some(dropped) = run.playbook.last_hop() else { return Ok(()) };
    let own = &run.playbook.nodes;
    let (classes, groups) = match hop.last_hop() {
        Some(last) => (&last.classes, &last.groups),
        None => (&hop.nodes.classes, &hop.nodes.groups),
    };
    let class = dropped.classes.iter().find(|(name, amis)| {
        let is_kept = classes.get(*name) == Some(*amis) && own.classes.get(*name) != Some(*amis);
        is_kept && matches!(amis, ClassAmis::AmiIds(_))
    });
    let group = dropped.groups.iter().find(|(name, target)| groups.get(*name) == Some(*target));
    let key =
        class.map(|(name, _)| format!("classes.{name}")).or(group.map(|(name, _)| format!("groups.{name}")));
    key.map_or(Ok(()), |key| {
        let message = format!("`to` is now {now}, but `nodes.{key}` still names what was meant for {was}");
        Err(Error::bad_input(message, format!("remove it, or give it what is built for {now}")))
    })
}

/// Refuses a change of driver midway, which would leave Terraform's code half updated. A rollback may switch.
pub(super) fn check_drivers(playbook: &Playbook, run: &Run) -> Result<(), Error> {
    if !run.writes.has_touched() || run.is_rolling_back() {
        return Ok(());
    }
    let drivers = |kind| (kind, run.playbook.driver_of(kind).kind, playbook.driver_of(kind).kind);
    let changed = ObjectKind::iter().map(drivers).into_iter().find(|(_, was, now)| was != now);
    let Some((kind, was, now)) = changed else { return Ok(()) };
    let message = format!("the run has the `{was}` driver for its {kind}, but the playbook now says `{now}`");
    let hint =
        "set it back; to change drivers, " + Fix::ekslift("abort") + " and then " + Fix::ekslift("run");
    Err(Error::bad_input(message, hint))
}

pub(super) fn no_run() -> Error {
    let hint = Fix::ekslift("run") + " starts one; check `--playbook` and `--state-dir`";
    Error::bad_input("neither this state folder nor the cluster has a run", hint)
}

pub(super) fn closed(run: &Run) -> Error {
    let outcome = run.lifecycle.outcome().map_or("closed", <&str>::from);
    let message = format!("the last run, {}, is over: {outcome}", run.id);
    Error::bad_input(message, Fix::ekslift("run") + " starts a new one")
}
