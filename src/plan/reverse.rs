//! The steps of a rollback: images, nodes, add-ons, and on request the control plane.

use super::{Action, Plan, Step, waves};
use crate::checks::{self, Subject};
use crate::model::*;
use crate::playbook::DriverKind;

pub fn rollback(subject: &Subject, scope: Scope) -> Seen<Plan> {
    let plan = way_back(subject, scope)?;
    Ok(Plan { steps: plan.steps.into_iter().map(|step| step.driven_by(subject.playbook)).collect(), ..plan })
}

fn way_back(subject: &Subject, scope: Scope) -> Seen<Plan> {
    let (from, to) = (subject.playbook.from, subject.playbook.to);
    let cluster = subject.seen.cluster()?;
    let mut plan = Plan::default();
    if scope == Scope::ControlPlane {
        plan.findings = checks::review(checks::CONTROL_PLANE_ROLLBACK, subject)?;
    }
    for class in subject.seen.classes_in_use()? {
        let step = |to: String| {
            Step::new(Phase::RollbackImages, Action::UpdateNodeClass, &class.name, &class.selector, to)
        };
        plan.steps.extend(pin_needed(subject, class, cluster.version).map(|pin| match pin {
            Pin::Ours(selector) => step(selector.to_string()),
            Pin::Owners(owner, selector) => {
                step(selector.to_string()).note(format!("you make this change, in {owner}"))
            }
            Pin::Unfaithful(why) => {
                step(format!("images for {from}")).note(format!("you make this change: {why}"))
            }
        }));
    }
    if scope >= Scope::Nodes {
        let fleet = Fleet::of(subject.seen)?;
        let new = |member: &&Member| member.node.kind == NodeKind::Karpenter && !subject.lags(member.node);
        for (pool, size) in waves::pool_sizes(&fleet.members.iter().filter(new).collect::<Vec<_>>()) {
            let note = format!("{}: cordon, evict unready pods, then replace in waves", count(size, "node"));
            plan.steps.push(Step::new(Phase::RollbackNodes, Action::ReplaceNodes, pool, to, from).note(note));
        }
        for group in subject.seen.node_groups()? {
            if let Some((image, target)) = group.image.as_ref().zip(group_way_back(subject, group)?) {
                let step =
                    Step::new(Phase::RollbackNodes, Action::UpdateNodeGroup, &group.name, image, target);
                plan.steps.push(step.note("EKS may refuse to take a group back"));
            }
        }
    }
    if scope < Scope::Addons {
        return Ok(plan);
    }

    let goes_back = scope == Scope::ControlPlane && cluster.version == to;
    if goes_back {
        let step =
            Step::new(Phase::RollbackControlPlane, Action::UpdateControlPlane, &cluster.name, to, from);
        plan.steps.push(step.note("it cannot be paused or cancelled once it starts"));
    }
    for (name, addon) in subject.seen.addons()? {
        let mut at = addon.version.clone();
        let legs = [(Phase::RollbackAddons, cluster.version), (Phase::RollbackControlPlane, from)];
        for (phase, running) in legs.into_iter().take(if goes_back { 2 } else { 1 }) {
            for version in addon_steps_back(subject, name, &at, running)? {
                plan.steps.push(Step::new(phase, Action::UpdateAddon, name, &at, &version));
                at = version;
            }
        }
    }
    plan.steps.sort_by_key(|step| step.phase);
    Ok(plan)
}

/// The way to the earliest verified version that the running control plane supports.
pub fn addon_steps_back(
    subject: &Subject,
    name: &AddonName,
    installed: &AddonVersion,
    running: Minor,
) -> Seen<Vec<AddonVersion>> {
    let Some(original) = subject.recorded.addon_origins.get(name).filter(|original| *original != installed)
    else {
        return Ok(Vec::new());
    };
    let catalogue = subject.seen.catalogue(name)?;
    let nearest = catalogue.installable(name, running).find(|version| {
        (original..=installed).contains(version) && catalogue.supports(version, subject.playbook.from)
    });
    let goals = [Some(original), subject.recorded.addon_bridges.get(name), nearest].into_iter().flatten();
    let mut routes = goals.filter_map(|goal| catalogue.route(name, installed, goal, running, running));
    Ok(routes.next().map(|route| route.after).unwrap_or_default())
}

/// What a managed group booted from before the bump, if it or any of its nodes has moved on.
pub fn group_way_back(subject: &Subject, group: &NodeGroup) -> Seen<Option<GroupImage>> {
    let Some(before) = subject.recorded.group_images.get(&group.name) else { return Ok(None) };
    let was_upgraded = matches!(before, GroupImage::Eks { minor, .. } if *minor >= subject.playbook.to);
    let has_moved = match (&group.image, before) {
        (Some(GroupImage::Eks { minor, .. }), GroupImage::Eks { .. }) => *minor >= subject.playbook.to,
        (image, _) => image.as_ref() != Some(before),
    };
    let has_new_nodes = subject.seen.nodes_of(&group.name)?.iter().any(|node| !subject.lags(node));
    let mut goal = before.clone();
    // Terraform can only ask for a release that its code pins.
    let pinned =
        subject.playbook.terraform.as_ref().and_then(|it| it.group(&group.name)?.release_version.as_ref());
    if let GroupImage::Eks { release, .. } = &mut goal {
        release.take_if(|_| {
            pinned.is_none() && subject.playbook.driver_of(ObjectKind::Groups) == DriverKind::Terraform
        });
    }
    Ok((!was_upgraded && (has_moved || has_new_nodes)).then_some(goal))
}

/// Who must pin a class back, and to what.
pub enum Pin {
    Ours(ImageSelector),
    /// An edit of ours would be undone at the next sync, and drift the whole fleet onto the bad image.
    Owners(Tool, ImageSelector),
    Unfaithful(String),
}

/// `None` once the class can only launch old images.
pub fn pin_needed(subject: &Subject, class: &Class, running: Minor) -> Option<Pin> {
    let to = subject.playbook.to;
    let Some(old) = subject.recorded.old_images.get(&class.name) else {
        let is_old = class.selector.alias().is_none()
            && class.images.iter().all(|image| image.minor().is_some_and(|minor| minor < to));
        return (running >= to && !is_old)
            .then(|| Pin::Unfaithful("it is newer than the run, so no old image is on record".into()));
    };
    if old.is_dormant(class) {
        return None;
    }
    let is_old =
        |image: &Image| old.known.contains(&image.id) || image.minor().is_some_and(|minor| minor < to);
    // An alias that still shows old images after the bump is only late.
    let will_follow = class.selector.alias().is_some() && running >= to;
    if old.is_pinned(class) || (!will_follow && class.resolved && class.images.iter().all(is_old)) {
        return None;
    }
    let selector = match &old.pin {
        _ if old.is_pin(&old.selector) => old.selector.clone(),
        Ok(ids) => old.selector.pinned_to(ids),
        Err(why) => return Some(Pin::Unfaithful(why.clone())),
    };
    Some(match subject.rival_for(class) {
        _ if selector == class.selector => return None,
        Some(owner) => Pin::Owners(owner, selector),
        None => Pin::Ours(selector),
    })
}
