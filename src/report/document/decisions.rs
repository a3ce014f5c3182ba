//! Who started, approved, stopped and resumed the run, and when.

use ekslift_core::history::RunHistory;
use ekslift_core::journal::{Event, Outcome, Reason};

use super::{Block, Cell, Table, Tone, stop_in};
use crate::Timeline;

pub fn blocks(run_history: &RunHistory, timeline: &Timeline) -> Vec<Block> {
    let mut rows = Vec::new();
    let mut before: Option<&Event> = None;
    for record in &run_history.records {
        // A rollback records `RunResumed` when it rereads the playbook. That is not a separate decision.
        let is_rereading = matches!(
            (before.replace(&record.event), &record.event),
            (Some(Event::RollbackStarted { .. }), Event::RunResumed { .. })
        );
        if !is_rereading && let Some([verb, what, by]) = decision(&record.event) {
            rows.push([Cell::brief(timeline.clock(record.at)), verb, what, by]);
        }
    }
    vec![Block::Table(Table::new(&["Time", "Decision", "", "By"], rows))]
}

fn decision(event: &Event) -> Option<[Cell; 3]> {
    let (verb, tone, what, by): (_, _, String, &str) = match event {
        Event::RunStarted(opening) => ("started", Tone::Plain, "the run".into(), &opening.by),
        Event::TakenOver(opening) => {
            ("took over", Tone::Warn, "the run, from another state folder".into(), &opening.by)
        }
        Event::RunResumed { clear_halt: true, by, .. } => {
            ("resumed", Tone::Plain, "clearing any halt".into(), by)
        }
        Event::RunResumed { by, .. } => ("resumed", Tone::Plain, "the run".into(), by),
        Event::Approved { approval, by, .. } => ("approved", Tone::Good, approval.to_string(), by),
        Event::DeletionAnswered { consent: true, by } => {
            ("approved", Tone::Good, "deleting unready pods".into(), by)
        }
        Event::DeletionAnswered { by, .. } => ("refused", Tone::Warn, "deleting unready pods".into(), by),
        Event::RollbackStarted { request, by } => {
            let deleting = if request.delete_unready == Some(true) { ", deleting unready pods" } else { "" };
            let by = if request.automatic { "the playbook's on_failure" } else { by };
            ("rolled back", Tone::Warn, format!("as far as the {}{deleting}", request.scope.in_words()), by)
        }
        Event::Closing { outcome: Outcome::Aborted, by } => {
            ("aborted", Tone::Warn, "the run".into(), by.as_deref().unwrap_or_default())
        }
        event => {
            let stop = stop_in(event)?;
            // The message of a requested halt names who asked.
            let by = if stop.reason == Reason::Requested { "request" } else { "ekslift" };
            match stop.reason.is_halt() {
                true => ("halted", Tone::Bad, stop.message.clone(), by),
                false => ("paused", Tone::Warn, stop.message.clone(), by),
            }
        }
    };
    Some([Cell::brief(verb).tone(tone), Cell::text(what), Cell::text(by)])
}
