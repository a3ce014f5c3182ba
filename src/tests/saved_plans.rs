//! `plan --out`, and a run of that plan on a later day.

use std::sync::Arc;

use ekslift_core::journal::Reason;
use ekslift_core::plan;
use ekslift_core::plan::file;
use ekslift_core::target::SAVED_PLAN;
use ekslift_model::upgrade::{Phase, SavedPlan, Scope};
use ekslift_model::{AddonName, NodeClassName};
use ekslift_playbook::ClassAmis;
use ekslift_sim::Kind;
use ekslift_sim::scenario::Scenario;
use serde_json::json;

use super::fake_terraform::{MANIFEST, StandIn};
use super::promotion::{NEWER, OLDER, assert_proven, holding, later_catalogue, on_older_release, small};
use super::world::{Command, World, simulate};
use super::{NEW, OLD, bump, minutes, pinned, scenario, wave};
use crate::Exit;

/// Through its file, as a real one goes.
async fn save(world: &World) -> Arc<SavedPlan> {
    let saved = world.judge(plan::saved).await;
    Arc::new(file::decode(file::encode(&saved).unwrap().as_bytes()).unwrap())
}

/// Two simulations stand for one cluster on two days, though each has made a CA of its own.
async fn on_a_later_day(world: &World, saved: &SavedPlan) -> Arc<SavedPlan> {
    let cluster = world.judge(|subject| Ok(subject.seen.cluster()?.identity.clone())).await;
    Arc::new(SavedPlan { cluster, ..saved.clone() })
}

/// AWS releases for every minor at once, so Karpenter first replaces the nodes on the old one.
async fn release_newer(world: &World) {
    world.sim.publish_release(NEWER);
    world.pass(minutes(15)).await;
    assert!(world.sim.nodes().iter().all(|node| node.image == world.sim.image_id(NEWER, node.minor)));
}

/// The objects that `run --plan` would refuse for.
async fn refusals(world: &World, saved: &Arc<SavedPlan>) -> Vec<String> {
    let plan = world.judge(|subject| plan::following(subject, saved)).await;
    holding(plan.findings.into_iter().filter(|finding| finding.check == SAVED_PLAN).collect())
}

#[test]
fn a_run_installs_what_was_saved_though_defaults_and_latest_have_moved_and_its_directory_is_lost() {
    let saved = simulate(on_older_release(small()), async |world| save(world).await);
    simulate(later_catalogue(on_older_release(small())), async |world| {
        release_newer(world).await;
        world.saved_plan = Some(on_a_later_day(world, &saved).await);
        world.give(Command::until(Phase::AddonCompat)).await.exits(Exit::Done);
        assert!(world.run().unwrap().planning.plan().unwrap().steps.iter().any(|step| step.to == OLDER));

        // Neither of these is given the plan.
        world.playbook.addons.insert(AddonName::new("coredns"), pinned("v1.14.7-eksbuild.22"));
        let stop = world.give(Command::RESUME).await.stops(Exit::Blocked, Reason::Blocked);
        assert_eq!(stop.blockers[0].object, "addons.coredns");
        world.playbook.addons.clear();
        let mut colleague = world.colleague();
        colleague.finish_with(Command::TAKE_OVER).await;
        assert_proven(world);

        // The plan does not stand in the way back.
        colleague.give(Command::rollback(Scope::Nodes)).await.exits(Exit::Done);
        world.assert_settled_on(OLD);
    });
}

#[test]
fn a_class_on_latest_is_left_alone_until_that_moves_and_then_gets_the_saved_release() {
    for moves_mid_wave in [false, true] {
        simulate(on_older_release(small()), async |world| {
            world.playbook.nodes.hold_images = Some(false);
            world.saved_plan = Some(save(world).await);
            if moves_mid_wave {
                world.on(wave(1), |hands| hands.sim.publish_release(NEWER));
                let stop = world.give(Command::RUN).await.halts(Reason::ImagesChanged);
                assert!(stop.blockers[0].fix.as_ref().unwrap().contains(OLDER), "{stop:?}");
            }
            world.finish_with(if moves_mid_wave { Command::RESUME } else { Command::RUN }).await;

            let edits = world.changes_made().iter().filter(|change| change.starts_with("class")).count();
            assert_eq!(edits, usize::from(moves_mid_wave));
            assert!(world.sim.nodes().iter().all(|node| node.image == world.sim.image_id(OLDER, NEW)));
            assert_eq!(world.sim.eks().groups["system"].build.release, "1.35.3-20260114");
        });
    }
}

#[test]
fn each_move_of_the_cluster_or_the_playbook_is_listed_and_churn_is_none() {
    let saved = simulate(small(), async |world| {
        let saved = save(world).await;
        world.sim.scale("default/api", 4);
        world.sim.delete(Kind::Claim, &world.sim.nodes()[0].claim);
        world.pass(minutes(5)).await;
        assert_eq!(refusals(world, &saved).await, [""; 0]);

        world.sim.update_addon("vpc-cni", "v1.21.1-eksbuild.1");
        let terms = json!({"spec": {"amiSelectorTerms": [{"alias": OLDER}]}});
        world.sim.patch(Kind::Class, "al2023", terms);
        world.playbook.nodes.soak *= 2;
        world.playbook.addons.insert(AddonName::new("coredns"), pinned("v1.14.7-eksbuild.22"));
        world.pass(minutes(1)).await;
        let moved = ["addons.coredns", "nodes.soak", "addons.vpc-cni", "nodes.classes.al2023"];
        assert_eq!(refusals(world, &saved).await, moved);

        let writes = world.sim.writes().len();
        world.saved_plan = Some(saved.clone());
        world.give(Command::RUN).await.stops(Exit::Blocked, Reason::Blocked);
        world.give(Command::ROLLBACK).await.exits(Exit::BadInput);
        assert_eq!(world.sim.writes().len(), writes);

        // A waiver frees that one object.
        world.waive("saved-plan:addons.coredns");
        let plan = world.judge(|subject| plan::following(subject, &saved)).await;
        assert!(plan.steps.iter().any(|step| step.to == "v1.14.7-eksbuild.22"));
        assert_eq!(refusals(world, &saved).await, moved[1..]);
        saved
    });

    let mut reshaped = small();
    reshaped.addons.retain(|addon| addon.name != "kube-proxy");
    (reshaped.pools[0].name, reshaped.hosts[0].name) = ("spot".into(), "infra".into());
    simulate(reshaped, async |world| {
        assert_eq!(refusals(world, &saved).await, ["cluster"], "one that was rebuilt is another");
        let saved = on_a_later_day(world, &saved).await;
        world.sim.update_control_plane(NEW);
        world.pass(minutes(10)).await;
        let added = ["nodes.groups.infra", "pools.spot"];
        let gone = ["addons.kube-proxy", "nodes.groups.system", "pools.general"];
        assert_eq!(refusals(world, &saved).await, [&added[..], &gone[..], &["cluster"][..]].concat());
    });
}

#[test]
fn a_saved_version_that_is_withdrawn_blocks_and_no_other_takes_its_place() {
    let saved = simulate(small(), async |world| save(world).await);
    let mut scenario = small();
    scenario.catalogue.get_mut("coredns").unwrap().retain(|it| it.version.as_str() != "v1.13.2-eksbuild.4");
    simulate(scenario, async |world| {
        let saved = on_a_later_day(world, &saved).await;
        let plan = world.judge(|subject| plan::following(subject, &saved)).await;
        assert!(plan.is_blocked() && plan.findings[0].message.contains("no longer lists"), "{plan:#?}");
    });
}

#[test]
fn a_class_that_another_tool_owns_is_not_pinned_behind_its_back() {
    let mut scenario = on_older_release(small());
    scenario.addons.clear();
    scenario.classes[0].annotations.insert("argocd.argoproj.io/tracking-id".into(), "karpenter".into());
    for after_the_checks in [false, true] {
        simulate(scenario.clone(), async |world| {
            world.saved_plan = Some(save(world).await);
            let last_checked = if after_the_checks { Phase::KarpenterDrift } else { Phase::Preflight };
            world.once(
                move |run| run.progress.is_checked(last_checked) || run.progress.is_done(last_checked),
                |hands| hands.sim.publish_release(NEWER),
            );
            let stop = world.give(Command::RUN).await.stop.unwrap();
            assert_eq!(stop.reason, if after_the_checks { Reason::ImagesChanged } else { Reason::Blocked });
            assert!(stop.blockers[0].message.contains(OLDER), "{stop:?}");
            assert_eq!(world.waves().len(), 0);

            world.sim.patch(Kind::Class, "al2023", json!({"spec": {"amiSelectorTerms": [{"alias": OLDER}]}}));
            world.finish_with(Command::RESUME).await;
            assert!(world.run().unwrap().recorded.kept_releases.contains(&NodeClassName::new("al2023")));
            assert!(world.sim.nodes().iter().all(|node| node.image == world.sim.image_id(OLDER, NEW)));
        });
    }
}

#[test]
fn terraform_pins_the_release_in_its_code_or_the_run_stops() {
    let scenario = Scenario { addons: Vec::new(), ..on_older_release(small()) };
    simulate(scenario.clone(), async |world| {
        let terraform = StandIn::owning(world);
        world.saved_plan = Some(save(world).await);
        world.on(bump, |hands| hands.sim.publish_release(NEWER));
        world.finish_with(Command::RUN).await;
        assert!(std::fs::read_to_string(terraform.file(MANIFEST)).unwrap().contains(OLDER));
        assert!(world.sim.nodes().iter().all(|node| node.image == world.sim.image_id(OLDER, NEW)));
    });
    simulate(scenario, async |world| {
        StandIn::owning(world);
        world.playbook.nodes.groups.clear();
        let saved = save(world).await;
        assert_eq!(refusals(world, &saved).await, [""; 0]);
        world.sim.publish_release(NEWER);
        assert_eq!(refusals(world, &saved).await, ["nodes.groups.system"]);
    });
}

#[test]
fn a_class_that_selects_by_name_has_moved_when_another_ami_matches() {
    let mut scenario = on_older_release(small());
    scenario.classes[0].ami_name = Some("amazon-eks-node-al2023-x86_64-standard-1.34-*".into());
    simulate(scenario, async |world| {
        world.playbook.nodes.classes.insert(NodeClassName::new("al2023"), ClassAmis::Alias(OLDER.into()));
        let saved = save(world).await;
        assert_eq!(refusals(world, &saved).await, [""; 0]);
        world.sim.publish_release(NEWER);
        world.pass(minutes(2)).await;
        assert_eq!(refusals(world, &saved).await, ["nodes.classes.al2023"]);
    });
}

#[test]
fn a_plan_is_no_substitute_for_the_waiver_that_it_was_saved_under() {
    let mut scenario = small();
    scenario.catalogue.get_mut("coredns").unwrap().retain(|offer| !offer.minors.contains(&NEW));
    simulate(scenario, async |world| {
        let saved = save(world).await;
        let findings = world.judge(|subject| plan::following(subject, &saved)).await.findings;
        assert!(
            findings.iter().any(|it| it.check == "addon-compatibility" && it.blocks_run()),
            "{findings:#?}"
        );
    });
}

#[test]
fn a_plan_of_two_minors_holds_the_second_hop_too() {
    let two_minors = || {
        let Scenario { cluster, target, addons, .. } = scenario("two-minors");
        Scenario { cluster, target, addons, ..small() }
    };
    let saved = simulate(on_older_release(two_minors()), async |world| save(world).await);
    assert_eq!(Vec::from_iter(saved.hops.iter().map(|hop| hop.to)), [OLD, NEW]);
    simulate(later_catalogue(on_older_release(two_minors())), async |world| {
        release_newer(world).await;
        let saved = on_a_later_day(world, &saved).await;
        let first_only = Arc::new(SavedPlan { hops: saved.hops[..1].to_vec(), ..(*saved).clone() });
        assert_eq!(refusals(world, &first_only).await, ["to"]);
        assert_eq!(refusals(world, &saved).await, [""; 0]);
        world.saved_plan = Some(saved.clone());
        world.give(Command::until(Phase::Verify)).await.exits(Exit::Done);
        // Between the hops, the same plan may be given again.
        world.saved_plan = Some(saved.clone());
        world.give(Command::until(Phase::AddonCompat)).await.exits(Exit::Done);
        world.finish_with(Command::RESUME).await;

        for (name, addon) in &saved.hops[1].addons {
            assert_eq!(world.addon(name), addon.target().as_str());
        }
        assert_eq!(world.addon("coredns"), "v1.14.3-eksbuild.9");
        assert!(world.sim.nodes().iter().all(|node| node.image == world.sim.image_id(OLDER, NEW)));
    });
}

/// A checksum is no signature, so whatever the reader lets through is held against a cluster.
#[test]
fn fuzz_saved_plan_on_a_page() {
    let saved = file::decode(include_bytes!("../../tests/cli/plan-format-1.json")).unwrap();
    ekslift_testing::fuzz("saved-plan-on-a-page", 300, vec![serde_json::to_vec(&saved).unwrap()], |input| {
        let Some(plan) = as_loaded(input) else { return false };
        ekslift_report::saved_plan(&mut Default::default(), &plan);
        true
    });
}

/// The plan, if the loader would accept it from a file with the right checksum.
fn as_loaded(json: &[u8]) -> Option<SavedPlan> {
    file::decode(file::encode(&serde_json::from_slice(json).ok()?).unwrap().as_bytes()).ok()
}

#[test]
fn fuzz_saved_plan_against_a_cluster() {
    let saved = simulate(small(), async |world| save(world).await);
    ekslift_testing::fuzz(
        "saved-plan-against-a-cluster",
        8,
        vec![serde_json::to_vec(&*saved).unwrap()],
        |input| {
            let Some(saved) = as_loaded(input).map(Arc::new) else { return false };
            simulate(small(), async |world| {
                world.judge(|subject| ekslift_model::optional(plan::following(subject, &saved))).await;
            });
            true
        },
    );
}
