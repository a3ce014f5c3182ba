//! Text about an upgrade across several minors, shared by plans, prompts, the event log and reports.

use ekslift_core::machine::Run;
use ekslift_core::plan::Plan;
use ekslift_model::Minor;
use ekslift_model::upgrade::Journey;
use ekslift_playbook::HopPlaybook;

use super::{BOLD, DIM, PLAIN, Page, WARN};
use crate::plan;
use crate::plan::plan;

/// `, hop 1 of 2`, or nothing.
pub(super) fn place(playbook: &HopPlaybook) -> String {
    playbook.journey.map(|journey| format!(", {}", journey.place_of(playbook.to))).unwrap_or_default()
}

/// The warning that this hop rules out a rollback to `minor`, the version that the previous hop started from.
pub(super) fn end_of_way_back(minor: Minor) -> String {
    format!(
        "this hop's first change ends the way back to {minor}: from then on, `ekslift rollback` undoes this hop alone"
    )
}

/// Writes an upgrade's plan, hop by hop if it has several. `playbook` is narrowed to the first hop.
pub fn upgrade_plan(page: &mut Page, whole: &Plan, playbook: &HopPlaybook) {
    let journey = match playbook.journey {
        Some(journey) if !whole.steps.is_empty() => journey,
        _ => return plan(page, whole),
    };
    plan::checks(page, whole);
    for to in journey.targets().filter(|to| *to >= playbook.to) {
        let (hop, from) = (whole.of_hop(to), to.previous());
        page.put(BOLD, format_args!("Hop {} of {}: {from} to {to}", journey.number_of(to), journey.hops()));
        page.line(
            DIM,
            if hop.seconds() > 0 { format!("  {}", plan::roughly(hop.seconds())) } else { String::new() },
        );
        if journey.from < from {
            page.line(WARN, format_args!("  {}", end_of_way_back(from.previous())));
        }
        if to > playbook.to {
            let later = "planned from what the hop before will leave; it is checked and planned again when its turn comes";
            page.line(DIM, format_args!("  {later}"));
        }
        match hop.steps.as_slice() {
            [] => _ = page.line(PLAIN, "  nothing to change"),
            steps => plan::steps(page, steps, &hop.estimates),
        }
        page.end();
    }
    page.line(PLAIN, format_args!("In all, {}.", plan::roughly(whole.seconds())));
}

/// The note that says which hop a report covers, since each hop has its own report.
pub(super) fn note(run: &Run) -> Option<String> {
    let journey = run.playbook.journey?;
    let before = run.follows.as_ref().map(|id| format!(" It follows run {id}.")).unwrap_or_default();
    let Journey { from, to } = journey;
    Some(format!(
        "This run is {} from {from} to {to}, and each has its own report.{before}",
        journey.place_of(run.playbook.to)
    ))
}
