//! What a run tells those who are watching: its status, its notices and its Kubernetes Events.

use ekslift_core::journal::Reason;
use ekslift_core::status::{Status, WaitKind};
use ekslift_model::upgrade::{Cause, Phase};
use ekslift_playbook::{DriverKind, Notice, Topic};
use ekslift_report::{Narrator, Notices};
use ekslift_sim::scenario::Scenario;
use ekslift_sim::{Fault, Kind};

use super::crash_sweep::small;
use super::world::{Command, World, simulate};
use super::{minutes, runbook, scenario};
use crate::Exit;

/// Each one's type, reason and message, in order.
fn events(world: &World) -> Vec<String> {
    let ours =
        world.sim.objects(Kind::Event).into_iter().filter(|event| event["source"]["component"] == "ekslift");
    ours.map(|event| ["type", "reason", "message"].map(|key| event[key].as_str().unwrap()).join(" "))
        .collect()
}

/// The notices that say more than that all is going to plan.
pub fn alarms(notices: &mut Notices, status: &Status) -> Vec<Notice> {
    let is_routine = |it: &Notice| matches!(it.event, Topic::Start | Topic::Phase | Topic::Heartbeat);
    notices.of(status).into_iter().filter(|notice| !is_routine(notice)).collect()
}

#[test]
fn events_and_status_follow_the_steps() {
    simulate(runbook(), async |world| {
        world.playbook.ticket = Some(format!("<b>$(id)\x1b[2J\n{}", "é".repeat(2000)));
        world.finish_with(Command::RUN).await;
        let events = events(world);
        let steps = [
            "Normal RunStarted",
            "Normal Approved control-plane, by the operator",
            "Normal FenceRaised",
            "Normal UpdateStarted the control plane from 1.34 to 1.35",
            "Normal WaveReleased wave 1, of pool general",
            "Normal FenceLifted",
            "Normal RunDone",
        ];
        let places = steps.map(|step| events.iter().position(|event| event.starts_with(step)));
        assert!(places[0] == Some(0) && places.is_sorted(), "{events:#?}");
        assert!(events[0].contains("<b>$(id)\\u{1b}[2J\\n") && events[0].len() <= 1024 + steps[0].len() + 1);

        let waits = &world.operator.waits;
        let general = |status: &Status| {
            let pool = status.pools.iter().find(|pool| pool.name == "general").unwrap();
            [pool.old, pool.draining, pool.new]
        };
        assert_eq!(general(&waits[0]), [6, 0, 0]);
        assert!(waits.iter().any(|status| general(status)[..2] == [5, 1]));
        assert_eq!(general(waits.last().unwrap())[..2], [0, 0]);
        let mut fenced =
            waits.iter().filter(|status| status.fenced_since.is_some()).filter_map(|it| it.nodes);
        assert_eq!(fenced.next().map(|nodes| (nodes.old, nodes.empty)), Some((6, 0)));
        let soaking = waits.iter().filter(|status| status.waits_for(WaitKind::Soak).is_some());
        let waves: Vec<_> = soaking.filter_map(|status| status.wave.as_ref()).collect();
        assert!(!waves.is_empty() && waves.iter().all(|wave| wave.replaced == Some(wave.nodes)));
        // Each step of a wave starts its limit again, but not the time so far.
        let waiting = waits.iter().filter_map(|status| status.waiting.as_ref());
        let canary: Vec<_> = waiting.filter(|it| it.on == "Karpenter to replace wave 1").collect();
        assert!(canary[0].since < canary[canary.len() - 1].since);
        assert!(canary.iter().all(|it| it.start() == canary[0].since));
        // An upgrade that goes well wakes nobody.
        let mut notices = Notices::new("ekslift", None, minutes(1));
        assert_eq!(
            Vec::from_iter(waits.iter().flat_map(|status| alarms(&mut notices, status)).map(|it| it.message)),
            [""; 0]
        );
    });
}

#[test]
fn a_run_needs_no_events() {
    let faults = vec![Fault::Denied { call: "create events".into() }];
    simulate(Scenario { faults, ..small("runbook") }, async |world| {
        world.give(Command::until(Phase::ControlPlane)).await.exits(Exit::Done);
        let refused = world.calls("create events").len();
        assert!(refused > 0 && events(world).is_empty());
        world.playbook.notify.kubernetes_events = false;
        world.finish_with(Command::RESUME).await;
        assert_eq!(world.calls("create events").len(), refused);
    });
}

#[test]
fn a_stall_is_told_before_the_halt_and_each_only_once() {
    simulate(scenario("stuck-finalizer"), async |world| {
        world.give(Command::RUN).await.halts(Reason::Stalled);
        assert!(events(world).last().unwrap().starts_with("Warning RunHalted at karpenter-drift"));

        let halted = Status::of(&world.run().unwrap(), world.clock.now());
        let mut notices = Notices::new("ekslift", None, minutes(1));
        let statuses = world.operator.waits.iter().chain([&halted, &halted]);
        let told: Vec<_> = statuses.flat_map(|status| alarms(&mut notices, status)).collect();
        assert_eq!(Vec::from_iter(told.iter().map(|notice| notice.event.into_str())), ["stall", "halt"]);
        assert!(told[0].blockers.iter().any(|blocker| blocker.cause == Cause::Finalizer), "{told:#?}");
        assert!(alarms(&mut Notices::new("ekslift", Some(&halted), minutes(1)), &halted).is_empty());
        assert!(told[0].key == told[1].key && told[0].fix.is_some(), "{told:#?}");

        let last = world.operator.waits.last().unwrap();
        let failure = notices.of_failure(last, "the disk is full", world.clock.now());
        assert_eq!((failure.event.into_str(), failure.state), ("halt", "interrupted"));

        let mut narrator = Narrator::default();
        let this_wait = world.operator.waits.iter().filter(|status| {
            status.waiting.as_ref().map(|it| it.since) == last.waiting.as_ref().map(|it| it.since)
        });
        let log: Vec<_> = this_wait.filter_map(|status| narrator.wait(status, minutes(10))).collect();
        assert_eq!(log.iter().filter(|line| line.event == "stalled").count(), 1);
        assert!(log.len() >= 4 && log[0].is_heartbeat() && log[0].message.contains(" on 1.34, "));
    });
}

#[test]
fn an_owner_is_told_at_once_that_a_change_is_wanted() {
    simulate(small("runbook"), async |world| {
        (world.playbook.driver, world.playbook.timing.update) = (DriverKind::External, minutes(4));
        world.give(Command::RUN).await.halts(Reason::Stalled);
        let mut notices = Notices::new("ekslift", None, minutes(1));
        let told: Vec<_> =
            world.operator.waits.iter().flat_map(|status| alarms(&mut notices, status)).collect();
        assert_eq!(Vec::from_iter(told.iter().map(|notice| notice.event.into_str())), ["approval", "stall"]);
        assert_eq!(told[0].message, "addon-compat is waiting for the owner of coredns to change it");
    });
}
