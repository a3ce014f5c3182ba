//! Allows only what is meant to change, on this cluster, to the planned values.

mod changes;
mod class;
mod companions;
pub(super) mod eks;
pub(super) mod hazards;
mod intent;
pub(super) mod subject;
mod whole;

pub use intent::Intent;

use self::class::Manifest;
use self::eks::Arrival;
use self::subject::Subject;
use super::plan::{Plan, Resource};
use crate::model::{Finding, TERRAFORM_CHANGE as CHANGE, TERRAFORM_PLAN as PLAN};

/// Destroying a cluster, or moving its version unasked. No waiver counts.
const THE_CLUSTER: &str = "terraform-cluster";

/// Findings, worst first. `waive` is given each one that a waiver may accept.
pub fn guard(plan: &Plan, intent: &Intent, waive: &dyn Fn(Finding) -> Finding) -> Vec<Finding> {
    let guard = Guard { plan, intent, subjects: subject::subjects(plan, &intent.cluster) };
    let mut findings = guard.whole_plan(waive);
    for resource in plan.changes() {
        let finding = hazards::explain(plan, resource, guard.judge(resource));
        findings.push(if finding.check == CHANGE { waive(finding) } else { finding });
        findings.extend(guard.overwrites(resource).map(waive));
    }
    for action in &plan.action_invocations {
        findings.push(waive(changes::block(&action.address, "the plan runs this action".into())));
    }
    findings.sort_by_key(|finding| finding.status);
    findings
}

fn under(check: &str, finding: Finding) -> Finding {
    Finding { check: check.into(), ..finding }
}

struct Guard<'a> {
    plan: &'a Plan,
    intent: &'a Intent,
    subjects: Vec<(Subject, &'a Resource)>,
}

/// A resource of the cluster's, against the rule for it.
struct Reading {
    /// Whether the plan changes what the rule is about.
    moves: bool,
    arrival: Arrival,
    extras: Vec<String>,
}

impl Guard<'_> {
    fn resources_of(&self, subject: &Subject) -> Vec<&Resource> {
        self.subjects.iter().filter(|(it, _)| it == subject).map(|(_, resource)| *resource).collect()
    }

    fn subject_of(&self, resource: &Resource) -> Option<&Subject> {
        self.subjects.iter().find(|(_, it)| std::ptr::eq(*it, resource)).map(|(subject, _)| subject)
    }

    /// `None` if it is not meant to change.
    fn read(&self, subject: &Subject, resource: &Resource) -> Option<Reading> {
        let (attributes, arrival): (&[&str], _) = match subject {
            Subject::ControlPlane => {
                let (from, to) = self.intent.control_plane?;
                (&["version"], eks::control_plane(resource, from, to))
            }
            Subject::Addon(name) => {
                (&["addon_version"], eks::addon(resource, name, self.intent.addons.of(name)?))
            }
            Subject::Group(name) => {
                let rule = self.intent.groups.of(name)?;
                (eks::group_attributes(resource, rule), eks::group(self.plan, resource, rule))
            }
            Subject::Class(name) => {
                let (rule, class) = (self.intent.classes.of(name)?, Manifest::of(resource)?);
                return Some(Reading {
                    moves: class.moves(),
                    arrival: class.arrival(rule),
                    extras: class.extras(),
                });
            }
        };
        Some(Reading {
            moves: resource.differences().iter().any(|it| attributes.contains(&it.path.as_str())),
            arrival,
            extras: eks::extras(resource, attributes).iter().map(ToString::to_string).collect(),
        })
    }
}
