//! Admission webhooks.

use ekslift_model::k8s::LabelSelector;
use ekslift_model::upgrade::Verdict::{Block, Warn};
use ekslift_sim::scenario::{Scenario, WorkloadSpec};
use ekslift_sim::{Kind, Sim};
use serde_json::{Value, json};

use super::{KARPENTERS, fires, quiet, skip, small, with};
use crate::tests::runbook;
use crate::tests::world::simulate;

const CHECK: &str = "admission-webhooks";

/// The Service `default/hook`, for the pods of the workload of that name.
pub fn create_service(sim: &Sim) {
    let service =
        json!({"metadata": {"name": "hook", "namespace": "default"}, "spec": {"selector": {"app": "hook"}}});
    sim.create(Kind::Service, service);
}

/// Makes `guard` a fail-closed webhook on the pods of every namespace, but for `changes`.
pub fn install(sim: &Sim, changes: Value) {
    let mut hook = json!({
        "name": "pods.example.com",
        "failurePolicy": "Fail",
        "clientConfig": {"service": {"namespace": "default", "name": "hook", "path": "/mutate"}},
        "rules": rule("", "pods"),
    });
    json_patch::merge(&mut hook, &changes);
    let configuration = json!({"metadata": {"name": "guard"}, "webhooks": [hook]});
    match sim.object(Kind::MutatingWebhook, "guard") {
        Some(_) => sim.patch(Kind::MutatingWebhook, "guard", configuration),
        None => sim.create(Kind::MutatingWebhook, configuration),
    }
}

fn rule(group: &str, resource: &str) -> Value {
    json!([{"apiGroups": [group], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource]}])
}

fn outside_default() -> Value {
    let term = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["default"]});
    json!({"namespaceSelector": {"matchExpressions": [term]}})
}

#[test]
fn a_webhook_with_no_pod_blocks_only_if_the_run_needs_what_it_refuses() {
    simulate(runbook(), async |world| {
        install(&world.sim, json!({}));
        fires(world, CHECK, Block, "guard", "default/hook does not exist, so it refuses new pods").await;
        create_service(&world.sim);
        for (changes, verdict, words) in [
            (outside_default(), Block, "has no Ready pod, so it refuses new pods"),
            (json!({"rules": rule("*", "*/*")}), Block, "new pods, evictions, changes to nodes"),
            (json!({"rules": rule("karpenter.sh", "*")}), Block, "refuses changes to nodes"),
            (json!({"rules": rule("cert-manager.io", "*")}), Warn, "all that it covers"),
            (json!({"rules": rule("", "pods/exec")}), Warn, "all that it covers"),
            (json!({"objectSelector": {"matchLabels": {"inject": "true"}}}), Warn, "all that it covers"),
        ] {
            install(&world.sim, changes);
            fires(world, CHECK, verdict, "guard", words).await;
        }
        let by_url = json!({"clientConfig": {"service": null, "url": "https://127.0.0.1:23443/mutate"}});
        for changes in [json!({"failurePolicy": "Ignore"}), by_url] {
            install(&world.sim, changes);
            quiet(world, CHECK).await;
        }
    });
}

#[test]
fn a_lone_webhook_pod_blocks_only_if_it_would_refuse_its_successor() {
    simulate(Scenario { surge: false, ..with([small("hook", 1)]) }, async |world| {
        create_service(&world.sim);
        install(&world.sim, outside_default());
        fires(world, CHECK, Warn, "guard", "its only Ready pod is on ip-").await;
        install(&world.sim, json!({}));
        fires(world, CHECK, Block, "guard", "its own included").await;
        world.playbook.nodes.surge = Some(LabelSelector::default());
        quiet(world, CHECK).await;
        world.playbook.nodes.surge = None;
        skip(world, KARPENTERS);
        quiet(world, CHECK).await;
    });
}

#[test]
fn webhook_pods_that_could_go_together_are_safe_behind_a_pdb() {
    // Two workloads behind one Service, which no rule of the waves keeps apart.
    let half = |name: &str, zone: &str| WorkloadSpec {
        labels: [("role".into(), "hook".into())].into(),
        node_selector: [("topology.kubernetes.io/zone".into(), zone.into())].into(),
        ..small(name, 1)
    };
    simulate(with([half("stable", "eu-west-1a"), half("next", "eu-west-1b")]), async |world| {
        world.playbook.nodes.surge = None;
        let role = json!({"role": "hook"});
        let metadata = json!({"name": "hook", "namespace": "default"});
        world.sim.create(Kind::Service, json!({"metadata": metadata, "spec": {"selector": role}}));
        install(&world.sim, json!({}));
        fires(world, CHECK, Block, "guard", "could go in one wave").await;
        let spec = json!({"selector": {"matchLabels": role}, "minAvailable": 1});
        world.sim.create(Kind::Pdb, json!({"metadata": metadata, "spec": spec}));
        quiet(world, CHECK).await;
    });
}
