//! What the checks found, and what was waived.

use std::collections::{BTreeMap, BTreeSet};

use ekslift_core::history::{RunHistory, Waived};
use ekslift_model::text::{count, some_of};
use ekslift_model::upgrade::{Finding, Phase, Verdict};

use super::{Block, Cell, Table, Tone};
use crate::findings::tally;
use crate::{Narrated, Timeline};

/// More findings than this of one kind are summed up in a row.
const MOST_ALIKE: usize = 3;
const COLUMNS: &[&str; 3] = &["", "Check", "Finding"];

/// The last round of checks of each kind in each phase, newest first.
pub fn blocks<'a>(timeline: &'a Timeline) -> Vec<Block> {
    let mut rounds: Vec<&Narrated> = Vec::new();
    for line in timeline.log.iter().rev().filter(|line| !line.findings.is_empty()) {
        let is_wanted = match line.event {
            // Each of Terraform's plans is a change of its own.
            "plan-guarded" => line.findings.iter().any(|finding| finding.status != Verdict::Pass),
            _ => rounds.iter().all(|later| (later.phase, later.event) != (line.phase, line.event)),
        };
        if is_wanted {
            rounds.push(line);
        }
    }
    if rounds.is_empty() {
        return vec![Block::Text("This journal has no round of checks.".into())];
    }
    let (again, rounds): (Vec<_>, Vec<_>) = rounds.into_iter().partition(|line| line.event == "checked");
    let mut blocks: Vec<_> = rounds.iter().flat_map(|line| round(line, timeline)).collect();
    if !again.is_empty() {
        let row = |line: &&Narrated| {
            let phase = line.phase.map(<&str>::from).unwrap_or_default();
            [Cell::brief(timeline.clock(line.time)), Cell::brief(phase), Cell::text(tally(&line.findings))]
        };
        blocks.push(Block::Heading("Checked again".into()));
        blocks.push(Block::Table(Table::new(&["Time", "Before", "Findings"], again.iter().rev().map(row))));
        let key = |finding: &'a Finding| (finding.status, &finding.check, &finding.object);
        let mut known: BTreeSet<_> = rounds.iter().flat_map(|line| &line.findings).map(key).collect();
        let all = again.iter().flat_map(|line| &line.findings);
        let new =
            summary(all.filter(|finding| finding.status != Verdict::Pass && known.insert(key(finding))));
        blocks.extend((!new.rows.is_empty()).then_some(Block::Table(new)));
    }
    blocks
}

pub(super) fn summary<'a>(findings: impl Iterator<Item = &'a Finding>) -> Table {
    let mut alike: BTreeMap<_, Vec<&Finding>> = BTreeMap::new();
    for finding in findings {
        alike.entry((finding.status, &finding.check, &finding.like)).or_default().push(finding);
    }
    Table::new(COLUMNS, alike.values().flat_map(|group| rows(group)))
}

fn round(line: &Narrated, timeline: &Timeline) -> Vec<Block> {
    let name = match (line.event, line.phase) {
        ("verified", Some(Phase::RollbackVerify)) => "Verification of the rollback".into(),
        ("verified", _) => "Verification".into(),
        ("plan-guarded", _) => "Terraform's plan".into(),
        ("final-plan", _) => "Terraform's final plan".into(),
        (_, Some(Phase::Preflight) | None) => "Preflight".into(),
        (_, Some(phase)) => format!("During {phase}"),
    };
    let mut blocks =
        vec![Block::Heading(format!("{name}, {}: {}", timeline.clock(line.time), tally(&line.findings)))];
    // List verification's checks even when they pass: they are the upgrade's success criteria.
    let table =
        summary(line.findings.iter().filter(|it| line.event == "verified" || it.status != Verdict::Pass));
    let is_complete = table.rows.len() == line.findings.len();
    blocks.extend((!table.rows.is_empty()).then_some(Block::Table(table)));
    if !is_complete {
        let title = format!("Every finding ({})", line.findings.len());
        blocks.push(Block::Appendix(title, Table::new(COLUMNS, line.findings.iter().map(row))));
    }
    blocks
}

fn rows(group: &[&Finding]) -> Vec<[Cell; 3]> {
    if group.len() <= MOST_ALIKE {
        return group.iter().map(|finding| row(finding)).collect();
    }
    let first = group[0];
    let same = |field: fn(&Finding) -> Option<&str>| group.iter().all(|other| field(other) == field(first));
    let summary = match &first.like {
        Some(like) => format!("{}: {}", like.label, count(group.len(), &like.noun)),
        None if same(|it| Some(&it.message)) => {
            format!("{}: {}", count(group.len(), "object"), first.message)
        }
        None => format!("{}, such as: {}", count(group.len(), "finding"), first.message),
    };
    let objects = some_of(group.iter().map(|finding| &finding.object));
    let [status, check, _] = row(first);
    let shows_fix = first.status != Verdict::Waived && same(|it| it.fix.as_deref());
    let fix = if shows_fix { first.fix.as_deref() } else { None };
    vec![[status, check, Cell::text(summary).note(Some(objects)).fix(fix)]]
}

fn row(finding: &Finding) -> [Cell; 3] {
    let tone = match finding.status {
        Verdict::Block | Verdict::Unknown => Tone::Bad,
        Verdict::Warn | Verdict::Waived => Tone::Warn,
        Verdict::Pass => Tone::Good,
    };
    let said = match finding.status {
        Verdict::Pass => Cell::text(&finding.message),
        Verdict::Waived => Cell::text(format!("{}: {}", finding.object, finding.message)),
        _ => Cell::text(format!("{}: {}", finding.object, finding.message)).fix(finding.fix.as_deref()),
    };
    [Cell::brief(finding.status).tone(tone), Cell { is_brief: true, ..Cell::code(&finding.check) }, said]
}

pub fn waivers(run_history: &RunHistory) -> Vec<Block> {
    let row = |Waived { waiver, findings }: &Waived| {
        let covered = match findings.len() {
            0 => "matched no finding".into(),
            _ if findings.iter().all(|finding| finding.object == waiver.object) => String::new(),
            found => {
                format!("{}: {}", count(found, "finding"), some_of(findings.iter().map(|it| &it.object)))
            }
        };
        [
            Cell::code(waiver.finding()).note(Some(covered)),
            Cell::text(&waiver.reason),
            waiver.by.as_ref().map_or_else(|| Cell::quiet("not named"), Cell::text),
            waiver.expires.map_or_else(|| Cell::quiet("never"), Cell::brief),
        ]
    };
    vec![match run_history.waivers().as_slice() {
        [] => Block::Text("Nothing was waived.".into()),
        all => Block::Table(Table::new(&["Finding", "Reason", "By", "Expires"], all.iter().map(row))),
    }]
}
