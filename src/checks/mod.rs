//! Pure checks: an observation in, findings out. The tables below are the registry.

mod addons;
mod cluster;
mod groups;
mod images;
mod karpenter;
mod nodes;
mod outcome;
mod pdbs;
mod rollback;
mod skew;
mod subject;

pub use addons::is_core_workload;
pub use rollback::too_new;
pub use subject::Subject;

use crate::model::{Finding, Gap, Seen, Verdict};

pub struct Check {
    /// Stable: waivers and pipelines name it.
    pub id: &'static str,
    run: fn(&Subject) -> Seen<Vec<Finding>>,
    /// What it says when it finds nothing.
    all_well: &'static str,
    /// It never blocks, so not being able to look is only a warning.
    advises: bool,
}

const fn check(id: &'static str, run: fn(&Subject) -> Seen<Vec<Finding>>, all_well: &'static str) -> Check {
    Check { id, run, all_well, advises: false }
}

const fn advice(id: &'static str, run: fn(&Subject) -> Seen<Vec<Finding>>, all_well: &'static str) -> Check {
    Check { id, run, all_well, advises: true }
}

pub const CONTROL_PLANE_READY: Check = check(
    "control-plane-ready",
    outcome::control_plane,
    "the control plane is ready on the expected version",
);

/// Run before anything changes, and again just before the control plane moves.
pub const PREFLIGHT: &[Check] = &[
    check("cluster-identity", cluster::identity, "it is the playbook's cluster"),
    check("cluster-health", cluster::health, "the control plane is active and ready"),
    check("target-version", cluster::target_version, "the target is offered and is the next minor"),
    check("addon-compatibility", addons::compatibility, "every add-on has a path to the target"),
    check("version-skew", skew::version_skew, "nodes and kube-proxy are level with the control plane"),
    check("karpenter-version", karpenter::version, "no Karpenter is too old for the target"),
    check("node-image", images::node_image, "every node class has an image for the target"),
    advice("rollback-image", images::rollback_image, "every node class can be pinned back"),
    advice("node-ownership", nodes::ownership, "this run can replace every node"),
    check("node-group-health", groups::health, "every managed node group can be rolled"),
    check("node-expiry", nodes::expiry, "no node is about to expire, or stuck deleting"),
    check("pdb-blocks-eviction", pdbs::blocks_eviction, "no PDB would hold a node"),
];

/// The criteria for success, after an upgrade or a rollback.
pub const OUTCOME: &[Check] = &[
    CONTROL_PLANE_READY,
    check("node-versions", outcome::node_versions, "every node is on the expected version"),
    check("nodes-ready", outcome::nodes_ready, "every node is Ready"),
    check("addons-ready", outcome::addons, "every add-on is active and fits the control plane"),
    check("workloads-ready", outcome::workloads, "every workload is as healthy as before"),
    check("pods-pending", outcome::pending_pods, "no more pods are Pending than before"),
    check("pods-restarting", outcome::restarting_pods, "no workload has begun to crash"),
];

/// Run before a rollback that includes the control plane changes anything.
pub const CONTROL_PLANE_ROLLBACK: &[Check] = &[
    check("rollback-eligibility", rollback::eligibility, "EKS's conditions for a rollback are met"),
    advice("rollback-insights", rollback::insights, "EKS's rollback insights pass"),
];

pub fn ids() -> Vec<&'static str> {
    [PREFLIGHT, OUTCOME, CONTROL_PLANE_ROLLBACK].into_iter().flatten().map(|check| check.id).collect()
}

/// Findings, worst first. A read that failed makes only its own checks `unknown`.
pub fn run(checks: &[Check], subject: &Subject) -> Seen<Vec<Finding>> {
    let cluster = &subject.playbook.cluster.name;
    let mut all = Vec::new();
    for check in checks {
        let findings = match (check.run)(subject) {
            Ok(findings) if findings.is_empty() => vec![Finding::pass(cluster, check.all_well)],
            Ok(findings) => findings,
            Err(Gap::Failed(failure)) => {
                let finding = if check.advises { Finding::warn } else { Finding::unknown };
                vec![finding(cluster, format!("could not look: {failure}"), failure.fix())]
            }
            Err(unread) => return Err(unread),
        };
        all.extend(
            findings.into_iter().map(|finding| waive(Finding { check: check.id.into(), ..finding }, subject)),
        );
    }
    all.sort_by_key(|finding| finding.status);
    Ok(all)
}

fn waive(mut finding: Finding, subject: &Subject) -> Finding {
    match subject.waiver(&finding.check, &finding.object).filter(|_| finding.status <= Verdict::Warn) {
        Some(Ok(reason)) => {
            finding.status = Verdict::Waived;
            finding.message += &format!(" (waived: {reason})");
        }
        Some(Err(last_day)) => finding.message += &format!(" (its waiver expired on {last_day})"),
        None => {}
    }
    finding
}
