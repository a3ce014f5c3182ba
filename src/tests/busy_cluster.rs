//! Deploys and scale-ups go on during an upgrade. None of that is the upgrade's fault.

use std::time::Duration;

use ekslift_core::journal::{Event, Reason, Timer};
use ekslift_core::machine::Run;
use ekslift_model::upgrade::{Cause, Phase, Verdict};
use ekslift_sim::scenario::{BudgetSpec, Strategy, WorkloadSpec};
use ekslift_sim::{Fault, Kind, Sim};
use serde_json::json;

use super::world::{Command, simulate};
use super::{NEW, minutes, phase, runbook, scenario, wave, wave_soak, world};
use crate::Exit;

pub fn deploy(sim: &Sim, workload: &str, tag: &str) {
    let mut containers =
        sim.object(Kind::Deployment, workload).unwrap()["spec"]["template"]["spec"]["containers"].clone();
    containers[0]["image"] = format!("example.com/app:{tag}").into();
    sim.patch(
        Kind::Deployment,
        workload,
        json!({"spec": {"template": {"spec": {"containers": containers}}}}),
    );
}

#[test]
fn rollouts_and_scale_ups_do_not_break_a_soak() {
    let mut busy = runbook();
    (busy.playbook.soak, busy.timings.pod_start) = (minutes(10), Duration::from_secs(12));
    simulate(busy, async |world| {
        world.on(wave_soak(), |hands| {
            for turn in 1..5 {
                hands.later(minutes(2 * turn - 1), move |hands| {
                    deploy(&hands.sim, "default/web", &turn.to_string())
                });
                hands.later(minutes(2 * turn), move |hands| {
                    hands.sim.scale("default/web", 9 + 2 * turn as usize)
                });
            }
        });
        world.on(wave(2), world::Hands::halt);
        world.give(Command::RUN).await.halts(Reason::Requested);
        assert!(world.sim.fewest_ready("default/web") < 9 && world.nodes_on(NEW) > 2);
        assert_eq!(world.count(|event| matches!(event, Event::SoakBroken { .. })), 0);
    });
}

#[test]
fn a_crashing_deploy_that_costs_no_ready_pod_is_not_blamed_on_the_ami() {
    let mut careful = runbook();
    careful.workloads.push(WorkloadSpec {
        millicpu: 100,
        strategy: Strategy::rolling("1", "0"),
        ..WorkloadSpec::new("cart", 2)
    });
    careful.faults.push(Fault::ContainerCrashes { image: ":broken".into() });
    simulate(careful, async |world| {
        let soaks = |run: &Run| run.rotation.waves_released() == 2 && run.timers.is_running(Timer::Soak);
        world.once(soaks, |hands| deploy(&hands.sim, "default/cart", "broken"));
        world.on(wave(3), world::Hands::halt);
        world.give(Command::RUN).await.halts(Reason::Requested);
        let crashing = world
            .sim
            .objects(Kind::Pod)
            .into_iter()
            .find(|pod| pod["status"].to_string().contains("CrashLoopBackOff"))
            .unwrap();
        assert!(
            world
                .sim
                .nodes()
                .iter()
                .any(|node| node.minor == NEW && crashing["spec"]["nodeName"] == *node.name)
        );
    });
}

#[test]
fn a_scale_up_at_the_moment_of_a_stall_is_no_bad_ami() {
    simulate(scenario("stuck-pdb"), async |world| {
        let hands = world.hands();
        tokio::spawn(async move {
            // So that some node is always booting.
            for replicas in (11..).step_by(2).take(40) {
                hands.clock.sleep(Duration::from_secs(25)).await;
                if hands.sim.obstacle().is_some() {
                    hands.sim.scale("default/web", replicas);
                }
                while hands.sim.obstacle().is_none() {
                    hands.clock.sleep(Duration::from_secs(25)).await;
                }
            }
        });
        world.playbook.timing.stall = minutes(3);
        assert_eq!(world.give(Command::RUN).await.halts(Reason::Stalled).blockers[0].cause, Cause::Pdb);
    });
}

#[test]
fn two_blips_hours_apart_are_not_one_long_stall() {
    let mut office_hours = runbook();
    office_hours.timings.pod_start = Duration::from_secs(12);
    let closed = BudgetSpec {
        schedule: Some("0 9 * * *".into()),
        duration: Some("1h".into()),
        ..BudgetSpec::new("0")
    };
    office_hours.pools[0].budgets.push(closed);
    simulate(office_hours, async |world| {
        for (minute, replicas) in [(25, 11), (45, 13)] {
            world.hands().later(minutes(minute), move |hands| hands.sim.scale("default/web", replicas));
        }
        world.finish_with(Command::RUN).await;
        assert!(world.first_blocker(Cause::Budget).is_some());
    });
}

#[test]
fn someone_elses_pending_pods_do_not_fail_verification() {
    simulate(runbook(), async |world| {
        world.on(phase(Phase::NodeGroups), |hands| {
            let unplaceable = json!({"nodeSelector": {"disk": "none"}});
            hands.sim.patch(
                Kind::Deployment,
                "default/api",
                json!({"spec": {"template": {"spec": unplaceable}}}),
            );
        });
        world.give(Command::RUN).await.exits(Exit::Done);
        let findings = world.run().unwrap().health.verification().unwrap().to_vec();
        assert_eq!(
            findings.iter().find(|finding| finding.check == "pods-pending").unwrap().status,
            Verdict::Warn
        );
    });
}

#[test]
fn a_restart_that_its_owner_undoes_is_not_made_again() {
    simulate(scenario("mixed"), async |world| {
        world.playbook.nodes.surge = None;
        let template =
            world.sim.object(Kind::Deployment, "default/reports").unwrap()["spec"]["template"].clone();
        let mut undo = json!({"spec": {"template": template}});
        undo["spec"]["template"]["metadata"]["annotations"] = json!(null);
        world.once(
            |run| !run.writes.restarted().is_empty(),
            move |hands| hands.sim.patch(Kind::Deployment, "default/reports", undo),
        );
        assert_eq!(
            world.give(Command::RUN).await.halts(Reason::Failed).blockers[0].object,
            "default/reports"
        );
        assert_eq!(world.calls("patch deployments").len(), 1);
    });
}
