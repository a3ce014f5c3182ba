//! What went wrong on the way, even if the run got past it: each outage, and each halt with its cause.

use std::collections::BTreeMap;

use ekslift_core::history::RunHistory;
use ekslift_core::journal::{Event, Record};
use ekslift_model::k8s::WorkloadRef;
use jiff::Timestamp;

use super::outcome::blocker_tables;
use super::{Block, Cell, Table, Tone, outcome, stop_in};
use crate::Timeline;
use crate::page::between;

/// A period in which a workload had no Ready pod.
pub struct Outage<'a> {
    workload: &'a WorkloadRef,
    began: Timestamp,
    /// `None` if the workload was still down when the run last saw it.
    ended: Option<Timestamp>,
    during: String,
}

/// Oldest first.
pub fn all_outages(records: &[Record]) -> Vec<Outage<'_>> {
    let (mut outages, mut open, mut during) = (Vec::<Outage>::new(), BTreeMap::new(), String::new());
    for Record { at, event } in records {
        match event {
            Event::PhaseStarted { phase } => during = phase.to_string(),
            Event::LedgerTaken { ledger } | Event::WaveReleased { ledger: Some(ledger), .. } => {
                during = ledger.step.to_string()
            }
            Event::Outages { began, ended } => {
                for (workload, began) in began {
                    open.insert(workload, outages.len());
                    outages.push(Outage {
                        workload,
                        began: *began.min(at),
                        ended: None,
                        during: during.clone(),
                    });
                }
                ended
                    .iter()
                    .filter_map(|workload| open.remove(workload))
                    .for_each(|index| outages[index].ended = Some(*at));
            }
            _ => {}
        }
    }
    outages
}

pub fn outages(run_history: &RunHistory, timeline: &Timeline) -> Vec<Block> {
    let row = |Outage { workload, began, ended, during }: Outage| {
        let lasted = match ended {
            Some(ended) => Cell::brief(format!("at most {}", between(began, ended))),
            None => Cell::brief("still down when last seen").tone(Tone::Bad),
        };
        [
            Cell::brief(timeline.clock(began)),
            Cell::code(&workload.object).note(Some(workload.kind)),
            lasted,
            Cell::text(during),
        ]
    };
    let table = Table::new(
        &["From", "Workload", "No Ready pod for", "During"],
        all_outages(&run_history.records).into_iter().map(row),
    );
    Vec::from_iter((!table.rows.is_empty()).then_some(Block::Table(table)))
}

/// The halts that the "Why it stopped" section does not already show.
pub fn halts(run_history: &RunHistory, timeline: &Timeline) -> Vec<Block> {
    let told = [Some(&run_history.status.blockers), outcome::cause(run_history).map(|stop| &stop.blockers)];
    let mut blocks = Vec::new();
    for Record { at, event } in &run_history.records {
        let Some(stop) = stop_in(event).filter(|stop| stop.reason.is_halt() && !stop.blockers.is_empty())
        else {
            continue;
        };
        if !told.contains(&Some(&stop.blockers)) {
            blocks.push(Block::Heading(format!("{}: {}", timeline.clock(*at), stop.message)));
            blocks.extend(blocker_tables(&stop.blockers, false));
        }
    }
    blocks
}
