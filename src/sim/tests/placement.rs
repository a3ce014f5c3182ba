//! The scheduler's and Karpenter's rules, on objects as a real cluster has them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::rig::Rig;
use crate::Kind;
use crate::objects::{Resources, keys, text};
use crate::scenario::{PoolSpec, Scenario};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// Three empty nodes, one in each zone.
fn empty(cpu_limit: Option<u32>) -> Rig {
    let pool = PoolSpec { nodes: 3, consolidate_after: None, cpu_limit, ..PoolSpec::default() };
    Rig::new(&Scenario {
        pools: vec![pool],
        workloads: Vec::new(),
        addons: Vec::new(),
        ..Scenario::default()
    })
}

/// The same, with no room to grow.
fn fixed() -> Rig {
    empty(Some(12))
}

fn requesting(requests: Value) -> Value {
    json!({"containers": [{"name": "main", "image": "app", "resources": {"requests": requests}}]})
}

fn template(app: &str, spec: Value) -> Value {
    let mut pod = json!({"metadata": {"labels": {"app": app}}, "spec": requesting(json!({"cpu": "100m"}))});
    json_patch::merge(&mut pod["spec"], &spec);
    pod
}

fn deploy(rig: &Rig, app: &str, replicas: usize, spec: Value) {
    let spec = json!({"replicas": replicas, "template": template(app, spec)});
    rig.create(Kind::Deployment, json!({"metadata": {"name": app, "namespace": "default"}, "spec": spec}));
}

fn about(app: &str, key: &str) -> Value {
    json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}})
}

fn pods(rig: &Rig, app: &str) -> Vec<Value> {
    rig.objects(Kind::Pod).into_iter().filter(|pod| pod["metadata"]["labels"]["app"] == app).collect()
}

/// That label of each pod's node, sorted. It is empty for a pod that has no node.
fn places(rig: &Rig, app: &str, key: &str) -> Vec<String> {
    let place = |pod: &Value| {
        let node = rig.object(Kind::Node, text(&pod["spec"]["nodeName"])).unwrap_or_default();
        text(&node["metadata"]["labels"][key]).to_owned()
    };
    let mut places: Vec<_> = pods(rig, app).iter().map(place).collect();
    places.sort();
    places
}

/// The last letter of each pod's zone, or `-`.
fn zones(rig: &Rig, app: &str) -> String {
    places(rig, app, keys::ZONE).iter().map(|zone| zone.chars().last().unwrap_or('-')).collect()
}

fn in_zone(letter: char) -> Value {
    json!({"nodeSelector": {keys::ZONE: format!("eu-west-1{letter}")}})
}

fn add_pool(rig: &Rig, name: &str, patch: Value) {
    let mut spec = rig.object(Kind::Pool, "general").unwrap()["spec"].clone();
    spec["limits"] = json!({});
    json_patch::merge(&mut spec, &patch);
    rig.create(Kind::Pool, json!({"metadata": {"name": name}, "spec": spec}));
}

#[test]
fn a_pod_requests_the_most_that_it_needs_at_one_time() {
    let container = |cpu: &str| json!({"resources": {"requests": {"cpu": cpu}}});
    let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": "200m"}}});
    let cpu = |init: Value| {
        let spec =
            json!({"containers": [container("1")], "initContainers": init, "overhead": {"cpu": "50m"}});
        Resources::requested_by(&spec).cpu
    };
    assert_eq!(cpu(json!([container("2"), sidecar])), 2050);
    assert_eq!(cpu(json!([sidecar, container("2")])), 2250);
    assert_eq!(cpu(json!([sidecar, container("500m")])), 1250);

    let gpu =
        Resources::requested_by(&json!({"containers": [{"resources": {"limits": {"nvidia.com/gpu": 1}}}]}));
    assert!(!Resources::read(&json!({"cpu": "4", "pods": "9"})).holds(&gpu));
    assert!(Resources::read(&json!({"nvidia.com/gpu": "1", "pods": "9"})).holds(&gpu));
    assert_eq!(Resources::read(&json!({"memory": "2Ti"})).memory, 2000 << 40);
}

#[tokio::test(start_paused = true)]
async fn any_term_of_a_node_affinity_will_do() {
    let rig = fixed();
    let node = rig.nodes()[1].name.clone();
    rig.patch(Kind::Node, &node, json!({"metadata": {"labels": {"cores": "8"}}}));
    let one = |field: &str, key: &str, operator: &str, value: &str| json!({field: [{"key": key, "operator": operator, "values": [value]}]});
    let cases = [
        (
            json!([one("matchExpressions", "cores", "Gt", "8"), one("matchExpressions", "cores", "Lt", "9")]),
            &*node,
        ),
        (json!([{}, one("matchFields", keys::NAME_FIELD, "In", &node)]), &*node),
        (json!([{}, one("matchExpressions", "cores", "Gt", "8")]), ""),
    ];
    for (number, (terms, expected)) in cases.into_iter().enumerate() {
        let app = format!("case{number}");
        deploy(
            &rig,
            &app,
            2,
            json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}),
        );
        assert_eq!(places(&rig, &app, keys::HOSTNAME), [expected; 2], "{app}");
    }
}

#[tokio::test(start_paused = true)]
async fn pods_seek_and_shun_each_other_by_label_and_domain() {
    let rig = fixed();
    let mut shunning = in_zone('a');
    shunning["affinity"] = json!({"podAntiAffinity": {REQUIRED: [about("noisy", keys::ZONE)]}});
    deploy(&rig, "quiet", 1, shunning);
    deploy(&rig, "noisy", 4, json!({}));
    assert_eq!(zones(&rig, "noisy"), "bbcc", "the rule binds the pod that comes later too");

    let seeking = |term: Value| json!({"affinity": {"podAffinity": {REQUIRED: [term]}}});
    deploy(&rig, "friend", 2, seeking(about("quiet", keys::HOSTNAME)));
    assert_eq!(zones(&rig, "friend"), "aa");
    let mut elsewhere = about("quiet", keys::HOSTNAME);
    elsewhere["namespaces"] = json!(["kube-system"]);
    deploy(&rig, "stranger", 1, seeking(elsewhere));
    assert_eq!(zones(&rig, "stranger"), "-");
    deploy(&rig, "flock", 3, seeking(about("flock", keys::ZONE)));
    assert!(["aaa", "bbb", "ccc"].contains(&&*zones(&rig, "flock")), "the first may go anywhere");

    rig.scale("default/quiet", 0);
    let mut late = in_zone('a');
    late["affinity"] = json!({"podAntiAffinity": {REQUIRED: [about("quiet", keys::ZONE)]}});
    deploy(&rig, "late", 1, late);
    assert_eq!(zones(&rig, "late"), "-", "a terminating pod still repels");
    rig.until(5, || zones(&rig, "late") == "a").await;
}

#[tokio::test(start_paused = true)]
async fn a_spread_counts_a_cordoned_zone_unless_told_otherwise() {
    let rig = fixed();
    let in_c =
        |node: &str| rig.object(Kind::Node, node).unwrap()["metadata"]["labels"][keys::ZONE] == "eu-west-1c";
    rig.cordon(&rig.nodes().into_iter().filter(|node| in_c(&node.name)).collect::<Vec<_>>());
    for (app, settings, expected) in [
        ("strict", json!({"maxSkew": 1}), "----ab"),
        ("loose", json!({"maxSkew": 2}), "--aabb"),
        ("heedful", json!({"maxSkew": 1, "nodeTaintsPolicy": "Honor"}), "aaabbb"),
        ("wide", json!({"maxSkew": 1, "nodeTaintsPolicy": "Honor", "minDomains": 3}), "----ab"),
        ("soft", json!({"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}), "aaabbb"),
    ] {
        let mut spread = about(app, keys::ZONE);
        json_patch::merge(&mut spread, &settings);
        deploy(&rig, app, 6, json!({"topologySpreadConstraints": [spread]}));
        assert_eq!(zones(&rig, app), expected, "{app}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_host_port_is_taken_whoever_has_it() {
    let rig = fixed();
    let listening = |protocol: &str| json!({"containers": [{"name": "main", "ports": [{"hostPort": 53, "protocol": protocol}]}]});
    deploy(&rig, "first", 2, listening("TCP"));
    deploy(&rig, "second", 2, listening("TCP"));
    deploy(&rig, "third", 3, listening("UDP"));
    assert_eq!((zones(&rig, "second").matches('-').count(), zones(&rig, "third")), (1, "abc".into()));
}

#[tokio::test(start_paused = true)]
async fn a_stateful_sets_pod_follows_its_own_volume_even_to_a_new_node() {
    let rig = empty(None);
    for (ordinal, zone) in ["eu-west-1c", "eu-west-1c"].into_iter().enumerate() {
        let name = format!("data-db-{ordinal}");
        let term = json!({"matchExpressions": [{"key": "topology.ebs.csi.aws.com/zone", "operator": "In", "values": [zone]}]});
        let spec = json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}});
        rig.create(Kind::Volume, json!({"metadata": {"name": name}, "spec": spec}));
        let metadata = json!({"name": name, "namespace": "default"});
        rig.create(Kind::VolumeClaim, json!({"metadata": metadata, "spec": {"volumeName": name}}));
    }
    let spec = json!({
        "replicas": 2,
        "template": template("db", requesting(json!({"cpu": "3"}))),
        "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
    });
    rig.create(Kind::StatefulSet, json!({"metadata": {"name": "db", "namespace": "default"}, "spec": spec}));
    rig.until(90, || rig.ready_pods("default/db") == 2).await;
    assert_eq!((zones(&rig, "db"), rig.nodes().len()), ("cc".into(), 4));
}

#[tokio::test(start_paused = true)]
async fn karpenter_takes_the_heaviest_pool_and_the_smallest_size_that_will_do() {
    let rig = fixed();
    let one_of = |key: &str, values: Value| json!({"key": key, "operator": "In", "values": values});
    let only = |size: &str| json!({"template": {"spec": {"requirements": [one_of(keys::INSTANCE_TYPE, json!([size]))]}}});
    let of_pool = |pool: &str, cpu: &str| {
        let mut spec = requesting(json!({"cpu": cpu}));
        spec["nodeSelector"][keys::POOL] = pool.into();
        spec
    };
    add_pool(&rig, "large", only("m5.4xlarge"));
    deploy(&rig, "teacher", 1, of_pool("large", "15"));
    rig.until(60, || rig.ready_pods("default/teacher") == 1).await;

    let teams = json!({"spec": {"requirements": [one_of("team", json!(["red", "blue"]))]}});
    add_pool(&rig, "any", json!({"weight": 10, "template": teams, "limits": {"cpu": "20"}}));
    let mut blue = requesting(json!({"cpu": "12"}));
    blue["nodeSelector"]["team"] = "blue".into();
    for (app, spec) in
        [("small", of_pool("any", "3900m")), ("blue", blue), ("spill", requesting(json!({"cpu": "12"})))]
    {
        deploy(&rig, app, 1, spec);
        rig.until(60, || rig.ready_pods(&format!("default/{app}")) == 1).await;
    }
    let seen = |app| [keys::POOL, keys::INSTANCE_TYPE].map(|key| places(&rig, app, key).concat()).join(" ");
    assert_eq!(["small", "blue", "spill"].map(seen), ["any m5.xlarge", "any m5.4xlarge", "large m5.4xlarge"]);
}

#[tokio::test(start_paused = true)]
async fn karpenter_launches_a_node_sooner_than_give_up_a_preference() {
    let rig = empty(None);
    let apart = json!({"weight": 1, "podAffinityTerm": about("web", keys::HOSTNAME)});
    let on_the_pool = json!({keys::POOL: "general"});
    deploy(
        &rig,
        "web",
        3,
        json!({"nodeSelector": on_the_pool, "affinity": {"podAntiAffinity": {PREFERRED: [apart]}}}),
    );
    rig.until(10, || rig.ready_pods("default/web") == 3).await;
    let edit = json!({"spec": {"template": {"metadata": {"labels": {"edited": "true"}}}}});
    rig.patch(Kind::Pool, "general", edit);
    rig.until(60, || rig.nodes().iter().any(|node| node.taints.iter().any(|key| key == keys::DISRUPTED)))
        .await;
    assert_eq!(rig.objects(Kind::Claim).len(), 4, "the other two nodes have room, and a pod of `web` each");
}

/// A pod as a real controller and a real admission chain leave it.
fn found(rig: &Rig, name: &str, app: &str, labels: Value, owner: Option<(&str, &str)>) {
    let mut pod = template(app, json!({"priority": 7, "nodeName": rig.nodes()[0].name}));
    let owners: Vec<_> =
        owner.iter().map(|(kind, name)| json!({"kind": kind, "name": name, "controller": true})).collect();
    let metadata = json!({"name": name, "namespace": "default", "labels": labels, "ownerReferences": owners});
    json_patch::merge(&mut pod["metadata"], &metadata);
    rig.create(Kind::Pod, pod);
}

#[tokio::test(start_paused = true)]
async fn any_controller_replaces_its_pods_and_nobody_replaces_a_bare_one() {
    let rig = fixed();
    let hash = json!({"rollouts-pod-template-hash": "77"});
    for name in ["shop-77-a", "shop-77-b"] {
        found(&rig, name, "shop", hash.clone(), Some(("ReplicaSet", "shop-77")));
    }
    found(&rig, "report-a", "report", json!({}), Some(("Job", "report")));
    found(&rig, "done-a", "done", json!({}), Some(("Job", "done")));
    found(&rig, "bare", "bare", json!({}), None);
    let spec = json!({"selector": {"matchLabels": {"app": "shop"}}, "maxUnavailable": 1});
    rig.create(Kind::Pdb, json!({"metadata": {"name": "shop", "namespace": "default"}, "spec": spec}));
    rig.wait(10).await;
    rig.patch_status(Kind::Pod, "default/done-a", json!({"phase": "Succeeded", "conditions": []}));
    assert_eq!(["shop-77-a", "shop-77-b"].map(|pod| rig.evict(&format!("default/{pod}")).0), [201, 429]);

    let old = rig.nodes()[0].clone();
    rig.delete_claim(&old.claim);
    rig.until(60, || rig.object(Kind::Node, &old.name).is_none()).await;
    assert_eq!(["shop", "report", "done", "bare"].map(|app| pods(&rig, app).len()), [2, 1, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_finished_pod_holds_no_room() {
    let rig = fixed();
    deploy(&rig, "large", 4, requesting(json!({"cpu": "3"})));
    assert_eq!(zones(&rig, "large"), "-abc");
    let bound = pods(&rig, "large").into_iter().find(|pod| pod["spec"]["nodeName"].is_string()).unwrap();
    rig.patch_status(
        Kind::Pod,
        &format!("default/{}", text(&bound["metadata"]["name"])),
        json!({"phase": "Failed"}),
    );
    assert_eq!(zones(&rig, "large").replace('-', "").len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_deployment_goes_on_from_the_pods_that_it_came_with() {
    let rig = fixed();
    deploy(&rig, "web", 0, json!({}));
    let labels = json!({keys::TEMPLATE_HASH: "5d8f", "security.istio.io/tlsMode": "istio", "role": "leader"});
    found(&rig, "web-5d8f-a", "web", labels, Some(("ReplicaSet", "web-5d8f")));
    rig.scale("default/web", 2);
    rig.wait(10).await;
    let traits = |rig: &Rig| -> BTreeSet<_> {
        let of = |pod: &Value| {
            let labels = &pod["metadata"]["labels"];
            let kept = pod["spec"]["priority"] == 7 && labels["security.istio.io/tlsMode"] == "istio";
            (labels[keys::TEMPLATE_HASH] == "5d8f", kept, labels["role"].is_null())
        };
        pods(rig, "web").iter().map(of).collect()
    };
    assert_eq!(traits(&rig), [(true, true, true)].into());

    rig.restart("deployments/web");
    rig.wait(30).await;
    assert_eq!((traits(&rig), rig.ready_pods("default/web")), ([(false, true, true)].into(), 2));
}
