//! The hops after this one, each judged on the cluster as the hop before it will leave it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Check, PREFLIGHT, Subject, images, insights, judged, look, terraform, waivers};
use crate::model::*;
use crate::playbook::Playbook;

/// What `judge` makes of this hop, and then of each later one.
pub fn each_hop<T>(subject: &Subject, mut judge: impl FnMut(&Subject) -> Seen<T>) -> Seen<Vec<T>> {
    let mut all = vec![judge(subject)?];
    let mut ahead = next(subject)?;
    while let Some((playbook, recorded, seen)) = ahead {
        let (versions, now) = (subject.versions, subject.now);
        let hop =
            Subject { playbook: &playbook, recorded: &recorded, seen: &seen, rollback: None, versions, now };
        all.push(judge(&hop)?);
        ahead = next(&hop)?;
    }
    Ok(all)
}

/// This hop's findings, whatever a later hop has to add, and the waivers that no hop has a use for. Worst first.
pub fn review(checks: &[Check], subject: &Subject) -> Seen<Vec<Finding>> {
    let later: Vec<_> = checks.iter().filter_map(ahead_of_time).collect();
    let of_hop = |hop: &Subject| -> Seen<_> {
        let ahead = Some(hop.playbook.to).filter(|to| *to > subject.playbook.to);
        let sights = look(if ahead.is_some() { &later } else { checks }, hop)?;
        Ok((ahead, judged(sights.clone(), hop), sights))
    };
    let of_hops = if later.is_empty() { vec![of_hop(subject)?] } else { each_hop(subject, of_hop)? };
    let gist = |it: &Finding| (it.check.clone(), it.object.clone(), it.status, it.message.clone());
    let (mut all, mut all_sights, mut told) = (Vec::new(), Vec::new(), BTreeSet::new());
    for (ahead, findings, sights) in of_hops {
        all_sights.extend(sights);
        for finding in findings {
            match (ahead, told.insert(gist(&finding))) {
                (None, _) => all.push(finding),
                (Some(to), true) => all.push(finding.on_hop(to)),
                (Some(_), false) => {}
            }
        }
    }
    all.extend(waivers::idle(&all_sights, subject));
    all.sort_by_key(|finding| finding.status);
    Ok(all)
}

/// As much of a check as can be judged before its hop's turn.
fn ahead_of_time(check: &Check) -> Option<Check> {
    // A verification or a rollback is of one hop.
    PREFLIGHT.iter().find(|it| it.id == check.id)?;
    // EKS judges the cluster as it is, and the images to go back to are not known yet.
    if [insights::UPGRADE.id, images::ROLLBACK_IMAGE.id].contains(&check.id) {
        return None;
    }
    Some(if check.id == terraform::SCOPE.id { terraform::PLACES } else { *check })
}

/// `None` also where this hop cannot be taken at all. Its own findings say why.
fn next(subject: &Subject) -> Seen<Option<(Playbook, Recorded, Observation)>> {
    let Some(playbook) = subject.playbook.next_hop() else { return Ok(None) };
    let minors = [subject.playbook.from, subject.playbook.to];
    if !optional(subject.seen.cluster())?.is_some_and(|cluster| minors.contains(&cluster.version)) {
        return Ok(None);
    }
    Ok(Some((playbook, subject.recorded.for_next_hop(), afterwards(subject)?)))
}

/// A part that could not be read stays so, and makes the same checks `unknown` for every hop.
fn afterwards(subject: &Subject) -> Seen<Observation> {
    let (seen, to) = (subject.seen, subject.playbook.to);
    let api_server = optional(seen.api_server())?.map(|server| ApiServer { version: to, ..server.clone() });
    let (addons, groups) = (optional(addons(subject))?, optional(groups(subject))?);
    let (nodes, classes) = (optional(nodes(subject))?, optional(classes(subject))?);
    let mut after = seen.clone();
    after.cluster = Some(Ok(Cluster { version: to, ..seen.cluster()?.clone() }));
    after.api_server = api_server.map(Ok).or(after.api_server);
    after.addons = addons.map(Ok).or(after.addons);
    after.node_groups = groups.map(Ok).or(after.node_groups);
    after.nodes = nodes.map(Ok).or(after.nodes);
    if let Some((classes, claims)) = classes {
        (after.classes, after.claims) = (Some(Ok(classes)), Some(Ok(claims)));
    }
    Ok(after)
}

fn addons(subject: &Subject) -> Seen<BTreeMap<AddonName, Addon>> {
    let mut addons = subject.seen.addons()?.clone();
    for (name, addon) in &mut addons {
        if let Some(target) = subject.addon_steps(name)?.pop() {
            addon.version = target;
        }
    }
    Ok(addons)
}

fn groups(subject: &Subject) -> Seen<Vec<NodeGroup>> {
    let mut groups = subject.seen.node_groups()?.clone();
    for group in &mut groups {
        if subject.group_is_behind(group)? {
            let (image, template) = (subject.group_target(group).ok(), subject.target_template(group));
            group.version = Some(subject.playbook.to);
            group.image = image.or(group.image.take());
            group.template = template.or(group.template.take());
        }
    }
    Ok(groups)
}

/// Those that no run replaces stay behind, so that `version-skew` finds the hop that they would stop.
fn nodes(subject: &Subject) -> Seen<Shared<NodeName, Node>> {
    let (seen, to) = (subject.seen, subject.playbook.to);
    let kept_by_pods = subject.pods_not_restarted()?;
    let mut rolled = BTreeSet::<&GroupName>::new();
    for group in seen.node_groups()? {
        rolled.extend(subject.group_is_behind(group)?.then_some(&group.name));
    }
    let is_replaced = |node: &Node| match node.kind {
        NodeKind::Karpenter | NodeKind::AutoMode => true,
        NodeKind::ManagedGroup => node.node_group.as_ref().is_some_and(|group| rolled.contains(group)),
        NodeKind::Fargate => !kept_by_pods.contains_key(&node.name),
        NodeKind::Hybrid | NodeKind::SelfManaged => false,
    };
    let mut nodes = seen.nodes()?.clone();
    for node in
        Arc::make_mut(&mut nodes).values_mut().filter(|node| subject.is_due(node) && is_replaced(node))
    {
        (node.minor, node.kubelet) = (Some(to), format!("v{to}"));
    }
    Ok(nodes)
}

type Classes = BTreeMap<ClassName, Class>;

/// Images that are named by id will be the ones in use, which shows a next hop that names no others.
fn classes(subject: &Subject) -> Seen<(Classes, Shared<ClaimName, Claim>)> {
    let (mut classes, mut claims) = (subject.seen.classes()?.clone(), subject.seen.claims()?.clone());
    for class in subject.seen.classes_in_use()? {
        let mut after = Class { selector: subject.target_selector(class), ..class.clone() };
        if let Some(ids) = after.selector.ids().filter(|ids| !ids.is_empty()) {
            after.images = subject.seen.images(&ids)?.clone();
            for claim in Arc::make_mut(&mut claims).values_mut().filter(|claim| claim.class == class.name) {
                let image = after.images.iter().find(|image| image.platform.arch == claim.platform.arch);
                claim.image = image.map(|image| image.id.clone());
            }
        }
        classes.insert(class.name.clone(), after);
    }
    Ok((classes, claims))
}
