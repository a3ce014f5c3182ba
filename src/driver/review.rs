//! What the guard makes of a step's plan, of the plan before any step, and of the plan after the last.

use super::Root;
use super::workshop::shared_bench;
use crate::model::*;
use crate::playbook::{DriverKind, Playbook};
use crate::terraform::{self, Intent, Plan};

/// With no `change`, the plan may change nothing.
pub fn review(
    plan: &Plan,
    playbook: &Playbook,
    change: Option<&OwnedChange>,
    waive: &dyn Fn(Finding) -> Finding,
) -> Vec<Finding> {
    let intent = match change.cloned() {
        Some(OwnedChange::Eks(change)) => Intent::step(playbook, &[change], &[]),
        Some(OwnedChange::Class { class, to, .. }) => Intent::step(playbook, &[], &[(class, to)]),
        None => Intent::step(playbook, &[], &[]),
    };
    terraform::guard(plan, &intent, waive)
}

/// For the `terraform-scope` check. It takes no lock, and leaves nothing behind.
pub async fn scope(roots: &[Root], playbook: &Playbook) -> Result<Vec<Finding>, Failure> {
    let mut findings = Vec::new();
    for root in roots {
        (root.workshop.announce)(&format!("planning {} as it stands", root.dir.display()));
        match root.plan(shared_bench(), false).await {
            Ok(saved) => findings.extend(terraform::scope(&saved.plan, playbook, &places_in(root, playbook))),
            Err(Trouble { kind: TroubleKind::Credentials, blockers }) => {
                let message = all_of(blockers.iter().map(|blocker| &blocker.message));
                return Err(Failure::new(FailureKind::Credentials, "terraform plan", message));
            }
            Err(trouble) => findings.extend(trouble.findings()),
        }
    }
    Ok(findings)
}

/// Only the root that is to change the cluster has to hold it.
fn places_in(root: &Root, playbook: &Playbook) -> Places {
    let has_cluster = playbook.driver_of(ObjectKind::Cluster) == DriverKind::Terraform
        && root.settings.root(ObjectKind::Cluster) == root.dir;
    let places = root.settings.values.clone();
    Places { cluster: places.cluster.filter(|_| has_cluster), ..places }
}

pub async fn final_check(roots: Vec<Root>) -> Result<Vec<Plan>, Trouble> {
    let mut plans = Vec::new();
    for root in roots {
        plans.push(root.plan(root.workshop.bench(), true).await?.plan);
    }
    Ok(plans)
}
