//! Will the target's kubelet start on the OS and user data that the nodes boot with?
use std::collections::{BTreeMap, BTreeSet};

use ekslift_model::k8s::{KarpenterNodes, Legacy, Node, UserData};
use ekslift_model::text::{count, some_of};
use ekslift_model::upgrade::{Finding, Verdict};
use ekslift_model::{Minor, ReadResult};
use strum::IntoEnumIterator;

use super::Check;
use crate::target::DesiredState;

pub const NODE_OS: Check = Check::blocking("node-os", node_os)
    .finds(
        "Amazon Linux 2, cgroup v1, containerd 1.x, IPVS and removed kubelet flags, each by the target's version \
         data. It blocks where the new nodes of a class or group are sure to have what the target drops",
    )
    .pass_message("the nodes use nothing that the target drops");

const NEWER_OS: &str = "move to AL2023 or Bottlerocket first";

fn node_os(desired: &DesiredState) -> ReadResult<Vec<Finding>> {
    let mut findings = [of_classes(desired)?, of_groups(desired)?, of_other_nodes(desired)?].concat();
    if let Some(fate) = fate(desired, Legacy::Ipvs)
        && *desired.seen.uses_ipvs()?
    {
        let finding = if is_dropped(desired, Legacy::Ipvs) { Finding::block } else { Finding::warn };
        let fix = "set its `mode` to `nftables` or `iptables`, apart from this upgrade";
        findings.push(finding("kube-proxy", format!("it runs in IPVS mode, which {fate}"), fix));
    }
    Ok(findings)
}

fn is_dropped(desired: &DesiredState, legacy: Legacy) -> bool {
    desired.versions.nodes.dropped.get(&legacy).is_some_and(|minor| *minor <= desired.playbook.to)
}

/// A phrase such as `1.35 deprecates and 1.36 drops`, if the target deprecates or drops the feature.
fn fate(desired: &DesiredState, legacy: Legacy) -> Option<String> {
    let facts = &desired.versions.nodes;
    let dropped = facts.dropped.get(&legacy).map(|minor| format!("{minor} drops"));
    if is_dropped(desired, legacy) {
        return dropped;
    }
    let deprecated = facts.deprecated.get(&legacy).filter(|minor| **minor <= desired.playbook.to)?;
    Some(format!(
        "{deprecated} deprecates{}",
        dropped.map(|dropped| format!(" and {dropped}")).unwrap_or_default()
    ))
}

fn of_classes(desired: &DesiredState) -> ReadResult<Vec<Finding>> {
    let (karpenter_nodes, mut findings) = (KarpenterNodes::without_pods(desired.seen)?, Vec::new());
    for class in desired.seen.classes_in_use()? {
        let of_class =
            karpenter_nodes.members.iter().filter(|karpenter_node| karpenter_node.claim.class == class.name);
        let due: Vec<_> =
            of_class.map(|karpenter_node| karpenter_node.node).filter(|node| desired.is_due(node)).collect();
        let selector = desired.target_selector(class);
        let family =
            selector.alias().map(|alias| alias.family).or(selector.family.as_deref()).unwrap_or_default();
        let mut found = Vec::new();
        // Bottlerocket's user data is settings, with no script or flags, and it allows for cgroup v1 itself.
        if !family.eq_ignore_ascii_case("bottlerocket") {
            found.extend(of_user_data(desired, &class.name, "its userData", &class.user_data));
        }
        if family.eq_ignore_ascii_case("al2") {
            found.extend(on_amazon_linux_2(desired, &class.name, selector.alias().is_some()));
        } else if selector.alias().is_none() {
            found.extend(of_running(desired, &class.name, &due, "make sure that its new images differ"));
        }
        // An EC2NodeClass with no node to replace cannot stall this run, so its findings only warn.
        let ease = |finding: Finding| {
            if due.is_empty() { Finding { status: Verdict::Warn, ..finding } } else { finding }
        };
        findings.extend(found.into_iter().map(ease));
    }
    Ok(findings)
}

fn of_groups(desired: &DesiredState) -> ReadResult<Vec<Finding>> {
    let mut findings = Vec::new();
    for group in desired.seen.node_groups()? {
        if !desired.group_is_behind(group)? {
            continue;
        }
        if group.ami_type.starts_with("AL2_") {
            findings.extend(on_amazon_linux_2(desired, &group.name, true));
        } else if group.is_custom() {
            let nodes = desired.seen.nodes_of(&group.name)?;
            findings.extend(of_running(desired, &group.name, &nodes, "make sure that its new image differs"));
        }
        if !group.ami_type.starts_with("BOTTLEROCKET")
            && let Some(template) = desired.target_template(group)
            && let Some(version) = desired.seen.launch_template(&template)?
        {
            let place = format!("the user data of its launch template's version {}", version.number);
            findings.extend(of_user_data(desired, &group.name, &place, &version.user_data));
        }
    }
    Ok(findings)
}

/// Checks self-managed and hybrid nodes by what they run now. Fargate is left out: AWS manages its cgroup v1.
fn of_other_nodes(desired: &DesiredState) -> ReadResult<Vec<Finding>> {
    let mut by_kind: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for node in
        desired.seen.nodes()?.values().filter(|node| node.kind.owners_task().is_some() && desired.lags(node))
    {
        by_kind.entry(node.kind.into_str()).or_default().push(node);
    }
    let fix = "their owner needs a newer image before they can follow the control plane";
    Ok(by_kind.iter().filter_map(|(kind, nodes)| of_running(desired, kind, nodes, fix)).collect())
}

/// Warns of legacy features on running nodes. It never blocks: old nodes say little about an AMI yet to boot.
fn of_running(desired: &DesiredState, object: &str, nodes: &[&Node], fix: &str) -> Option<Finding> {
    let (mut problems, mut names) = (Vec::new(), BTreeSet::new());
    for legacy in Legacy::iter() {
        let having: Vec<_> = nodes.iter().filter(|node| node.os.has(legacy)).map(|node| &node.name).collect();
        if !having.is_empty()
            && let Some(fate) = fate(desired, legacy)
        {
            problems.push(format!("{}, which {fate}", legacy.name()));
            names.extend(having);
        }
    }
    let message = format!("on {} ({}): {}", count(names.len(), "node"), some_of(&names), problems.join("; "));
    (!problems.is_empty()).then(|| Finding::warn(object, message, fix))
}

/// AWS has stopped building Amazon Linux 2 AMIs. A custom build keeps working until cgroup v1 is dropped too.
fn on_amazon_linux_2(desired: &DesiredState, object: &str, built_by_aws: bool) -> Option<Finding> {
    let fatal = if built_by_aws { Legacy::AmazonLinux2 } else { Legacy::CgroupV1 };
    let mut message = format!("it boots Amazon Linux 2, which {}", fate(desired, Legacy::AmazonLinux2)?);
    if is_dropped(desired, Legacy::CgroupV1) {
        message += &format!("; a {} kubelet does not start on its cgroup v1", desired.playbook.to);
    }
    Some(if is_dropped(desired, fatal) { Finding::block } else { Finding::warn }(object, message, NEWER_OS))
}

fn of_user_data(desired: &DesiredState, object: &str, place: &str, user_data: &UserData) -> Vec<Finding> {
    let to = desired.playbook.to;
    let removed = desired.versions.nodes.removed_kubelet_flags.iter().filter(|(_, minor)| **minor <= to);
    let flag = |(flag, minor): (&String, &Minor)| {
        let message =
            format!("{place} has {flag}, which {minor} removes from kubelet, so new nodes would not join");
        Finding::block(object, message, "remove the flag, and let the nodes be replaced before the upgrade")
    };
    let mut findings: Vec<_> = removed.filter(|(flag, _)| user_data.has_flag(flag)).map(flag).collect();
    if user_data.breaks_on_cgroup_v1 && is_dropped(desired, Legacy::CgroupV1) {
        findings.push(Finding::block(
            object,
            format!("{place} turns on cgroup v1, where a {to} kubelet does not start"),
            "remove `systemd.unified_cgroup_hierarchy`, or set kubelet's `failCgroupV1: false`",
        ));
    }
    findings
}
