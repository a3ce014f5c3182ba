//! A twin starts as its cluster was, stays so, and takes the same upgrade.

use serde_json::Value;

use super::*;
use crate::sim::Sim;
use crate::sim::scenario::WorkloadSpec;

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
    elsewhere.anonymize();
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
        twin.give(Command::RUN).await.exits(Exit::Done);
        assert_eq!((twin.nodes_on(OLD), twin.group("system")), (0, vec![NEW; 2]));
    });
}

#[test]
fn a_twin_rolls_back_to_the_real_images() {
    let (snapshot, ..) = copy_of(runbook());
    let images = |sim: &Sim| -> std::collections::BTreeSet<String> {
        sim.objects(Kind::Claim).iter().map(|claim| claim["status"]["imageID"].to_string()).collect()
    };
    let faults = vec![Fault::NewImage { failure: ImageFailure::NeverJoins, after_nodes: 0 }];
    simulate(Scenario { faults, ..twin_of(&snapshot) }, async |twin| {
        let before = images(&twin.sim);
        twin.network = Some(network_with(twin, &snapshot));
        twin.give(Command::RUN).await.exits(Exit::Halted);
        twin.give(Command::ROLLBACK).await.exits(Exit::Done);
        twin.assert_settled_on(OLD);
        assert_eq!(images(&twin.sim), before);
    });
}
