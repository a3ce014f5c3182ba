//! The paths that name no object: version, health, and what kubectl reads before it starts.

use serde_json::{Value, json};

use super::api::{Call, JSON, Reply, TEXT, respond};
use super::metrics;
use super::refusal::Refusal;
use crate::Kind;
use crate::actors::kubelet;
use crate::eks::VersionReader;

pub fn answer(Call { cluster, request, query, world, now, .. }: Call) -> Reply {
    let mut roots: Vec<_> =
        Kind::ALL.iter().filter(|kind| world.scenario.serves(**kind)).map(|kind| kind.root()).collect();
    roots.dedup();
    let document = match request.uri().path().trim_end_matches('/') {
        _ if request.method() != "GET" => return Err(Refusal::no_route()),
        "/readyz" | "/livez" | "/healthz" => {
            let verbose = "[+]ping ok\n[+]log ok\n[+]etcd ok\n[+]informer-sync ok\n\
             [+]shutdown ok\nreadyz check passed\n";
            return Ok(respond(200, TEXT, if query.get("verbose").is_some() { verbose } else { "ok" }));
        }
        "/metrics" => return Ok(respond(200, TEXT, metrics::of_api_server(&world.scenario))),
        metrics::PODS if world.scenario.metrics_server => {
            metrics::of_pods(&cluster.objects, &world.scenario, now)
        }
        "/version" => {
            let minor = world.eks.read_version(VersionReader::ApiServer, now);
            json!({
                "major": "1",
                "minor": format!("{}+", minor.number()),
                "gitVersion": kubelet::release(minor),
                "gitCommit": "ac2d5a0",
                "gitTreeState": "clean",
                "buildDate": "2026-11-02T00:00:00Z",
                "goVersion": "go1.25.5",
                "compiler": "gc",
                "platform": "linux/amd64",
            })
        }
        "/api" => json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []}),
        "/apis" => {
            let groups: Vec<_> = roots.iter().filter_map(|root| group(root)).collect();
            json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups})
        }
        "/openapi/v3" => {
            let link = |root: &String| {
                (root[1..].to_owned(), json!({"serverRelativeURL": format!("/openapi/v3{root}")}))
            };
            json!({"paths": roots.iter().map(link).collect::<Value>()})
        }
        path => match path.strip_prefix("/openapi/v3") {
            Some(root) => open_api(&kinds_under(root)?),
            None => resources(&kinds_under(path)?),
        },
    };
    Ok(respond(200, JSON, document.to_string()))
}

fn kinds_under(root: &str) -> Result<Vec<Kind>, Refusal> {
    let kinds: Vec<_> = Kind::ALL.iter().copied().filter(|kind| kind.root() == root).collect();
    if kinds.is_empty() { Err(Refusal::no_route()) } else { Ok(kinds) }
}

fn group(root: &str) -> Option<Value> {
    let group_version = root.strip_prefix("/apis/")?;
    let (name, version) = group_version.split_once('/')?;
    let version = json!({"groupVersion": group_version, "version": version});
    Some(json!({"name": name, "versions": [version], "preferredVersion": version}))
}

fn resources(kinds: &[Kind]) -> Value {
    let mut resources = Vec::new();
    for &kind in kinds {
        resources.push(json!({
            "name": kind.plural(),
            "singularName": kind.name().to_ascii_lowercase(),
            "namespaced": kind.is_namespaced(),
            "kind": kind.name(),
            "shortNames": kind.short_names(),
            "verbs": ["create", "delete", "get", "list", "patch", "update", "watch"],
        }));
        let (subresource, group, name, verb) = match kind {
            Kind::Pod => ("eviction", "policy", "Eviction", "create"),
            Kind::Deployment | Kind::StatefulSet => ("scale", "autoscaling", "Scale", "patch"),
            _ => continue,
        };
        resources.push(json!({
            "name": format!("{}/{subresource}", kind.plural()),
            "singularName": "",
            "namespaced": true,
            "group": group,
            "version": "v1",
            "kind": name,
            "verbs": [verb],
        }));
    }
    let group_version = kinds.first().map(|kind| kind.api_version());
    json!({
        "kind": "APIResourceList",
        "apiVersion": "v1",
        "groupVersion": group_version,
        "resources": resources,
    })
}

/// An OpenAPI document with no schemas. Its `fieldValidation` parameter makes kubectl leave validation to the server.
fn open_api(kinds: &[Kind]) -> Value {
    let path = |kind: &Kind| {
        let (group, version) = kind.api_version().split_once('/').unwrap_or(("", "v1"));
        let patch = json!({
            "x-kubernetes-group-version-kind": {"group": group, "version": version, "kind": kind.name()},
            "parameters": [{"name": "fieldValidation", "in": "query", "schema": {"type": "string"}}],
        });
        (format!("{}/{}/{{name}}", kind.root(), kind.plural()), json!({"patch": patch}))
    };
    let paths: Value = kinds.iter().map(path).collect();
    json!({
        "openapi": "3.0.0",
        "info": {"title": "Kubernetes", "version": "v1"},
        "paths": paths,
        "components": {"schemas": {}},
    })
}
