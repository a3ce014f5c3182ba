//! Are kubelets and kube-proxy close enough to the control plane, now and after the bump?

use super::{Check, Subject};
use crate::model::*;

/// Upstream lets a kubelet or kube-proxy trail the API server by this many minors.
const MOST_BEHIND: u16 = 3;

pub const VERSION_SKEW: Check = Check::blocking("version-skew", version_skew)
    .finds("A kubelet or kube-proxy that is too old or too new, or a managed group or Fargate node behind the control plane")
    .all_well("nodes and kube-proxy are level with the control plane");

fn version_skew(subject: &Subject) -> Seen<Vec<Finding>> {
    let (running, to) = (subject.seen.cluster()?.version, subject.playbook.to);
    let bump_ahead = running < to;
    let mut findings = Vec::new();

    // Upstream's rule would allow a lagging group or Fargate node, but EKS refuses the upgrade.
    for group in subject.seen.node_groups()? {
        if let Some(version) = group.version.filter(|version| bump_ahead && *version < running) {
            let message = format!(
                "this managed node group is on {version}, and EKS needs it level with the control plane ({running})"
            );
            findings.push(match subject.level_target(group)? {
                Some(_) => {
                    Finding::warn(&group.name, message, "none needed: `nodes.level_groups` rolls it first")
                }
                None if group.is_custom() => Finding::block(
                    &group.name,
                    message,
                    format!("roll it to a launch template for {running} first"),
                ),
                None => Finding::block(
                    &group.name,
                    message,
                    "set `nodes.level_groups: true`, or update the group first",
                ),
            });
        }
    }
    for node in subject.seen.nodes()?.values().filter(|node| !node.deleting) {
        let block = |why: String, fix: &str| {
            Finding::block(&node.name, format!("its kubelet, {}, {why}", node.kubelet), fix)
        };
        findings.extend(match node.minor {
            None => Some(block(
                "is not a plausible version".into(),
                "replace the node, or waive this if it is virtual",
            )),
            Some(minor) if minor > running => Some(block(
                format!("is newer than the control plane ({running})"),
                "replace the node with one from an older image",
            )),
            Some(minor) if minor.number().saturating_add(MOST_BEHIND) < to.number() => Some(block(
                format!("is more than {MOST_BEHIND} minors behind {to}"),
                "upgrade the node first",
            )),
            Some(minor) if bump_ahead && minor < running && node.kind == NodeKind::Fargate => Some(block(
                format!("is behind the control plane ({running}), and EKS needs Fargate nodes level with it"),
                "restart the workload of the pod on it",
            )),
            Some(_) => None,
        });
    }
    // One that is too old needs no finding: its route brings it to a version for both minors first.
    let kube_proxy = subject.seen.addons()?.get("kube-proxy").map(|addon| &addon.version);
    if let Some(version) = kube_proxy.filter(|version| Minor::of_release(version.as_str()) > Some(running)) {
        let message = format!("{version} is newer than the control plane ({running})");
        findings.push(Finding::block("kube-proxy", message, format!("install a {running} build of it")));
    }
    Ok(findings)
}
