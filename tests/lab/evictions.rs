//! The PDB checks against dry-run evictions, over a generated set of budgets and pods.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::control_plane::ControlPlane;
use crate::onlooker::text;
use crate::support::{Ran, Served, eventually};

const SEED: u64 = 6;
const CASES: usize = 70;

const HEALTHY: &str = "registry.example/healthy:1";
/// Pods with this image run and are never Ready. Those on the unready node stay Pending.
const CRASHING: &str = "registry.example/crashing:1";
const UNREADY_NODE: &str = "unready";

fn pick<T: Clone>(dice: &mut Rng, choices: &[T]) -> T {
    choices[dice.usize(..choices.len())].clone()
}

/// One namespace with up to four pods, as many as a finding names, and up to three PDBs.
fn case(dice: &mut Rng, namespace: &str, node: &str) -> Vec<Value> {
    let object = |api: &str, kind: &str, name: String, spec: Value| json!({"apiVersion": api, "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec});
    let mut objects = vec![json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})];
    for part in 0..pick(dice, &[1, 2, 2]) {
        let healthy = (HEALTHY, node);
        let (image, node) =
            pick(dice, &[healthy, healthy, healthy, (CRASHING, node), (HEALTHY, UNREADY_NODE)]);
        let labels = json!({"app": pick(dice, &["a", "a", "a", "b"]), "part": part.to_string()});
        let pod = json!({"nodeName": node, "containers": [{"name": "main", "image": image}]});
        let name = format!("part{part}");
        objects.push(if dice.usize(..6) == 0 {
            let mut bare = object("v1", "Pod", name, pod);
            bare["metadata"]["labels"] = labels;
            bare
        } else {
            let template = json!({"metadata": {"labels": labels}, "spec": pod});
            let spec = json!({"replicas": dice.usize(1..=2), "selector": {"matchLabels": labels}, "template": template});
            object("apps/v1", "Deployment", name, spec)
        });
    }
    for number in 0..pick(dice, &[1, 1, 1, 2, 2, 3]) {
        let app = json!({"matchLabels": {"app": "a"}});
        let selectors = [
            app.clone(),
            app,
            json!({}),
            Value::Null,
            json!({"matchLabels": {"app": "a", "part": "1"}}),
            json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["b"]}]}),
        ];
        let amounts =
            [json!(0), json!(1), json!(1), json!(2), json!("0%"), json!("25%"), json!("51%"), json!("100%")];
        let spec = json!({
            "selector": pick(dice, &selectors),
            pick(dice, &["minAvailable", "maxUnavailable"]): pick(dice, &amounts),
            "unhealthyPodEvictionPolicy": pick(dice, &[None, Some("IfHealthyBudget"), Some("AlwaysAllow")]),
        });
        objects.push(object("policy/v1", "PodDisruptionBudget", format!("pdb{number}"), spec));
    }
    objects
}

/// Too rare to leave to the dice: a budget that is met and no more, over a pod that is not Ready.
fn borderline(namespace: &str, node: &str) -> [Value; 4] {
    let named = |name: &str| json!({"name": name, "namespace": namespace});
    let pod = |name: &str, image: &str| {
        let spec = json!({"nodeName": node, "containers": [{"name": "main", "image": image}]});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": named(name), "spec": spec})
    };
    let budget = json!({"selector": {}, "minAvailable": 1});
    [
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}),
        pod("well", HEALTHY),
        pod("unwell", CRASHING),
        json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": named("pdb"), "spec": budget}),
    ]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Ready,
    Unready,
    Pending,
}

#[derive(Clone, Debug, PartialEq)]
enum Answer {
    Evicted,
    Refused { pdb: String },
    SeveralPdbs,
}

/// `namespace/name`, for the objects of the cases.
fn generated(plane: &ControlPlane, kind: &str) -> BTreeMap<String, Value> {
    let id = |object: &Value| {
        format!("{}/{}", text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
    };
    let objects = plane.list(kind).into_iter().map(|object| (id(&object), object));
    objects.filter(|(id, _)| id.starts_with("case-")).collect()
}

/// `None` until it is where it will stay.
fn state(pod: &Value) -> Option<State> {
    match (text(&pod["status"]["phase"]), pod["status"]["containerStatuses"][0]["ready"].as_bool()) {
        ("Pending", _) if pod["spec"]["nodeName"] == UNREADY_NODE => Some(State::Pending),
        ("Running", Some(ready)) => Some(if ready { State::Ready } else { State::Unready }),
        _ => None,
    }
}

fn dry_run_evictions<'a>(
    plane: &ControlPlane,
    pods: impl Iterator<Item = &'a String>,
) -> BTreeMap<String, Answer> {
    let kubeconfig: Value = serde_json::from_slice(&fs::read(plane.kubeconfig()).unwrap()).unwrap();
    let (server, token) =
        (&kubeconfig["clusters"][0]["cluster"]["server"], &kubeconfig["users"][0]["user"]["token"]);
    let authority = fs::read(std::path::Path::new(&plane.kubeconfig()).with_file_name("ca.crt")).unwrap();
    let authority = reqwest::Certificate::from_pem(&authority).unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([authority]).build().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let ask = |id: &String| {
        let (namespace, name) = id.split_once('/').unwrap();
        let url = format!("{}/api/v1/namespaces/{namespace}/pods/{name}/eviction?dryRun=All", text(server));
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        let request = client.post(url).bearer_auth(text(token)).header("content-type", "application/json");
        let reply =
            runtime.block_on(async { request.body(eviction.to_string()).send().await?.bytes().await });
        let status: Value = serde_json::from_slice(&reply.unwrap()).unwrap();
        let cause = text(&status["details"]["causes"][0]["message"]);
        let answer = match (status["code"].as_u64(), cause.strip_prefix("The disruption budget ")) {
            (Some(201), _) => Answer::Evicted,
            (Some(429), Some(rest)) => {
                Answer::Refused { pdb: format!("{namespace}/{}", rest.split(' ').next().unwrap()) }
            }
            (Some(500), _) if text(&status["message"]).contains("more than one PodDisruptionBudget") => {
                Answer::SeveralPdbs
            }
            _ => panic!("{status}"),
        };
        (id.clone(), answer)
    };
    pods.map(ask).collect()
}

/// What the findings say would happen to a pod.
fn predicted(findings: &[Value], pod: &str) -> Answer {
    let (namespace, name) = pod.split_once('/').unwrap();
    let names_it = |finding: &&Value| {
        text(&finding["object"]).starts_with(&format!("{namespace}/"))
            && text(&finding["check"]).starts_with("pdb-")
            && finding["status"] == "block"
            && text(&finding["message"]).split([' ', ',']).any(|word| word == name)
    };
    match findings.iter().filter(names_it).collect::<Vec<_>>()[..] {
        [] => Answer::Evicted,
        [finding] if finding["check"] == "pdb-overlap" => Answer::SeveralPdbs,
        [finding] => Answer::Refused { pdb: text(&finding["object"]).into() },
        ref several => panic!("{pod} is in {several:#?}"),
    }
}

#[test]
fn the_pdb_checks_agree_with_dry_run_evictions() {
    let plane = ControlPlane::start();
    let scenario = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/scenarios/evictions.yaml");
    let served = Served::start(&["--scenario", scenario, "--kubeconfig", &plane.kubeconfig()]);
    let nodes = plane.list("nodes");
    let node_with = |label: &str| {
        text(
            &nodes.iter().find(|node| node["metadata"]["labels"][label].is_string()).unwrap()["metadata"]["name"],
        )
    };
    let (grouped, pooled) = (node_with("eks.amazonaws.com/nodegroup"), node_with("karpenter.sh/nodepool"));

    let metadata = json!({"name": UNREADY_NODE, "labels": {"eks.amazonaws.com/nodegroup": "system"}});
    let mut items = vec![json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})];
    items.extend([borderline("case-grouped", grouped), borderline("case-pooled", pooled)].concat());
    let mut dice = Rng::with_seed(SEED);
    for number in 0..CASES {
        items.extend(case(
            &mut dice,
            &format!("case-{number}"),
            if number % 3 == 0 { pooled } else { grouped },
        ));
    }
    let pods_of =
        |item: &Value| item["spec"]["replicas"].as_u64().unwrap_or(u64::from(item["kind"] == "Pod"));
    let expected: u64 = items.iter().map(pods_of).sum();
    fs::write(
        served.path("cases.json"),
        json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string(),
    )
    .unwrap();
    Ran::of(plane.kubectl("create --validate=false --filename").arg(served.path("cases.json"))).exits(0);

    let pods = eventually("the pods to settle", || {
        let pods = generated(&plane, "pods");
        (pods.len() as u64 == expected && pods.values().all(|pod| state(pod).is_some())).then_some(pods)
    });
    // Both sides must have been asked about the same budgets, which the controller may still be counting.
    let (findings, answers) = eventually("the PDBs to settle", || {
        let before = generated(&plane, "pdb");
        before.values().all(|pdb| pdb["status"]["observedGeneration"] == 1).then_some(())?;
        let findings = served.ekslift(&["check", "--output", "json"]).exits(3).json()["findings"].take();
        let answers = dry_run_evictions(&plane, pods.keys());
        (generated(&plane, "pdb") == before).then_some((findings, answers))
    });

    let (mut met, mut stricter) = (BTreeSet::new(), 0);
    for (id, pod) in &pods {
        let (state, answer) = (state(pod).unwrap(), &answers[id]);
        let prediction = predicted(findings.as_array().unwrap(), id);
        met.insert((state, format!("{answer:?}").split(' ').next().unwrap().to_owned()));
        // Karpenter will not choose a node over an unready pod at a closed PDB, although the API would evict it.
        let is_karpenters_own =
            pod["spec"]["nodeName"] == pooled && state == State::Unready && *answer == Answer::Evicted;
        if is_karpenters_own && matches!(prediction, Answer::Refused { .. }) {
            stricter += 1;
        } else {
            assert_eq!(prediction, *answer, "{id}, which is {state:?}");
        }
    }
    // Every answer to a Ready pod and to an unready one, and the only one to a Pending pod.
    assert_eq!(met.len(), 7, "{met:?}");
    assert!(stricter > 0 && answers["case-grouped/unwell"] == Answer::Evicted);
    for check in ["removed-apis", "karpenter-version", "admission-webhooks"] {
        let finding = findings.as_array().unwrap().iter().find(|finding| finding["check"] == check).unwrap();
        assert_eq!(finding["status"], "pass", "its reads should work on a real server: {finding}");
    }
    let refused = answers.values().filter(|answer| **answer != Answer::Evicted).count();
    print!("{} pods, {refused} refused, {stricter} held by Karpenter alone; ", pods.len());
}
