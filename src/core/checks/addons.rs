//! Does every add-on have a path of versions to the target minor?

use std::collections::BTreeSet;

use ekslift_model::aws::Addon;
use ekslift_model::text::{all_of, shell_word};
use ekslift_model::upgrade::{Finding, Fix, Phase};
use ekslift_model::{AddonName, ReadResult};

use super::Check;
use crate::target::DesiredState;

pub fn state(addon: &Addon) -> String {
    format!("its status is {}", all_of([&addon.status].into_iter().chain(&addon.health_issues)))
}

pub fn describe_command(desired: &DesiredState, name: &AddonName) -> Fix {
    let cluster = &desired.playbook.cluster.name;
    Fix::aws(format_args!("eks describe-addon --cluster-name {cluster} --addon-name {}", shell_word(name)))
}

pub const COMPATIBILITY: Check = Check::blocking("addon-compatibility", compatibility)
    .finds("An add-on with no safe path to the target, or a pin that the region lacks. It warns of a core component that is not a managed add-on")
    .pass_message("every add-on has a path to the target")
    .again_before(&[Phase::AddonCompat, Phase::AddonUpdate]);

fn compatibility(desired: &DesiredState) -> ReadResult<Vec<Finding>> {
    let (installed, to) = (desired.seen.addons()?, desired.playbook.to);
    let running = desired.running()?;
    let mut findings = Vec::new();
    for name in installed.keys().chain(desired.playbook.addons.keys()).collect::<BTreeSet<_>>() {
        match desired.addon_plan(name, running)? {
            Err(finding) => findings.push(finding),
            Ok(plan) if plan.lacks_default => findings.push(Finding::warn(
                name,
                format!(
                    "the catalogue marks no default for {to}, so the plan takes the minimal version, {}",
                    plan.target
                ),
                format!(
                    "choose one with `{}`",
                    desired.playbook.key_for_hop(&format!("addons.{name}.version"))
                ),
            )),
            Ok(_) => {}
        }
    }
    for workload in desired.seen.workloads()?.keys() {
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
