//! Can Terraform make each change of this upgrade, and nothing besides?

use jiff::Timestamp;

use super::{Check, Subject, waive};
use crate::model::*;
use crate::playbook::{DriverKind, TerraformSettings};

pub const SCOPE: Check = Check::blocking("terraform-scope", scope)
    .finds(
        "With the `terraform` driver: changes already pending, unpinned add-ons or node groups that the bump \
         would move, and values whose place in the code is missing or wrong",
    )
    .all_well("Terraform, where it is the driver, would change nothing but the upgrade");

/// For a later hop. What the code holds by then is the doing of the hops before it.
pub const PLACES: Check = Check::blocking(SCOPE.id, places)
    .all_well("each value that Terraform is to change has a place in the code");

/// A pending change is seen by this check and then by the guard, and one waiver serves for both.
pub fn waive_planned(finding: Finding, waivers: &[Waiver], now: Timestamp) -> Finding {
    const ALIKE: [&str; 2] = [SCOPE.id, TERRAFORM_CHANGE];
    let as_this = |waiver: &Waiver| match ALIKE.contains(&&*waiver.check) && ALIKE.contains(&&*finding.check)
    {
        true => Waiver { check: finding.check.clone(), ..waiver.clone() },
        false => waiver.clone(),
    };
    let waivers: Vec<_> = waivers.iter().map(as_this).collect();
    waive(finding, &waivers, now)
}

fn scope(subject: &Subject) -> Seen<Vec<Finding>> {
    let playbook = subject.playbook;
    // Once the run is under way, the guard reads every plan.
    let is_due = subject.recorded.baseline.is_none() && !playbook.terraform_roots().is_empty();
    let Some(settings) = playbook.terraform.as_ref().filter(|_| is_due) else { return Ok(Vec::new()) };
    let mut findings = Vec::new();
    for change in changes(subject)? {
        if playbook.driver_of(change.kind()) == DriverKind::Terraform {
            findings.extend(
                fault(subject, settings, &change)?
                    .map(|it| Finding::block(object(subject, &change), it.message, it.fix)),
            );
        }
    }
    if playbook.driver_of(ObjectKind::Classes) == DriverKind::Terraform {
        findings.extend(pins(subject)?);
    }
    for pending in subject.seen.pending_code()? {
        let pending = pending.clone().of_check(SCOPE.id);
        let waived = waive_planned(pending.clone(), &playbook.waivers, subject.now);
        findings.push(if waived.status == Verdict::Waived { waived } else { pending });
    }
    Ok(findings)
}

fn places(subject: &Subject) -> Seen<Vec<Finding>> {
    let playbook = subject.playbook;
    let Some(settings) = &playbook.terraform else { return Ok(Vec::new()) };
    let finding = |change: &OwnedChange| {
        let unfit = change.settings().iter().find_map(|setting| own_place(settings, setting).err())?;
        Some(Finding::block(object(subject, change), unfit.message, unfit.fix))
    };
    let by_terraform = |change: &&OwnedChange| playbook.driver_of(change.kind()) == DriverKind::Terraform;
    Ok(changes(subject)?.iter().filter(by_terraform).filter_map(finding).collect())
}

fn object<'a>(subject: &Subject<'a>, change: &'a OwnedChange) -> &'a str {
    if change.kind() == ObjectKind::Cluster { &subject.playbook.cluster.name } else { change.subject() }
}

/// One for each object that the upgrade will change, from what it is now.
fn changes(subject: &Subject) -> Seen<Vec<OwnedChange>> {
    let (from, to) = (subject.seen.cluster()?.version, subject.playbook.to);
    let mut changes = Vec::from_iter((from < to).then_some(EksChange::ControlPlane { from, to }));
    for (name, addon) in subject.seen.addons()? {
        if let Some(plan) = subject.addon_plan(name, from)?.ok().filter(|plan| plan.target != addon.version) {
            let (name, from, to) = (name.clone(), addon.version.clone(), plan.target);
            changes.push(EksChange::Addon { name, from, to, role_arn: None, overwrite: false });
        }
    }
    for group in subject.seen.node_groups()? {
        if let (Some(from), Ok(to), true) =
            (group.image.clone(), subject.group_target(group), subject.group_is_behind(group)?)
        {
            let target = subject.level_target(group)?.unwrap_or(to);
            changes.push(EksChange::Group { name: group.name.clone(), from, to: target });
        }
    }
    let classes = subject.seen.classes_in_use()?.into_iter().filter_map(|class| {
        let (from, to) = (class.selector.clone(), subject.target_selector(class));
        (from != to).then(|| OwnedChange::Class { class: class.name.clone(), from, to })
    });
    Ok(changes.into_iter().map(OwnedChange::Eks).chain(classes).collect())
}

fn fault(subject: &Subject, settings: &TerraformSettings, change: &OwnedChange) -> Seen<Option<Unfit>> {
    for setting in change.settings() {
        let place = match own_place(settings, &setting) {
            Ok(Some(place)) => place,
            Ok(None) => continue,
            Err(unfit) => return Ok(Some(unfit)),
        };
        if let OwnedChange::Class { class, from, to } = change.clone() {
            return Ok(subject.seen.code_holds(&(class, from, to))?.clone().err());
        }
        let live = setting.from.unwrap_or_default();
        match subject.seen.code_value(place)? {
            Ok(written) if *written == live => {}
            Ok(written) => return Ok(Some(Unfit::differs(place, written, &live))),
            Err(unfit) => return Ok(Some(unfit.clone())),
        }
    }
    Ok(None)
}

fn own_place<'a>(settings: &'a TerraformSettings, setting: &Setting) -> Result<Option<&'a Place>, Unfit> {
    match settings.place_for(setting)? {
        Some(place) if setting.kind != ObjectKind::Cluster && is_shared(place, &settings.values) => {
            Err(Unfit {
                message: format!("it shares {place} with something else, so one step would move both"),
                fix: "give it a value of its own in the code, and name that in the playbook".into(),
            })
        }
        place => Ok(place),
    }
}

/// Several classes can be in one file, where each is found by its name.
fn is_shared(place: &Place, Places { cluster, addons, groups, classes }: &Places) -> bool {
    let of_groups =
        groups.values().flat_map(|it| [&it.version, &it.release_version, &it.launch_template_version]);
    let all = cluster.iter().chain(addons.values()).chain(classes.values()).chain(of_groups.flatten());
    !place.key.0.is_empty() && all.filter(|other| *other == place).count() > 1
}

/// A rollback pins each class to its old images, and so does `hold_images`.
fn pins(subject: &Subject) -> Seen<Vec<Finding>> {
    let mut findings = Vec::new();
    for (class, old) in OldImages::of_all(subject.seen, subject.playbook.to, &subject.recorded.old_images)? {
        let Some(ids) = old.pin.as_ref().ok().filter(|_| old.selector.ids().is_none()) else { continue };
        if let Err(Unfit { message, fix }) =
            subject.seen.code_holds(&(class.clone(), old.selector.clone(), old.selector.pinned_to(ids)))?
        {
            findings.push(
                match subject.playbook.nodes.hold_images == Some(true) && old.selector.alias().is_some() {
                    true => Finding::block(class, format!("its images cannot be held: {message}"), fix),
                    false => Finding::warn(
                        class,
                        format!("a rollback would wait for you to pin it: {message}"),
                        fix,
                    ),
                },
            );
        }
    }
    Ok(findings)
}
