//! The criteria for success and the gates, outside a run.

use super::Observer;
use crate::checks::{self, Subject};
use crate::machine::{Outcome, Run};
use crate::model::*;
use crate::playbook::VersionData;

/// The findings, and how far back they expect the cluster to be if the last run was rolled back.
pub async fn verify(
    mut observer: Observer,
    last: Option<&Run>,
    versions: &VersionData,
) -> Result<(Vec<Finding>, Option<Scope>), Failure> {
    let (playbook, now) = (&*observer.playbook.clone(), observer.clock().now());
    let run = match observer.conclude(|seen| Ok(seen.cluster()?.identity.clone())).await {
        Ok(identity) => last.filter(|run| run.is_upgrade_of(&identity, playbook.to)),
        // The findings will name the permission.
        Err(failure) if failure.kind == FailureKind::Denied => None,
        Err(failure) => return Err(failure),
    };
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
    findings.sort_by_key(|finding| finding.status);
    Ok((findings, rollback))
}
