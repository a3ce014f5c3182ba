//! The last phase of an upgrade or a rollback: the criteria for success, against the baseline.

use super::context::{Context, first};
use super::*;
use crate::checks;

pub fn decide(cx: &Context) -> Seen<Decision> {
    if cx.run.verification.is_some() {
        if cx.run.rollback.is_some() {
            first!(rollback::keep_auto_nodes(cx)?);
        }
        return Ok(cx.checkpoint());
    }
    let mut findings = checks::review(checks::OUTCOME, &cx.subject())?;
    if let Some(failure) =
        cx.seen.failures().next().filter(|failure| failure.may_pass() || cx.run.rollback.is_none())
    {
        return Err(Gap::Failed(failure.clone()));
    }
    let blockers = Blocker::of_findings(&findings);
    if !blockers.is_empty() {
        let on = "the cluster to be as healthy as before";
        if cx.run.rollback.is_none() {
            return cx.hold(on, blockers, Reason::Failed);
        }
        // A rollback's verdict only reports, but pods that are still starting deserve their time.
        first!(cx.wait(Timer::Stall, cx.timing().stall, on, &blockers));
    }
    cx.seen.confirm()?;
    findings.extend(checks::gate_findings(&cx.subject())?);
    findings.sort_by_key(|finding| finding.status);
    let inventory = cx.run.rollback.is_none().then(|| Inventory::of(cx.seen)).transpose()?;
    Ok(Event::Verified { findings, inventory: inventory.map(Box::new) }.into())
}
