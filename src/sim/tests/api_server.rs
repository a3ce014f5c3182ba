//! The built-in API server, on the wire.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use super::rig::{Rig, request};
use crate::objects::{items, text};
use crate::scenario::{Scenario, WorkloadKind, WorkloadSpec};
use crate::{Fault, Kind, WatchFailure};

const API_PODS: &str = "/api/v1/namespaces/default/pods?labelSelector=app%3Dapi";

impl Rig {
    fn get(&self, path: &str) -> Value {
        self.kube("GET", path, Value::Null).1
    }

    fn api_pods(&self) -> Vec<String> {
        items(&self.get(API_PODS)["items"])
            .iter()
            .map(|pod| format!("default/{}", text(&pod["metadata"]["name"])))
            .collect()
    }

    fn watch_from_now(&self, path: &str) -> String {
        format!("{path}&watch=true&resourceVersion={}", text(&self.get(path)["metadata"]["resourceVersion"]))
    }
}

fn types(events: Vec<Value>) -> Vec<String> {
    events.iter().map(|event| text(&event["type"]).into()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_paged_list_is_one_snapshot_and_selectors_narrow_it() {
    let rig = Rig::runbook();
    let first = rig.get("/api/v1/namespaces/default/pods?limit=5");
    rig.scale("default/web", 0);
    rig.wait(5).await;
    let rest = rig
        .get(&format!("/api/v1/namespaces/default/pods?continue={}", text(&first["metadata"]["continue"])));
    assert_eq!((items(&first["items"]).len(), items(&rest["items"]).len()), (5, 7));
    assert_eq!(rig.get("/api/v1/pods?continue=999")["code"], 410);

    let count = |path: &str| items(&rig.get(path)["items"]).len();
    assert_eq!(count("/api/v1/nodes?labelSelector=!karpenter.sh/nodepool"), 2);
    assert_eq!(count("/api/v1/pods?labelSelector=k8s-app+in+(kube-dns,aws-node),k8s-app!%3Daws-node"), 2);
    assert_eq!(count("/api/v1/pods?fieldSelector=metadata.namespace%3Ddefault,status.phase!%3DFailed"), 3);
}

#[tokio::test(start_paused = true)]
async fn a_watch_carries_on_from_a_list_with_bookmarks_until_its_timeout() {
    let rig = Rig::runbook();
    let path = rig.watch_from_now(API_PODS);
    rig.scale("default/api", 2);
    rig.scale("default/web", 8);
    let mut watch = rig.watch(&format!("{path}&timeoutSeconds=90&allowWatchBookmarks=true"));
    rig.wait(89).await;
    assert_eq!(
        (types(watch.events()), watch.end),
        (["MODIFIED", "DELETED", "BOOKMARK", "BOOKMARK"].map(String::from).into(), None)
    );
    rig.wait(2).await;
    assert_eq!((watch.events(), watch.end), (vec![], Some("closed")));
}

#[tokio::test(start_paused = true)]
async fn watches_can_drop_expire_or_go_silent() {
    let cases = [
        (WatchFailure::Dropped, vec![], Some("reset")),
        (WatchFailure::Expired, vec!["ERROR".to_owned()], Some("closed")),
        (WatchFailure::Silent, vec![], None),
    ];
    for (failure, events, end) in cases {
        let rig = Rig::runbook();
        rig.fence(&rig.nodes());
        let mut watch = rig.watch(&rig.watch_from_now(API_PODS));
        rig.inject(Fault::Watches { failure, at_bump: true });
        rig.wait(60).await;
        assert_eq!((watch.events(), watch.end), (vec![], None));

        rig.bump().await;
        rig.scale("default/api", 2);
        rig.wait(3600).await;
        assert_eq!((types(watch.events()), watch.end), (events, end), "{failure:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_api_server_can_be_down_for_a_time() {
    let rig = Rig::runbook();
    rig.inject(Fault::ApiServerDown { lasting: Duration::from_secs(30), at_bump: false });
    assert_eq!(rig.kube("GET", "/readyz", Value::Null).0, 0);
    rig.wait(30).await;
    assert_eq!(rig.kube("GET", "/readyz", Value::Null), (200, json!("ok")));
}

#[tokio::test(start_paused = true)]
async fn throttling_is_in_plain_text_and_says_when_to_come_back() {
    let rig = Rig::runbook();
    rig.inject(Fault::Throttle { rate: 1.0 });
    let reply = rig.kubernetes(request("GET", "/api/v1/nodes", "", "")).unwrap();
    assert_eq!(reply.status(), 429);
    assert_eq!(reply.headers()["retry-after"], "1");
    assert!(rig.get("/api/v1/nodes").is_string());
}

#[tokio::test(start_paused = true)]
async fn a_signed_token_needs_the_cluster_header_and_lasts_fifteen_minutes() {
    let rig = Rig::runbook();
    let status = |signed_headers: &str| {
        let url = format!(
            "https://sts.eu-west-1.amazonaws.com/?Action=GetCallerIdentity&Version=2011-06-15\
             &X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=AKID%2F20261225%2Feu-west-1%2Fsts%2Faws4_request\
             &X-Amz-Date=20261225T120000Z&X-Amz-Expires=60&X-Amz-SignedHeaders={signed_headers}&X-Amz-Signature={}",
            "0".repeat(64)
        );
        let mut request = request("GET", "/version", "", "");
        let bearer = format!("Bearer k8s-aws-v1.{}", BASE64_URL_SAFE_NO_PAD.encode(url));
        request.headers_mut().insert("authorization", bearer.parse().unwrap());
        rig.kubernetes(request).unwrap().status().as_u16()
    };
    let good = "host%3Bx-k8s-aws-id";
    rig.wait(899).await;
    assert_eq!((status("host"), status(good)), (401, 200));
    rig.inject(Fault::ShortTokens { lifetime: Duration::from_mins(5) });
    assert_eq!(status(good), 401);
    rig.clear(|_| true);
    rig.wait(1).await;
    assert_eq!(status(good), 401);
}

#[tokio::test(start_paused = true)]
async fn a_conditional_taint_write_loses_a_race() {
    for (fault, foreign_after) in [(Fault::TaintAdded, true), (Fault::TaintRemoved, false)] {
        let rig = Rig::runbook();
        rig.inject(fault);
        let path = format!("/api/v1/nodes/{}", rig.nodes()[0].name);
        let write = || {
            let node = rig.get(&path);
            let mut taints = items(&node["spec"]["taints"]).to_vec();
            taints.push(json!({"key": "ekslift.io/outdated", "effect": "PreferNoSchedule"}));
            let metadata = json!({"resourceVersion": node["metadata"]["resourceVersion"]});
            rig.kube("PATCH", &path, json!({"metadata": metadata, "spec": {"taints": taints}})).0
        };
        assert_eq!([write(), write()], [409, 200]);
        assert_eq!(rig.nodes()[0].taints.iter().any(|key| key == Fault::FOREIGN_TAINT), foreign_after);
        assert_eq!(rig.breaches(), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn eviction_honours_budgets_and_preconditions() {
    let rig = Rig::runbook();
    let pods = rig.api_pods();
    let stale = json!({"deleteOptions": {"preconditions": {"uid": "another"}}});
    assert_eq!(
        rig.kube("POST", &format!("/api/v1/namespaces/{}/eviction", pods[0].replace('/', "/pods/")), stale).0,
        409
    );
    assert_eq!(rig.evict(&pods[0]).0, 201);
    let (status, refusal) = rig.evict(&pods[1]);
    assert_eq!((status, text(&refusal["details"]["causes"][0]["reason"])), (429, "DisruptionBudget"));

    rig.until(60, || rig.unhealthy().is_empty()).await;
    let everything = json!({
        "metadata": {"name": "all", "namespace": "default"},
        "spec": {"maxUnavailable": 5, "selector": {}},
    });
    rig.create(Kind::Pdb, everything);
    assert_eq!((rig.evict(&pods[1]).0, rig.evict("default/nobody").0), (500, 404));
}

#[tokio::test(start_paused = true)]
async fn a_class_is_validated_as_its_crd_does() {
    let rig = Rig::runbook();
    let refused = [
        json!({"amiSelectorTerms": [{"id": "ami-1"}]}),
        json!({"amiFamily": "AL2023", "amiSelectorTerms": [{"alias": "al2023@latest"}, {"id": "ami-1"}]}),
        json!({"amiSelectorTerms": [{"alias": "al2023"}]}),
        json!({"amiFamily": "Bottlerocket"}),
        json!({"amiFamily": "AL2023", "amiSelectorTerms": []}),
    ];
    for spec in refused {
        assert_eq!(rig.patch_class(spec.clone()), 422, "{spec}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_created_once_and_updated_conditionally() {
    let rig = Rig::runbook();
    let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
    let (lease, path) = (
        json!({"metadata": {"name": "ekslift"}, "spec": {"holderIdentity": "a"}}),
        format!("{leases}/ekslift"),
    );
    let (status, mut created) = rig.kube("POST", leases, lease.clone());
    assert_eq!((status, rig.kube("POST", leases, lease).0), (201, 409));
    created["spec"]["holderIdentity"] = "b".into();
    assert_eq!([(); 2].map(|()| rig.kube("PUT", &path, created.clone()).0), [200, 409]);
    let patch = |spec| rig.kube("PATCH", &path, json!({"spec": spec})).0;
    let times = ["2026-12-25T12:00:00Z", "2026-12-25T12:00:00.000000Z"];
    assert_eq!(times.map(|time| patch(json!({"renewTime": time}))), [422, 200]);
    assert_eq!([0, 1].map(|seconds| patch(json!({"leaseDurationSeconds": seconds}))), [422, 200]);
    assert_eq!(rig.leftovers(), ["Lease kube-system/ekslift"]);
    assert_eq!([(); 2].map(|()| rig.kube("DELETE", &path, json!({})).0), [200, 404]);
}

#[tokio::test(start_paused = true)]
async fn malformed_objects_are_refused_or_ignored() {
    let rig = Rig::runbook();
    let (node, claim) = (rig.nodes().remove(0).name, rig.nodes().remove(0).claim);
    let paths = [
        format!("/api/v1/nodes/{node}"),
        format!("/api/v1/nodes/{node}/status"),
        format!("/apis/karpenter.sh/v1/nodeclaims/{claim}"),
        "/apis/karpenter.sh/v1/nodepools/general".into(),
        "/apis/apps/v1/namespaces/default/deployments/web".into(),
        "/apis/policy/v1/namespaces/default/poddisruptionbudgets/api-pdb".into(),
    ];
    for junk in [json!(7), json!("x"), json!([1])] {
        let inner = json!({
            "template": {"metadata": junk, "spec": junk},
            "taints": junk,
            "replicas": junk,
            "selector": junk,
        });
        for patch in [
            junk.clone(),
            json!({"metadata": junk}),
            json!({"spec": inner}),
            json!({"spec": junk, "status": junk}),
        ] {
            for path in &paths {
                assert!(
                    [200, 404, 422].contains(&rig.kube("PATCH", path, patch.clone()).0),
                    "{path} {patch}"
                );
                rig.wait(20).await;
            }
            assert_eq!(rig.kube("POST", "/api/v1/nodes", patch).0, 422);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn stateful_sets_and_daemon_sets_come_through_a_rotation() {
    let mut scenario = Scenario::default();
    scenario.workloads[1].kind = WorkloadKind::StatefulSet;
    scenario.workloads.push(WorkloadSpec {
        kind: WorkloadKind::DaemonSet,
        millicpu: 50,
        ..WorkloadSpec::new("agent", 0)
    });
    let rig = Rig::new(&scenario);
    rig.bump().await;
    rig.wait(1800).await;
    assert_eq!((rig.nodes().len(), rig.new_nodes(), rig.unhealthy()), (6, 6, vec![]));
    assert_eq!((rig.ready_pods("default/web"), rig.ready_pods("default/agent")), (9, 6));

    let leader = rig
        .objects(Kind::Pod)
        .into_iter()
        .find(|pod| text(&pod["metadata"]["name"]).starts_with("karpenter"))
        .unwrap();
    let log =
        rig.get(&format!("/api/v1/namespaces/kube-system/pods/{}/log", text(&leader["metadata"]["name"])));
    let lines = text(&log).lines().map(|line| line.parse::<Value>().unwrap());
    assert!(lines.filter(|line| line["message"] == "disrupting node(s)").count() >= 6);
}

#[tokio::test(start_paused = true)]
async fn the_objects_fit_the_published_schemas() {
    use k8s_openapi::api::{apps, core, policy};

    /// A round trip drops unknown fields, and fills in required ones that are missing.
    fn check<T: serde::de::DeserializeOwned + serde::Serialize>(rig: &Rig, kind: Kind) {
        for object in rig.objects(kind) {
            let typed: T = serde_json::from_value(object.clone()).unwrap();
            assert_eq!(serde_json::to_value(typed).unwrap(), object);
        }
    }
    let rig = Rig::new(&Scenario::load("bad-ami").unwrap());
    rig.bump().await;
    for _ in 0..20 {
        check::<core::v1::Node>(&rig, Kind::Node);
        check::<core::v1::Pod>(&rig, Kind::Pod);
        check::<apps::v1::Deployment>(&rig, Kind::Deployment);
        check::<apps::v1::DaemonSet>(&rig, Kind::DaemonSet);
        check::<policy::v1::PodDisruptionBudget>(&rig, Kind::Pdb);
        rig.wait(3).await;
    }
}
