//! Pure checks: an observation in, findings out. The tables below are the registry.

pub mod access;
mod addon_config;
mod addons;
mod availability;
mod balancers;
mod batches;
mod check;
mod cluster;
mod dns;
mod drains;
mod gates;
mod groups;
mod health;
mod hops;
mod images;
mod insights;
mod karpenter;
#[cfg(test)]
mod manual;
mod node_os;
mod nodes;
mod outcome;
mod owners;
mod pdbs;
mod permissions;
mod pools;
mod protection;
mod quota;
mod required_runs;
mod resources;
mod retired;
mod rollback;
mod saved_plan;
mod saved_targets;
mod selection;
mod serving;
mod skew;
mod storage;
mod subject;
mod subnets;
mod templates;
mod terraform;
mod waivers;
mod webhooks;

pub use addon_config::deployment_of;
pub use addons::COMPATIBILITY as ADDON_COMPATIBILITY;
pub use check::Check;
pub use gates::{GATES, gate_finding, gate_findings};
pub use groups::HEALTH as GROUP_HEALTH;
pub use hops::{each_hop, review};
pub use nodes::EXPIRY as NODE_EXPIRY;
pub use outcome::{CONTROL_PLANE_READY, NODE_VERSIONS, NODES_READY};
pub use pdbs::BLOCKS_EVICTION as PDB_BLOCKS_EVICTION;
pub use permissions::{PERMISSIONS, excuse_reader};
pub use rollback::LEFT_AHEAD;
pub use saved_plan::{AGREEMENT, SAVED_PLAN};
pub use selection::Selection;
pub use serving::{WORKLOADS_READY, waives};
pub use storage::{STORAGE, lost_for_good};
pub use subject::Subject;
pub use terraform::waive_planned;
pub use waivers::waive;

use crate::model::{Finding, Seen, TERRAFORM_CHANGE, TERRAFORM_PLAN, all_seen};

/// Run before anything changes.
pub const PREFLIGHT: &[Check] = &[
    // The cluster.
    cluster::IDENTITY,
    cluster::HEALTH,
    cluster::TARGET_VERSION,
    subnets::CONTROL_PLANE,
    insights::UPGRADE,
    retired::APIS,
    permissions::PERMISSIONS,
    // Add-ons.
    addons::COMPATIBILITY,
    health::ADDONS,
    addon_config::CONFIG,
    // Nodes.
    skew::VERSION_SKEW,
    nodes::HEALTH,
    node_os::NODE_OS,
    nodes::OWNERSHIP,
    groups::HEALTH,
    // Karpenter.
    karpenter::VERSION,
    karpenter::HEALTH,
    images::NODE_IMAGE,
    images::ROLLBACK_IMAGE,
    pools::DRIFT_BUDGET,
    pools::HEADROOM,
    nodes::EXPIRY,
    // Drains and workloads.
    pdbs::BLOCKS_EVICTION,
    pdbs::OVERLAP,
    protection::DO_NOT_DISRUPT,
    availability::REPLICAS,
    availability::PDB,
    availability::SPREAD,
    availability::PROBES,
    storage::STORAGE,
    resources::RESOURCES,
    health::WORKLOADS,
    retired::FEATURES,
    webhooks::ADMISSION,
    retired::CONTROLLERS,
    // What surrounds the cluster.
    terraform::SCOPE,
    gates::GATES,
    quota::QUOTA,
    subnets::CAPACITY,
    owners::MANAGED_ELSEWHERE,
    balancers::LOAD_BALANCERS,
    dns::ALIASES,
    // Change control.
    saved_plan::FIT,
    required_runs::REQUIRED_RUN,
];

/// The criteria for success, after an upgrade or a rollback.
pub const OUTCOME: &[Check] = &[
    outcome::CONTROL_PLANE_READY,
    outcome::NODE_VERSIONS,
    outcome::NODES_READY,
    outcome::ADDONS_READY,
    serving::WORKLOADS_READY,
    serving::PODS_PENDING,
    serving::PODS_RESTARTING,
];

/// Run before a rollback that includes the control plane changes anything.
pub const CONTROL_PLANE_ROLLBACK: &[Check] = &[rollback::ELIGIBILITY, rollback::INSIGHTS];

/// What a waiver may name.
pub fn ids() -> Vec<&'static str> {
    let checks = [PREFLIGHT, OUTCOME, CONTROL_PLANE_ROLLBACK].into_iter().flatten();
    checks.map(|check| check.id).chain([TERRAFORM_CHANGE, TERRAFORM_PLAN]).collect()
}

/// Findings, worst first. A read that failed makes only its own checks `unknown`.
pub fn run(checks: &[Check], subject: &Subject) -> Seen<Vec<Finding>> {
    Ok(judged(look(checks, subject)?, subject))
}

fn look(checks: &[Check], subject: &Subject) -> Seen<Vec<check::Sight>> {
    all_seen(checks.iter().map(|check| check.look(subject)))
}

fn judged(sights: Vec<check::Sight>, subject: &Subject) -> Vec<Finding> {
    let found = sights.into_iter().flat_map(|sight| sight.findings);
    let mut all: Vec<_> =
        found.map(|finding| waive(finding, &subject.playbook.waivers, subject.now)).collect();
    all.sort_by_key(|finding| finding.status);
    all
}
