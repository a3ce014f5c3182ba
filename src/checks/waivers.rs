//! Waivers against findings: which are accepted, and which waivers do nothing.

use jiff::Timestamp;

use super::check::Sight;
use super::{PREFLIGHT, Subject};
use crate::model::*;

/// Not in the registry, because it judges the other checks' findings and not the cluster.
const IDLE_WAIVERS: &str = "waivers";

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
/// That the waiver of a later check has expired is told at once, while there is time to renew it.
pub(super) fn idle(sights: &[Sight], subject: &Subject) -> Vec<Finding> {
    let warning = |waiver: &Waiver| {
        // One for each hop.
        let own: Vec<_> = sights.iter().filter(|sight| sight.check == waiver.check).collect();
        let is_later = PREFLIGHT.iter().all(|check| check.id != waiver.check);
        let is_covered = |it: &Finding| it.status != Verdict::Pass && waiver.covers(&it.check, &it.object);
        let has_no_use = |sight: &&Sight| !sight.is_blind && !sight.findings.iter().any(is_covered);
        let (message, fix) = match waiver.expired(subject.now) {
            Some(end) if !own.is_empty() || is_later => {
                (format!("this waiver expired on {end}"), "renew it or remove it")
            }
            _ if !own.is_empty() && own.iter().all(has_no_use) => {
                ("this waiver matches no finding".into(), "correct its object, or remove it")
            }
            _ => return None,
        };
        Some(Finding::warn(waiver.finding(), message, fix).of_check(IDLE_WAIVERS))
    };
    subject.playbook.waivers.iter().filter_map(warning).collect()
}
