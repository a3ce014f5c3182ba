//! The bake: a wait between the add-ons and the nodes, while a rollback is still cheap.

use ekslift_model::ReadResult;
use ekslift_model::upgrade::Phase;
use jiff::Timestamp;

use crate::journal::{Event, LedgerStep};
use crate::ledger::Moves;
use crate::machine::context::{Context, after, first};
use crate::machine::{Decision, Run, Wait, proof};

/// Whether the run is between the add-on updates and Karpenter drift, with a bake to finish.
pub fn is_on(run: &Run) -> bool {
    let is_owed = match run.recorded.bake {
        None => !run.playbook.bake.is_zero(),
        Some(bake) => !bake.is_over,
    };
    is_owed && run.progress.phase().is_none() && run.next_phase() == Some(Phase::KarpenterDrift)
}

/// When the bake ends. That follows the current playbook, so `resume` can lengthen or shorten it.
pub fn end_of_bake(run: &Run) -> Option<Timestamp> {
    let bake = run.recorded.bake?;
    is_on(run).then(|| after(bake.since, run.playbook.bake))
}

pub fn decide(cx: &Context) -> ReadResult<Decision> {
    first!(proof::open(cx, LedgerStep::Bake, &Moves::Nothing)?);
    let Some((bake, end)) = cx.run.recorded.bake.zip(end_of_bake(cx.run)) else {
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
