//! A twin starts as its cluster was, stays so, and takes the same upgrade.

use std::sync::Arc;

use ekslift_core::plan::Plan;
use ekslift_model::snapshot::Snapshot;
use ekslift_model::upgrade::Phase;
use ekslift_model::{NodeClassName, snapshot};
use ekslift_playbook::ClassAmis;
use ekslift_sim::scenario::{Scenario, WorkloadSpec};
use ekslift_sim::{AmiFailure, Fault, Kind, Sim};
use serde_json::{Value, json};

use super::{network_with, open, taken, text_of, twin_of, verdicts};
use crate::Exit;
use crate::tests::world::{Command, World, simulate};
use crate::tests::{NEW, OLD, crash_sweep, minutes, runbook, scenario, with_fault};

/// Each node and claim, and each pod with its node and whether it is Ready.
fn census(sim: &Sim) -> Vec<String> {
    let line = |object: Value| {
        let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        let ready = conditions.any(|it| it["type"] == "Ready" && it["status"] == "True");
        format!("{} {} {ready}", object["metadata"]["name"], object["spec"]["nodeName"])
    };
    [Kind::Node, Kind::Claim, Kind::Pod].into_iter().flat_map(|kind| sim.objects(kind)).map(line).collect()
}

fn copy_of(scenario: Scenario) -> (Arc<Snapshot>, Vec<String>, Plan) {
    simulate(scenario, async |world| (taken(world).await, census(&world.sim), world.plan().await))
}

async fn assert_quiet(twin: &World, found: &[String]) {
    twin.pass(minutes(20)).await;
    assert_eq!(census(&twin.sim), found);
    assert_eq!(twin.sim.changes(), []);
}

#[test]
fn a_twin_is_quiet_has_the_same_plan_and_upgrades() {
    for name in ["mixed", "pinned-ami", "node-groups", "auto-mode"] {
        let (snapshot, found, plan) = copy_of(crash_sweep::brisk(scenario(name)));
        let timings = crash_sweep::brisk(runbook());
        simulate(
            Scenario { timings: timings.timings, playbook: timings.playbook, ..twin_of(&snapshot) },
            async |twin| {
                let own = twin.plan().await;
                assert_eq!((verdicts(&own), &own.steps), (verdicts(&plan), &plan.steps), "{name}");
                let again = twin.snapshot().await.facts;
                let account = |facts: &snapshot::Facts| {
                    json!([facts.instances, facts.subnets, facts.quotas, facts.groups])
                };
                assert_eq!(account(&again), account(&snapshot.facts), "{name}");
                assert_quiet(twin, &found).await;
                twin.network = Some(network_with(twin, &snapshot));
                if name == "mixed" {
                    twin.playbook.nodes.skip = Some("example.com/group=legacy".parse().unwrap());
                }
                twin.give(Command::RUN).await.exits(Exit::Done);
                twin.assert_settled_on(NEW);
            },
        );
    }
}

#[test]
fn a_twin_keeps_zones_and_names_that_the_simulator_would_not_choose() {
    let (snapshot, ..) = copy_of(runbook());
    let mut elsewhere = open(text_of(&snapshot).replace("eu-west-1c", "eu-west-1f").as_bytes()).unwrap();
    ekslift_adapters::snapshot::anonymize(&mut elsewhere);
    let elsewhere = Arc::new(elsewhere);
    simulate(twin_of(&elsewhere), async |twin| {
        assert_quiet(twin, &census(&twin.sim)).await;
        assert_eq!(twin.sim.objects(Kind::Pod).len(), elsewhere.count(snapshot::Kind::Pod));
        twin.finish_with(Command::RUN).await;
        let zone = |node: Value| node["metadata"]["labels"]["topology.kubernetes.io/zone"].clone();
        let zones: Vec<_> = twin.sim.objects(Kind::Node).into_iter().map(zone).collect();
        assert!(zones.contains(&json!("eu-west-1f")) && !zones.contains(&json!("eu-west-1c")), "{zones:?}");
    });
}

#[test]
fn what_was_failing_goes_on_failing() {
    let mut scenario = with_fault(Fault::ContainerCrashes { image: "ledger".into() });
    scenario.workloads.push(WorkloadSpec { millicpu: 100, ..WorkloadSpec::new("ledger", 1) });
    let (snapshot, found, _) = copy_of(scenario);
    assert!(snapshot.caveats().iter().any(|caveat| caveat.contains("1 pod failing")));
    simulate(twin_of(&snapshot), async |twin| {
        assert_quiet(twin, &found).await;
        let is_ledger = |pod: &Value| pod["metadata"]["name"].as_str().unwrap().starts_with("ledger");
        let pod = twin.sim.objects(Kind::Pod).into_iter().find(is_ledger).unwrap();
        twin.sim.delete(Kind::Pod, &format!("default/{}", pod["metadata"]["name"].as_str().unwrap()));
        twin.pass(minutes(2)).await;
        assert_eq!(twin.sim.ready_pods("default/ledger"), 0, "its replacement is well");
        assert_eq!(twin.sim.ready_pods("default/web"), 9);
    });
}

#[test]
fn a_twin_taken_during_a_run_has_no_marks_and_can_be_finished() {
    let snapshot = simulate(runbook(), async |world| {
        world.give(Command::until(Phase::AddonUpdate)).await.exits(Exit::Done);
        taken(world).await
    });
    assert_eq!(snapshot.marked_nodes(), 6);
    assert!(snapshot.caveats()[0].starts_with("A run was open"));
    simulate(twin_of(&snapshot), async |twin| {
        assert_eq!(twin.sim.leftovers(), [""; 0]);
        let alias = ClassAmis::Alias("al2023@latest".into());
        twin.playbook.nodes.classes.insert(NodeClassName::new("al2023"), alias);
        twin.give(Command::RUN).await.exits(Exit::Done);
        assert_eq!((twin.nodes_on(OLD), twin.group("system")), (0, vec![NEW; 2]));
    });
}

#[test]
fn a_twin_rolls_back_to_the_real_amis() {
    let (snapshot, ..) = copy_of(runbook());
    let images = |sim: &Sim| -> std::collections::BTreeSet<String> {
        sim.objects(Kind::Claim).iter().map(|claim| claim["status"]["imageID"].to_string()).collect()
    };
    let faults = vec![Fault::NewImage { failure: AmiFailure::NeverJoins, after_nodes: 0 }];
    simulate(Scenario { faults, ..twin_of(&snapshot) }, async |twin| {
        let before = images(&twin.sim);
        twin.network = Some(network_with(twin, &snapshot));
        twin.give(Command::RUN).await.exits(Exit::Halted);
        twin.give(Command::ROLLBACK).await.exits(Exit::Done);
        twin.assert_settled_on(OLD);
        assert_eq!(images(&twin.sim), before);
    });
}

#[test]
fn a_twin_goes_up_two_minors_on_the_amis_that_its_playbook_pinned() {
    let mut pinned = crash_sweep::brisk(scenario("two-minors"));
    pinned.classes[0].pinned = true;
    let (timings, playbook) = (pinned.timings, pinned.playbook);
    let snapshot = simulate(pinned, async |world| taken(world).await);
    simulate(Scenario { timings, playbook, ..twin_of(&snapshot) }, async |twin| {
        twin.network = Some(network_with(twin, &snapshot));
        twin.finish_with(Command::RUN).await;
        let pins = &snapshot.facts.pins[&NEW].ami_ids["al2023"];
        assert!(twin.sim.objects(Kind::Claim).iter().all(|claim| claim["status"]["imageID"] == *pins[0]));
    });
}

#[test]
fn a_group_drains_as_many_nodes_at_once_as_the_real_one() {
    let mut groups = scenario("node-groups");
    groups.hosts[0].nodes = 6;
    let found = simulate(groups, async |world| world.snapshot().await);
    let minutes_taken = |at_once| {
        let mut snapshot = found.clone();
        snapshot.facts.groups.iter_mut().for_each(|group| group.max_unavailable = Some(at_once));
        simulate(twin_of(&Arc::new(snapshot)), async |twin| {
            twin.sim.update_control_plane(NEW);
            twin.pass(minutes(10)).await;
            twin.sim.update_group("general", NEW);
            for minute in 1..30 {
                twin.pass(minutes(1)).await;
                if twin.group("general") == [NEW; 6] {
                    return minute;
                }
            }
            panic!("the roll did not end");
        })
    };
    assert!(minutes_taken(1) >= 7 && minutes_taken(3) <= 4);
}

#[test]
fn a_webhook_on_evictions_refuses_them_only_if_it_was_down() {
    for (backend, is_up) in [("api", true), ("gone", false)] {
        let snapshot = simulate(runbook(), async |world| {
            let service = json!({"name": "guard", "namespace": "default"});
            let rules =
                json!([{"apiGroups": [""], "operations": ["CREATE"], "resources": ["pods/eviction"]}]);
            let hook = json!({"name": "guard.example", "clientConfig": {"service": service}, "rules": rules});
            world
                .sim
                .create(Kind::Service, json!({"metadata": service, "spec": {"selector": {"app": backend}}}));
            world
                .sim
                .create(Kind::ValidatingWebhook, json!({"metadata": {"name": "guard"}, "webhooks": [hook]}));
            taken(world).await
        });
        simulate(twin_of(&snapshot), async |twin| {
            let claim = twin.sim.objects(Kind::Claim)[0]["metadata"]["name"].as_str().unwrap().to_owned();
            twin.sim.delete(Kind::Claim, &claim);
            twin.pass(minutes(5)).await;
            assert_eq!(twin.sim.object(Kind::Claim, &claim).is_none(), is_up, "{backend}");
        });
    }
}
