//! Services and Ingresses, as ways into the cluster.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Labels, Node, Pod};
use crate::aws::HostName;
use crate::text::shell_word;
use crate::upgrade::Fix;
use crate::{ObjectRef, Observation, ReadResult};

/// A Kubernetes Service.
#[derive(Clone, Debug)]
pub struct Service {
    pub id: ObjectRef,
    /// Empty if the Service's endpoints are managed by hand.
    pub selector: Labels,
    pub external_ips: Vec<String>,
    /// `externalTrafficPolicy: Local`: a node answers only while it runs one of the pods.
    pub local_traffic: bool,
    /// Set if it is of type LoadBalancer.
    pub entrance: Option<LoadBalancerSource>,
}

impl Service {
    pub fn selects(&self, pod: &Pod) -> bool {
        self.id.namespace == pod.id.namespace
            && !self.selector.is_empty()
            && self.selector.iter().all(|(key, value)| pod.labels.get(key) == Some(value))
    }

    /// Its Ready pods, each with its node.
    pub fn endpoints<'a>(&self, seen: &'a Observation) -> ReadResult<Vec<(&'a Pod, &'a Node)>> {
        let nodes = seen.nodes()?;
        let serving =
            seen.pods()?.beside(&self.id).filter(|pod| pod.ready && pod.is_active() && self.selects(pod));
        Ok(serving.filter_map(|pod| Some((pod, nodes.get(pod.node.as_ref()?)?))).collect())
    }

    /// The nodes that run a Ready pod of the Service.
    pub fn hosts<'a>(&self, seen: &'a Observation) -> ReadResult<Vec<&'a Node>> {
        let by_name = self.endpoints(seen)?.into_iter().map(|(_, node)| (&node.name, node));
        Ok(BTreeMap::from_iter(by_name).into_values().collect())
    }
}

/// Whether a load balancer is for a Service or for an Ingress.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[derive(strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum LoadBalancerSourceKind {
    Service,
    Ingress,
}

/// A Service of type LoadBalancer, or an Ingress.
#[derive(Clone, Debug, derive_more::Display)]
#[display("{kind} {id}")]
pub struct LoadBalancerSource {
    pub id: ObjectRef,
    pub kind: LoadBalancerSourceKind,
    /// What its balancer's `stack` tag says: `namespace/name`, or the name of an Ingress group.
    pub stack: String,
    /// Whether the object's class, or its lack of one, asks AWS to create the load balancer.
    pub asks_aws: bool,
    /// The load balancer's host name, from the object's status.
    pub address: Option<HostName>,
    /// The names that users reach it by: an Ingress's rules, and ExternalDNS's annotation.
    pub names: Vec<HostName>,
}

impl LoadBalancerSource {
    /// Whether this has a Classic Load Balancer, which ELBv2 does not list. Classic host names look like an
    /// ALB's, but a Service never gets an ALB.
    pub fn is_classic(&self) -> bool {
        self.kind == LoadBalancerSourceKind::Service
            && self.address.as_ref().is_some_and(|host| host.is_balancer() && !host.is_network_balancer())
    }

    /// Whether this should have an ALB or NLB, which ELBv2 lists.
    pub fn expects_balancer(&self) -> bool {
        self.address.as_ref().map_or(self.asks_aws, HostName::is_balancer) && !self.is_classic()
    }

    pub fn describe_command(&self) -> Fix {
        let ObjectRef { namespace, name } = &self.id;
        Fix::kubectl(format_args!("-n {} describe {} {}", shell_word(namespace), self.kind, shell_word(name)))
    }
}
