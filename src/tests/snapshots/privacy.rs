//! No snapshot holds a secret, and an anonymized one holds no name.

use std::sync::Arc;
use std::time::Duration;

use ekslift_adapters::snapshot;
use ekslift_model::snapshot::Snapshot;
use ekslift_model::{ClusterName, Digest};
use ekslift_sim::Kind;
use ekslift_sim::scenario::{
    BalancerSpec, ClassSpec, HostKind, HostSpec, InsightSpec, Labels, PdbSpec, PoolSpec, Scenario, Spread,
    WorkloadKind, WorkloadSpec,
};
use serde_json::json;

use super::{network_with, open, plan_from, taken, text_of, twin_of, verdicts};
use crate::tests::world::{Command, simulate};
use crate::tests::{NEW, crash_sweep, minutes, runbook};

#[test]
fn no_secret_is_kept() {
    let mut scenario = runbook();
    scenario.classes[0].user_data = Some("export TOKEN=hunter2 --hunter2".into());
    scenario.classes[0].annotations.insert("note".into(), "hunter2".into());
    (scenario.hosts[0].launch_template, scenario.hosts[0].user_data) = (true, Some("hunter2".into()));
    scenario.addons[2].configuration = Some(r#"{"env": {"KEY": "hunter2"}}"#.into());
    simulate(scenario, async |world| {
        let annotations =
            json!({"kubectl.kubernetes.io/last-applied-configuration": "hunter2", "note": "hunter2"});
        let probe = json!({"httpGet": {"httpHeaders": [{"name": "Authorization", "value": "hunter2"}]}});
        let container = json!({
            "name": "main", "image": "registry.example/web:1", "command": ["/opt/hunter2", "hunter2"], "args": ["hunter2"],
            "env": [{"name": "JAVA_hunter2", "value": "hunter2"}, {"name": "hunter2", "value": "hunter2"}],
            "livenessProbe": probe, "lifecycle": {"preStop": {"exec": {"command": ["hunter2"]}}},
        });
        let volumes = json!([{"name": "code", "gitRepo": {"repository": "https://x:hunter2@example.com"}}]);
        let spec = json!({"containers": [container], "initContainers": [container], "volumes": volumes});
        let template = json!({"metadata": {"annotations": annotations}, "spec": spec});
        let patch = json!({"metadata": {"annotations": annotations}, "spec": {"template": template}});
        world.sim.patch(Kind::Deployment, "default/web", patch);
        let config = json!({"url": "https://x:hunter2@example.com", "caBundle": "hunter2"});
        let hook = json!({"name": "a.example", "clientConfig": config, "matchConditions": [{"expression": "hunter2"}]});
        world.sim.create(Kind::MutatingWebhook, json!({"metadata": {"name": "outside"}, "webhooks": [hook]}));
        world.pass(minutes(3)).await;
        assert!(world.sim.objects(Kind::Pod).iter().any(|pod| pod.to_string().contains("hunter2")));

        let text = text_of(&world.snapshot().await);
        let values = Digest::of(br#"{"env": {"KEY": "hunter2"}}"#).to_string();
        for secret in ["hunter2", "aHVudGVyMg", &values] {
            assert_eq!(text.lines().find(|line| line.contains(secret)), None);
        }
        assert!(text.contains(r#""name":"outside""#) && text.contains(r#""gitRepo":{}"#));
    });
}

/// Every name that somebody chose has `acme` in it.
fn acme() -> Scenario {
    let labels = || Labels::from([("acme.example/acmetier".to_owned(), "acmefront".to_owned())]);
    let workload = |name: &str, replicas| WorkloadSpec {
        namespace: "acmeshop".into(),
        labels: labels(),
        node_selector: labels(),
        ..WorkloadSpec::new(name, replicas)
    };
    let mut scenario = Scenario {
        classes: vec![ClassSpec { name: "acmeclass".into(), pinned: true, ..ClassSpec::default() }],
        pools: vec![PoolSpec {
            name: "acmepool".into(),
            class: "acmeclass".into(),
            nodes: 2,
            labels: labels(),
            ..PoolSpec::default()
        }],
        hosts: vec![HostSpec {
            launch_template: true,
            ..HostSpec::new("acmegroup", HostKind::ManagedGroup, 1)
        }],
        workloads: vec![
            WorkloadSpec {
                spread: Spread::Nodes,
                pdb: Some(PdbSpec::min_available(1)),
                ..workload("acme-api", 2)
            },
            WorkloadSpec { kind: WorkloadKind::StatefulSet, volume: true, ..workload("acmedb", 2) },
        ],
        balancers: vec![BalancerSpec {
            hosts: vec!["www.acme.example".into()],
            ..BalancerSpec::new("acmelb", "acme-api")
        }],
        metrics_server: true,
        insights: vec![InsightSpec {
            api: "/apis/example.com/v1beta1/widgets".into(),
            removed_in: NEW,
            caller: "acmebot".into(),
            last_called: Duration::from_hours(24 * 9),
        }],
        ..runbook()
    };
    (scenario.cluster.name, scenario.cluster.account) = ("acme-prod".into(), "918273645546".into());
    scenario.addons[2].role_arn = Some("arn:aws:iam::918273645546:role/acmecni".into());
    scenario
}

#[test]
fn an_anonymized_snapshot_has_no_name_and_the_same_verdicts() {
    let ids = regex::Regex::new(r"\b(ami|subnet|lt|i)-[0-9a-f]{8,}|ip-\d+-\d+-\d+-\d+").unwrap();
    let (hidden, plan) = simulate(crash_sweep::brisk(acme()), async |world| {
        let plain = taken(world).await;
        let mut hidden = Snapshot::clone(&plain);
        snapshot::anonymize(&mut hidden);
        let (before, after) = (text_of(&plain), text_of(&hidden));
        let ids: std::collections::BTreeSet<_> = ids.find_iter(&before).map(|id| id.as_str()).collect();
        assert!(ids.len() > 10);
        for name in ids.into_iter().chain(["acme", "918273645546"]) {
            assert_eq!(after.lines().find(|line| line.contains(name)), None, "{name}");
        }
        (Arc::new(open(after.as_bytes()).unwrap()), plan_from(world, &plain).await)
    });
    assert_ne!(hidden.facts.cluster.name, ClusterName::new("acme-prod"));
    let pace = crash_sweep::brisk(runbook());
    simulate(Scenario { timings: pace.timings, playbook: pace.playbook, ..twin_of(&hidden) }, async |twin| {
        let own = plan_from(twin, &hidden).await;
        assert_eq!(verdicts(&own), verdicts(&plan));
        assert_eq!(own.steps.len(), plan.steps.len());
        twin.network = Some(network_with(twin, &hidden));
        twin.finish_with(Command::RUN).await;
    });
}
