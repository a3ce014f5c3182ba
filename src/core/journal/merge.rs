//! Makes one journal of those that several state directories hold of a run.

use std::collections::BTreeMap;

use super::{Event, Record};

/// Joins the holders' terms in order. Each term opens with all that the run was, so they replay as one journal even
/// if one of them is cut short or missing.
pub fn merge(journals: &[Vec<Record>]) -> Vec<Record> {
    let mut terms = BTreeMap::<_, &[Record]>::new();
    for term in journals.iter().flat_map(|it| it.chunk_by(|_, next| next.event.opening().is_none())) {
        let Some((at, opening)) = term.first().and_then(|it| Some((it.at, it.event.opening()?))) else {
            continue;
        };
        let known = terms.entry((opening.summary.term, at, &opening.holder)).or_default();
        if term.len() > known.len() {
            *known = term;
        }
    }
    // A directory that only caught up with a finished run, or failed to get the Lease, never held the run.
    let is_passive = |record: &Record| {
        matches!(record.event, Event::TakenOver(_) | Event::Closed { .. } | Event::Verified { .. })
    };
    let (passive, held): (Vec<&[Record]>, _) = terms.values().partition(|term| term.iter().all(is_passive));
    let mut records = if held.is_empty() { passive } else { held }.concat();
    renumber_evidence(&mut records);
    records
}

/// Each holder numbers its evidence directories from 1.
fn renumber_evidence(records: &mut [Record]) {
    let batches = records.iter_mut().map(|record| record.event.evidence_mut()).filter(|it| !it.is_empty());
    for (number, batch) in (1..).zip(batches) {
        for item in batch {
            let label = item.name.trim_start_matches(|it: char| it.is_ascii_digit());
            item.name = format!("{number:02}{label}");
        }
    }
}
