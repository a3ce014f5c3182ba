//! Services and Ingresses.

use std::collections::BTreeSet;

use ekslift_model::ObjectRef;
use ekslift_model::aws::HostName;
use ekslift_model::k8s::{Labels, LoadBalancerSource, LoadBalancerSourceKind, Service};
use serde::Deserialize;

use super::{Kind, Meta, Object};

/// A Service, as the API server sends it.
pub type ServiceObject = Object<ServiceSpec, LoadBalancerStatus>;
/// An Ingress, as the API server sends it.
pub type IngressObject = Object<IngressSpec, LoadBalancerStatus>;

/// The `spec` of a Service.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceSpec {
    r#type: String,
    selector: Labels,
    #[serde(rename = "externalIPs")]
    external_ips: Vec<String>,
    external_traffic_policy: String,
    load_balancer_class: Option<String>,
}

/// The `spec` of an Ingress.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct IngressSpec {
    ingress_class_name: Option<String>,
    rules: Vec<Rule>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Rule {
    host: String,
}

/// The `status` of a Service or Ingress, which gives its load balancer's address.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LoadBalancerStatus {
    load_balancer: Addresses,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Addresses {
    ingress: Vec<Address>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Address {
    hostname: Option<String>,
    ip: Option<String>,
}

impl LoadBalancerStatus {
    fn address(&self) -> Option<HostName> {
        let first = self.load_balancer.ingress.first()?;
        first.hostname.as_deref().or(first.ip.as_deref()).map(HostName::new)
    }
}

fn names(meta: &Meta, rules: &[Rule]) -> Vec<HostName> {
    // ExternalDNS reads the second annotation from version 0.22 on.
    const KEYS: [&str; 2] =
        ["external-dns.alpha.kubernetes.io/hostname", "external-dns.kubernetes.io/hostname"];
    let annotated =
        KEYS.into_iter().filter_map(|key| meta.annotation(key)).flat_map(|names| names.split(','));
    let all = annotated.chain(rules.iter().map(|rule| rule.host.as_str()));
    let unique: BTreeSet<_> = all.filter(|name| !name.trim().is_empty()).map(HostName::new).collect();
    unique.into_iter().collect()
}

impl Kind for ServiceObject {
    type Key = ObjectRef;
    type Model = Service;

    const GROUP: &str = "/api/v1";
    const PLURAL: &str = "services";

    fn key(&self) -> ObjectRef {
        self.metadata.id()
    }

    fn into_model(self) -> Service {
        const AWS_CLASSES: [&str; 2] = ["service.k8s.aws/nlb", "eks.amazonaws.com/nlb"];
        let Self { metadata: meta, spec, status } = self;
        let load_balancer = (spec.r#type == "LoadBalancer").then(|| LoadBalancerSource {
            id: meta.id(),
            kind: LoadBalancerSourceKind::Service,
            stack: meta.id().to_string(),
            asks_aws: spec.load_balancer_class.as_deref().is_none_or(|class| AWS_CLASSES.contains(&class)),
            address: status.address(),
            names: names(&meta, &[]),
        });
        Service {
            id: meta.id(),
            selector: spec.selector,
            external_ips: spec.external_ips,
            local_traffic: spec.external_traffic_policy == "Local",
            entrance: load_balancer,
        }
    }
}

impl Kind for IngressObject {
    type Key = ObjectRef;
    type Model = LoadBalancerSource;

    const GROUP: &str = "/apis/networking.k8s.io/v1";
    const PLURAL: &str = "ingresses";

    fn key(&self) -> ObjectRef {
        self.metadata.id()
    }

    fn into_model(self) -> LoadBalancerSource {
        let Self { metadata: meta, spec, status } = self;
        let class = spec.ingress_class_name.as_deref().or(meta.annotation("kubernetes.io/ingress.class"));
        let group = meta.annotation("alb.ingress.kubernetes.io/group.name");
        LoadBalancerSource {
            id: meta.id(),
            kind: LoadBalancerSourceKind::Ingress,
            stack: group.map_or_else(|| meta.id().to_string(), String::from),
            asks_aws: class == Some("alb"),
            address: status.address(),
            names: names(&meta, &spec.rules),
        }
    }
}

#[cfg(test)]
mod tests {
    use ekslift_model::text::all_of;

    use super::*;

    #[test]
    fn host_names_are_read_under_both_of_external_dns_prefixes() {
        let annotations = serde_json::json!({"annotations": {
            "external-dns.alpha.kubernetes.io/hostname": "a.example, b.example",
            "external-dns.kubernetes.io/hostname": "b.example,c.example",
        }});
        let found = names(&serde_json::from_value(annotations).unwrap(), &[]);
        assert_eq!(all_of(found), "a.example, b.example, c.example");
    }
}
