//! The criteria for success and the gates, outside a run.

use super::find::identity;
use super::hops::previous_run;
use super::{Error, Observer, Session, Status};
use crate::checks::{self, Subject};
use crate::machine::{Event, Outcome, Record, Run};
use crate::model::*;
use crate::plan;
use crate::playbook::{Playbook, VersionData};

pub struct Verification {
    pub findings: Vec<Finding>,
    /// How far back they expect the cluster to be, if the last run was rolled back.
    pub rollback: Option<Scope>,
    /// Whether a run's ledgers were there to judge by.
    pub is_compared: bool,
}

impl Session<'_> {
    /// Reports on a finished upgrade, in place of a run that would have nothing to do. `None` if there is something.
    ///
    /// A new run would take the cluster as it finds it, and so could call a broken one done.
    pub(super) async fn verify_again(&mut self, done: &Run, hop: &Playbook) -> Result<Option<Run>, Error> {
        let (versions, now) = (self.versions, self.observer.clock().now());
        // A default that EKS has moved since is no reason to upgrade again.
        let recorded = &if hop.addons == done.playbook.addons {
            done.recorded.without_saved_plan()
        } else {
            done.bequest()
        };
        let has_steps = |seen: &Observation| {
            plan::has_steps(&Subject { playbook: hop, versions, recorded, rollback: None, seen, now })
        };
        // If the cluster cannot be read, preflight says why.
        if self.observer.conclude(has_steps).await.unwrap_or(true) {
            return Ok(None);
        }
        let observer = self.observer.afresh(self.playbook);
        let findings = Box::pin(verify(observer, Some(done), versions)).await?.findings;
        let is_failing = findings.iter().any(Finding::holds_run);
        let (mut run, at) = (done.clone(), self.observer.clock().now());
        let verified = Record { at, event: Event::Verified { findings, inventory: None } };
        run.apply(&verified)?;
        // The journal is what a bundle proves to another cluster, so it has to know of a failure, and of the recovery.
        if is_failing || done.has_failed_verification() {
            self.journal.append(&run.id, &verified)?;
            self.journal.publish(&Status::of(&run, at))?;
        }
        self.operator.recorded(&verified, &run);
        let closed = Event::Closed { evidence: Vec::new(), still_fenced: run.still_fenced.clone() };
        self.operator.recorded(&Record { at, event: closed }, &run);
        Ok(Some(run))
    }
}

pub async fn verify(
    mut observer: Observer,
    last: Option<&Run>,
    versions: &VersionData,
) -> Result<Verification, Failure> {
    let (whole, now) = (observer.playbook.clone(), observer.clock().now());
    let is_on_the_way = |run: &Run| (run.playbook.to..=run.playbook.whole_way().to).contains(&whole.to);
    let last = match identity(&mut observer).await {
        Ok(live) => last.filter(|run| run.identity.difference(&live).is_none()),
        // The findings will name the permission.
        Err(failure) if failure.kind == FailureKind::Denied => None,
        Err(failure) => return Err(failure),
    };
    // Until a hop has changed something, the cluster is as the one before left it.
    let before = last.and_then(|run| previous_run(run, &whole));
    let run = before.as_ref().or(last).filter(|run| is_on_the_way(run));
    let playbook = &match run {
        Some(run) => run.summary().narrow(&whole),
        None => whole.hop(whole.from, whole.to),
    };
    observer.aim(playbook.clone());
    let recorded = &run.map(|run| run.recorded.clone()).unwrap_or_default();
    // Pinning the images takes nothing back, and an abort leaves the cluster to its owner.
    let rollback = run
        .filter(|run| run.outcome != Some(Outcome::Aborted))
        .and_then(Run::rollback_scope)
        .filter(|scope| *scope != Scope::Images);
    let mut observer = observer.verifying(recorded, rollback.is_some());
    let judged = observer.conclude(|seen| {
        let subject = Subject { playbook, versions, recorded, rollback, seen, now };
        Ok([checks::review(checks::OUTCOME, &subject)?, checks::gate_findings(&subject)?].concat())
    });
    let mut findings = judged.await?;
    findings.extend((playbook.has_next_hop() && rollback.is_none()).then(|| half_way(playbook)));
    findings.sort_by_key(|finding| finding.status);
    Ok(Verification {
        findings,
        rollback,
        is_compared: recorded.ledger.as_ref().is_some_and(|it| it.has_steps),
    })
}

/// A pipeline that asks whether the playbook's target is reached must not hear yes.
fn half_way(playbook: &Playbook) -> Finding {
    let (journey, to) = (playbook.whole_way(), playbook.to);
    let message =
        format!("the other findings are for {to}, {}; {} is still ahead", journey.place_of(to), journey.to);
    let finding = Finding::block(&playbook.cluster.name, message, "`ekslift status` shows how to go on");
    Finding { check: checks::CONTROL_PLANE_READY.id.into(), ..finding }
}
