//! Are kubelets and kube-proxy close enough to the control plane's version, before and after its upgrade?

use ekslift_model::k8s::{NodeKind, WorkloadKind, WorkloadRef};
use ekslift_model::upgrade::{Finding, Fix};
use ekslift_model::{Minor, ObjectRef, ReadResult, Release};
use ekslift_playbook::LEVEL_GROUPS;

use super::Check;
use crate::target::DesiredState;

/// Upstream lets a kubelet or kube-proxy trail the API server by this many minors.
const MOST_BEHIND: u16 = 3;

pub const VERSION_SKEW: Check = Check::blocking("version-skew", version_skew)
    .finds("A kubelet or kube-proxy that is too old, newer than the API server or of no plausible version, or a managed group or Fargate node behind the control plane")
    .pass_message("nodes and kube-proxy are level with the control plane");

fn version_skew(desired: &DesiredState) -> ReadResult<Vec<Finding>> {
    let (running, to) = (desired.seen.cluster()?.version, desired.playbook.to);
    let upgrade_ahead = running < to;
    let mut findings = Vec::new();

    // Upstream's rule would allow a lagging group or Fargate node, but EKS refuses the upgrade.
    for group in desired.seen.node_groups()? {
        if let Some(version) = group.version.filter(|version| upgrade_ahead && *version < running) {
            let message = format!(
                "this managed node group is on {version}, and EKS needs it level with the control plane ({running})"
            );
            findings.push(match desired.level_target(group)? {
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
                    Fix::from("set `nodes.level_groups: true`, or update the group first")
                        .by_setting(LEVEL_GROUPS),
                ),
            });
        }
    }
    for node in desired.seen.nodes()?.values().filter(|node| !node.deleting) {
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
            Some(minor) if upgrade_ahead && minor < running && node.kind == NodeKind::Fargate => Some(block(
                format!("is behind the control plane ({running}), and EKS needs Fargate nodes level with it"),
                "restart the workload of the pod on it",
            )),
            Some(_) => None,
        });
    }
    findings.extend(kube_proxy(desired, running)?);
    Ok(findings)
}

fn kube_proxy(desired: &DesiredState, running: Minor) -> ReadResult<Option<Finding>> {
    const NAME: &str = "kube-proxy";
    let (to, addon) = (desired.playbook.to, desired.seen.addons()?.get(NAME));
    let (version, minor) = match addon {
        Some(addon) => (addon.version.to_string(), Minor::of_release(addon.version.as_str())),
        None => {
            let id =
                WorkloadRef { kind: WorkloadKind::DaemonSet, object: ObjectRef::new("kube-system", NAME) };
            let daemon_set = desired.seen.workloads()?.get(&id);
            let Some(container) = daemon_set.and_then(|it| it.template.containers.first()) else {
                return Ok(None);
            };
            let release = container.release();
            let version = release.map_or_else(|| container.image.clone(), |release| release.to_string());
            (version, release.and_then(Release::kubernetes_minor))
        }
    };
    let fix = format!("install a {running} build of it");
    Ok(match minor {
        None => Some(Finding::warn(NAME, format!("{version} does not say which Kubernetes it is for"), fix)),
        Some(minor) if minor > running => {
            Some(Finding::block(NAME, format!("{version} is newer than the control plane ({running})"), fix))
        }
        // Only a self-managed kube-proxy blocks: the run first updates an add-on to a version that supports
        // both minors.
        Some(minor) if addon.is_none() && minor.number().saturating_add(MOST_BEHIND) < to.number() => Some(
            Finding::block(NAME, format!("{version} is more than {MOST_BEHIND} minors behind {to}"), fix),
        ),
        Some(_) => None,
    })
}
