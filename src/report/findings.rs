//! Findings and blockers, worst first, each with its fix.

use std::collections::BTreeSet;

use ekslift_model::text::{all_of, count, some_of};
use ekslift_model::upgrade::{Blocker, Finding, Verdict};
use jiff::Timestamp;

use super::{BAD, BOLD, DIM, GOOD, PLAIN, Page, WARN};
use crate::page::between;

/// The most entries of one kind to list. A longer list is hard to read on a terminal.
const MOST_ALIKE: usize = 8;
/// The most passed checks to list. More would push the failures off the screen.
const MOST_PASSES: usize = 12;

/// Similar findings that are shown as one entry.
struct Group<'a> {
    first: &'a Finding,
    all: Vec<&'a Finding>,
}

impl<'a> Group<'a> {
    /// In the order of each group's first finding.
    fn all_of(findings: impl IntoIterator<Item = &'a Finding>) -> Vec<Self> {
        let (mut groups, mut places) = (Vec::<Self>::new(), std::collections::BTreeMap::new());
        for finding in findings {
            // Do not sum up findings that block the run: each must be fixed, so each keeps its own message.
            let like = if finding.blocks_run() { None } else { finding.like.as_ref() };
            let kind = like.map(|like| (&finding.check, like));
            let words = like.is_none().then_some((&finding.message, finding.fix.as_deref()));
            let place = *places.entry((finding.status, kind, words)).or_insert(groups.len());
            match groups.get_mut(place) {
                Some(group) => group.all.push(finding),
                None => groups.push(Self { first: finding, all: vec![finding] }),
            }
        }
        groups
    }

    fn objects(&self) -> BTreeSet<&'a String> {
        self.all.iter().map(|finding| &finding.object).collect()
    }

    /// `no PDB: 212 workloads`, where the findings are alike and there are several.
    fn sum(&self) -> Option<String> {
        if self.first.blocks_run() || self.all.len() <= 1 {
            return None;
        }
        let like = self.first.like.as_ref()?;
        Some(format!("{}: {}", like.label, count(self.objects().len(), &like.noun)))
    }
}

/// Writes the findings, summing up similar ones and cutting long lists.
pub fn findings(page: &mut Page, indent: &str, findings: &[Finding], with_passes: bool) {
    let is_pass = |finding: &&Finding| finding.status == Verdict::Pass;
    let with_passes = with_passes && findings.iter().filter(is_pass).count() <= MOST_PASSES;
    let groups = Group::all_of(findings.iter().filter(|finding| with_passes || !is_pass(finding)));
    let columns = Columns::fit(indent, groups.iter().map(|group| group.first));
    let same_check = |one: &Group, other: &Group| {
        (one.first.status, &one.first.check) == (other.first.status, &other.first.check)
    };
    for of_check in groups.chunk_by(same_check) {
        for group in of_check.iter().take(MOST_ALIKE) {
            let Finding { object, message, .. } = group.first;
            match group.sum() {
                Some(sum) => columns.head(page, group.first, &format!("{sum}, such as {object}: {message}")),
                None => columns.head(page, group.first, &format!("{}: {message}", some_of(group.objects()))),
            }
            let checks: BTreeSet<_> = group.all.iter().map(|finding| &finding.check).collect();
            if checks.len() > 1 {
                columns.aside(page, &format!("and so for {}", count(checks.len() - 1, "more check")));
            }
            columns.fix(page, group.first);
        }
        page.more(&columns.margin(), of_check.len(), MOST_ALIKE);
    }
}

/// Whether [`findings`] shows fewer than there are.
pub fn leaves_some_out(findings: &[Finding]) -> bool {
    findings.len() > MOST_PASSES
}

/// Writes a line for every finding, including passed checks.
pub fn every_finding(page: &mut Page, findings: &[Finding]) {
    let columns = Columns::fit("", findings.iter());
    for (index, finding) in findings.iter().enumerate() {
        columns.head(page, finding, &format!("{}: {}", finding.object, finding.message));
        if findings.get(index + 1).is_none_or(|next| next.fix != finding.fix) {
            columns.fix(page, finding);
        }
    }
}

struct Columns<'a> {
    indent: &'a str,
    check_width: usize,
}

impl<'a> Columns<'a> {
    fn fit<'f>(indent: &'a str, findings: impl Iterator<Item = &'f Finding>) -> Self {
        Self { indent, check_width: findings.map(|finding| finding.check.len()).max().unwrap_or(0) }
    }

    fn margin(&self) -> String {
        " ".repeat(self.indent.len() + self.check_width + 10)
    }

    fn head(&self, page: &mut Page, Finding { status, check, .. }: &Finding, words: &str) {
        let (style, text) = match status {
            Verdict::Block | Verdict::Unknown => (BAD, PLAIN),
            Verdict::Warn | Verdict::Waived => (WARN, PLAIN),
            Verdict::Pass => (GOOD, DIM),
        };
        page.put(style, format_args!("{}{status:8}", self.indent));
        page.line(text, format_args!("{check:width$}  {words}", width = self.check_width));
    }

    fn aside(&self, page: &mut Page, words: &str) {
        page.line(DIM, self.margin() + words);
    }

    fn fix(&self, page: &mut Page, finding: &Finding) {
        if finding.status != Verdict::Waived
            && let Some(fix) = finding.fix.as_deref()
        {
            self.aside(page, &format!("fix: {fix}"));
        }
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
        if let Some(fix) = blocker.fix.as_deref() {
            page.line(DIM, format_args!("{indent}  fix: {fix}"));
        }
    }
    page.more(indent, blockers.len(), MOST_ALIKE);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn alike(make: fn(String, String, String) -> Finding, number: usize) -> Vec<Finding> {
        let finding = |n| make(format!("shop/web-{n}"), format!("{n} replicas"), format!("cover web-{n}"));
        (0..number)
            .map(|n| Finding { check: "workload-pdb".into(), ..finding(n).like("no PDB", "workload") })
            .collect()
    }

    #[test]
    fn like_warnings_are_one_line_until_every_finding_is_asked_for() {
        let warnings = alike(Finding::warn, 212);
        assert_eq!(
            Page::text_of(|page| findings(page, "", &warnings, true)),
            "warn    workload-pdb  no PDB: 212 workloads, such as shop/web-0: 0 replicas\n\
             \x20                     fix: cover web-0\n"
        );
        assert_eq!(Page::text_of(|page| every_finding(page, &warnings)).matches("shop/web-").count(), 212);
    }

    #[test]
    fn each_block_keeps_its_own_figures_and_fix() {
        let shown = Page::text_of(|page| findings(page, "", &alike(Finding::block, 10), true));
        assert!(shown.contains("shop/web-7: 7 replicas") && shown.contains("fix: cover web-7"), "{shown}");
        assert!(shown.contains("and 2 more"), "{shown}");
    }
}
