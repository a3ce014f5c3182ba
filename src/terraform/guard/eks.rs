//! Whether the plan takes a cluster, an add-on or a node group where it should go, and touches nothing else.

use ekslift_model::{AddonVersion, Minor};

use super::intent::{AddonRule, GroupRule};
use super::resource::TEMPLATE;
use crate::Plan;
use crate::plan::{Action, Difference, Resource};

/// The result of checking a resource's planned value against the intended one. The error says what was expected.
pub type TargetCheck = Result<(), String>;

const TEMPLATE_VERSION: &str = "launch_template[0].version";
/// EKS sets these, so a provider may leave them unknown in any update.
const COMPUTED: &[&str] = &["status", "platform_version", "modified_at", "resources"];

/// The differences, other than to `moved` and to what EKS works out from it.
pub fn extras(resource: &Resource, moved: &[&str]) -> Vec<Difference> {
    let follows = |path: &str| {
        COMPUTED.contains(&path)
            || moved == [TEMPLATE_VERSION] && ["version", "release_version"].contains(&path)
    };
    let is_expected =
        |it: &Difference| moved.contains(&it.path.as_str()) || it.is_unknown && follows(&it.path);
    resource.differences().into_iter().filter(|it| !is_expected(it)).collect()
}

fn planned<'a>(resource: &'a Resource, pointer: &str) -> Result<&'a str, String> {
    resource.after(pointer).ok_or_else(|| "a version that is not known until apply cannot be checked".into())
}

fn require(condition: bool, otherwise: impl FnOnce() -> String) -> TargetCheck {
    if condition { Ok(()) } else { Err(otherwise()) }
}

pub fn control_plane(cluster: &Resource, from: Minor, to: Minor) -> TargetCheck {
    let is_at = |version: Option<&str>, minor: Minor| version == Some(&minor.to_string());
    let before = cluster.before("/version");
    require(
        is_at(Some(planned(cluster, "/version")?), to) && (is_at(before, from) || is_at(before, to)),
        || format!("it should go from {from} to {to}"),
    )
}

pub fn addon(addon: &Resource, name: &str, rule: &AddonRule) -> TargetCheck {
    let after = AddonVersion::new(planned(addon, "/addon_version")?);
    let before = AddonVersion::new(addon.before("/addon_version").unwrap_or_default());
    match rule {
        AddonRule::To { version, .. } => require(after == *version, || format!("it should go to {version}")),
        AddonRule::Fall => require(after <= before, || "in a rollback its version may only fall".into()),
        AddonRule::Rise { ceiling: Some(pin), .. } if after > *pin => {
            Err(format!("it may not pass the playbook's {pin}"))
        }
        AddonRule::Rise { minor, .. }
            if name == "kube-proxy" && Minor::of_release(after.as_str()) > Some(*minor) =>
        {
            Err(format!("it may not be newer than the control plane, {minor}"))
        }
        AddonRule::Rise { .. } => require(after >= before, || "its version may only rise".into()),
    }
}

pub fn has_custom_ami(group: &Resource) -> bool {
    group.before("/ami_type") == Some("CUSTOM")
}

/// Resolves `GroupRule::Any` to the rule that fits the group's AMI type.
fn fitted(group: &Resource, rule: &GroupRule) -> GroupRule {
    match rule {
        GroupRule::Any(_) if has_custom_ami(group) => GroupRule::Template(None),
        GroupRule::Any(minor) => GroupRule::Eks { minor: *minor, release: None },
        rule => rule.clone(),
    }
}

/// The attributes that the rule lets move.
pub fn group_attributes(group: &Resource, rule: &GroupRule) -> &'static [&'static str] {
    match fitted(group, rule) {
        GroupRule::Template(_) => &[TEMPLATE_VERSION],
        _ => &["version", "release_version"],
    }
}

pub fn group(plan: &Plan, group: &Resource, rule: &GroupRule) -> TargetCheck {
    match fitted(group, rule) {
        GroupRule::Eks { minor, release } => {
            require(planned(group, "/version")? == minor.to_string(), || format!("it should go to {minor}"))?;
            let after = group.after("/release_version");
            // A release that the code leaves out stays in the plan as it was, and EKS picks the new one.
            let is_left_out = after == group.before("/release_version")
                && !plan.configuration.is_constant(group, "release_version");
            match release {
                Some(release) => {
                    require(after == Some(&release), || format!("its `release_version` should be {release}"))
                }
                None if is_left_out => Ok(()),
                None => require(after.and_then(release_minor).is_none_or(|it| it == minor), || {
                    format!("its `release_version` is not for {minor}")
                }),
            }
        }
        rule => {
            let pointer = "/launch_template/0/version";
            let made = || plan.of_type(TEMPLATE).find(|it| is_template_of(it, group)).and_then(next_version);
            let after =
                if group.is_unknown(pointer) { made() } else { group.after(pointer).map(String::from) };
            match rule {
                GroupRule::Template(Some(version)) => require(after.as_ref() == Some(&version), || {
                    format!("it should go to version {version} of its launch template")
                }),
                _ => require(after.is_some(), || {
                    "a template that is not known until apply cannot be checked".into()
                }),
            }
        }
    }
}

/// Amazon Linux's `1.35.0-20260114` holds the minor. Bottlerocket's `1.46.0-431fe75a` does not.
fn release_minor(release: &str) -> Option<Minor> {
    let is_date =
        |text: &str| text.len() == 8 && text.starts_with("20") && text.bytes().all(|it| it.is_ascii_digit());
    release.split_once('-').filter(|(_, date)| is_date(date)).and_then(|_| Minor::of_release(release))
}

fn is_template_of(template: &Resource, group: &Resource) -> bool {
    template.before("/id").is_some_and(|id| group.before("/launch_template/0/id") == Some(id))
}

/// The version that updating a launch template would make.
fn next_version(template: &Resource) -> Option<String> {
    if template.action() != Action::Update {
        return None;
    }
    let latest = template.change.before["latest_version"].as_u64()?;
    Some(latest.saturating_add(1).to_string())
}

/// Whether the launch template changes only its AMI, and belongs to a node group that is meant to get a new one.
pub fn is_ami_only_change(template: &Resource, group: &Resource, rule: &GroupRule) -> bool {
    let GroupRule::Template(wanted) = fitted(group, rule) else { return false };
    template.action() == Action::Update
        && is_template_of(template, group)
        && wanted.is_none_or(|wanted| next_version(template) == Some(wanted))
        && template.after("/image_id").is_some()
        && extras(template, &["image_id", "latest_version", "default_version"]).is_empty()
}
