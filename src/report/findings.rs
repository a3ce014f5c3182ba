//! Findings and blockers, worst first, each with its fix.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::page::between;
use super::*;
use crate::model::*;

/// Past this, a list on a terminal hides more than it shows. JSON has them all.
const MOST_ALIKE: usize = 8;

pub fn findings(page: &mut Page, indent: &str, findings: &[Finding], with_passes: bool) {
    let shown: Vec<_> =
        findings.iter().filter(|finding| with_passes || finding.status != Verdict::Pass).collect();
    let width = shown.iter().map(|finding| finding.check.len()).max().unwrap_or(0);
    let margin = " ".repeat(indent.len() + width + 10);
    // The same words about many objects, or from many checks that met the same failure, are said once.
    let same = |one: &&Finding, other: &&Finding| {
        (one.status, &one.message, &one.fix) == (other.status, &other.message, &other.fix)
    };
    let groups: Vec<_> = shown.chunk_by(same).filter_map(|group| Some((*group.first()?, group))).collect();
    for of_check in
        groups.chunk_by(|one, other| (one.0.status, &one.0.check) == (other.0.status, &other.0.check))
    {
        for (first, group) in of_check.iter().take(MOST_ALIKE) {
            let (style, text) = match first.status {
                Verdict::Block | Verdict::Unknown => (BAD, PLAIN),
                Verdict::Warn | Verdict::Waived => (WARN, PLAIN),
                Verdict::Pass => (GOOD, DIM),
            };
            let (objects, checks): (BTreeSet<_>, BTreeSet<_>) =
                group.iter().map(|it| (&it.object, &it.check)).unzip();
            page.put(style, format_args!("{indent}{:8}", first.status))
                .put(text, format_args!("{:width$}  ", first.check));
            page.line(text, format_args!("{}: {}", some_of(objects), first.message));
            if checks.len() > 1 {
                page.line(DIM, format_args!("{margin}and so for {}", count(checks.len() - 1, "more check")));
            }
            if let Some(fix) = &first.fix {
                page.line(DIM, format_args!("{margin}fix: {fix}"));
            }
        }
        more(page, &margin, of_check.len());
    }
}

/// `1 block, 2 warn, 7 pass`.
pub fn tally(findings: &[Finding]) -> String {
    let groups = findings.chunk_by(|one, other| one.status == other.status);
    all_of(groups.filter_map(|group| Some(format!("{} {}", group.len(), group.first()?.status))))
}

pub(super) fn blockers(page: &mut Page, indent: &str, blockers: &[Blocker], now: Timestamp) {
    for blocker in blockers.iter().take(MOST_ALIKE) {
        page.put(PLAIN, indent).put(BOLD, &blocker.object);
        if let Some(node) = blocker.node.as_ref().filter(|node| ***node != blocker.object) {
            page.put(DIM, format_args!(" on {node}"));
        }
        let lasted = blocker.since.filter(|since| now.duration_since(*since).as_secs() > 0);
        page.put(PLAIN, format_args!(": {}", blocker.message));
        page.line(DIM, lasted.map(|since| format!(" (for {})", between(since, now))).unwrap_or_default());
        if let Some(fix) = &blocker.fix {
            page.line(DIM, format_args!("{indent}  fix: {fix}"));
        }
    }
    more(page, indent, blockers.len());
}

fn more(page: &mut Page, indent: &str, total: usize) {
    if total > MOST_ALIKE {
        page.line(DIM, format_args!("{indent}and {} more, which `--output json` lists", total - MOST_ALIKE));
    }
}
