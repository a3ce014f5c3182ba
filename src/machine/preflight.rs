//! Preflight: check, plan, and record the baseline and the first ledger.

use super::context::{Context, first};
use super::*;
use crate::ledger::Moves;
use crate::plan;
use crate::playbook::DriverKind;

pub fn decide(cx: &Context) -> Seen<Decision> {
    let Some(plan) = &cx.run.plan else {
        first!(optional(saved::keep_release(cx))?.flatten());
        let plan = plan::upgrade(&cx.subject())?;
        // A read that may yet succeed is worth waiting for, if the run hangs on it. A denied one is a finding.
        let is_blind = plan.findings.iter().any(|finding| finding.status == Verdict::Unknown);
        let passing = cx
            .seen
            .failures()
            .find(|failure| (is_blind && failure.may_pass()) || failure.kind == FailureKind::Credentials);
        return passing
            .map_or(Ok(Event::Planned { plan }.into()), |failure| Err(Gap::Failed(failure.clone())));
    };
    if plan.is_blocked() {
        return Ok(blocked(&plan.findings));
    }
    if cx.run.recorded.baseline.is_some() {
        return Ok(cx.checkpoint());
    }
    let gates = match gates::baseline(cx)? {
        Ok(gates) => gates,
        Err(meanwhile) => return Ok(meanwhile),
    };
    let (subject, running) = (cx.subject(), cx.subject().running()?);
    let mut recorded = Recorded {
        baseline: Some(Baseline { gates, taken_at: Some(cx.now), ..Baseline::of(cx.seen)? }),
        inventory: Some(Inventory::of(cx.seen)?.into()),
        ledger: Some(
            Ledger::follow(cx.run.ledger(), &*proof::take(cx, LedgerStep::Preflight, &Moves::Nothing)?)
                .into(),
        ),
        terraform_owns: terraform_owns(cx)?,
        // What an earlier attempt left stands only where the code is still not the driver.
        unwritten: cx
            .run
            .recorded
            .unwritten
            .iter()
            .filter(|it| cx.run.playbook.driver_of(it.kind) == DriverKind::Api)
            .cloned()
            .collect(),
        old_images: OldImages::of_all(cx.seen, cx.run.playbook.to, &cx.run.recorded.old_images)?,
        group_images: cx
            .seen
            .group_images()?
            .into_iter()
            .chain(cx.run.recorded.group_images.clone())
            .collect(),
        ..cx.run.recorded.clone()
    };
    for (name, addon) in cx.seen.addons()? {
        recorded.addon_origins.entry(name.clone()).or_insert_with(|| addon.version.clone());
        recorded
            .addon_targets
            .extend(subject.addon_plan(name, running)?.ok().map(|plan| (name.clone(), plan.target)));
    }
    Ok(Event::Recorded { recorded: Box::new(recorded) }.into())
}

fn terraform_owns(cx: &Context) -> Seen<bool> {
    let owns_class = cx.seen.classes()?.values().any(|class| class.owner == Some(Tool::Terraform));
    Ok(cx.run.playbook.terraform.is_some() || owns_class || cx.seen.cluster()?.owner == Some(Tool::Terraform))
}

pub fn blocked(findings: &[Finding]) -> Decision {
    let blockers = Blocker::of_findings(findings);
    Stop::new(Reason::Blocked, format!("blocked by {}", count(blockers.len(), "finding")))
        .because(blockers)
        .into()
}
