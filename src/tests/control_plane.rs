//! The bump, with EKS at its most awkward.

use std::time::Duration;

use ekslift_core::journal::{Event, Reason};
use ekslift_model::upgrade::{Cause, Phase, Scope};
use ekslift_playbook::OnFailure;
use ekslift_sim::{AmiFailure, Fault, WatchFailure};

use super::world::{Command, World, simulate};
use super::{NEW, OLD, bump, crash_sweep, minutes, phase, runbook, scenario, wave_soak, with_fault};
use crate::Exit;

fn bumps(world: &World) -> usize {
    world.changes_made().iter().filter(|change| change.starts_with("control plane")).count()
}

#[test]
fn a_409_with_no_update_listed_is_waited_out_and_explained() {
    simulate(with_fault(Fault::ClusterBusy { lasting: minutes(20) }), async |world| {
        world.give(Command::until(Phase::AddonCompat)).await.exits(Exit::Done);
        world.operator.waits.clear();
        world.finish_with(Command::RESUME).await;
        let (status, blocker) = world.first_blocker(Cause::UpdateRunning).unwrap();
        assert!(
            status.phase == Phase::ControlPlane && blocker.message.contains("ResourceInUse"),
            "{blocker:?}"
        );
        let mut tokens: Vec<_> = world
            .calls("UpdateClusterVersion")
            .into_iter()
            .map(|call| call.body.unwrap()["clientRequestToken"].clone())
            .collect();
        assert!(tokens.len() > 10);
        tokens.dedup();
        assert_eq!((tokens.len(), bumps(world)), (1, 1));
    });
}

#[test]
fn a_409_that_never_ends_halts() {
    simulate(with_fault(Fault::ClusterBusy { lasting: minutes(600) }), async |world| {
        world.playbook.timing.update = minutes(15);
        assert_eq!(
            world.give(Command::RUN).await.halts(Reason::Stalled).blockers[0].cause,
            Cause::UpdateRunning
        );
    });
}

#[test]
fn the_phase_ends_only_once_the_version_stops_flapping() {
    simulate(with_fault(Fault::VersionFlaps { lasting: minutes(2) }), async |world| {
        world.finish_with(Command::RUN).await;
        let ended = world
            .records()
            .into_iter()
            .find(|record| matches!(record.event, Event::PhaseCompleted { phase: Phase::ControlPlane, .. }));
        assert!(ended.unwrap().at >= world.sim.eks().upgraded.unwrap() + minutes(2));
        assert_eq!(
            (world.calls("UpdateClusterVersion").len(), world.addon("kube-proxy").as_str()),
            (1, "v1.35.0-eksbuild.2")
        );
    });
}

#[test]
fn a_refusal_that_blames_the_role_names_the_key_too_and_is_not_retried() {
    simulate(with_fault(Fault::KeyDeniesRole), async |world| {
        let stop = world.give(Command::RUN).await.halts(Reason::ControlPlaneFailed);
        let fix = stop.blockers[0].fix.as_deref().unwrap();
        assert!(fix.contains(":role/") && fix.contains("arn:aws:kms"), "{fix}");
        assert_eq!(world.calls("UpdateClusterVersion").len(), 1);
        world.assert_fenced();
        world.give(Command::Abort).await.exits(Exit::Done);
        world.assert_settled_on(OLD);
    });
}

#[test]
fn a_failed_update_touches_no_node_and_keeps_what_support_needs() {
    simulate(scenario("control-plane-fails"), async |world| {
        world.playbook.on_failure = OnFailure::Rollback;
        // Other people's reads, more than any look-up by source would page through.
        world.on(bump, |hands| {
            hands.later(Duration::from_secs(5), |hands| {
                for _ in 0..300 {
                    let request = http::Request::get("/clusters").body(bytes::Bytes::new());
                    hands.sim.aws(request.unwrap()).unwrap();
                }
            })
        });
        let stop = world.give(Command::RUN).await.halts(Reason::ControlPlaneFailed);
        assert!(world.evidence("updates.json").contains(&stop.blockers[0].message));
        assert!(world.evidence("cloudtrail.json").contains("UpdateClusterVersion"));
        assert!(world.evidence("halt/cluster.json").contains("health_issues"));
        world.pass(minutes(60)).await;
        world.assert_fenced();
        assert_eq!(world.disrupted(OLD).len(), 0);
        world.finish_with(Command::RESUME).await;
    });
}

#[test]
fn an_update_that_failed_and_was_applied_all_the_same_is_not_sent_again() {
    simulate(with_fault(Fault::ControlPlaneFails { applied: true }), async |world| {
        world.give(Command::RUN).await.halts(Reason::ControlPlaneFailed);
        world.finish_with(Command::RESUME).await;
        assert_eq!(bumps(world), 1);
    });
}

#[test]
fn a_rollback_that_failed_but_was_applied_is_not_taken_for_an_upgraded_cluster() {
    simulate(crash_sweep::small("runbook"), async |world| {
        world.finish_with(Command::RUN).await;
        world.sim.inject(Fault::ControlPlaneFails { applied: true });
        world.give(Command::rollback(Scope::ControlPlane)).await.halts(Reason::ControlPlaneFailed);
        world.give(Command::RESUME).await.exits(Exit::Done);
        world.finish_with(Command::RUN).await;
    });
}

#[test]
fn a_runner_killed_during_the_update_adopts_it() {
    simulate(runbook(), async |world| {
        world.on(bump, |hands| hands.later(minutes(2), |hands| hands.kill()));
        world.give(Command::RUN).await.was_killed();
        world.finish_with(Command::RESUME).await;
        assert_eq!(world.calls("UpdateClusterVersion").len(), 1);
    });
}

#[test]
fn after_a_lost_reply_the_runner_looks_before_it_sends_again() {
    for call in ["UpdateClusterVersion", "UpdateAddon"] {
        simulate(with_fault(Fault::LoseReply { call: Some(call.into()), skip: 0 }), async |world| {
            world.finish_with(Command::RUN).await;
            assert_eq!((world.calls("UpdateClusterVersion").len(), world.calls("UpdateAddon").len()), (1, 4));
            assert_eq!(world.count(|event| matches!(event, Event::UpdateAccepted { adopted: true, .. })), 1);
        });
    }
}

#[test]
fn someone_elses_control_plane_upgrade_is_adopted_behind_the_fence() {
    simulate(runbook(), async |world| {
        world.on(phase(Phase::ControlPlane), |hands| hands.sim.update_control_plane(NEW));
        world.finish_with(Command::RUN).await;
        assert_eq!(world.calls("UpdateClusterVersion").len(), 0);
    });
}

#[test]
fn a_control_plane_that_someone_takes_back_halts_the_run() {
    simulate(runbook(), async |world| {
        world.give(Command::until(Phase::ControlPlane)).await.exits(Exit::Done);
        world.sim.update_control_plane(OLD);
        world.pass(minutes(10)).await;
        assert_eq!(
            world.give(Command::RESUME).await.halts(Reason::Stalled).blockers[0].cause,
            Cause::ChangedElsewhere
        );
        assert_eq!(world.addon("kube-proxy"), "v1.34.0-eksbuild.2");
    });
}

#[test]
fn a_crash_is_seen_although_the_watches_have_gone_silent() {
    let silence = |at_bump| Fault::Watches { failure: WatchFailure::Silent, at_bump };
    simulate(with_fault(silence(true)), async |world| {
        // So long a poll that only the gate's own fresh read can notice in time.
        (world.playbook.timing.poll, world.playbook.nodes.soak) = (Duration::from_secs(20), minutes(2));
        world.on(wave_soak(), move |hands| {
            hands.later(Duration::from_secs(1), move |hands| {
                hands.sim.inject(silence(false));
                hands.sim.inject(Fault::NewImage { failure: AmiFailure::PodsCrash, after_nodes: 0 });
            })
        });
        world.give(Command::RUN).await.halts(Reason::BadImage);
        assert_eq!(world.nodes_on(OLD), 5);
    });
}
