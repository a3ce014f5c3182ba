//! A drill: injects one fault, lets the run halt, and then rolls it back or resumes it.

use std::time::Duration;

use ekslift_core::journal::{Event, Reason};
use ekslift_core::machine::Run;
use ekslift_core::rehearsal::{Course, Drill, DrillFault, DrillResult, Halt, Rehearsal};
use ekslift_model::upgrade::{Cause, Edit, EksChange, Phase, Scope};
use ekslift_sim::{AmiFailure, Fault};

use super::RehearsalError;
use crate::player::{Command, End, Player};

/// How long it takes a person to notice that the runner has gone.
const UNNOTICED: Duration = Duration::from_mins(5);

/// Plays the run with `fault`, and then recovers from it. `plain` is the rehearsal with no fault.
pub async fn drill(
    mut player: Player<'_>,
    fault: DrillFault,
    plain: &Rehearsal,
) -> Result<Drill, RehearsalError> {
    if fault == DrillFault::Crash {
        player.kill_at = Some(if plain.waves.is_empty() { is_control_plane_upgrade } else { is_first_drain });
    }
    let end = player.play(Command::Run, |run| is_struck(fault, run)).await?;
    let mut drill = Drill {
        fault,
        result: DrillResult::NotStruck,
        halt: None,
        way_back: None,
        time: Duration::ZERO,
        phases: Vec::new(),
        stalls: Vec::new(),
        outages: Vec::new(),
    };
    let stop = match &end {
        End::Killed => None,
        End::Stopped(run) if is_struck(fault, run) => run.stop(),
        End::Stopped(_) | End::Refused | End::Closed => return Ok(drill),
    };
    let Some((point, step_began)) = Course::of(&player.records(), &[]).end() else { return Ok(drill) };
    drill.halt = Some(Halt {
        point,
        reason: stop.map(|stop| stop.reason),
        message: stop.map_or("the runner was killed".into(), |stop| stop.message.clone()),
        blockers: stop.map(|stop| stop.blockers.clone()).unwrap_or_default(),
        time: player.clock.now().duration_since(step_began).unsigned_abs(),
    });

    // Auto Mode's AMIs follow the control plane, so its nodes roll back only if the control plane does.
    let has_moved = matches!(&end, End::Stopped(run) if run.progress.is_done(Phase::ControlPlane));
    let follows = has_moved && player.twin.pools.iter().any(|pool| pool.auto_mode);
    let scope = if follows { Scope::ControlPlane } else { Scope::Addons };
    let (command, success) = match stop {
        Some(_) => (Command::Rollback(scope), DrillResult::RolledBack),
        None => {
            player.kill_at = None;
            player.clock.sleep(UNNOTICED).await;
            (Command::Resume, DrillResult::Resumed)
        }
    };
    let (turned_at, before) = (player.clock.now(), std::mem::take(&mut player.stalls));
    let end = player.play(command, |_| false).await?;
    let course = Course::of(&player.records(), &[before, player.stalls.clone()].concat());
    // After a crash, a stall that the plain rehearsal also met does not count against the resume.
    let is_known = |stall: &_| stop.is_none() && plain.stalls.iter().any(|known| known.is_same_as(stall));
    drill.stalls = player.stalls.iter().filter(|stall| !is_known(*stall)).cloned().collect();
    drill.result = match end {
        _ if !drill.stalls.is_empty() => DrillResult::Stuck,
        End::Stopped(_) if player.stalls.is_empty() => DrillResult::Stuck,
        _ => success,
    };
    let deletes = |event: &Event| matches!(event, Event::EditIntended { edit: Edit::DeletePods(_) });
    let has_deleted = player.records().iter().any(|record| deletes(&record.event));
    let flags = [(follows, " --scope control-plane"), (has_deleted, " --delete-unready-pods")];
    let flags: String = flags.into_iter().filter_map(|(given, flag)| given.then_some(flag)).collect();
    drill.way_back =
        Some(if stop.is_some() { format!("ekslift rollback{flags}") } else { "ekslift resume".into() });
    drill.phases = course.phases(turned_at);
    drill.time = drill.phases.iter().map(|phase| phase.time).sum();
    drill.outages = course.outages(&player.sim.metering().downtimes, step_began, player.clock.now());
    Ok(drill)
}

pub fn faults_of(fault: DrillFault) -> Vec<Fault> {
    use ekslift_sim::Fault::*;
    match fault {
        DrillFault::BadImage => vec![NewImage { failure: AmiFailure::PodsCrash, after_nodes: 0 }],
        DrillFault::AddonFails => vec![AddonFails { addon: None, applied: false }],
        DrillFault::NoCapacity => {
            vec![Stuck { cause: ekslift_sim::Cause::Capacity, after_nodes: 0 }, GroupNodesNeverJoin]
        }
        DrillFault::Crash => Vec::new(),
    }
}

fn is_first_drain(event: &Event) -> bool {
    matches!(event, Event::WaveAdvanced { .. })
}

fn is_control_plane_upgrade(event: &Event) -> bool {
    matches!(event, Event::UpdateAccepted { change: EksChange::ControlPlane { .. }, .. })
}

/// Whether the fault has stopped the run, and not something that the cluster had already.
fn is_struck(fault: DrillFault, run: &Run) -> bool {
    let Some(stop) = run.stop() else { return false };
    let has = |cause| stop.blockers.iter().any(|blocker| blocker.cause == cause);
    let is_in = |phases: [Phase; 2]| run.progress.phase().is_some_and(|phase| phases.contains(&phase));
    let update_failed = stop.reason == Reason::Failed && has(Cause::UpdateFailed);
    let is_at_addons = is_in([Phase::AddonCompat, Phase::AddonUpdate]);
    match fault {
        // No node has the new AMI yet.
        DrillFault::BadImage if is_at_addons => false,
        DrillFault::BadImage => {
            matches!(stop.reason, Reason::BadImage | Reason::Failed) && !has(Cause::Unschedulable)
                || stop.reason == Reason::Stalled
                    && run.progress.phase() == Some(Phase::NodeGroups)
                    && has(Cause::Pdb)
        }
        DrillFault::AddonFails => update_failed && is_at_addons,
        DrillFault::NoCapacity => {
            has(Cause::NoCapacity) || update_failed && is_in([Phase::ControlPlane, Phase::NodeGroups])
        }
        DrillFault::Crash => false,
    }
}
