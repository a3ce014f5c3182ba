//! Will the target's kubelet start on what the nodes boot?

use std::collections::{BTreeMap, BTreeSet};

use super::{Check, Subject};
use crate::model::*;

pub const NODE_OS: Check = Check::blocking("node-os", node_os)
    .finds(
        "Amazon Linux 2, cgroup v1, containerd 1.x, IPVS and removed kubelet flags, each by the target's version \
         data. It blocks where the new nodes of a class or group are sure to have what the target drops",
    )
    .all_well("the nodes use nothing that the target drops");

const NEWER_OS: &str = "move to AL2023 or Bottlerocket first";

fn node_os(subject: &Subject) -> Seen<Vec<Finding>> {
    let mut findings = [of_classes(subject)?, of_groups(subject)?, of_other_nodes(subject)?].concat();
    if let Some(fate) = fate(subject, Legacy::Ipvs)
        && *subject.seen.uses_ipvs()?
    {
        let finding = if is_dropped(subject, Legacy::Ipvs) { Finding::block } else { Finding::warn };
        let fix = "set its `mode` to `nftables` or `iptables`, apart from this upgrade";
        findings.push(finding("kube-proxy", format!("it runs in IPVS mode, which {fate}"), fix));
    }
    Ok(findings)
}

fn is_dropped(subject: &Subject, legacy: Legacy) -> bool {
    subject.versions.nodes.dropped.get(&legacy).is_some_and(|minor| *minor <= subject.playbook.to)
}

/// Such as `1.35 deprecates and 1.36 drops`, if the target has anything against it.
fn fate(subject: &Subject, legacy: Legacy) -> Option<String> {
    let facts = &subject.versions.nodes;
    let dropped = facts.dropped.get(&legacy).map(|minor| format!("{minor} drops"));
    if is_dropped(subject, legacy) {
        return dropped;
    }
    let deprecated = facts.deprecated.get(&legacy).filter(|minor| **minor <= subject.playbook.to)?;
    Some(format!(
        "{deprecated} deprecates{}",
        dropped.map(|dropped| format!(" and {dropped}")).unwrap_or_default()
    ))
}

fn of_classes(subject: &Subject) -> Seen<Vec<Finding>> {
    let (fleet, mut findings) = (Fleet::without_pods(subject.seen)?, Vec::new());
    for class in subject.seen.classes_in_use()? {
        let members = fleet.members.iter().filter(|member| member.claim.class == class.name);
        let due: Vec<_> = members.map(|member| member.node).filter(|node| subject.is_due(node)).collect();
        let selector = subject.target_selector(class);
        let family =
            selector.alias().map(|alias| alias.family).or(selector.family.as_deref()).unwrap_or_default();
        let mut found = Vec::new();
        // Bottlerocket's user data is settings, with no script or flags, and it allows for cgroup v1 itself.
        if !family.eq_ignore_ascii_case("bottlerocket") {
            found.extend(of_user_data(subject, &class.name, "its userData", &class.user_data));
        }
        if family.eq_ignore_ascii_case("al2") {
            found.extend(on_amazon_linux_2(subject, &class.name, selector.alias().is_some()));
        } else if selector.alias().is_none() {
            found.extend(of_running(subject, &class.name, &due, "make sure that its new images differ"));
        }
        // With no node to replace, it cannot stall this run.
        let ease = |finding: Finding| {
            if due.is_empty() { Finding { status: Verdict::Warn, ..finding } } else { finding }
        };
        findings.extend(found.into_iter().map(ease));
    }
    Ok(findings)
}

fn of_groups(subject: &Subject) -> Seen<Vec<Finding>> {
    let mut findings = Vec::new();
    for group in subject.seen.node_groups()? {
        if !subject.group_is_behind(group)? {
            continue;
        }
        if group.ami_type.starts_with("AL2_") {
            findings.extend(on_amazon_linux_2(subject, &group.name, true));
        } else if group.is_custom() {
            let nodes = subject.seen.nodes_of(&group.name)?;
            findings.extend(of_running(subject, &group.name, &nodes, "make sure that its new image differs"));
        }
        let template = subject.target_template(group).filter(|_| !group.ami_type.starts_with("BOTTLEROCKET"));
        let Some(template) = template else { continue };
        if let Some(version) = subject.seen.launch_template(&template)? {
            let place = format!("the user data of its launch template's version {}", version.number);
            findings.extend(of_user_data(subject, &group.name, &place, &version.user_data));
        }
    }
    Ok(findings)
}

/// Self-managed and hybrid nodes, by what they run. Fargate stays on cgroup v1, and AWS sees to that.
fn of_other_nodes(subject: &Subject) -> Seen<Vec<Finding>> {
    let mut by_kind: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for node in
        subject.seen.nodes()?.values().filter(|node| node.kind.owners_task().is_some() && subject.lags(node))
    {
        by_kind.entry(node.kind.as_str()).or_default().push(node);
    }
    let fix = "their owner needs a newer image before they can follow the control plane";
    Ok(by_kind.iter().filter_map(|(kind, nodes)| of_running(subject, kind, nodes, fix)).collect())
}

/// Only a warning: what the old nodes run says little about an image that has yet to boot.
fn of_running(subject: &Subject, object: &str, nodes: &[&Node], fix: &str) -> Option<Finding> {
    let (mut faults, mut names) = (Vec::new(), BTreeSet::new());
    for legacy in Legacy::ALL {
        let having: Vec<_> = nodes.iter().filter(|node| node.os.has(legacy)).map(|node| &node.name).collect();
        if let Some(fate) = fate(subject, legacy).filter(|_| !having.is_empty()) {
            faults.push(format!("{}, which {fate}", legacy.name()));
            names.extend(having);
        }
    }
    let message = format!("on {} ({}): {}", count(names.len(), "node"), some_of(&names), faults.join("; "));
    (!faults.is_empty()).then(|| Finding::warn(object, message, fix))
}

/// AWS has stopped building it. Someone's own build can go on until cgroup v1 is dropped too.
fn on_amazon_linux_2(subject: &Subject, object: &str, built_by_aws: bool) -> Option<Finding> {
    let fatal = if built_by_aws { Legacy::AmazonLinux2 } else { Legacy::CgroupV1 };
    let mut message = format!("it boots Amazon Linux 2, which {}", fate(subject, Legacy::AmazonLinux2)?);
    if is_dropped(subject, Legacy::CgroupV1) {
        message += &format!("; a {} kubelet does not start on its cgroup v1", subject.playbook.to);
    }
    Some(if is_dropped(subject, fatal) { Finding::block } else { Finding::warn }(object, message, NEWER_OS))
}

fn of_user_data(subject: &Subject, object: &str, place: &str, user_data: &UserData) -> Vec<Finding> {
    let to = subject.playbook.to;
    let removed = subject.versions.nodes.removed_kubelet_flags.iter().filter(|(_, minor)| **minor <= to);
    let flag = |(flag, minor): (&String, &Minor)| {
        let message =
            format!("{place} has {flag}, which {minor} removes from kubelet, so new nodes would not join");
        Finding::block(object, message, "remove the flag, and let the nodes be replaced before the upgrade")
    };
    let mut findings: Vec<_> = removed.filter(|(flag, _)| user_data.has_flag(flag)).map(flag).collect();
    if user_data.breaks_on_cgroup_v1 && is_dropped(subject, Legacy::CgroupV1) {
        findings.push(Finding::block(
            object,
            format!("{place} turns on cgroup v1, where a {to} kubelet does not start"),
            "remove `systemd.unified_cgroup_hierarchy`, or set kubelet's `failCgroupV1: false`",
        ));
    }
    findings
}
