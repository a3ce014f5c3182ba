//! Karpenter, its pools and its claims.

use std::time::Duration;

use ekslift_model::Minor;
use ekslift_model::upgrade::Verdict::{Block, Warn};
use ekslift_sim::scenario::Scenario;
use ekslift_sim::{Cause as Obstacle, Fault, Kind};
use serde_json::{Value, json};

use super::{KARPENTERS, complaints, fires, quiet, set_conditions, skip};
use crate::tests::world::simulate;
use crate::tests::{OLD, minutes, runbook};

fn stuck(cause: Obstacle) -> Fault {
    Fault::Stuck { cause, after_nodes: 0 }
}

#[test]
fn each_line_of_karpenter_has_its_own_floor() {
    for (release, floor) in [
        ("1.6.5", Some("1.6.6")),
        ("1.6.6", None),
        ("1.7.3", Some("1.7.4")),
        ("1.7.4", None),
        ("1.8.0", None),
    ] {
        simulate(Scenario { karpenter: release.parse().unwrap(), ..runbook() }, async |world| {
            (world.playbook.from, world.playbook.to) = (Some(Minor::new(33)), OLD);
            match floor {
                Some(floor) => {
                    let words = format!("is {release}, and 1.34 needs {floor}");
                    fires(world, "karpenter-version", Block, "kube-system/karpenter", &words).await;
                }
                None => quiet(world, "karpenter-version").await,
            }
        });
    }
}

#[test]
fn what_v1beta1_left_is_found() {
    simulate(runbook(), async |world| {
        let (sim, crd) = (&world.sim, "nodepools.karpenter.sh");
        sim.create(Kind::Crd, json!({"metadata": {"name": crd}, "status": {"storedVersions": ["v1"]}}));
        quiet(world, "karpenter-version").await;

        sim.patch_status(Kind::Crd, crd, json!({"storedVersions": ["v1beta1", "v1"]}));
        let annotated = |key: &str| json!({"metadata": {"annotations": {key: "{}"}}});
        sim.patch(Kind::Pool, "general", annotated("compatibility.karpenter.sh/v1beta1-kubelet-conversion"));
        sim.patch(Kind::Class, "al2023", annotated("compatibility.karpenter.k8s.aws/v1beta1-ubuntu"));
        let no_group = json!({"nodeClassRef": {"group": null}});
        sim.patch(Kind::Pool, "general", json!({"spec": {"template": {"spec": no_group}}}));
        fires(world, "karpenter-version", Warn, crd, "storedVersions").await;
        fires(world, "karpenter-version", Warn, "general", "kubelet settings").await;
        fires(world, "karpenter-version", Warn, "al2023", "Ubuntu").await;
        fires(world, "karpenter-version", Block, "general", "nodeClassRef").await;
    });
}

#[test]
fn a_controller_or_class_that_cannot_launch_blocks_only_with_nodes_to_replace() {
    for (cause, object, words) in [
        (Obstacle::Karpenter, "kube-system/karpenter", "0 of 2 pods"),
        (Obstacle::Class, "al2023", "SubnetsReady is False"),
    ] {
        simulate(runbook(), async |world| {
            quiet(world, "karpenter-health").await;
            world.sim.inject(stuck(cause));
            world.pass(minutes(2)).await;
            fires(world, "karpenter-health", Block, object, words).await;
            assert_eq!(complaints(world, "karpenter-health").await.len(), 1);
            skip(world, KARPENTERS);
            fires(world, "karpenter-health", Warn, object, words).await;
        });
    }
}

#[test]
fn a_pool_whose_class_is_missing_is_not_ready() {
    simulate(runbook(), async |world| {
        let missing = json!({"nodeClassRef": {"name": "missing"}});
        world.sim.patch(Kind::Pool, "general", json!({"spec": {"template": {"spec": missing}}}));
        world.pass(Duration::from_secs(5)).await;
        fires(world, "karpenter-health", Block, "general", "NodeClassReady is False").await;
    });
}

#[test]
fn a_controller_on_its_own_nodes_blocks() {
    simulate(Scenario { hosts: Vec::new(), ..runbook() }, async |world| {
        fires(world, "karpenter-health", Block, "kube-system/karpenter", "1 of 1 pods on nodes of its own")
            .await;
    });
}

#[test]
fn the_drift_allowance_is_worked_out_from_reasons_and_schedules() {
    simulate(runbook(), async |world| {
        let set = |budgets: Value| {
            world.sim.patch(Kind::Pool, "general", json!({"spec": {"disruption": {"budgets": budgets}}}));
        };
        let zero_at = |schedule: &str, hours: &str| json!([{"nodes": "1"}, {"nodes": "0", "schedule": schedule, "duration": hours}]);
        // It is 09:00.
        for (budgets, verdict, words) in [
            (json!([{"nodes": "0"}]), Block, "at any time, so none of its 6 nodes"),
            (json!([{"nodes": "5"}, {"nodes": "0%", "reasons": ["Drifted"]}]), Block, "at any time"),
            (zero_at("@daily", "24h"), Block, "at any time"),
            (zero_at("99 99 * * *", "1h"), Block, "no valid cron"),
            (zero_at("0 8 * * *", "2h"), Warn, "no drift until 2026-12-01 10:00 UTC"),
            (zero_at("0 11 * * *", "2h"), Warn, "from 2026-12-01 11:00 UTC until 2026-12-01 13:00 UTC"),
            (json!([]), Warn, "no limit"),
            (json!([{"nodes": "100%"}]), Warn, "no limit"),
            (json!([{"nodes": "1", "reasons": ["Empty"]}]), Warn, "no limit"),
        ] {
            set(budgets);
            fires(world, "drift-budget", verdict, "general", words).await;
        }
        for budgets in
            [json!([{"nodes": "1"}, {"nodes": "0", "reasons": ["Empty"]}]), zero_at("0 22 * * *", "2h")]
        {
            set(budgets);
            quiet(world, "drift-budget").await;
        }

        let node = world.sim.nodes().remove(0).name;
        set_conditions(&world.sim, &node, &[("Ready", "False")]);
        fires(world, "drift-budget", Block, "general", &format!("1 NotReady and 0 draining: {node}")).await;
        set(json!([{"nodes": "20%"}]));
        quiet(world, "drift-budget").await;
        set(json!([{"nodes": "0"}]));
        skip(world, KARPENTERS);
        quiet(world, "drift-budget").await;
    });
}

#[test]
fn limits_block_once_passed_and_warn_with_no_node_to_spare() {
    simulate(runbook(), async |world| {
        let limit =
            |cpu: u32| world.sim.patch(Kind::Pool, "general", json!({"spec": {"limits": {"cpu": cpu}}}));
        limit(23);
        fires(world, "nodepool-headroom", Block, "general", "24 cpu against a limit of 23").await;
        limit(24);
        fires(world, "nodepool-headroom", Warn, "general", "only with one no larger").await;
        limit(28);
        quiet(world, "nodepool-headroom").await;
    });
    let mut fixed = runbook();
    (fixed.pools[0].is_static, fixed.pools[0].node_limit) = (true, Some(6));
    simulate(fixed, async |world| {
        fires(world, "nodepool-headroom", Block, "general", "6 nodes against a limit of 6").await;
    });
}

#[test]
fn expiry_is_warned_of_only_within_the_run() {
    for (hours, expires) in [(5, true), (7, false)] {
        let mut ageing = runbook();
        ageing.pools[0].expire_after = Some(ageing.cluster.age + Duration::from_hours(hours));
        simulate(ageing, async |world| match expires {
            true => drop(fires(world, "node-expiry", Warn, "general-", "expires on 2026-12-01 1").await),
            false => quiet(world, "node-expiry").await,
        });
    }
}

#[test]
fn a_termination_grace_period_is_warned_of_only_over_a_closed_pdb() {
    let mut forceful = runbook();
    forceful.pools[0].termination_grace_period = Some(minutes(10));
    simulate(forceful, async |world| {
        quiet(world, "node-expiry").await;
        world.sim.patch(Kind::Pdb, "default/api-pdb", json!({"spec": {"minAvailable": 3}}));
        fires(world, "node-expiry", Warn, "general-", "past its PDB, api-pdb").await;
    });
}

#[test]
fn a_claim_that_outlives_its_node_blocks_once_it_is_stuck() {
    simulate(runbook(), async |world| {
        let claim = world.sim.nodes().remove(0).claim;
        let finalizers = json!({"finalizers": ["karpenter.sh/termination", "example.com/backup"]});
        world.sim.patch(Kind::Claim, &claim, json!({"metadata": finalizers}));
        world.sim.delete(Kind::Claim, &claim);
        world.pass(minutes(5)).await;
        quiet(world, "node-expiry").await;
        world.pass(minutes(55)).await;
        fires(world, "node-expiry", Block, &claim, "1h, kept by example.com/backup").await;
    });
}
