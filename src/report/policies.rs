//! The permissions that a playbook needs, as an IAM policy and as Kubernetes RBAC objects.

use std::collections::{BTreeMap, BTreeSet};

use ekslift_core::checks::access;
use ekslift_core::checks::access::{Level, Rule, Statement};
use ekslift_playbook::{Playbook, VersionData};
use serde::Serialize;
use serde_json::{Value, json};

const RBAC: &str = "rbac.authorization.k8s.io";

/// The IAM policy and the Kubernetes roles and bindings that a playbook needs at one level of access.
#[derive(Serialize)]
pub struct Policies {
    pub iam: IamPolicy,
    pub rbac: Vec<Value>,
}

/// An IAM policy document, which serialises to the JSON that AWS accepts.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct IamPolicy {
    version: &'static str,
    statement: Vec<IamStatement>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct IamStatement {
    sid: &'static str,
    effect: &'static str,
    action: Vec<&'static str>,
    resource: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    condition: Option<Value>,
}

/// The name of the RBAC roles, and of the Kubernetes group that they are bound to.
pub fn role_name(level: Level) -> String {
    format!("ekslift-{level}")
}

pub fn policies(playbook: &Playbook, versions: &VersionData, level: Level) -> Policies {
    let statement = |Statement { id, actions, resources, passed_to, .. }| IamStatement {
        sid: id,
        effect: "Allow",
        action: actions,
        resource: resources,
        condition: (!passed_to.is_empty())
            .then(|| json!({"StringEquals": {"iam:PassedToService": passed_to}})),
    };
    let statements = access::statements(playbook).into_iter().filter(|it| it.level <= level).map(statement);
    let mut by_namespace: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let rules = [access::rules(playbook), access::removed_api_rules(playbook, versions)].concat();
    for rule in rules.into_iter().filter(|rule| rule.level <= level) {
        by_namespace.entry(rule.namespace.clone()).or_default().push(rule);
    }
    Policies {
        iam: IamPolicy { version: "2012-10-17", statement: statements.collect() },
        rbac: by_namespace
            .into_iter()
            .flat_map(|(namespace, rules)| role(level, namespace, &rules))
            .collect(),
    }
}

/// A role and its binding.
fn role(level: Level, namespace: Option<String>, rules: &[Rule]) -> [Value; 2] {
    let name = role_name(level);
    let (kind, metadata) = match namespace {
        Some(namespace) => ("Role", json!({"name": name, "namespace": namespace})),
        None => ("ClusterRole", json!({"name": name})),
    };
    let version = format!("{RBAC}/v1");
    [
        json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": merged(rules)}),
        json!({
            "apiVersion": version,
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
            "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": name}],
        }),
    ]
}

/// Merges rules, so that the resources of an API group that have the same verbs share one entry.
fn merged(rules: &[Rule]) -> Vec<Value> {
    let mut verbs: BTreeMap<_, BTreeSet<&str>> = BTreeMap::new();
    for rule in rules {
        verbs.entry((rule.group, &rule.name, rule.resource)).or_default().extend(rule.verbs);
    }
    let mut resources: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for ((group, name, resource), verbs) in verbs {
        resources.entry((resource.starts_with('/'), group, name, verbs)).or_default().push(resource);
    }
    let entry =
        |((is_path, group, name, verbs), resources): ((bool, &str, &Option<String>, _), Vec<_>)| match name {
            _ if is_path => json!({"nonResourceURLs": resources, "verbs": verbs}),
            Some(name) => {
                json!({"apiGroups": [group], "resources": resources, "resourceNames": [name], "verbs": verbs})
            }
            None => json!({"apiGroups": [group], "resources": resources, "verbs": verbs}),
        };
    resources.into_iter().map(entry).collect()
}
