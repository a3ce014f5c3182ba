//! The bake: a rest between the add-ons and the nodes, while going back is still cheap.

use super::context::{Context, after, first};
use super::*;
use crate::ledger::Moves;

/// Whether the run is between those two phases, with a bake to do.
pub fn is_on(run: &Run) -> bool {
    let is_owed = match run.recorded.bake {
        None => !run.playbook.bake.is_zero(),
        Some(bake) => !bake.is_over,
    };
    is_owed && run.phase.is_none() && run.next_phase() == Some(Phase::KarpenterDrift)
}

/// Its end follows the playbook, so `resume` can lengthen or shorten it.
pub fn end(run: &Run) -> Option<Timestamp> {
    let bake = run.recorded.bake.filter(|_| is_on(run))?;
    Some(after(bake.since, run.playbook.bake))
}

pub fn decide(cx: &Context) -> Seen<Decision> {
    first!(proof::open(cx, LedgerStep::Bake, &Moves::Nothing)?);
    let Some((bake, end)) = cx.run.recorded.bake.zip(end(cx.run)) else {
        return Ok(Event::BakeStarted.into());
    };
    if cx.now >= end {
        return Ok(Event::BakeEnded.into());
    }
    Ok(cx.out_of_time().unwrap_or(Decision::Wait(Wait {
        on: "the bake to end".into(),
        blockers: Vec::new(),
        timer: None,
        since: bake.since,
        until: Some(end),
    })))
}
