//! Findings and blockers, worst first, each with its fix.

use super::*;
use crate::model::*;

/// Past this, a list on a terminal hides more than it shows. JSON has them all.
const MOST_ALIKE: usize = 8;

pub fn findings(page: &mut Page, indent: &str, findings: &[Finding], with_passes: bool) {
    let shown =
        findings.iter().filter(|finding| with_passes || finding.status != Verdict::Pass).collect::<Vec<_>>();
    let width = shown.iter().map(|finding| finding.check.len()).max().unwrap_or(0);
    for alike in shown.chunk_by(|one, other| (one.status, &one.check) == (other.status, &other.check)) {
        for (index, finding) in alike.iter().enumerate().take(MOST_ALIKE) {
            let (style, text) = match finding.status {
                Verdict::Block | Verdict::Unknown => (BAD, PLAIN),
                Verdict::Warn | Verdict::Waived => (WARN, PLAIN),
                Verdict::Pass => (GOOD, DIM),
            };
            page.put(style, format_args!("{indent}{:8}", finding.status))
                .put(text, format_args!("{:width$}  ", finding.check));
            page.line(text, format_args!("{}: {}", finding.object, finding.message));
            let next_has_same_fix =
                index + 1 < MOST_ALIKE && alike.get(index + 1).is_some_and(|next| next.fix == finding.fix);
            if let Some(fix) = finding.fix.as_ref().filter(|_| !next_has_same_fix) {
                page.line(DIM, format_args!("{indent}{:8}{:width$}  fix: {fix}", "", ""));
            }
        }
        more(page, &" ".repeat(indent.len() + width + 10), alike.len());
    }
}

/// `1 block, 2 warn, 7 pass`.
pub fn tally(findings: &[Finding]) -> String {
    let groups = findings.chunk_by(|one, other| one.status == other.status);
    all_of(groups.filter_map(|group| Some(format!("{} {}", group.len(), group.first()?.status))))
}

pub(super) fn blockers(page: &mut Page, indent: &str, blockers: &[Blocker]) {
    for blocker in blockers.iter().take(MOST_ALIKE) {
        page.put(PLAIN, indent).put(BOLD, &blocker.object);
        if let Some(node) = blocker.node.as_ref().filter(|node| ***node != blocker.object) {
            page.put(DIM, format_args!(" on {node}"));
        }
        page.line(PLAIN, format_args!(": {}", blocker.message));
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
