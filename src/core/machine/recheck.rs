//! The checks that guard a phase run again once it is approved: hours may have passed since preflight.

use ekslift_model::upgrade::{Blocker, Finding, Phase};
use ekslift_model::{ApiErrorKind, ReadError, ReadResult};

use super::Decision;
use super::context::Context;
use crate::checks;
use crate::checks::Check;
use crate::journal::{Approval, Event, Reason};

/// Reruns the current phase's checks, but only before the phase begins its work. Later findings could be the run's
/// own doing, such as a PDB that a bad canary has closed.
pub fn before_phase(cx: &Context) -> ReadResult<Option<Decision>> {
    let is_due = |phase: &Phase| {
        cx.run.progress.is_approved(&Approval::Phase(*phase))
            && !cx.run.progress.is_checked(*phase)
            && !cx.run.progress.begun().contains(phase)
    };
    let Some(phase) = cx.run.progress.phase().filter(is_due) else { return Ok(None) };
    let guards: Vec<Check> =
        checks::PREFLIGHT.iter().filter(|check| check.again_before.contains(&phase)).copied().collect();
    if guards.is_empty() {
        return Ok(None);
    }
    let findings = findings(cx, &guards)?;
    let blockers = Blocker::of_findings(&findings);
    if !blockers.is_empty() {
        return hold(cx, blockers).map(Some);
    }
    Ok(Some(Event::Checked { findings }.into()))
}

/// Expired credentials are a reason to stop, and not a finding.
pub fn findings(cx: &Context, checks: &[Check]) -> ReadResult<Vec<Finding>> {
    let findings = checks::run(checks, &cx.desired())?;
    match cx.seen.failures().find(|failure| failure.kind == ApiErrorKind::Credentials) {
        Some(expired) => Err(ReadError::Failed(expired.clone())),
        None => Ok(findings),
    }
}

/// A deploy can close a PDB for a minute, so the run waits before it gives up.
pub fn hold(cx: &Context, blockers: Vec<Blocker>) -> ReadResult<Decision> {
    cx.hold("the checks to pass again", blockers, Reason::Blocked)
}
