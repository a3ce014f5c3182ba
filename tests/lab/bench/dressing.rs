//! Gives the simulator's lean objects the bulk that they have in production. The server adds `managedFields`.

use serde_json::{Value, json};

use crate::onlooker::text;

const SINCE: &str = "2026-01-05T09:30:00Z";

pub fn dress(object: &mut Value, number: usize) {
    for owned_by_the_server in ["resourceVersion", "uid", "creationTimestamp", "generation", "managedFields"]
    {
        object["metadata"].as_object_mut().unwrap().remove(owned_by_the_server);
    }
    match text(&object["kind"]) {
        "Pod" => {
            template(object);
            pod(object, number);
        }
        "Deployment" | "StatefulSet" | "DaemonSet" => template(&mut object["spec"]["template"]),
        "Node" => node(object, number),
        "NodeClaim" => json_patch::merge(&mut object["metadata"]["labels"], &instance_labels()),
        _ => {}
    }
}

pub fn service_of(workload: &Value) -> Option<Value> {
    let (metadata, selector) = (&workload["metadata"], &workload["spec"]["selector"]["matchLabels"]);
    matches!(text(&workload["kind"]), "Deployment" | "StatefulSet").then(|| {
        json!({
            "metadata": {"name": metadata["name"], "namespace": metadata["namespace"], "labels": metadata["labels"]},
            "spec": {"selector": selector, "ports": [{"name": "http", "port": 80, "targetPort": "http"}]},
        })
    })
}

/// Noise as a digest has it, which does not compress.
fn digest(seed: &str) -> String {
    use sha2::Digest;
    hex::encode(sha2::Sha256::digest(seed))
}

fn template(template: &mut Value) {
    let name = text(&template["spec"]["containers"][0]["name"]).to_owned();
    let metadata = json!({
        "labels": {"tier": "backend", "app.kubernetes.io/instance": name},
        "annotations": {"checksum/config": digest(&name), "prometheus.io/scrape": "true"},
    });
    json_patch::merge(&mut template["metadata"], &metadata);
    let container = json!({
        "ports": [{"name": "http", "containerPort": 8080}],
        "env": [
            {"name": "LOG_LEVEL", "value": "info"},
            {"name": "OTEL_SERVICE_NAME", "value": name},
            {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            {"name": "DB_PASSWORD", "valueFrom": {"secretKeyRef": {"name": name, "key": "password"}}},
        ],
        "livenessProbe": {"httpGet": {"path": "/healthz", "port": "http"}},
        "volumeMounts": [{"name": "config", "mountPath": "/etc/app"}],
    });
    json_patch::merge(&mut template["spec"]["containers"][0], &container);
    template["spec"]["volumes"] = json!([{"name": "config", "configMap": {"name": name}}]);
}

fn pod(pod: &mut Value, number: usize) {
    let token = json!({"name": "kube-api-access", "projected": {"sources": [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
    ]}});
    pod["spec"]["volumes"].as_array_mut().unwrap().push(token);
    pod["spec"]["serviceAccountName"] = "default".into();

    let stages = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];
    let conditions =
        stages.map(|stage| json!({"type": stage, "status": "True", "lastTransitionTime": SINCE}));
    let address = format!("127.{}.{}.{}", 64 + number / 65536, number / 256 % 256, number % 256);
    let status = json!({"conditions": conditions, "podIP": address, "podIPs": [{"ip": address}]});
    json_patch::merge(&mut pod["status"], &status);
    let image = text(&pod["spec"]["containers"][0]["image"]).to_owned();
    let container = json!({
        "containerID": format!("containerd://{}", digest(&address)),
        "imageID": format!("{image}@sha256:{}", digest(&image)),
        "started": true,
    });
    json_patch::merge(&mut pod["status"]["containerStatuses"][0], &container);
}

fn instance_labels() -> Value {
    let facts = [
        ("category", "m"),
        ("cpu", "4"),
        ("cpu-manufacturer", "intel"),
        ("ebs-bandwidth", "4750"),
        ("family", "m5"),
        ("generation", "5"),
        ("hypervisor", "nitro"),
        ("memory", "16384"),
        ("network-bandwidth", "1250"),
        ("size", "xlarge"),
    ];
    facts.into_iter().map(|(fact, value)| (format!("karpenter.k8s.aws/instance-{fact}"), value)).collect()
}

fn node(node: &mut Value, number: usize) {
    json_patch::merge(&mut node["metadata"]["labels"], &instance_labels());
    let image = |held: usize| {
        let name = format!("registry.example/service-{}", (number + held * 37) % 500);
        json!({"names": [format!("{name}@sha256:{}", digest(&name)), format!("{name}:1.0")], "sizeBytes": 81_234_567})
    };
    node["status"]["images"] = (0..30).map(image).collect();
    let calm = ["MemoryPressure", "DiskPressure", "PIDPressure"].map(|pressure| {
        json!({
            "type": pressure, "status": "False", "reason": format!("KubeletHasNo{pressure}"),
            "lastHeartbeatTime": SINCE, "lastTransitionTime": SINCE,
        })
    });
    node["status"]["conditions"].as_array_mut().unwrap().extend(calm);
}
