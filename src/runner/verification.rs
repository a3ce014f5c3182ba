//! The criteria for success and the gates, outside a run.

use super::Observer;
use super::find::identity;
use super::hops::previous_run;
use crate::checks::{self, Subject};
use crate::machine::{Outcome, Run};
use crate::model::*;
use crate::playbook::{Playbook, VersionData};

/// The findings, and how far back they expect the cluster to be if the last run was rolled back.
pub async fn verify(
    mut observer: Observer,
    last: Option<&Run>,
    versions: &VersionData,
) -> Result<(Vec<Finding>, Option<Scope>), Failure> {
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
    let mut observer = observer.verifying(recorded.baseline.clone());
    let judged = observer.conclude(|seen| {
        let subject = Subject { playbook, versions, recorded, rollback, seen, now };
        Ok([checks::review(checks::OUTCOME, &subject)?, checks::gate_findings(&subject)?].concat())
    });
    let mut findings = judged.await?;
    findings.extend((playbook.has_next_hop() && rollback.is_none()).then(|| half_way(playbook)));
    findings.sort_by_key(|finding| finding.status);
    Ok((findings, rollback))
}

/// A pipeline that asks whether the playbook's target is reached must not hear yes.
fn half_way(playbook: &Playbook) -> Finding {
    let (journey, to) = (playbook.whole_way(), playbook.to);
    let message =
        format!("the other findings are for {to}, {}; {} is still ahead", journey.place_of(to), journey.to);
    let finding = Finding::block(&playbook.cluster.name, message, "`ekslift status` shows how to go on");
    Finding { check: checks::CONTROL_PLANE_READY.id.into(), ..finding }
}
