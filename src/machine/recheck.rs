//! The checks that guard a phase run again once it is approved: hours may have passed since preflight.

use super::context::Context;
use super::*;
use crate::checks::{self, Check};

/// `None` unless the present phase is about to begin its work. Later, what the checks would find may be
/// the run's own doing, such as a PDB that a bad canary has closed.
pub fn before_phase(cx: &Context) -> Seen<Option<Decision>> {
    let is_due = |phase: &Phase| {
        cx.run.approved.contains(&Approval::Phase(*phase))
            && cx.run.checked != Some(*phase)
            && !cx.run.begun.contains(phase)
    };
    let Some(phase) = cx.run.phase.filter(is_due) else { return Ok(None) };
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
pub fn findings(cx: &Context, checks: &[Check]) -> Seen<Vec<Finding>> {
    let findings = checks::run(checks, &cx.subject())?;
    match cx.seen.failures().find(|failure| failure.kind == FailureKind::Credentials) {
        Some(expired) => Err(Gap::Failed(expired.clone())),
        None => Ok(findings),
    }
}

/// A deploy can close a PDB for a minute, so the run waits before it gives up.
pub fn hold(cx: &Context, blockers: Vec<Blocker>) -> Seen<Decision> {
    cx.hold("the checks to pass again", blockers, Reason::Blocked)
}
