//! The last phase of an upgrade or a rollback: the criteria for success, by the ledgers and the cluster as it is.

use std::collections::BTreeSet;

use super::context::{Context, first};
use super::*;
use crate::checks;
use crate::ledger::{Reach, Trouble};

pub fn decide(cx: &Context) -> Seen<Decision> {
    let is_undoing = cx.run.rollback.is_some();
    if let Some(findings) = &cx.run.verification {
        if is_undoing {
            first!(incomplete(findings));
            first!(rollback::keep_auto_nodes(cx)?);
        }
        return Ok(cx.checkpoint());
    }
    let held = settle(cx);
    // A rollback that has failed still gives every finding before it halts.
    let (held, has_failed) = match if is_undoing { optional(held)?.flatten() } else { held? } {
        Some(Decision::Record(Event::Stopping { .. })) if is_undoing => (None, true),
        held => (held, false),
    };
    first!(held);
    let mut findings = checks::review(checks::OUTCOME, &cx.subject())?;
    if let Some(failure) = cx.failures().find(|failure| failure.may_pass() || !is_undoing) {
        return Err(Gap::Failed(failure.clone()));
    }
    let (blockers, on) = (Blocker::of_findings(&findings), "the cluster to be healthy");
    if !blockers.is_empty() && !is_undoing {
        return cx.hold(on, blockers, Reason::Failed);
    }
    // No wait takes back a node that EKS has refused to.
    let may_clear = |it: &Finding| it.holds_run() && it.check != checks::NODE_VERSIONS.id;
    if !has_failed && findings.iter().any(may_clear) {
        first!(cx.wait(Timer::Stall, cx.timing().stall, on, &blockers));
    }
    cx.seen.confirm()?;
    findings.extend(checks::gate_findings(&cx.subject())?);
    findings.sort_by_key(|finding| finding.status);
    let inventory = (!is_undoing).then(|| Inventory::of(cx.seen)).transpose()?;
    Ok(Event::Verified { findings, inventory: inventory.map(Box::new) }.into())
}

fn settle(cx: &Context) -> Seen<Option<Decision>> {
    // A rollback sends its add-ons back without waiting for their pods.
    if cx.run.rollback.is_some() {
        let on = "the add-ons' pods to be Ready".into();
        first!(proof::await_rollouts(cx, on, &addons::rolling(cx)?, Reach::Outcome)?);
    }
    let is_due = proof::began_by(cx.run.moved_at);
    let is_owed = |it: &Trouble| {
        cx.run.rollback.is_some() && it.pod.is_some_and(|pod| pod.node_bound) && proof::is_needed(it)
    };
    proof::hold(cx, Reach::Outcome, |it| is_due(it) || it.is_an_outage() || is_owed(it))
}

/// The halt for a rollback that leaves something on the new version, or unwell. The gates and Terraform's
/// final plan only report.
fn incomplete(findings: &[Finding]) -> Option<Stop> {
    let is_of_the_cluster = |it: &Finding| checks::OUTCOME.iter().any(|check| it.check == check.id);
    let left: Vec<_> =
        findings.iter().filter(|it| it.holds_run() && is_of_the_cluster(it)).cloned().collect();
    let message = format!(
        "the rollback is incomplete, because of {}",
        some_of(left.iter().map(|it| &it.object).collect::<BTreeSet<_>>())
    );
    (!left.is_empty()).then(|| Stop::new(Reason::Failed, message).because(Blocker::of_findings(&left)))
}
