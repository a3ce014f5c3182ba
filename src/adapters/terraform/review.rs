//! Checks Terraform plans for unexpected changes: before the run, at each step, and after the last step.

use ekslift_model::text::all_of;
use ekslift_model::upgrade::{Finding, ObjectKind, OwnedChange, Places, TerraformError, TerraformErrorKind};
use ekslift_model::{ApiError, ApiErrorKind};
use ekslift_playbook::HopPlaybook;
use ekslift_terraform::{Intent, Plan};

use super::Root;
use super::workdir::shared_plan_dir;

/// With no `change`, the plan may change nothing.
pub fn review(
    plan: &Plan,
    playbook: &HopPlaybook,
    change: Option<&OwnedChange>,
    waive: &dyn Fn(Finding) -> Finding,
) -> Vec<Finding> {
    let intent = match change.cloned() {
        Some(OwnedChange::Eks(change)) => Intent::step(playbook, &[change], &[]),
        Some(OwnedChange::Class { class, to, .. }) => Intent::step(playbook, &[], &[(class, to)]),
        None => Intent::step(playbook, &[], &[]),
    };
    ekslift_terraform::guard(plan, &intent, waive)
}

/// For the `terraform-scope` check. It takes no lock, and leaves nothing behind.
pub async fn scope(roots: &[Root], playbook: &HopPlaybook) -> Result<Vec<Finding>, ApiError> {
    let mut findings = Vec::new();
    for root in roots {
        (root.workdir.announce)(&format!("planning {} as it stands", root.dir.display()));
        match root.plan(shared_plan_dir(), false).await {
            Ok(saved) => {
                findings.extend(ekslift_terraform::scope(&saved.plan, playbook, &places_in(root, playbook)))
            }
            Err(TerraformError { kind: TerraformErrorKind::Credentials, blockers }) => {
                let message = all_of(blockers.iter().map(|blocker| &blocker.message));
                return Err(ApiError::new(ApiErrorKind::Credentials, "terraform plan", message));
            }
            Err(error) => findings.extend(error.findings()),
        }
    }
    Ok(findings)
}

/// The playbook's `terraform.values`, without the cluster's unless this root module is the one that upgrades it.
fn places_in(root: &Root, playbook: &HopPlaybook) -> Places {
    let has_cluster = playbook.driver_of(ObjectKind::Cluster).runs_terraform
        && root.settings.root(ObjectKind::Cluster) == root.dir;
    let places = root.settings.values.clone();
    if has_cluster { places } else { Places { cluster: None, ..places } }
}

pub async fn final_check(roots: Vec<Root>) -> Result<Vec<Plan>, TerraformError> {
    let mut plans = Vec::new();
    for root in roots {
        plans.push(root.plan(root.workdir.new_plan_dir(), true).await?.plan);
    }
    Ok(plans)
}
