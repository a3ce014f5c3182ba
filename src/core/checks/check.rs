//! One check: its id, what it looks for, and when it runs.

use ekslift_model::upgrade::{Finding, Phase};
use ekslift_model::{ApiErrorKind, ReadError, ReadResult};

use crate::target::DesiredState;

type CheckFn = fn(&DesiredState) -> ReadResult<Vec<Finding>>;

/// A named, read-only test of the cluster that yields findings, such as `pdb-blocks-eviction`.
#[derive(Clone, Copy)]
pub struct Check {
    /// The check's id. It must never change, since waivers and pipelines name it.
    pub id: &'static str,
    look: CheckFn,
    /// Its entry in `docs/checks.md`.
    pub finds: &'static str,
    pass_message: &'static str,
    /// Whether the check is advisory. It then never blocks, so a failed read is only a warning.
    pub is_advisory: bool,
    pub again_before: &'static [Phase],
}

impl Check {
    pub const fn blocking(id: &'static str, look: CheckFn) -> Self {
        Self { id, look, finds: "", pass_message: "", is_advisory: false, again_before: &[] }
    }

    pub const fn advising(id: &'static str, look: CheckFn) -> Self {
        Self { is_advisory: true, ..Self::blocking(id, look) }
    }

    pub const fn finds(self, finds: &'static str) -> Self {
        Self { finds, ..self }
    }

    /// Sets the message of the passing finding that is reported when the check finds nothing.
    pub const fn pass_message(self, pass_message: &'static str) -> Self {
        Self { pass_message, ..self }
    }

    /// Sets the phases before which the check runs again. Every blocking check also runs again before the
    /// control-plane upgrade.
    pub const fn again_before(self, again_before: &'static [Phase]) -> Self {
        Self { again_before, ..self }
    }

    pub(super) fn look(&self, desired: &DesiredState) -> ReadResult<CheckResult> {
        let (mut findings, is_blind) = match (self.look)(desired) {
            Ok(findings) if findings.is_empty() => (vec![self.pass(desired)], false),
            Ok(findings) => (findings, false),
            // No snapshot can answer this call, so blocking on it would make every snapshot look blocked.
            Err(ReadError::Failed(failure)) if failure.kind == ApiErrorKind::Offline => {
                (vec![Finding::warn(&failure.call, "not checked from a snapshot", failure.fix())], true)
            }
            Err(ReadError::Failed(failure)) => {
                let finding = if self.is_advisory { Finding::warn } else { Finding::unknown };
                // The finding's object is the failed call. If it were the cluster, a waiver of this finding
                // would also cover what the check finds once the read works.
                (
                    vec![finding(
                        &failure.call,
                        format!("could not look: {}", failure.message),
                        failure.fix(),
                    )],
                    true,
                )
            }
            Err(unread) => return Err(unread),
        };
        for finding in &mut findings {
            finding.check = self.id.into();
            desired.playbook.cluster.aim(&mut finding.fix);
        }
        Ok(CheckResult { check: self.id, findings, is_blind })
    }

    pub(super) fn pass(&self, desired: &DesiredState) -> Finding {
        Finding::pass(&desired.playbook.cluster.name, self.pass_message).of_check(self.id)
    }
}

/// The findings of one check, before waivers are applied.
#[derive(Clone)]
pub(super) struct CheckResult {
    pub check: &'static str,
    /// At least one, with no waiver applied. A read that failed is a finding too.
    pub findings: Vec<Finding>,
    /// Whether a read failed, so that what the check would have found is unknown.
    pub is_blind: bool,
}
