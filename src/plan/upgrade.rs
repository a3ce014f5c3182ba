//! The steps of an upgrade.

use std::collections::{BTreeMap, BTreeSet};

use super::spare::Spare;

use super::{Action, Plan, Step, estimate, fit, waves};
use crate::checks::{self, Subject};
use crate::model::*;
use crate::playbook::OnConflict;

/// Every hop that is left.
pub fn upgrade(subject: &Subject) -> Seen<Plan> {
    let findings = checks::review(checks::PREFLIGHT, subject)?;
    let of_hop = |hop: &Subject| {
        let steps =
            steps(hop)?.into_iter().map(|step| in_hop(step, hop, hop.playbook.to > subject.playbook.to));
        let steps: Vec<_> = steps.collect();
        let parts = steps.iter().map(|step| estimate::parts(hop, step)).collect::<Seen<Vec<_>>>()?;
        Ok((estimate::phases(&steps, &parts), steps, parts))
    };
    match checks::each_hop(subject, of_hop) {
        Ok(hops) => {
            let (mut plan, mut parts) = (Plan { findings, ..Plan::default() }, Vec::new());
            for (estimates, steps, of_steps) in hops {
                plan.estimates.extend(estimates);
                plan.steps.extend(steps);
                parts.extend(of_steps);
            }
            plan.findings.extend(fit::findings(subject, &plan.steps, &parts));
            plan.findings.sort_by_key(|finding| finding.status);
            Ok(plan)
        }
        // The findings already say what could not be read.
        Err(Gap::Failed(_)) if findings.iter().any(Finding::holds_run) => {
            Ok(Plan { findings, ..Plan::default() })
        }
        Err(gap) => Err(gap),
    }
}

/// Whether this hop has anything left to change.
pub fn has_steps(subject: &Subject) -> Seen<bool> {
    Ok(subject.seen.cluster()?.version != subject.playbook.to || !steps(subject)?.is_empty())
}

fn in_hop(mut step: Step, hop: &Subject, is_later: bool) -> Step {
    let moves_workload = matches!(step.action, Action::RestartWorkload | Action::InterruptWorkload);
    // The node that it will be on has yet to be launched.
    if is_later && moves_workload && step.phase == Phase::KarpenterDrift {
        step.from = "one node".into();
    }
    Step { hop: Some(hop.playbook.to), ..step }.driven_by(hop.playbook)
}

fn steps(subject: &Subject) -> Seen<Vec<Step>> {
    let (from, to) = (subject.playbook.from, subject.playbook.to);
    let cluster = subject.seen.cluster()?;
    if cluster.version != from && cluster.version != to {
        return Ok(Vec::new());
    }
    let mut steps = addon_steps(subject, cluster.version)?;
    let held = if cluster.version < to { subject.images_to_hold()? } else { BTreeMap::new() };
    let node_steps = node_steps(subject, &held)?;
    steps.extend(group_steps(subject, cluster.version)?);

    let fenced = subject.seen.nodes()?.values().filter(|node| node.kind.drifts());
    let (protected, fenced): (Vec<_>, Vec<_>) = fenced.partition(|node| node.protected);
    if !fenced.is_empty() && (cluster.version == from || !node_steps.is_empty()) {
        let mut note =
            "until it is lifted nothing scales down; expiry, Spot interruption and scale-up ignore it"
                .to_owned();
        let classes = subject.seen.classes_in_use()?.into_iter();
        let exposed = some_of(
            classes
                .filter(|it| it.selector.alias().is_some() && !held.contains_key(&it.name))
                .map(|it| &it.name),
        );
        if !exposed.is_empty() {
            note += &format!(", and before the canary they launch the untried image of {exposed}");
        }
        let skipped = some_of(
            fenced.iter().filter(|node| subject.skips(node) && subject.lags(node)).map(|node| &node.name),
        );
        if !skipped.is_empty() {
            note += &format!("; `nodes.skip` leaves out {skipped}, where it stays up after the run");
        }
        if !protected.is_empty() {
            let names = some_of(protected.iter().map(|node| &node.name));
            note += &format!("; someone else protects {names}, which will not move until they stop");
        }
        let step =
            Step::new(Phase::ControlPlane, Action::FenceNodes, count(fenced.len(), "node"), "free", "fenced");
        steps.push(step.note(note).way_back("`ekslift abort`"));
    }
    if cluster.version == from {
        for class in subject.seen.classes_in_use()?.into_iter().filter(|class| held.contains_key(&class.name))
        {
            let step =
                Step::new(Phase::ControlPlane, Action::UpdateNodeClass, &class.name, &class.selector, HELD);
            let lifts = if subject.playbook.nodes.hold_images == Some(true) {
                ", and a pause can lift the fence"
            } else {
                ""
            };
            steps.push(
                step.note(format!("so that nothing launches an untried image before the canary{lifts}")),
            );
        }
        let step = Step::new(Phase::ControlPlane, Action::UpdateControlPlane, &cluster.name, from, to);
        let way_back = "`ekslift rollback --scope control-plane`, within 7 days and if EKS agrees";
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
                "`ekslift rollback`"
            } else {
                "`ekslift rollback`; after the bump, only with the control plane"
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

const HELD: &str = "its present images, by id";

fn group_steps(subject: &Subject, running: Minor) -> Seen<Vec<Step>> {
    const NOTE: &str = "EKS rolls it, never past a PDB; a roll cannot be stopped";
    let mut steps = Vec::new();
    for group in subject.seen.node_groups()? {
        let Some(mut image) = group.image.clone() else { continue };
        if let Some(level) = subject.level_target(group)?.filter(|_| running < subject.playbook.to) {
            steps.push(
                Step::new(Phase::ControlPlane, Action::UpdateNodeGroup, &group.name, &image, &level)
                    .note(NOTE),
            );
            image = level;
        }
        if let (true, Ok(target)) = (subject.group_is_behind(group)?, subject.group_target(group)) {
            let step = Step::new(Phase::NodeGroups, Action::UpdateNodeGroup, &group.name, image, target);
            steps
                .push(step.note(NOTE).way_back("`ekslift rollback --scope nodes` tries, and EKS may refuse"));
        }
    }
    for workload in subject.fargate_workloads()? {
        let step = Step::new(
            Phase::NodeGroups,
            Action::RestartWorkload,
            &workload.id.object,
            subject.playbook.from,
            subject.playbook.to,
        );
        steps.push(
            step.note("it runs on Fargate, where only a new pod gets the new version").way_back("none"),
        );
    }
    Ok(steps)
}

/// The workloads that a drain would take down, and those that `nodes.surge` restarts to prevent that.
fn lone_steps(subject: &Subject, old: &[&Member]) -> Seen<Vec<Step>> {
    let mut steps = Vec::new();
    for member in old {
        for workload in subject.lone_on(member)? {
            let step = |action| {
                Step::new(
                    Phase::KarpenterDrift,
                    action,
                    &workload.id.object,
                    &member.node.name,
                    "another node",
                )
            };
            steps.push(match workload.cannot_surge {
                _ if subject.surges(workload) => {
                    step(Action::RestartWorkload).note("its new pod is Ready before the old one goes")
                }
                Some(why) => {
                    step(Action::InterruptWorkload).note(format!("`nodes.surge` cannot help: {why}"))
                }
                None => step(Action::InterruptWorkload).note("`nodes.surge` would move it with no gap"),
            });
        }
    }
    Ok(steps)
}

fn node_steps(subject: &Subject, held: &BTreeMap<&ClassName, ImageSelector>) -> Seen<Vec<Step>> {
    let playbook = subject.playbook;
    let mut steps = Vec::new();
    for class in subject.seen.classes_in_use()? {
        let target = subject.target_selector(class);
        let held = held.contains_key(&class.name);
        if held || target != class.selector {
            let before = if held { HELD.into() } else { class.selector.to_string() };
            let step = Step::new(Phase::KarpenterDrift, Action::UpdateNodeClass, &class.name, before, target);
            let step = step.way_back("`ekslift rollback --scope images`");
            steps.push(match subject.rival_for(class) {
                Some(owner) => {
                    step.note(format!("{owner} owns this class; make the same change there, or it is undone"))
                }
                None => step,
            });
        }
    }
    let fleet = Fleet::of(subject.seen)?;
    let old: Vec<_> = fleet.members.iter().filter(|member| subject.is_due(member.node)).collect();
    let (spare, mut tried) = (Spare::of(subject, &fleet)?, BTreeSet::new());
    let mut pools = Vec::from_iter(waves::pool_sizes(&old));
    pools.sort_by(|one, other| subject.pool_rank(&one.0).cmp(&subject.pool_rank(&other.0)));
    for (pool, size) in pools {
        let canary = old.iter().any(|member| member.claim.pool == pool && tried.insert(&member.claim.class));
        let sizes = all_of(waves::sizes(&playbook.nodes.waves, size, canary));
        let first = if canary { ", the first a canary" } else { "" };
        let mut note = format!(
            "{} in waves of {sizes}{first}; each soaks {}",
            count(size, "node"),
            span(playbook.nodes.soak)
        );
        let of_pool = old.iter().filter(|member| member.claim.pool == pool);
        let alone: Vec<_> = of_pool
            .filter_map(|member| Some((&member.node.name, &spare.exceeded_by(member)?.id.object)))
            .collect();
        if !alone.is_empty() {
            note += &format!(
                "; a wave by itself for {}, with more of {} than can go at once without a PDB",
                some_of(alone.iter().map(|(node, _)| node)),
                some_of(alone.iter().map(|(_, workload)| workload).collect::<BTreeSet<_>>())
            );
        }
        let is_stuck = |member: &&&Member| {
            let is_waived =
                |pdb: &Pdb| subject.is_waived(checks::PDB_BLOCKS_EVICTION.id, &pdb.id.to_string());
            let mut evicted = member.pods().filter(|pod| pod.is_evicted_by_karpenter());
            evicted.any(|pod| fleet.pdbs_over(pod).any(|pdb| pdb.holds(pod) && is_waived(pdb)))
        };
        let stuck = old.iter().filter(|member| member.claim.pool == pool).filter(is_stuck);
        let stuck = some_of(stuck.map(|member| &member.node.name));
        if !stuck.is_empty() {
            note += &format!(
                "; a waiver will not move {stuck}: the others go first, then the run halts until the PDB allows it"
            );
        }
        let step = Step::new(Phase::KarpenterDrift, Action::ReplaceNodes, pool, playbook.from, playbook.to);
        steps.push(step.note(note).way_back("`ekslift rollback --scope nodes`"));
    }
    steps.extend(lone_steps(subject, &old)?);
    Ok(steps)
}
