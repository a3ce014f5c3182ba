//! The API server's own metrics, and metrics-server's view of the pods.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::objects::{Objects, stamp};
use crate::scenario::Scenario;

pub const PODS: &str = "/apis/metrics.k8s.io/v1beta1/pods";

const DEPRECATED: &str = "apiserver_requested_deprecated_apis";

pub fn of_api_server(scenario: &Scenario) -> String {
    let line = |api: &str, resource: &str, removed: &str| {
        let (group, version) = api.split_once('/').unwrap_or(("", api));
        let labels = format!(
            "group={group:?},removed_release={removed:?},resource={resource:?},subresource=\"\",version={version:?}"
        );
        format!("{DEPRECATED}{{{labels}}} 1\n")
    };
    let calls = scenario.deprecated_calls.iter();
    let calls: String =
        calls.map(|call| line(&call.api, &call.resource, &call.removed_in.to_string())).collect();
    // Every cluster's own controllers ask for Endpoints, which are deprecated with no end.
    format!("# TYPE {DEPRECATED} gauge\n{}{calls}", line("v1", "endpoints", ""))
}

/// metrics-server does not page, and reports in nanocores and kibibytes.
pub fn of_pods(objects: &Objects, scenario: &Scenario, now: Timestamp) -> Value {
    let mut items = Vec::new();
    for workload in objects.workloads() {
        let mut specs = scenario.workloads.iter();
        let spec = specs.find(|spec| spec.name == workload.name() && spec.namespace == workload.namespace());
        let uses = spec.map(|spec| spec.uses.clone()).unwrap_or_default();
        let mut memory = uses.mebibytes.iter().cycle();
        for pod in objects.pods_of(&workload.key).iter().filter(|pod| pod.running) {
            let millicpu = uses.millicpu.map_or(pod.needs.resources.cpu / 2, i64::from);
            let kibibytes = u64::from(*memory.next().unwrap_or(&140)) * 1024;
            let usage = json!({"cpu": format!("{millicpu}000000n"), "memory": format!("{kibibytes}Ki")});
            items.push(json!({
                "metadata": {"name": pod.name(), "namespace": pod.namespace()},
                "timestamp": stamp(now),
                "window": "15s",
                "containers": [{"name": pod.spec()["containers"][0]["name"], "usage": usage}],
            }));
        }
    }
    json!({"kind": "PodMetricsList", "apiVersion": "metrics.k8s.io/v1beta1", "metadata": {}, "items": items})
}
