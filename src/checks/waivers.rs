//! Waivers against findings: which are accepted, and which waivers do nothing.

use jiff::Timestamp;

use super::check::COULD_NOT_LOOK;
use super::{Check, Subject};
use crate::model::*;

/// Not in the registry, because it judges the other checks' findings and not the cluster.
pub const IDLE_WAIVERS: &str = "waivers";

pub fn waive(mut finding: Finding, waivers: &[Waiver], now: Timestamp) -> Finding {
    let covers = |waiver: &&Waiver| match finding.status {
        Verdict::Block | Verdict::Warn => waiver.covers(&finding.check, &finding.object),
        // Whoever wrote a pattern did not mean "and pass if you cannot look".
        Verdict::Unknown => waiver.check == finding.check && waiver.object == finding.object,
        Verdict::Waived | Verdict::Pass => false,
    };
    let Some(waiver) = waivers.iter().filter(covers).min_by_key(|waiver| waiver.expired(now).is_some())
    else {
        return finding;
    };
    match waiver.expired(now) {
        Some(end) => finding.message += &format!(" (its waiver expired on {end})"),
        None => {
            finding.status = Verdict::Waived;
            finding.message += &format!(" ({})", waiver.record());
            finding.waiver = Some(Box::new(waiver.clone()));
        }
    }
    finding
}

/// A warning for each waiver of these checks that has expired or matches none of their findings.
pub fn idle(checks: &[Check], findings: &[Finding], subject: &Subject) -> Vec<Finding> {
    let ran = |waiver: &&Waiver| checks.iter().any(|check| check.id == waiver.check);
    let warning = |waiver: &Waiver| {
        let mut found = findings.iter().filter(|it| it.check == waiver.check && it.status != Verdict::Pass);
        let (message, fix) = match waiver.expired(subject.now) {
            Some(end) => (format!("this waiver expired on {end}"), "renew it or remove it"),
            None if found
                .any(|it| waiver.covers(&it.check, &it.object) || it.message.starts_with(COULD_NOT_LOOK)) =>
            {
                return None;
            }
            None => ("this waiver matches no finding".into(), "correct its object, or remove it"),
        };
        Some(Finding { check: IDLE_WAIVERS.into(), ..Finding::warn(waiver.finding(), message, fix) })
    };
    subject.playbook.waivers.iter().filter(ran).filter_map(warning).collect()
}
