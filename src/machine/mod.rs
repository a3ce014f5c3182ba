//! The pure core: events, the run as a fold over them, and `decide`.

mod abort;
mod addons;
mod bake;
mod context;
mod control_plane;
mod decision;
mod drift;
mod event;
mod explain;
mod fargate;
mod fold;
mod forecast;
mod gates;
mod groups;
mod handoff;
mod handoff_state;

mod hops;
mod marks;
mod preflight;
mod proof;
mod recheck;
mod rollback;
mod rollback_nodes;
mod run;
mod saved;
mod schedule;
mod stop;
mod stopwatch;
mod surge;

mod update;
mod verify;
mod wave;

pub use abort::after_abort;
pub use bake::end as end_of_bake;
pub use decision::*;
pub use event::*;
pub use fold::IllegalEvent;
pub use forecast::time_left;
pub use gates::{Symptoms, Tally};
pub use handoff::{Task, cannot_edit, instructions};
pub use handoff_state::*;
pub use hops::hop_to_take;
pub use run::*;
pub use stop::*;
pub use update::not_accepted;

use jiff::Timestamp;

use self::context::Context;
use crate::model::*;
use crate::playbook::VersionData;

/// The next thing to do. The only error is a part of the cluster that has to be read first.
pub fn decide(
    run: &Run,
    versions: &VersionData,
    seen: &Observation,
    now: Timestamp,
) -> Result<Decision, Part> {
    let cx = Context { run, versions, seen, now };
    let decision = match next(&cx).and_then(|decision| handoff::before_checkpoint(&cx, decision)) {
        Ok(decision) => decision.aimed_at(&run.playbook.cluster),
        Err(Gap::Unread(part)) => return Err(part),
        Err(Gap::Failed(failure)) => return Ok(stop::unreadable(&cx, &failure)),
    };
    Ok(match decision {
        _ if run.timers.contains_key(&Timer::Read) => Event::TimerStopped { timer: Timer::Read }.into(),
        Decision::Edit(_) | Decision::Exit => decision,
        // So that the next blip gets its own time.
        _ if decision.ends_a_stall() && run.timers.contains_key(&Timer::Stall) => {
            Event::TimerStopped { timer: Timer::Stall }.into()
        }
        // Its reply was lost, or someone else got there first: the cluster no longer needs it.
        Decision::Wait(_) if run.edit.is_some() => Event::EditEnded { made: false }.into(),
        _ => decision,
    })
}

fn next(cx: &Context) -> Seen<Decision> {
    let run = cx.run;
    if let Some(decision) = handoff::tidy(cx)? {
        return Ok(decision);
    }
    match &run.course {
        Course::Stopped(_) if run.owes_rollback() => {
            return Ok(Event::RollbackStarted {
                request: RollbackRequest::automatic(),
                by: "on_failure".into(),
            }
            .into());
        }
        Course::Stopped(_) | Course::Closed => return Ok(Decision::Exit),
        Course::Going | Course::Stopping(_) => {}
    }
    // Marks come before everything else, so that no gate or wait holds up the fence.
    if let Some(decision) = marks::mend(cx)? {
        return Ok(decision);
    }
    if let Course::Stopping(_) = run.course {
        return stop::finish(cx);
    }
    if let Some(decision) = handoff::follow(cx)? {
        return gates::interrupt(cx, decision);
    }
    if run.outcome.is_some() {
        if let Some(decision) = abort::release_held_images(cx)? {
            return Ok(decision);
        }
        return cx.seen.confirm().map(|()| Decision::Close);
    }
    if let Some(until) =
        run.limits.until.filter(|until| run.done.contains(until) && run.next_phase().is_some())
    {
        return Ok(Stop::new(Reason::Until, format!("{until} is done, as `--until` asked")).into());
    }
    gates::guard(cx, || next_in_phase(cx))
}

fn next_in_phase(cx: &Context) -> Seen<Decision> {
    let run = cx.run;
    if let Some(decision) = saved::disagreement(cx)? {
        return Ok(decision);
    }
    if let Some(decision) = recheck::before_phase(cx)? {
        return Ok(decision);
    }
    match run.phase {
        Some(Phase::Preflight) => preflight::decide(cx),
        Some(Phase::AddonCompat) => addons::before_bump(cx),
        Some(Phase::ControlPlane) => control_plane::decide(cx),
        Some(Phase::AddonUpdate) => addons::after_bump(cx),
        Some(Phase::KarpenterDrift) => drift::decide(cx),
        Some(Phase::NodeGroups) => groups::decide(cx),
        Some(Phase::Verify | Phase::RollbackVerify) => verify::decide(cx),
        Some(Phase::RollbackImages) => rollback::images(cx),
        Some(Phase::RollbackNodes) => rollback_nodes::decide(cx),
        Some(Phase::RollbackAddons) => rollback::addons(cx),
        Some(Phase::RollbackControlPlane) => rollback::control_plane(cx),
        None if bake::is_on(run) => bake::decide(cx),
        None => Ok(between_phases(run)),
    }
}

fn between_phases(run: &Run) -> Decision {
    match (run.next_phase(), run.rollback_scope()) {
        (Some(phase), _) => Event::PhaseStarted { phase }.into(),
        (None, None) => Event::Closing { outcome: Outcome::Done, by: None }.into(),
        (None, Some(Scope::Images)) => {
            Stop::new(Reason::ImagesPinned, "every class launches its old images again; no node was touched")
                .into()
        }
        (None, Some(_)) => Event::Closing { outcome: Outcome::RolledBack, by: None }.into(),
    }
}
