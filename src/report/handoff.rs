//! The drivers' part of the story: diffs, plans, requests, and what is left to do in the code.

use anstyle::Style;

use super::*;
use crate::machine::{self, HandoffEvent, Run, Stage};
use crate::model::*;
use crate::runner::Status;

/// One event, in the terms of `Narrated`.
pub(super) struct Told {
    pub name: &'static str,
    pub style: Style,
    pub message: String,
    pub lines: Vec<String>,
    pub findings: Vec<Finding>,
    pub blockers: Vec<Blocker>,
}

pub(super) fn tell(event: &HandoffEvent, run: &Run) -> Option<Told> {
    let told = |name, style, message: &str| Told {
        name,
        style,
        message: message.into(),
        lines: Vec::new(),
        findings: Vec::new(),
        blockers: Vec::new(),
    };
    Some(match event {
        HandoffEvent::Requested { change, why, .. } => {
            let why = why.as_ref().map(|why| format!("{why}; ")).unwrap_or_default();
            let message = format!("{why}make this change where it is kept, and the run goes on by itself:");
            Told { blockers: machine::instructions(run, change), ..told("change-requested", WARN, &message) }
        }
        HandoffEvent::EditIntended { change, edits } => {
            let message = format!("planning {} on {} with Terraform", change.subject(), change.goal());
            let lines = edits.iter().flat_map(|edit| edit.diff.lines()).map(String::from).collect();
            Told { lines, ..told("code-edited", PLAIN, &message) }
        }
        HandoffEvent::Planned { summary, findings, .. } => {
            let message = format!("the guard passes the plan, with {}", count(summary.len(), "change"));
            Told {
                lines: summary.clone(),
                findings: findings.clone(),
                ..told("plan-guarded", PLAIN, &message)
            }
        }
        HandoffEvent::ApplyIntended { .. } => told("apply-started", PLAIN, "applying that plan"),
        HandoffEvent::Lingering => told(
            "apply-awaited",
            WARN,
            "the run has stopped; waiting for Terraform, which would lose its state if it were cut short",
        ),
        HandoffEvent::Applied { trouble: None, .. } => told("apply-ended", DIM, "Terraform has finished"),
        HandoffEvent::Applied { trouble: Some(Trouble { kind: TroubleKind::Interrupted, .. }), .. } => {
            told("apply-interrupted", WARN, "nobody saw how Terraform's apply ended; the cluster will show")
        }
        HandoffEvent::Applied { trouble: Some(trouble), .. } => Told {
            blockers: trouble.blockers.clone(),
            ..told("apply-failed", BAD, "Terraform's apply failed")
        },
        HandoffEvent::CatchingUp => told(
            "state-refreshing",
            PLAIN,
            "the cluster has the change; planning again, so that the state has it too",
        ),
        HandoffEvent::Abandoned { why, .. } => {
            told("plan-dropped", WARN, &format!("dropping the plan: {}", why.as_ref()?))
        }
        HandoffEvent::PutBack { left } if left.is_empty() => {
            told("code-restored", PLAIN, "the edit is taken back")
        }
        HandoffEvent::PutBack { left } => Told {
            blockers: left.clone(),
            ..told("code-not-restored", BAD, "the edit could not be taken back")
        },
        HandoffEvent::Ended { made: false } => {
            told("change-differs", WARN, "its owner made another change; looking again")
        }
        HandoffEvent::Ended { made: true } => return None,
        HandoffEvent::Checked { findings, .. } => {
            let findings: Vec<_> = findings.iter().filter(|it| it.status != Verdict::Pass).cloned().collect();
            match findings.iter().any(|it| it.holds_run() || it.status == Verdict::Waived) {
                true => Told { findings, ..told("final-plan", WARN, "Terraform's final plan is not empty") },
                false => Told { findings, ..told("final-plan", PLAIN, "Terraform's final plan is empty") },
            }
        }
    })
}

pub(super) fn saved_plan(page: &mut Page, run: &Run) {
    if let Some((handoff, Stage::Planned(summary))) = run.handoff.as_ref().zip(run.handoff_stage()) {
        if summary.is_empty() {
            page.line(
                PLAIN,
                "The plan changes no resource. Applying it writes what the cluster has into the state.",
            );
        } else {
            page.line(PLAIN, "The saved plan, which is all that will be applied:");
        }
        diff(page, "  ", summary.iter().map(String::as_str));
        if !handoff.catching_up && !handoff.edits.is_empty() {
            page.line(DIM, "If you decline, the edit is taken back.");
        }
    }
    page.end();
}

/// What the operator must do in the code before anyone applies it.
pub fn code_duties(page: &mut Page, status: &Status) {
    if !status.files_to_commit.is_empty() {
        page.line(PLAIN, "Edited to match the cluster. Commit these before anyone else applies:");
        for file in &status.files_to_commit {
            page.line(BOLD, format_args!("  {}", file.display()));
        }
    }
    if !status.values_to_change.is_empty() {
        page.line(
            WARN,
            "Terraform owns this cluster, and its next apply would undo these changes. In the code:",
        );
        for setting in &status.values_to_change {
            page.put(BOLD, format_args!("  {}", setting.object())).line(PLAIN, format_args!(": {setting}"));
        }
    }
}
