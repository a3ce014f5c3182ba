//! What looks like harm for a while, or is somebody else's, and must halt nothing.

use std::time::Duration;

use ekslift_core::journal::Event;
use ekslift_model::upgrade::{Cause, Phase};
use ekslift_sim::scenario::{PdbSpec, WorkloadKind, WorkloadSpec};
use ekslift_sim::{Fault, Kind, UNREADY_FOR};
use serde_json::json;

use super::{light, with};
use crate::Exit;
use crate::tests::world::{Command, simulate};
use crate::tests::{NEW, OLD, bump, busy_cluster, minutes, wave, wave_soak, world};

#[test]
fn a_teams_bad_deploy_is_told_once_and_halts_nothing() {
    simulate(with(light("shop", 4)), async |world| {
        world.sim.inject(Fault::ContainerCrashes { image: "app:broken".into() });
        world.on(wave(2), |hands| busy_cluster::deploy(&hands.sim, "default/shop", "broken"));
        world.on(wave(2), |hands| {
            hands.later(minutes(30), |hands| busy_cluster::deploy(&hands.sim, "default/shop", "mended"))
        });
        world.give(Command::RUN).await.exits(Exit::Done);
        let tells = |event: &Event| matches!(event, Event::Excused { blockers } if blockers[0].object == "default/shop");
        assert_eq!((world.count(tells), world.nodes_on(OLD)), (1, 0));
    });
}

#[test]
fn a_pdb_that_a_bad_deploy_has_closed_is_waited_for_before_a_phase_and_in_a_wave() {
    let pdb = Some(PdbSpec { max_unavailable: Some("1".into()), ..PdbSpec::default() });
    for is_in_a_wave in [false, true] {
        let moment = move |event: &Event| if is_in_a_wave { wave(2)(event) } else { bump(event) };
        simulate(with(WorkloadSpec { pdb: pdb.clone(), ..light("shop", 6) }), async |world| {
            world.on(moment, |hands| {
                busy_cluster::deploy(&hands.sim, "default/shop", "broken");
                hands.later(minutes(120), |hands| busy_cluster::deploy(&hands.sim, "default/shop", "mended"));
            });
            world.finish_with(Command::RUN).await;
            assert!(world.first_blocker(Cause::Pdb).is_some());
        });
    }
}

#[test]
fn a_job_that_fails_now_and_then_halts_nothing_though_its_successes_are_deleted_at_once() {
    let job = WorkloadSpec { kind: WorkloadKind::Job, runs_for: Some(minutes(1)), ..light("report", 1) };
    for (does_work, exit) in [(true, Exit::Done), (false, Exit::Halted)] {
        let mut scenario = with(job.clone());
        scenario.timings.job_history = Duration::ZERO;
        simulate(scenario, async |world| {
            let job = job.clone();
            let pod = move |name: &str| ekslift_sim::controlled_pod(&job, name, name);
            world.sim.create(Kind::Pod, pod("report-0"));
            world.on(wave(2), move |hands| {
                let node = hands.sim.nodes().into_iter().find(|node| node.minor == NEW).unwrap().name;
                let pod = move |name: &str| {
                    let mut pod = pod(name);
                    pod["spec"]["nodeName"] = node.as_str().into();
                    pod
                };
                if does_work {
                    hands.sim.create(Kind::Pod, pod("report-1"));
                }
                hands.later(minutes(3), move |hands| {
                    assert!(hands.sim.object(Kind::Pod, "default/report-1").is_none());
                    for name in ["report-2", "report-3", "report-4"] {
                        let mut failure = pod(name);
                        failure["metadata"]["annotations"] = json!({});
                        hands.sim.create(Kind::Pod, failure);
                        hands.sim.patch_status(
                            Kind::Pod,
                            &format!("default/{name}"),
                            json!({"phase": "Failed"}),
                        );
                    }
                });
            });
            world.give(Command::RUN).await.exits(exit);
        });
    }
}

#[test]
fn a_soak_fails_for_a_workload_that_keeps_falling_ill_and_not_for_three_that_do_so_once() {
    let cases: [(&[&str], _, _); 3] = [
        (&["a", "b", "c"], Exit::Done, 3),
        (&["a", "b", "a"], Exit::Halted, 2),
        (&["a", "b", "c", "c"], Exit::Halted, 3),
    ];
    for (ailing, exit, breaks) in cases {
        let mut scenario = with(light("a", 6));
        scenario.workloads.extend([light("b", 6), light("c", 6)]);
        simulate(scenario, async |world| {
            world.playbook.nodes.soak = minutes(10);
            world.on(wave_soak(), move |hands| {
                for (turn, &name) in (0..).zip(ailing) {
                    let unready_for = move |lasting: Option<&'static str>| {
                        move |hands: &world::Hands| {
                            let pods = hands
                                .sim
                                .objects(Kind::Pod)
                                .into_iter()
                                .filter(|pod| pod["metadata"]["labels"]["app"] == name);
                            let moved = pods
                                .max_by_key(|pod| pod["metadata"]["creationTimestamp"].to_string())
                                .unwrap();
                            let id = format!("default/{}", moved["metadata"]["name"].as_str().unwrap());
                            hands.sim.patch(
                                Kind::Pod,
                                &id,
                                json!({"metadata": {"annotations": {UNREADY_FOR: lasting}}}),
                            );
                        }
                    };
                    hands.later(minutes(1 + 3 * turn), unready_for(Some("1h")));
                    hands.later(minutes(2 + 3 * turn), unready_for(None));
                }
            });
            world.give(Command::RUN).await.exits(exit);
            assert_eq!(world.count(|event| matches!(event, Event::SoakBroken { .. })), breaks);
        });
    }
}

#[test]
fn a_replacement_that_is_launched_as_a_waves_time_runs_out_may_still_boot() {
    let mut scenario = with(light("shop", 2));
    scenario.timings.boot = minutes(3);
    simulate(scenario, async |world| {
        world.on(wave(1), |hands| {
            let budget = |nodes| json!({"spec": {"disruption": {"budgets": [{"nodes": nodes}]}}});
            hands.sim.patch(Kind::Pool, "general", budget("0"));
            hands.later(minutes(9), move |hands| hands.sim.patch(Kind::Pool, "general", budget("10%")));
        });
        world.finish_with(Command::RUN).await;
    });
}

#[test]
fn a_pod_may_take_longer_than_a_stall_to_start_or_to_stop() {
    let pdb = Some(PdbSpec::min_available(2));
    for slow in [
        WorkloadSpec { starts_in: Some(minutes(15)), pdb, ..light("slow", 3) },
        WorkloadSpec { stops_in: Some(minutes(15)), ..light("slow", 3) },
    ] {
        simulate(with(slow), async |world| {
            world.finish_with(Command::RUN).await;
            assert!(world.first_blocker(Cause::Webhook).is_none());
        });
    }
}

#[test]
fn the_control_plane_waits_for_a_drain_whose_pod_is_slow_to_stop() {
    simulate(with(WorkloadSpec { stops_in: Some(minutes(20)), ..light("slow", 6) }), async |world| {
        world.give(Command::until(Phase::AddonCompat)).await.exits(Exit::Done);
        world.sim.delete(Kind::Claim, &world.sim.nodes()[0].claim);
        world.on(bump, |hands| assert!(hands.sim.nodes().iter().all(|node| !node.deleting)));
        world.finish_with(Command::RESUME).await;
    });
}

#[test]
fn a_workload_that_is_scaled_down_or_deleted_during_its_wave_owes_nothing() {
    let mut scenario = with(light("shop", 6));
    scenario.workloads.push(light("gone", 6));
    simulate(scenario, async |world| {
        world.on(wave(1), |hands| {
            hands.sim.scale("default/shop", 2);
            hands.sim.delete(Kind::Deployment, "default/gone");
        });
        world.finish_with(Command::RUN).await;
    });
}
