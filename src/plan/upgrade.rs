//! The steps of an upgrade.

use std::collections::BTreeSet;

use super::{Action, Plan, Step, waves};
use crate::checks::{self, Subject};
use crate::model::*;
use crate::playbook::OnConflict;

pub fn upgrade(subject: &Subject) -> Seen<Plan> {
    let findings = checks::run(checks::PREFLIGHT, subject)?;
    match steps(subject) {
        Ok(steps) => Ok(Plan { findings, steps }),
        // The findings already say what could not be read.
        Err(Gap::Failed(_)) if findings.iter().any(Finding::holds_run) => {
            Ok(Plan { findings, steps: Vec::new() })
        }
        Err(gap) => Err(gap),
    }
}

fn steps(subject: &Subject) -> Seen<Vec<Step>> {
    let (from, to) = (subject.playbook.from, subject.playbook.to);
    let cluster = subject.seen.cluster()?;
    if cluster.version != from && cluster.version != to {
        return Ok(Vec::new());
    }
    let mut steps = addon_steps(subject, cluster.version)?;
    let node_steps = node_steps(subject)?;

    let fenced = subject.seen.nodes()?.values().filter(|node| node.kind.drifts());
    let (protected, fenced): (Vec<_>, Vec<_>) = fenced.partition(|node| node.protected);
    if !fenced.is_empty() && (cluster.version == from || !node_steps.is_empty()) {
        let mut note =
            "until it is lifted nothing scales down; expiry, Spot interruption and scale-up ignore it, \
                        and after the bump they launch an alias's untried image"
                .to_owned();
        if !protected.is_empty() {
            let names = some_of(protected.iter().map(|node| &node.name));
            note += &format!("; someone else protects {names}, which will not move until they stop");
        }
        let step =
            Step::new(Phase::ControlPlane, Action::FenceNodes, count(fenced.len(), "node"), "free", "fenced");
        steps.push(step.note(note).way_back("ekslift abort"));
    }
    if cluster.version == from {
        let step = Step::new(Phase::ControlPlane, Action::UpdateControlPlane, &cluster.name, from, to);
        let way_back = "ekslift rollback --scope control-plane, within 7 days and if EKS agrees";
        steps.push(step.note("it cannot be paused or cancelled once it starts").way_back(way_back));
    }
    steps.extend(node_steps);
    steps.sort_by_key(|step| step.phase);
    Ok(steps)
}

fn addon_steps(subject: &Subject, running: Minor) -> Seen<Vec<Step>> {
    let mut steps = Vec::new();
    for (name, addon) in subject.seen.addons()? {
        let Ok(plan) = subject.addon_plan(name, running)? else { continue };
        let before = plan.route.before.iter().map(|version| (Phase::AddonCompat, version));
        let after = plan.route.after.iter().map(|version| (Phase::AddonUpdate, version));
        let mut previous = &addon.version;
        for (phase, version) in before.chain(after) {
            let way_back = if subject.seen.catalogue(name)?.supports(previous, subject.playbook.to) {
                "ekslift rollback"
            } else {
                "ekslift rollback; after the bump, only with the control plane"
            };
            let step = Step::new(phase, Action::UpdateAddon, name, previous, version).way_back(way_back);
            steps.push(match subject.playbook.addon(name).on_conflict {
                OnConflict::Overwrite => {
                    step.note("erases edits made to it in the cluster; no rollback restores them")
                }
                OnConflict::Preserve => step,
            });
            previous = version;
        }
    }
    Ok(steps)
}

fn node_steps(subject: &Subject) -> Seen<Vec<Step>> {
    let playbook = subject.playbook;
    let mut steps = Vec::new();
    for class in subject.seen.classes_in_use()? {
        let target = subject.target_selector(class);
        if target != class.selector {
            let step = Step::new(
                Phase::KarpenterDrift,
                Action::UpdateNodeClass,
                &class.name,
                &class.selector,
                target,
            );
            let step = step.way_back("ekslift rollback --scope images");
            steps.push(match class.owner {
                Some(owner) => {
                    step.note(format!("{owner} owns this class; make the same change there, or it is undone"))
                }
                None => step,
            });
        }
    }
    let fleet = Fleet::of(subject.seen)?;
    let old: Vec<_> = fleet.members.iter().filter(|member| subject.lags(member.node)).collect();
    let mut tried = BTreeSet::new();
    for (pool, size) in waves::pool_sizes(&old) {
        let canary = old.iter().any(|member| member.claim.pool == pool && tried.insert(&member.claim.class));
        let sizes = all_of(waves::sizes(&playbook.nodes.waves, size, canary));
        let first = if canary { ", the first a canary" } else { "" };
        let note = format!(
            "{} in waves of {sizes}{first}; each soaks {}",
            count(size, "node"),
            span(playbook.nodes.soak)
        );
        let step = Step::new(Phase::KarpenterDrift, Action::ReplaceNodes, pool, playbook.from, playbook.to);
        steps.push(step.note(note).way_back("ekslift rollback --scope nodes"));
    }
    Ok(steps)
}
