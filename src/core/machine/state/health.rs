//! What a run has learnt about the cluster's health.

use std::collections::BTreeSet;

use ekslift_model::GateName;
use ekslift_model::k8s::WorkloadRef;
use ekslift_model::upgrade::{Blocker, Finding, GateVerdict, PLAN_GUARD_CHECKS, Series, Trend};
use ekslift_playbook::Gates;

/// The gates' trends, the workloads that are known to be unwell, and the last verification.
#[derive(Clone, Debug, Default)]
pub struct Health {
    gates: Vec<Trend>,
    failed_during_control_plane: BTreeSet<GateName>,
    excused: BTreeSet<String>,
    down: BTreeSet<WorkloadRef>,
    verification: Option<Vec<Finding>>,
}

impl Health {
    pub fn gates(&self) -> &[Trend] {
        &self.gates
    }

    /// The gates that failed during the control-plane upgrade. The run halts for them once that ends.
    pub fn failed_during_control_plane(&self) -> &BTreeSet<GateName> {
        &self.failed_during_control_plane
    }

    /// Whether the object has already been reported as unhealthy for a reason other than the upgrade.
    pub fn is_excused(&self, object: &str) -> bool {
        self.excused.contains(object)
    }

    /// The workloads that had no Ready pod at the last look.
    pub fn down(&self) -> &BTreeSet<WorkloadRef> {
        &self.down
    }

    pub fn verification(&self) -> Option<&[Finding]> {
        self.verification.as_deref()
    }

    pub(super) fn take_samples(&mut self, series: &[Series], is_upgrading_control_plane: bool) {
        Trend::follow(&mut self.gates, series);
        if is_upgrading_control_plane {
            let has_failed =
                |it: &&Series| it.samples.iter().any(|sample| sample.verdict == GateVerdict::Fail);
            let failed = series.iter().filter(has_failed).filter(|it| !it.gate.observe_only);
            self.failed_during_control_plane.extend(failed.map(|it| it.gate.name.clone()));
        }
    }

    pub(super) fn halt_for_gates(&mut self) {
        self.failed_during_control_plane.clear();
    }

    /// Forgets the trends of the gates that the playbook no longer has.
    pub(super) fn keep_gates(&mut self, gates: &Gates) {
        self.gates.retain(|trend| gates.0.iter().any(|gate| gate.name == trend.gate.name));
    }

    pub(super) fn excuse(&mut self, blockers: &[Blocker]) {
        self.excused.extend(blockers.iter().map(|it| it.object.clone()));
    }

    pub(super) fn note_outages<'a>(
        &mut self,
        began: impl Iterator<Item = &'a WorkloadRef>,
        ended: &[WorkloadRef],
    ) {
        self.down.extend(began.cloned());
        self.down.retain(|workload| !ended.contains(workload));
    }

    pub(super) fn verify(&mut self, findings: &[Finding]) {
        self.verification = Some(findings.into());
    }

    pub(super) fn forget_verification(&mut self) {
        self.verification = None;
    }

    /// Puts the findings of Terraform's final plan in the verification, in place of those of an earlier plan.
    pub(super) fn add_final_plan(&mut self, findings: &[Finding]) {
        if let Some(verified) = &mut self.verification {
            verified.retain(|finding| !PLAN_GUARD_CHECKS.contains(&finding.check.as_str()));
            verified.extend_from_slice(findings);
            verified.sort_by_key(|finding| finding.status);
        }
    }
}
