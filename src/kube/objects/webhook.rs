//! Admission webhooks that fail closed, with the namespaces that decide their reach.

use std::marker::PhantomData;

use serde::Deserialize;

use super::{Kind, Meta, Object};
use crate::model::*;

pub trait Stage: Clone + Default + Send + 'static {
    const PLURAL: &str;
}

#[derive(Clone, Default)]
pub struct Mutating;

#[derive(Clone, Default)]
pub struct Validating;

impl Stage for Mutating {
    const PLURAL: &str = "mutatingwebhookconfigurations";
}

impl Stage for Validating {
    const PLURAL: &str = "validatingwebhookconfigurations";
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, bound = "S: Stage")]
pub struct ConfigurationObject<S> {
    metadata: Meta,
    webhooks: Vec<Hook>,
    #[serde(skip)]
    stage: PhantomData<S>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Hook {
    name: String,
    failure_policy: String,
    client_config: ClientConfig,
    rules: Vec<Rule>,
    namespace_selector: LabelSelector,
    object_selector: LabelSelector,
    match_conditions: Vec<serde::de::IgnoredAny>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ClientConfig {
    service: Option<ObjectRef>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    api_groups: Vec<String>,
    operations: Vec<String>,
    resources: Vec<String>,
    scope: String,
}

/// Each write's group, operation, resource and subresource.
const NEEDED: [(Admission, [&str; 4]); 6] = [
    (Admission::NewPods, ["", "CREATE", "pods", ""]),
    (Admission::NewPods, ["", "CREATE", "pods", "binding"]),
    (Admission::Evictions, ["", "CREATE", "pods", "eviction"]),
    (Admission::Nodes, ["", "CREATE", "nodes", ""]),
    (Admission::Nodes, ["", "UPDATE", "nodes", ""]),
    (Admission::Nodes, ["karpenter.sh", "CREATE", "nodeclaims", ""]),
];

impl Rule {
    fn covers(&self, [group, operation, resource, subresource]: [&str; 4]) -> bool {
        let fits = |pattern: &str, word: &str| pattern == "*" || pattern == word;
        let names_it = |listed: &String| {
            let (main, sub) = listed.split_once('/').unwrap_or((listed, ""));
            fits(main, resource) && fits(sub, subresource)
        };
        self.scope != if resource == "pods" { "Cluster" } else { "Namespaced" }
            && self.api_groups.iter().any(|listed| fits(listed, group))
            && self.operations.iter().any(|listed| fits(listed, operation))
            && self.resources.iter().any(names_it)
    }
}

impl<S: Stage> Kind for ConfigurationObject<S> {
    type Key = String;
    type Model = Vec<Webhook>;

    const GROUP: &str = "/apis/admissionregistration.k8s.io/v1";
    const PLURAL: &str = S::PLURAL;

    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn key(&self) -> String {
        self.metadata.name.clone()
    }

    fn into_model(self) -> Vec<Webhook> {
        let model = |hook: Hook| {
            let judged = NEEDED.iter().filter(|(_, write)| hook.rules.iter().any(|rule| rule.covers(*write)));
            Some(Webhook {
                judges: judged.map(|(admission, _)| *admission).collect(),
                name: hook.name,
                configuration: self.metadata.name.clone(),
                service: hook.client_config.service?,
                namespaces: hook.namespace_selector,
                objects: hook.object_selector,
                is_conditional: !hook.match_conditions.is_empty(),
            })
        };
        let can_refuse = |hook: &Hook| hook.failure_policy != "Ignore" && !hook.rules.is_empty();
        self.webhooks.into_iter().filter(can_refuse).filter_map(model).collect()
    }
}

#[derive(Clone, Default, Deserialize)]
pub struct Nothing {}

pub type NamespaceObject = Object<Nothing, Nothing>;

impl Kind for NamespaceObject {
    type Key = String;
    type Model = Labels;

    const GROUP: &str = "/api/v1";
    const PLURAL: &str = "namespaces";

    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn key(&self) -> String {
        self.metadata.name.clone()
    }

    fn into_model(self) -> Labels {
        self.metadata.labels
    }
}
