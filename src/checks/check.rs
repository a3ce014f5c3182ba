//! One check: its id, what it looks for, and when it runs.

use super::Subject;
use crate::model::{FailureKind, Finding, Gap, Phase, Seen};

type Look = fn(&Subject) -> Seen<Vec<Finding>>;

#[derive(Clone, Copy)]
pub struct Check {
    /// Stable: waivers and pipelines name it.
    pub id: &'static str,
    look: Look,
    /// Its entry in `docs/checks.md`.
    pub finds: &'static str,
    all_well: &'static str,
    /// It never blocks, so not being able to look is only a warning.
    pub advises: bool,
    pub again_before: &'static [Phase],
}

impl Check {
    pub const fn blocking(id: &'static str, look: Look) -> Self {
        Self { id, look, finds: "", all_well: "", advises: false, again_before: &[] }
    }

    pub const fn advising(id: &'static str, look: Look) -> Self {
        Self { advises: true, ..Self::blocking(id, look) }
    }

    pub const fn finds(self, finds: &'static str) -> Self {
        Self { finds, ..self }
    }

    /// What it says when it finds nothing.
    pub const fn all_well(self, all_well: &'static str) -> Self {
        Self { all_well, ..self }
    }

    /// The phases that it guards. Every blocking check also runs again before the control plane.
    pub const fn again_before(self, again_before: &'static [Phase]) -> Self {
        Self { again_before, ..self }
    }

    pub(super) fn look(&self, subject: &Subject) -> Seen<Sight> {
        let (mut findings, is_blind) = match (self.look)(subject) {
            Ok(findings) if findings.is_empty() => (vec![self.pass(subject)], false),
            Ok(findings) => (findings, false),
            // No snapshot could say, so holding the run for it would make every one look blocked.
            Err(Gap::Failed(failure)) if failure.kind == FailureKind::Offline => {
                (vec![Finding::warn(&failure.call, "not checked from a snapshot", failure.fix())], true)
            }
            Err(Gap::Failed(failure)) => {
                let finding = if self.advises { Finding::warn } else { Finding::unknown };
                // Under the cluster's name, a waiver of this would also cover what the check finds when it can look.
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
            subject.playbook.cluster.aim(&mut finding.fix);
        }
        Ok(Sight { check: self.id, findings, is_blind })
    }

    pub(super) fn pass(&self, subject: &Subject) -> Finding {
        Finding::pass(&subject.playbook.cluster.name, self.all_well).of_check(self.id)
    }
}

/// What came of one check.
#[derive(Clone)]
pub(super) struct Sight {
    pub check: &'static str,
    /// At least one, with no waiver applied. A read that failed is a finding too.
    pub findings: Vec<Finding>,
    /// A read failed, so there is no telling what it would have found.
    pub is_blind: bool,
}
