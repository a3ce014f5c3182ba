//! The objects that a scenario starts with, valid for a real API server too.
//!
//! Apply `infrastructure`, `claims` and `workloads` in turn, letting the actors finish after each.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use super::actors::{addons, karpenter};
use super::objects::{Kind, Objects, Taint, Write, keys};
use super::scenario::*;
use super::world::World;

pub const SYSTEM: &str = "kube-system";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// Namespaces, classes and pools. Also starts the instances that Karpenter does not own.
pub fn infrastructure(world: &mut World) -> Vec<Write> {
    for hosts in world.scenario.hosts.clone() {
        start_hosts(world, &hosts);
    }
    let scenario = &world.scenario;
    let namespaces = scenario.workloads.iter().map(|workload| workload.namespace.as_str());
    let namespaces = BTreeSet::from_iter(namespaces.chain(["default", SYSTEM])).into_iter();
    namespaces
        .map(|name| Write::create(Kind::Namespace, json!({"metadata": {"name": name}})))
        .chain(scenario.classes.iter().map(|spec| class(spec, world)))
        .chain(scenario.pools.iter().map(pool))
        .collect()
}

/// Each pool's first nodes, dealt round the zones. A real Karpenter launches what the workloads need by itself.
pub fn claims(world: &mut World, objects: &Objects) -> Vec<Write> {
    if world.scenario.real_karpenter {
        return Vec::new();
    }
    let (cluster, mut writes) = (world.scenario.cluster.clone(), Vec::new());
    for spec in world.scenario.pools.clone() {
        let Some(pool) = objects.pools.get(spec.name.as_str()) else { continue };
        for zone in cluster.zones().iter().cycle().take(spec.nodes) {
            let labels = karpenter::labels_for(pool, &cluster.region, zone);
            writes.push(karpenter::new_claim(world, objects, pool, labels));
        }
    }
    writes
}

/// The scenario's own workloads, the add-ons' and Karpenter's, with their PDBs.
pub fn workloads(world: &World) -> Vec<Write> {
    let scenario = &world.scenario;
    let own = scenario.workloads.iter().flat_map(|spec| {
        let image = format!("registry.example/{}:1.0", spec.name);
        workload(spec, &json!({"app": spec.name}), &spec.name, &image, &json!({}))
    });
    let addons = scenario.addons.iter().flat_map(|addon| addons::manifests(addon, scenario));
    own.chain(addons).chain(controller(scenario)).collect()
}

fn start_hosts(world: &mut World, hosts: &HostSpec) {
    let cluster = world.scenario.cluster.clone();
    for zone in cluster.zones().iter().cycle().take(hosts.nodes) {
        let mut labels = json!({
            keys::ARCH: "amd64",
            keys::ZONE: zone,
            "kubernetes.io/os": "linux",
            "topology.kubernetes.io/region": cluster.region,
        });
        let (key, value) = match hosts.kind {
            HostKind::SelfManaged => ("example.com/group", hosts.name.as_str()),
            HostKind::ManagedGroup => ("eks.amazonaws.com/nodegroup", hosts.name.as_str()),
            HostKind::Fargate => (addons::COMPUTE_TYPE, "fargate"),
        };
        labels[key] = value.into();
        let mut instance = world.new_instance(zone, hosts.minor.unwrap_or(cluster.version), labels);
        instance.taints.push(Taint { value: "true".into(), ..Taint::new(keys::CRITICAL_ONLY, "NoSchedule") });
        if hosts.kind == HostKind::Fargate {
            instance.node = format!("fargate-{}", instance.node).into();
        }
        world.instances.insert(instance.node.clone(), instance);
    }
}

fn class(class: &ClassSpec, World { scenario, images, .. }: &World) -> Write {
    let discovery = json!([{"tags": {"karpenter.sh/discovery": scenario.cluster.name}}]);
    let mut spec = json!({
        "amiSelectorTerms": [{"alias": class.alias}],
        "instanceProfile": "nodes",
        "subnetSelectorTerms": discovery,
        "securityGroupSelectorTerms": discovery,
    });
    let ids = match class.ami_ids.as_slice() {
        [] if class.pinned => images.for_pools(scenario, class, &class.alias, scenario.cluster.version),
        ids => ids.to_vec(),
    };
    if !ids.is_empty() {
        spec["amiSelectorTerms"] = ids.iter().map(|id| json!({"id": id})).collect();
        spec["amiFamily"] =
            if class.alias.starts_with("bottlerocket") { "Bottlerocket" } else { "AL2023" }.into();
    }
    let metadata = json!({"name": class.name, "labels": class.labels, "annotations": class.annotations});
    Write::create(Kind::Class, json!({"metadata": metadata, "spec": spec}))
}

/// Karpenter's CRDs take whole hours, minutes and seconds.
fn crd_duration(duration: Option<Duration>) -> String {
    match duration.map(|duration| duration.as_millis().div_ceil(1000)) {
        None => "Never".into(),
        Some(seconds @ 1..) if seconds % 3600 == 0 => format!("{}h", seconds / 3600),
        Some(seconds @ 1..) if seconds % 60 == 0 => format!("{}m", seconds / 60),
        Some(seconds) => format!("{seconds}s"),
    }
}

/// Drops the fields that are null, at any depth outside lists.
fn without_nulls(value: &Value) -> Value {
    let mut clean = json!({});
    json_patch::merge(&mut clean, value);
    clean
}

fn pool(pool: &PoolSpec) -> Write {
    let one_of = |key: &str, value: &str| json!({"key": key, "operator": "In", "values": [value]});
    let mut requirements = vec![
        one_of(keys::ARCH, pool.arch.in_kubernetes()),
        one_of("karpenter.sh/capacity-type", "on-demand"),
    ];
    requirements.extend(pool.gpu.then(|| one_of(keys::GPU_COUNT, "1")));
    let budgets = pool.budgets.iter().map(|BudgetSpec { nodes, reasons, schedule, duration }| {
        let reasons = Some(reasons).filter(|reasons| !reasons.is_empty());
        without_nulls(
            &json!({"nodes": nodes, "reasons": reasons, "schedule": schedule, "duration": duration}),
        )
    });
    let spec = json!({
        "template": {"spec": {
            "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": Kind::Class.name(), "name": pool.class},
            "requirements": requirements,
            "expireAfter": crd_duration(pool.expire_after),
            "terminationGracePeriod": pool.termination_grace_period.map(|period| crd_duration(Some(period))),
        }},
        "disruption": {
            "consolidationPolicy": "WhenEmptyOrUnderutilized",
            "consolidateAfter": crd_duration(pool.consolidate_after),
            "budgets": budgets.collect::<Vec<_>>(),
        },
        "limits": pool.cpu_limit.map(|cpu| json!({"cpu": cpu.to_string()})),
    });
    Write::create(Kind::Pool, json!({"metadata": {"name": pool.name}, "spec": without_nulls(&spec)}))
}

/// A workload whose pods have `labels` and one container, with `extra` merged over it; and its PDB.
pub fn workload(
    spec: &WorkloadSpec,
    labels: &Value,
    container: &str,
    image: &str,
    extra: &Value,
) -> Vec<Write> {
    let selector = json!({"matchLabels": labels});
    let requests = json!({"cpu": format!("{}m", spec.millicpu), "memory": "128Mi"});
    let mut pod = json!({
        "containers": [{"name": container, "image": image, "resources": {"requests": requests}}],
        "terminationGracePeriodSeconds": 30,
    });
    if let Some(pool) = &spec.pool {
        pod["nodeSelector"][keys::POOL] = pool.as_str().into();
    }
    match spec.spread {
        Spread::Anywhere => {}
        Spread::Zones => {
            pod["topologySpreadConstraints"] = json!([
                {
                    "maxSkew": 1,
                    "topologyKey": keys::ZONE,
                    "whenUnsatisfiable": "DoNotSchedule",
                    "labelSelector": selector,
                }
            ]);
        }
        Spread::Nodes => {
            pod["affinity"]["podAntiAffinity"][REQUIRED] =
                json!([{"topologyKey": keys::HOSTNAME, "labelSelector": selector}]);
        }
    }
    let mut object = json!({
        "metadata": {"name": spec.name, "namespace": spec.namespace, "labels": labels},
        "spec": {"selector": selector, "template": {"metadata": {"labels": labels}}},
    });
    object["spec"]["template"]["spec"] = pod;
    if spec.do_not_disrupt {
        object["spec"]["template"]["metadata"]["annotations"][keys::DO_NOT_DISRUPT] = "true".into();
    }
    let (kind, fields) = match spec.kind {
        WorkloadKind::Deployment => (Kind::Deployment, json!({"replicas": spec.replicas})),
        WorkloadKind::StatefulSet => {
            (Kind::StatefulSet, json!({"replicas": spec.replicas, "serviceName": spec.name}))
        }
        WorkloadKind::DaemonSet => (Kind::DaemonSet, json!({})),
    };
    json_patch::merge(&mut object["spec"], &fields);
    json_patch::merge(&mut object, extra);

    let pdb = spec.pdb.iter().map(|pdb| {
        let amount = |text: &String| text.parse::<u32>().map_or_else(|_| json!(text), Value::from);
        let metadata = json!({"name": format!("{}-pdb", spec.name), "namespace": spec.namespace});
        let spec = json!({
            "selector": selector,
            "minAvailable": pdb.min_available.as_ref().map(amount),
            "maxUnavailable": pdb.max_unavailable.as_ref().map(amount),
            "unhealthyPodEvictionPolicy": pdb.always_allow_unhealthy.then_some("AlwaysAllow"),
        });
        Write::create(Kind::Pdb, json!({"metadata": metadata, "spec": without_nulls(&spec)}))
    });
    std::iter::once(Write::create(kind, object)).chain(pdb).collect()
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

/// The part of a pod's spec that requires this of its node.
pub fn node_affinity(expression: &Value) -> Value {
    json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}}})
}

fn controller(scenario: &Scenario) -> Vec<Write> {
    let hosts: usize = scenario.hosts.iter().map(|hosts| hosts.nodes).sum();
    let spec =
        WorkloadSpec { replicas: hosts.min(2), spread: Spread::Nodes, ..system_deployment("karpenter") };
    let extra = json!({
        "metadata": {"labels": {"app.kubernetes.io/version": scenario.karpenter}},
        "spec": {
            "strategy": {"rollingUpdate": {"maxUnavailable": 1}},
            "template": {"spec": {
                "priorityClassName": "system-cluster-critical",
                "tolerations": [{"key": keys::CRITICAL_ONLY, "operator": "Exists"}],
                "affinity": node_affinity(&json!({"key": keys::POOL, "operator": "DoesNotExist"})),
            }},
        },
    });
    let image = format!("public.ecr.aws/karpenter/controller:{}", scenario.karpenter);
    workload(&spec, &json!({"app.kubernetes.io/name": "karpenter"}), "controller", &image, &extra)
}
