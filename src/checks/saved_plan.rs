//! Does a saved plan still fit the cluster and the playbook? Each object is named by its key in a playbook.

use std::collections::{BTreeMap, BTreeSet};

use super::{Check, Subject};
use crate::model::*;
use crate::playbook::{addon_key, class_key, group_key, is_version_key};

pub const SAVED_PLAN: &str = "saved-plan";

pub const FIT: Check = Check::blocking(SAVED_PLAN, fit)
    .finds(
        "With `run --plan`: each way in which the cluster or the playbook has moved since the plan was saved. \
         It warns of a class on `@latest` that has to be pinned to the saved release",
    )
    .all_well("no saved plan is contradicted")
    .again_before(&[Phase::AddonCompat, Phase::AddonUpdate, Phase::KarpenterDrift, Phase::NodeGroups]);

/// The part of it that reads nothing, and so can guard every step of a resumed run.
pub const AGREEMENT: Check = Check::blocking(SAVED_PLAN, |subject| Ok(edits(subject)));

const PLAN_AGAIN: &str = "save a new plan with `ekslift plan --out FILE`, review it, and run that";

fn fit(subject: &Subject) -> Seen<Vec<Finding>> {
    let Some(plan) = &subject.recorded.saved_plan else { return Ok(Vec::new()) };
    if let Some(difference) = other_cluster(&plan.cluster, &subject.seen.cluster()?.identity) {
        let fix = format!("{PLAN_AGAIN}; `ekslift promote` carries versions from one cluster to another");
        return Ok(vec![Finding::block("cluster", difference, fix)]);
    }
    let way = subject.playbook.whole_way();
    let ends_alike = plan.hops.last().is_some_and(|last| last.to == way.to);
    let Some(hop) = plan.hop(subject.playbook.to).filter(|_| ends_alike) else {
        let planned = all_of(plan.hops.iter().map(|hop| hop.to));
        let message = format!("the plan goes to {planned}, and the playbook to {}", all_of(way.targets()));
        return Ok(vec![Finding::block("to", message, PLAN_AGAIN)]);
    };
    let now = Inventory::of(subject.seen)?;
    let mut findings = edits(subject);
    findings.extend(comings_and_goings(subject, &plan.made_from, &now));
    // From then on the run itself moves the cluster.
    if subject.recorded.baseline.is_none() {
        findings.extend(moves(plan, hop, &now));
    }
    findings.extend(images(subject)?);
    // So that each shows as waived, and the run does not claim to follow the whole plan.
    let keys = hop.addons.keys().map(addon_key).chain(hop.classes.keys().map(class_key));
    for key in keys.chain(hop.groups.keys().map(group_key)).filter(|key| subject.is_waived(SAVED_PLAN, key)) {
        findings.push(Finding::warn(
            key,
            "the playbook decides its version, and not the plan",
            "withdraw the waiver",
        ));
    }
    if findings.is_empty() {
        let message = format!("it follows the plan that was saved at {}", moment(plan.made_at));
        findings.push(Finding::pass(&subject.playbook.cluster.name, message));
    }
    Ok(findings)
}

fn other_cluster(planned: &Identity, live: &Identity) -> Option<String> {
    planned.difference(live).map(|_| match planned.arn == live.arn {
        true => format!("{} has been rebuilt, or has another CA, since the plan was saved", live.arn),
        false => format!("the plan is for {}, but this is {}", planned.arn, live.arn),
    })
}

fn way_on(subject: &Subject, key: &str) -> String {
    match subject.recorded.baseline {
        None => PLAN_AGAIN.into(),
        Some(_) => format!("waive `{SAVED_PLAN}:{key}` to let the playbook decide, and resume"),
    }
}

/// Once the run is under way its pace may be changed, as in any run. What it installs may not.
fn edits(subject: &Subject) -> Vec<Finding> {
    let Some(hop) = subject.saved_hop() else { return Vec::new() };
    let (was, is) = (&hop.playbook, subject.playbook.terms());
    let is_first = subject.recorded.saved_plan.as_ref().is_some_and(|plan| plan.before(hop).is_none());
    let counts = |key: &&String| (is_first && subject.recorded.baseline.is_none()) || is_version_key(key);
    let keys: BTreeSet<_> = was.keys().chain(is.keys()).filter(counts).collect();
    let said = |terms: &BTreeMap<String, String>, key: &str| {
        terms.get(key).map_or("its default".into(), |value| format!("`{value}`"))
    };
    let edit = |key: &String| {
        let message = format!(
            "the playbook had {} when the plan was saved, and now has {}",
            said(was, key),
            said(&is, key)
        );
        Finding::block(key, message, format!("put it back; or {}", way_on(subject, key)))
    };
    keys.into_iter().filter(|key| was.get(*key) != is.get(*key)).map(edit).collect()
}

fn comings_and_goings(subject: &Subject, then: &Inventory, now: &Inventory) -> Vec<Finding> {
    let is_under_way = subject.recorded.baseline.is_some();
    let objects = |inventory: &Inventory| -> BTreeSet<(String, &'static str)> {
        let addons = inventory.addons.keys().map(|name| (addon_key(name), "add-on"));
        let classes = inventory.classes.keys().map(|name| (class_key(name), "class"));
        let groups = inventory.groups.keys().map(|name| (group_key(name), "node group"));
        // A pool has no version of its own to install.
        let pools =
            inventory.pools.keys().filter(|_| !is_under_way).map(|name| (format!("pools.{name}"), "pool"));
        addons.chain(classes).chain(groups).chain(pools).collect()
    };
    let (then, now) = (objects(then), objects(now));
    let added = now.difference(&then).map(|object| (object, "is new"));
    let gone = then.difference(&now).filter(|_| !is_under_way).map(|object| (object, "has gone"));
    let finding = |((key, kind), fate): (&(String, &str), &str)| {
        Finding::block(key, format!("this {kind} {fate} since the plan was saved"), way_on(subject, key))
    };
    added.chain(gone).map(finding).collect()
}

/// A later hop expects what the one before it was to leave.
fn moves(plan: &SavedPlan, hop: &SavedHop, now: &Inventory) -> Vec<Finding> {
    let (then, earlier) = (&plan.made_from, plan.before(hop));
    let mut findings = Vec::new();
    let mut moved = |key: String, what: &str, expected: String, found: String| {
        let message = format!("the plan starts from {what}{expected}, and the cluster now has {found}");
        findings.push(Finding::block(key, message, PLAN_AGAIN));
    };
    let version = earlier.map_or(then.version, |earlier| earlier.to);
    if now.version != version {
        moved("cluster".into(), "a control plane on ", version.to_string(), now.version.to_string());
    }
    for (name, installed) in &now.addons {
        if let Some(saved) = hop.addons.get(name).filter(|saved| saved.from != *installed) {
            moved(addon_key(name), "", saved.from.to_string(), installed.to_string());
        }
    }
    for (name, class) in &now.classes {
        let ids =
            |class: &ClassStock| class.images.iter().map(|image| image.id.clone()).collect::<BTreeSet<_>>();
        match (earlier.and_then(|earlier| earlier.classes.get(name)), then.classes.get(name)) {
            (Some(left), _)
                if class.selector != left.selector && Some(&class.selector) != left.pinned().as_ref() =>
            {
                moved(class_key(name), "", left.selector.to_string(), class.selector.to_string());
            }
            (None, Some(was)) if class.selector != was.selector => {
                moved(class_key(name), "", was.selector.to_string(), class.selector.to_string());
            }
            // Following `@latest` is what such a class does, and the saved release is kept all the same.
            (None, Some(was)) if !class.selector.follows_latest() && ids(class) != ids(was) => {
                moved(class_key(name), "", some_of(ids(was)), some_of(ids(class)));
            }
            _ => {}
        }
    }
    for (name, group) in &now.groups {
        let rolled = plan.hops.iter().rev().filter(|it| it.to <= hop.from).find_map(|it| it.groups.get(name));
        let expected = rolled.or_else(|| then.groups.get(name)?.image.as_ref());
        if let Some((expected, found)) = expected.zip(group.image.as_ref())
            && !found.satisfies(expected)
            && !expected.satisfies(found)
        {
            moved(group_key(name), "", expected.to_string(), found.to_string());
        }
    }
    findings
}

/// Can the saved images still be had?
fn images(subject: &Subject) -> Seen<Vec<Finding>> {
    let mut findings = Vec::new();
    let to_keep = subject.releases_to_keep()?;
    for class in subject.seen.classes_in_use()? {
        let (name, key) = (&class.name, class_key(&class.name));
        let Some(saved) = subject.saved_class(name) else { continue };
        let (selector, planned) = (&saved.selector, saved.in_words());
        if to_keep.contains_key(name) || subject.recorded.kept_releases.contains(name) {
            findings.push(Finding::warn(
                key,
                format!("{selector} has moved on from {planned}, so the run pins the class to that release"),
                format!("the pin stays: give the class {selector} again when you want the newer images"),
            ));
            continue;
        }
        let images = subject.target_images(class)?;
        if !images.iter().all(|image| saved.allows(image)) {
            let message = format!("the plan has {planned}, and {selector} now gives {}", editions(&images));
            let pin = saved.pinned().map(|pin| format!("have its owner give the class {pin}; or "));
            let fix = pin.unwrap_or_default() + &way_on(subject, &key);
            findings.push(Finding::block(key, message, fix));
        }
    }
    for group in subject.seen.node_groups()? {
        if let Some(saved) = subject.saved_group(&group.name)
            && subject.group_is_behind(group)?
            && let Some(today) = subject.exact_group_target(group)?.filter(|today| !today.satisfies(saved))
        {
            let key = group_key(&group.name);
            let message =
                format!("the plan has {saved}, and its code, which pins no release, would now get {today}");
            findings.push(Finding::block(&key, message, way_on(subject, &key)));
        }
    }
    Ok(findings)
}
