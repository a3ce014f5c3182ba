//! Builds the Kubernetes manifests of workloads, with their PDBs and volumes.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::Kind;
use crate::objects::{Write, fingerprint, keys};
use crate::scenario::{HostKind, HostSpec, PdbSpec, Spread, Strategy, WorkloadKind, WorkloadSpec};
use crate::seed::SYSTEM;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// The manifests of an application workload, with `extra` merged over it.
pub fn application(spec: &WorkloadSpec, extra: &Value) -> Vec<Write> {
    workload(spec, &json!({"app": spec.name}), &spec.name, &image_of(spec), extra)
}

/// The manifests of a one-container workload with `labels`, and of its PDB and volume. `extra` is merged over it.
pub fn workload(
    spec: &WorkloadSpec,
    labels: &Value,
    container: &str,
    image: &str,
    extra: &Value,
) -> Vec<Write> {
    let selector = json!({"matchLabels": labels});
    if matches!(spec.kind, WorkloadKind::Operator | WorkloadKind::Job) {
        let pod = |number: usize| {
            let owner = if spec.kind == WorkloadKind::Job {
                format!("{}-{number}", spec.name)
            } else {
                spec.name.clone()
            };
            let mut pod = controlled_pod(spec, &owner, &format!("{}-{number}", spec.name));
            json_patch::merge(&mut pod, extra["spec"].get("template").unwrap_or(&json!({})));
            Write::create(Kind::Pod, pod)
        };
        return (1..=spec.replicas)
            .map(pod)
            .chain(spec.pdb.iter().map(|pdb| budget(spec, pdb, &selector)))
            .collect();
    }
    let mut all_labels = json!(spec.labels);
    json_patch::merge(&mut all_labels, labels);
    let mut object = json!({
        "metadata": {"name": spec.name, "namespace": spec.namespace, "labels": all_labels},
        "spec": {"selector": selector, "template": {"metadata": {"labels": all_labels}}},
    });
    object["spec"]["template"]["spec"] = pod(spec, &selector, container, image);
    for (key, value) in annotations(spec) {
        object["spec"]["template"]["metadata"]["annotations"][key] = value.into();
    }
    let (kind, fields) = match spec.kind {
        WorkloadKind::Deployment => {
            (Kind::Deployment, json!({"replicas": spec.replicas, "strategy": strategy(&spec.strategy)}))
        }
        WorkloadKind::StatefulSet => {
            let strategy = json!({"type": "RollingUpdate"});
            let fields =
                json!({"replicas": spec.replicas, "serviceName": spec.name, "updateStrategy": strategy});
            (Kind::StatefulSet, fields)
        }
        _ => (Kind::DaemonSet, json!({})),
    };
    json_patch::merge(&mut object["spec"], &fields);
    json_patch::merge(&mut object, extra);
    if spec.tolerates_everything {
        object["spec"]["template"]["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    }

    let mut writes = if spec.volume { volume(spec).into() } else { Vec::new() };
    writes.push(Write::create(kind, object));
    writes.extend(spec.pdb.iter().map(|pdb| budget(spec, pdb, &selector)));
    writes
}

fn annotations(spec: &WorkloadSpec) -> impl Iterator<Item = (&'static str, String)> {
    let runs_for =
        if spec.kind == WorkloadKind::Job { spec.runs_for.or(Some(Duration::from_hours(24))) } else { None };
    let times =
        [(keys::STARTS_IN, spec.starts_in), (keys::STOPS_IN, spec.stops_in), (keys::RUNS_FOR, runs_for)];
    let times = times
        .into_iter()
        .filter_map(|(key, time)| Some((key, humantime::format_duration(time?).to_string())));
    times.chain(spec.do_not_disrupt.then(|| (keys::DO_NOT_DISRUPT, "true".into())))
}

/// A pod controlled by the Job or custom resource named `owner`. The owner itself is not stored.
pub fn controlled_pod(spec: &WorkloadSpec, owner: &str, name: &str) -> Value {
    let is_job = spec.kind == WorkloadKind::Job;
    let (api_version, kind) = if is_job { ("batch/v1", "Job") } else { ("example.com/v1", "Database") };
    let mut object = json!({
        "metadata": {
            "name": name,
            "namespace": spec.namespace,
            "labels": spec.labels,
            "annotations": annotations(spec).collect::<BTreeMap<_, _>>(),
            "ownerReferences": [{"apiVersion": api_version, "kind": kind, "name": owner, "uid": owner, "controller": true}],
        },
        "spec": pod(spec, &json!({"matchLabels": {"app": spec.name}}), &spec.name, &image_of(spec)),
    });
    object["metadata"]["labels"]["app"] = spec.name.as_str().into();
    if is_job {
        object["metadata"]["labels"]["job-name"] = owner.into();
        object["spec"]["restartPolicy"] = if spec.restarts_in_place { "OnFailure" } else { "Never" }.into();
    }
    object
}

fn image_of(spec: &WorkloadSpec) -> String {
    format!("registry.example/{}:1.0", spec.name)
}

fn pod(spec: &WorkloadSpec, selector: &Value, container: &str, image: &str) -> Value {
    let requests = json!({"cpu": format!("{}m", spec.millicpu), "memory": "128Mi"});
    let mut pod = json!({
        "containers": [{"name": container, "image": image, "resources": {"requests": requests}}],
        "terminationGracePeriodSeconds": 30 + spec.stops_in.unwrap_or_default().as_secs(),
    });
    if spec.kind != WorkloadKind::DaemonSet {
        pod["containers"][0]["resources"]["limits"] = json!({"memory": "256Mi"});
        pod["containers"][0]["readinessProbe"] = json!({"httpGet": {"path": "/ready", "port": 8080}});
    }
    if !spec.env.is_empty() {
        let variables = spec.env.iter().map(|(name, value)| json!({"name": name, "value": value}));
        pod["containers"][0]["env"] = variables.collect();
    }
    for (key, value) in &spec.node_selector {
        pod["nodeSelector"][key] = value.as_str().into();
    }
    if let Some(pool) = &spec.pool {
        pod["nodeSelector"][keys::POOL] = pool.as_str().into();
    }
    if let Some(port) = spec.host_port {
        pod["containers"][0]["ports"] = json!([{"containerPort": port, "hostPort": port}]);
    }
    if spec.volume {
        pod["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim_name(spec)}}]);
        pod["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    }
    match spec.spread {
        Spread::Anywhere => {}
        Spread::Zones => {
            pod["topologySpreadConstraints"] = json!([
                {"maxSkew": 1, "topologyKey": keys::ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}
            ]);
        }
        Spread::Nodes => {
            pod["affinity"]["podAntiAffinity"][REQUIRED] =
                json!([{"topologyKey": keys::HOSTNAME, "labelSelector": selector}]);
        }
    }
    pod
}

fn amount(text: &str) -> Value {
    text.parse::<u32>().map_or_else(|_| json!(text), Value::from)
}

fn strategy(strategy: &Strategy) -> Value {
    match strategy {
        Strategy::Recreate => json!({"type": "Recreate"}),
        Strategy::RollingUpdate { max_surge, max_unavailable } => json!({
            "type": "RollingUpdate",
            "rollingUpdate": {"maxSurge": amount(max_surge), "maxUnavailable": amount(max_unavailable)},
        }),
    }
}

fn budget(workload: &WorkloadSpec, pdb: &PdbSpec, selector: &Value) -> Write {
    let metadata = json!({"name": format!("{}-pdb", workload.name), "namespace": workload.namespace});
    let spec = json!({
        "selector": selector,
        "minAvailable": pdb.min_available.as_deref().map(amount),
        "maxUnavailable": pdb.max_unavailable.as_deref().map(amount),
        "unhealthyPodEvictionPolicy": pdb.always_allow_unhealthy.then_some("AlwaysAllow"),
    });
    Write::create(Kind::Pdb, json!({"metadata": metadata, "spec": without_nulls(&spec)}))
}

fn claim_name(spec: &WorkloadSpec) -> String {
    format!("{}-data", spec.name)
}

/// A PersistentVolume and its claim. They name each other, so a real controller manager binds them with no provisioner.
fn volume(spec: &WorkloadSpec) -> [Write; 2] {
    let claim = json!({"name": claim_name(spec), "namespace": spec.namespace});
    let handle = fingerprint(&claim.to_string());
    let (name, modes, size) =
        (format!("pvc-{handle:016x}"), json!(["ReadWriteOnce"]), json!({"storage": "1Gi"}));
    let csi = json!({"driver": "ebs.csi.aws.com", "volumeHandle": format!("vol-0{handle:016x}")});
    let volume = json!({
        "metadata": {"name": name},
        "spec": {"accessModes": modes, "capacity": size, "claimRef": claim, "csi": csi},
    });
    let claim = json!({
        "metadata": claim,
        "spec": {"accessModes": modes, "resources": {"requests": size}, "volumeName": name},
    });
    [Write::create(Kind::Volume, volume), Write::create(Kind::VolumeClaim, claim)]
}

/// A two-replica Deployment in kube-system that may lose one pod at a time.
pub fn system_deployment(name: &str) -> WorkloadSpec {
    WorkloadSpec {
        namespace: SYSTEM.into(),
        millicpu: 100,
        pdb: Some(PdbSpec { max_unavailable: Some("1".into()), ..PdbSpec::default() }),
        ..WorkloadSpec::new(name, 2)
    }
}

/// The patch that keeps a workload's pods on these hosts. For Fargate, it does what EKS's webhook does to each pod.
pub fn on_hosts(hosts: &HostSpec) -> Value {
    let (key, value) = hosts.node_label();
    let template = match hosts.kind {
        HostKind::Fargate => json!({
            "metadata": {"labels": {keys::FARGATE_PROFILE: hosts.name}},
            "spec": {"schedulerName": keys::FARGATE_SCHEDULER},
        }),
        _ => json!({"spec": {
            "nodeSelector": {key: value},
            "tolerations": [{"key": keys::CRITICAL_ONLY, "operator": "Exists"}],
        }}),
    };
    json!({"spec": {"template": template}})
}

/// An `affinity` that requires a node to match `expression`.
pub fn node_affinity(expression: &Value) -> Value {
    json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}}})
}

/// Drops the fields that are null, at any depth outside lists.
pub fn without_nulls(value: &Value) -> Value {
    let mut clean = json!({});
    json_patch::merge(&mut clean, value);
    clean
}
