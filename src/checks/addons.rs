//! Does every add-on have a way to the target?

use std::collections::BTreeSet;

use super::{Check, Subject};
use crate::model::*;

pub fn state(addon: &Addon) -> String {
    format!("its status is {}", all_of([&addon.status].into_iter().chain(&addon.health_issues)))
}

pub fn describe_command(subject: &Subject, name: &AddonName) -> String {
    let cluster = &subject.playbook.cluster.name;
    format!("`aws eks describe-addon --cluster-name {cluster} --addon-name {}`", shell_word(name))
}

pub const COMPATIBILITY: Check = Check::blocking("addon-compatibility", compatibility)
    .finds("An add-on with no safe path to the target, or a pin that the region lacks. It warns of a core component that is not a managed add-on")
    .all_well("every add-on has a path to the target")
    .again_before(&[Phase::AddonCompat, Phase::AddonUpdate]);

fn compatibility(subject: &Subject) -> Seen<Vec<Finding>> {
    let (installed, to) = (subject.seen.addons()?, subject.playbook.to);
    let running = subject.running()?;
    let mut findings = Vec::new();
    for name in installed.keys().chain(subject.playbook.addons.keys()).collect::<BTreeSet<_>>() {
        match subject.addon_plan(name, running)? {
            Err(finding) => findings.push(finding),
            Ok(plan) if plan.lacks_default => findings.push(Finding::warn(
                name,
                format!(
                    "the catalogue marks no default for {to}, so the plan takes the minimal version, {}",
                    plan.target
                ),
                format!(
                    "choose one with `{}`",
                    subject.playbook.key_for_hop(&format!("addons.{name}.version"))
                ),
            )),
            Ok(_) => {}
        }
    }
    for workload in subject.seen.workloads()?.keys() {
        if let Some(addon) = workload.core_addon().filter(|addon| !installed.contains_key(*addon)) {
            findings.push(Finding::warn(
                addon,
                format!("{workload} is not an EKS add-on, so this run will not update it"),
                format!("check that it supports {to} and update it yourself, or make it a managed add-on"),
            ));
        }
    }
    Ok(findings)
}
