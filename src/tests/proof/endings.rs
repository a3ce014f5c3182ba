//! How a run, a repeated run and a rollback end, and what the report keeps of it.

use std::time::Duration;

use ekslift_adapters::kube::Packed;
use ekslift_core::journal::{LedgerStep, Reason};
use ekslift_core::status::State;
use ekslift_model::upgrade::{Phase, Scope};
use ekslift_report::bundle;
use ekslift_sim::scenario::Scenario;
use ekslift_sim::{Fault, Kind, PodFailure};
use serde_json::json;

use super::{image_harms, light, names, with};
use crate::Exit;
use crate::tests::report::Reports;
use crate::tests::world::{Command, simulate};
use crate::tests::{NEW, OLD, bump, busy_cluster, minutes, wave, world};

#[test]
fn a_repeated_run_reports_on_the_finished_one_and_its_bundle_proves_only_a_well_cluster() {
    simulate(with(light("shop", 3)), async |world| {
        world.finish_with(Command::RUN).await;
        let kept = world.records_kept();
        world.give(Command::RUN).await.exits(Exit::Done);
        assert_eq!(world.records_kept(), kept);

        world.sim.inject(Fault::ContainerCrashes { image: "/shop:".into() });
        world.pass(minutes(5)).await;
        for _ in 0..2 {
            world.give(Command::RUN).await.exits(Exit::Blocked);
            assert_eq!(world.run_history().status.state, State::Halted);
            assert!(bundle::proof(&world.run_history(), None).is_err());
        }

        world.sim.clear(|_| true);
        world.pass(minutes(15)).await;
        world.give(Command::RUN).await.exits(Exit::Done);
        assert!(bundle::proof(&world.run_history(), None).is_ok());
        assert_eq!(world.runs().len(), 1);
    });
}

#[test]
fn a_rollback_stops_taking_pods_that_do_not_come_back_and_says_so() {
    simulate(with(light("shop", 8)), async |world| {
        world.finish_with(Command::RUN).await;
        world.sim.inject(Fault::PodsRefused { workload: "shop".into() });
        let stop = world.give(Command::ROLLBACK).await.halts(Reason::Failed);
        names(&stop, "default/shop", "denied the request");
        assert!(world.sim.ready_pods("default/shop") >= 5);

        world.sim.clear(|_| true);
        world.give(Command::RESUME).await.exits(Exit::Done);
        world.assert_settled_on(OLD);
    });
}

#[test]
fn a_rollback_guards_what_was_deployed_since_the_upgrade() {
    simulate(with(light("shop", 6)), async |world| {
        world.finish_with(Command::RUN).await;
        busy_cluster::deploy(&world.sim, "default/shop", "2");
        world.pass(minutes(10)).await;
        // From now on each fresh pod crashes, as if its tag had been moved.
        let hands = world.hands();
        tokio::spawn(async move {
            loop {
                for pod in hands.sim.objects(Kind::Pod) {
                    let name = pod["metadata"]["name"].as_str().unwrap();
                    if name.starts_with("shop-") && pod["status"]["phase"] == "Pending" {
                        let mut containers = pod["spec"]["containers"].clone();
                        containers[0]["image"] = "example.com/app:broken".into();
                        hands.sim.patch(
                            Kind::Pod,
                            &format!("default/{name}"),
                            json!({"spec": {"containers": containers}}),
                        );
                    }
                }
                hands.clock.sleep(Duration::from_secs(2)).await;
            }
        });
        names(&world.give(Command::ROLLBACK).await.halts(Reason::Failed), "default/shop", "CrashLoopBackOff");
        assert!(world.sim.ready_pods("default/shop") >= 4);
    });
}

#[test]
fn a_rollback_that_leaves_a_workload_unwell_fails_though_pinning_the_amis_does_not() {
    simulate(with(light("shop", 6)), async |world| {
        world.on(wave(1), |hands| hands.sim.inject(Fault::ContainerCrashes { image: "/shop:".into() }));
        world.on(wave(1), |hands| hands.later(Duration::from_secs(40), world::Hands::halt));
        world.give(Command::RUN).await.exits(Exit::Halted);
        world.give(Command::rollback(Scope::Images)).await.exits(Exit::Done);
        let stop = world.give(Command::ROLLBACK).await.halts(Reason::Failed);
        names(&stop, "default/shop", "CrashLoopBackOff");
    });
}

#[test]
fn a_ledger_that_outgrows_the_config_map_still_guards_the_workloads_after_a_take_over() {
    simulate(with(light("shop", 0)), async |world| {
        world.sim.inject(image_harms("shop", PodFailure::Crash));
        world.give(Command::until(Phase::AddonCompat)).await.exits(Exit::Done);
        let mut dice = fastrand::Rng::with_seed(1);
        let name: String = (0..1_500_000).map(|_| dice.alphanumeric()).collect();
        world.edit_journal(|record| {
            if let Some(owners) = record.pointer_mut("/event/ledger-taken/ledger/owners") {
                owners[format!("deployment default/{name}")] = json!({"was_read": true});
            }
            true
        });
        assert!(Packed::of(&world.run().unwrap().summary()).is_err());
        world.on(bump, |hands| hands.sim.scale("default/shop", 1));
        world.playbook.nodes.surge = None;
        world.give(Command::RESUME).await.halts(Reason::BadImage);
        names(
            &world.colleague().give(Command::TAKE_OVER).await.halts(Reason::BadImage),
            "default/shop",
            "CrashLoopBackOff",
        );
    });
}

#[test]
fn the_report_lists_each_outage_and_the_cause_of_each_halt() {
    simulate(Scenario { surge: false, ..with(light("solo", 1)) }, async |world| {
        world.sim.inject(image_harms("solo", PodFailure::Crash));
        world.give(Command::RUN).await.halts(Reason::BadImage);
        world.sim.clear(|_| true);
        world.pass(minutes(15)).await;
        world.finish_with(Command::RESUME).await;
        Reports::of(world).say(&["Outages", "default/solo", "Earlier halts", "CrashLoopBackOff"]);
    });
}

/// Leaves what a release that kept no ledger would have journalled.
fn without_ledgers(record: &mut serde_json::Value) -> bool {
    fn strip(value: &mut serde_json::Value) {
        if let Some(fields) = value.as_object_mut() {
            fields.retain(|key, _| !["ledger", "proved", "held_classes"].contains(&key.as_str()));
            fields.values_mut().for_each(strip);
        }
    }
    strip(record);
    ["ledger-taken", "excused", "outages"].iter().all(|kind| record["event"].get(kind).is_none())
}

#[test]
fn a_run_with_no_ledger_resumes_and_rolls_back_and_is_still_judged() {
    for (command, fault, exit, minor) in [
        (Command::RESUME, None, Exit::Done, Some(NEW)),
        (Command::ROLLBACK, None, Exit::Done, Some(OLD)),
        (Command::RESUME, Some(image_harms("shop", PodFailure::Crash)), Exit::Halted, None),
    ] {
        simulate(Scenario { surge: false, ..with(light("shop", 6)) }, async |world| {
            world.playbook.nodes.hold_images = Some(false);
            world.on(wave(2), world::Hands::kill);
            world.give(Command::RUN).await.was_killed();
            world.edit_journal(without_ledgers);
            assert_eq!(world.run().unwrap().ledger().unwrap().step, LedgerStep::Earlier);

            (world.playbook.nodes.hold_images, world.playbook.nodes.surge) = (None, Some(Default::default()));
            fault.into_iter().for_each(|fault| world.sim.inject(fault));
            world.give(command).await.exits(exit);
            minor.into_iter().for_each(|minor| world.assert_settled_on(minor));
        });
    }
}
