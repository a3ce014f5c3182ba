//! Get, list, watch and logs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::api::{Call, JSON, Reply, TEXT, respond};
use super::refusal::Refusal;
use super::watch::Start;
use super::{Route, table};
use crate::Kind;
use crate::objects::{Object, Objects, Selector, after, text};
use crate::query::{Query, header, reply};

/// How long a continue token lasts. The API server compacts etcd this often.
const TOKEN_LIFE: Duration = Duration::from_mins(5);

/// The paged lists in progress, by continue token: the objects as of the first page, and where the next page begins.
#[derive(Default)]
pub struct Snapshots {
    issued: u64,
    rests: BTreeMap<u64, (Timestamp, Rest)>,
}

type Rest = (u64, Arc<[Arc<Object>]>, usize);

/// The kind, namespace and selectors of a list or a watch.
pub struct Filter {
    pub kind: Kind,
    /// `namespace/`, or empty for all namespaces.
    prefix: String,
    labels: Selector,
    fields: Selector,
}

impl Filter {
    fn new(route: &Route, query: &Query) -> Self {
        let selector = |key| Selector::parse(query.get(key).unwrap_or_default());
        let prefix = if route.namespace.is_empty() { String::new() } else { format!("{}/", route.namespace) };
        Self {
            kind: route.kind,
            prefix,
            labels: selector("labelSelector"),
            fields: selector("fieldSelector"),
        }
    }

    pub fn matches(&self, object: &Object) -> bool {
        let field = |path: &str| Some(text(object.at_path(path.split('.'))));
        object.id.starts_with(&self.prefix)
            && self.labels.matches(object.labels())
            && self.fields.matches_with(field)
    }

    fn select(&self, objects: &Objects) -> Vec<Arc<Object>> {
        objects.all(self.kind).values().filter(|object| self.matches(object)).cloned().collect()
    }
}

pub fn get(call: &Call, route: &Route) -> Reply {
    let object = call.cluster.find(route.kind, &route.id())?;
    match (route.kind, route.subresource) {
        (kind, "") if wants_table(call.request) => {
            let metadata = json!({"resourceVersion": object.version.to_string()});
            Ok(respond(200, JSON, table::render(kind, &[object], &metadata, call.now)))
        }
        (_, "" | "status") => Ok(respond(200, JSON, object.serialized())),
        (Kind::Pod, "log") => log(call, &object),
        (Kind::Deployment | Kind::StatefulSet, "scale") => Ok(respond(200, JSON, scale(&object))),
        _ => Err(Refusal::no_route()),
    }
}

fn wants_table<T>(request: &http::Request<T>) -> bool {
    header(request, "accept").contains("as=Table")
}

pub fn scale(workload: &Object) -> String {
    let (spec, status) = (workload.spec(), workload.status());
    let scale = json!({
        "apiVersion": "autoscaling/v1",
        "kind": "Scale",
        "metadata": {"name": workload.name(), "namespace": workload.namespace()},
        "spec": {"replicas": spec["replicas"]},
        "status": {"replicas": status["replicas"]},
    });
    scale.to_string()
}

/// A pod's log. Only Karpenter's leader has a real one.
fn log(call: &Call, pod: &Object) -> Reply {
    let query = &call.query;
    let containers = pod.spec()["containers"].as_array().into_iter().flatten();
    let (names, name): (Vec<_>, _) = (containers.map(|it| text(&it["name"])).collect(), pod.name());
    match query.get("container") {
        Some(other) if !names.contains(&other) => {
            return Err(Refusal::bad_request(format!("container {other} is not valid for pod {name}")));
        }
        None if names.len() > 1 => {
            let names = names.join(" ");
            let message =
                format!("a container name must be specified for pod {name}, choose one of: [{names}]");
            return Err(Refusal::bad_request(message));
        }
        _ => {}
    }
    if !call.world.karpenter.is_led_by(pod) {
        let has_crashed = pod.status()["containerStatuses"][0]["restartCount"].as_u64() > Some(0);
        return Ok(respond(200, TEXT, if has_crashed { "fatal: cannot start\n" } else { "" }));
    }
    let recently = query
        .parsed("sinceSeconds")
        .and_then(|seconds| call.now.checked_sub(Duration::from_secs(seconds)).ok());
    let lines =
        call.world.karpenter.log_since(query.parsed("sinceTime").or(recently).unwrap_or(Timestamp::MIN));
    let first = lines.len().saturating_sub(query.parsed("tailLines").unwrap_or(usize::MAX));
    let mut bytes = lines[first..].concat().into_bytes();
    bytes.truncate(query.parsed("limitBytes").unwrap_or(usize::MAX));
    Ok(respond(200, TEXT, bytes))
}

pub fn list(Call { cluster, query, request, now, .. }: Call, route: &Route) -> Reply {
    let snapshots = &mut cluster.snapshots;
    snapshots.rests.retain(|_, (expires, _)| now < *expires);
    let (expires, (version, all, first)) = match query.get("continue").filter(|token| !token.is_empty()) {
        Some(token) => {
            let rest = token.parse().ok().and_then(|token| snapshots.rests.get(&token));
            rest.ok_or_else(Refusal::expired)?.clone()
        }
        None => {
            let all = Filter::new(route, &query).select(&cluster.objects);
            (after(now, TOKEN_LIFE), (cluster.watches.version(), all.into(), 0))
        }
    };
    let mut page = &all[first..];
    let mut metadata = json!({"resourceVersion": version.to_string()});
    if let Some(limit) = query.parsed("limit").filter(|limit| (1..page.len()).contains(limit)) {
        snapshots.issued += 1;
        metadata["continue"] = snapshots.issued.to_string().into();
        snapshots.rests.insert(snapshots.issued, (expires, (version, all.clone(), first + limit)));
        page = &page[..limit];
    }
    if wants_table(request) {
        return Ok(respond(200, JSON, table::render(route.kind, page, &metadata, now)));
    }
    let (api_version, kind) = (route.kind.api_version(), route.kind.name());
    let mut list =
        format!(r#"{{"apiVersion":"{api_version}","kind":"{kind}List","metadata":{metadata},"items":["#);
    for (index, object) in page.iter().enumerate() {
        list.push_str(if index == 0 { "" } else { "," });
        object.write(&mut list);
    }
    list.push_str("]}");
    Ok(respond(200, JSON, list))
}

pub fn watch(Call { cluster, query, now, .. }: Call, route: &Route) -> Reply {
    if query.is_true("sendInitialEvents") {
        return Err(Refusal::invalid(
            route.kind,
            "",
            "sendInitialEvents is forbidden unless the WatchList feature gate is enabled",
        ));
    }
    let filter = Filter::new(route, &query);
    let start = match query.parsed("resourceVersion") {
        Some(0) | None => Start::With(filter.select(&cluster.objects)),
        Some(version) => Start::After(version),
    };
    let timeout =
        Duration::from_secs(query.parsed("timeoutSeconds").filter(|seconds| *seconds > 0).unwrap_or(1800));
    Ok(reply(
        200,
        JSON,
        cluster.watches.open(filter, start, timeout, query.is_true("allowWatchBookmarks"), now),
    ))
}
