//! Add-on paths, and what an update must keep.

use ekslift_core::journal::{Event, Reason};
use ekslift_core::plan::{Action, Plan};
use ekslift_model::upgrade::{Phase, Scope, Verdict};
use ekslift_model::{AddonName, AddonVersion};
use ekslift_playbook::{AddonSettings, VersionPolicy};
use ekslift_sim::Fault;
use ekslift_sim::scenario::Offer;

use super::world::{Command, World, simulate};
use super::{OLD, minutes, phase, pinned, runbook, with_fault};
use crate::Exit;

fn steps_of(plan: &Plan, addon: &str) -> Vec<String> {
    plan.steps
        .iter()
        .filter(|step| step.action == Action::UpdateAddon && step.object == addon)
        .map(|step| step.to.clone())
        .collect()
}

#[test]
fn role_pod_identity_and_configuration_survive_an_upgrade_and_a_rollback() {
    const SECRET: &str = r#"{"env":{"TOKEN":"hunter2"}}"#;
    let mut configured = runbook();
    configured.addons[2].configuration = Some(SECRET.into());
    configured.addons[0].pod_identity = vec!["coredns".into()];
    simulate(configured, async |world| {
        let settings = |world: &World| {
            world
                .sim
                .eks()
                .addons
                .into_values()
                .map(|addon| (addon.role_arn, addon.pod_identity, addon.configuration))
                .collect::<Vec<_>>()
        };
        let before = settings(world);
        for command in [Command::RUN, Command::ROLLBACK] {
            world.give(command).await.exits(Exit::Done);
            assert_eq!(settings(world), before);
        }
        for body in world.calls("UpdateAddon").into_iter().map(|call| call.body.unwrap()) {
            assert!(
                body["serviceAccountRoleArn"] != "" && body["podIdentityAssociations"].is_null(),
                "{body}"
            );
            assert_eq!(body["resolveConflicts"], "PRESERVE");
        }
        assert!(!(format!("{:?}", world.records()) + &world.evidence("addons.json")).contains("hunter2"));
    });
}

#[test]
fn vpc_cni_steps_through_each_minor_up_and_down() {
    simulate(runbook(), async |world| {
        world.playbook.addons.insert(AddonName::new("vpc-cni"), pinned("v1.23.2-eksbuild.8"));
        assert_eq!(
            steps_of(&world.plan().await, "vpc-cni"),
            ["v1.21.1-eksbuild.1", "v1.22.3-eksbuild.1", "v1.23.2-eksbuild.8"]
        );
        world.finish_with(Command::RUN).await;

        let back = steps_of(&world.rollback_plan(Scope::Addons).await, "vpc-cni");
        assert_eq!(back, ["v1.22.3-eksbuild.1", "v1.21.1-eksbuild.1", "v1.20.4-eksbuild.2"]);
        world.give(Command::ROLLBACK).await.exits(Exit::Done);
        assert_eq!(world.addon("vpc-cni"), "v1.20.4-eksbuild.2");
        assert!(world.calls("UpdateAddon").iter().all(|call| call.status == 200));
    });
}

#[test]
fn a_catalogue_with_no_default_warns_and_takes_the_minimal_version() {
    let mut no_default = runbook();
    let offers = (1..=5).map(|patch| Offer::new(&format!("v1.13.{patch}-eksbuild.1"), 34..=35, &[]));
    no_default
        .catalogue
        .insert("coredns".into(), offers.chain([Offer::new("v1.12.3-eksbuild.1", 33..=34, &[34])]).collect());
    simulate(no_default, async |world| {
        assert_eq!(world.finding("addon-compatibility").await.status, Verdict::Warn);
        assert_eq!(steps_of(&world.plan().await, "coredns"), ["v1.13.1-eksbuild.1"]);

        world.playbook.addons.insert(AddonName::new("coredns"), pinned("v1.13.4-eksbuild.1"));
        assert_eq!(world.finding("addon-compatibility").await.status, Verdict::Pass);
        assert_eq!(steps_of(&world.plan().await, "coredns"), ["v1.13.4-eksbuild.1"]);
    });
}

#[test]
fn each_policy_picks_its_version_and_the_default_is_never_a_downgrade() {
    let mut ahead = runbook();
    ahead.addons[2].version = AddonVersion::new("v1.22.3-eksbuild.1");
    simulate(ahead, async |world| {
        assert_eq!(steps_of(&world.plan().await, "vpc-cni"), [""; 0]);
        for (version, steps) in
            [(VersionPolicy::Minimal, &[][..]), (VersionPolicy::Latest, &["v1.35.3-eksbuild.62"])]
        {
            world
                .playbook
                .addons
                .insert(AddonName::new("kube-proxy"), AddonSettings { version, ..AddonSettings::default() });
            assert_eq!(steps_of(&world.plan().await, "kube-proxy"), steps);
        }
    });
}

#[test]
fn an_unlisted_pin_or_a_missing_bridge_blocks() {
    simulate(runbook(), async |world| {
        world.playbook.addons.insert(AddonName::new("coredns"), pinned("v1.13.9-eksbuild.1"));
        assert!(
            world.finding("addon-compatibility").await.message.contains("not in this region's catalogue")
        );
        world.give(Command::RUN).await.exits(Exit::Blocked);
    });
    let mut gap = runbook();
    gap.catalogue.get_mut("coredns").unwrap().retain(|offer| !offer.version.as_str().starts_with("v1.13"));
    simulate(gap, async |world| {
        assert!(world.finding("addon-compatibility").await.message.contains("no safe path"));
        world.give(Command::RUN).await.exits(Exit::Blocked);
    });
}

#[test]
fn a_rollout_that_advances_may_outlast_the_stall_limit() {
    let mut slow = runbook();
    slow.timings.pod_start = minutes(3);
    simulate(slow, async |world| {
        world.give(Command::until(Phase::AddonUpdate)).await.exits(Exit::Done);
        let waits = world.operator.waits.iter().filter_map(|it| Some((it.waiting.as_ref()?, it.updated_at)));
        let rolling = waits.filter(|(waiting, _)| waiting.on == "the pods of kube-proxy to be Ready");
        let times: Vec<_> = rolling.map(|(_, now)| now).collect();
        let longest = times[times.len() - 1].duration_since(times[0]);
        assert!(longest.unsigned_abs() > world.playbook.timing.stall, "{longest:?}");
    });
}

#[test]
fn an_update_that_succeeds_while_its_pods_crash_is_not_done() {
    simulate(runbook(), async |world| {
        world.on(
            |event| matches!(event, Event::UpdateSucceeded { change } if change.subject() == "kube-proxy"),
            |hands| hands.sim.inject(Fault::ContainerCrashes { image: "kube-proxy:v1.35".into() }),
        );
        let stop = world.give(Command::RUN).await.halts(Reason::Failed);
        assert_eq!(
            (stop.blockers[0].object.as_str(), world.addon("vpc-cni").as_str()),
            ("kube-system/kube-proxy", "v1.20.4-eksbuild.2")
        );
        // Whoever takes the run over takes the failed gate with it.
        let mut colleague = world.colleague();
        colleague.give(Command::TAKE_OVER).await.halts(Reason::Failed);
        assert_eq!(world.addon("vpc-cni"), "v1.20.4-eksbuild.2");
        colleague.give(Command::ROLLBACK).await.exits(Exit::Done);
        world.assert_settled_on(OLD);
    });
}

#[test]
fn a_failed_update_halts_and_resuming_makes_it_only_if_it_is_still_needed() {
    for (applied, sent) in [(false, 2), (true, 1)] {
        simulate(
            with_fault(Fault::AddonFails { addon: Some("kube-proxy".into()), applied }),
            async |world| {
                let stop = world.give(Command::RUN).await.halts(Reason::Failed);
                assert!(world.evidence("updates.json").contains(&stop.blockers[0].message));
                world.finish_with(Command::RESUME).await;
                assert_eq!(
                    world.calls("UpdateAddon").iter().filter(|call| call.path.contains("kube-proxy")).count(),
                    sent
                );
            },
        );
    }
}

#[test]
fn an_update_that_failed_but_was_applied_is_rolled_back_too() {
    simulate(
        with_fault(Fault::AddonFails { addon: Some("kube-proxy".into()), applied: true }),
        async |world| {
            world.give(Command::RUN).await.halts(Reason::Failed);
            world.give(Command::ROLLBACK).await.exits(Exit::Done);
            assert_eq!(world.addon("kube-proxy"), "v1.34.0-eksbuild.2");
            world.assert_settled_on(OLD);
        },
    );
}

#[test]
fn someone_elses_newer_version_is_waited_for_and_kept() {
    simulate(runbook(), async |world| {
        world.on(phase(Phase::AddonUpdate), |hands| hands.sim.update_addon("coredns", "v1.14.7-eksbuild.22"));
        world.finish_with(Command::RUN).await;
        assert_eq!(world.addon("coredns"), "v1.14.7-eksbuild.22");
    });
}

#[test]
fn an_addon_put_back_before_the_control_plane_upgrade_holds_it() {
    simulate(runbook(), async |world| {
        world.give(Command::until(Phase::AddonCompat)).await.exits(Exit::Done);
        world.sim.update_addon("coredns", "v1.12.3-eksbuild.1");
        world.pass(minutes(5)).await;
        let stop = world.give(Command::RESUME).await.stops(Exit::Blocked, Reason::Blocked);
        assert_eq!((stop.blockers[0].object.as_str(), world.sim.eks().version), ("coredns", OLD));
    });
}
