//! Services and Ingresses, as ways into the cluster.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::*;

#[derive(Clone, Debug)]
pub struct Service {
    pub id: ObjectRef,
    /// Empty where its endpoints are kept by hand.
    pub selector: Labels,
    pub external_ips: Vec<String>,
    /// `externalTrafficPolicy: Local`: a node answers only while it runs one of the pods.
    pub local_traffic: bool,
    /// Set if it is of type LoadBalancer.
    pub entrance: Option<Entrance>,
}

impl Service {
    pub fn selects(&self, pod: &Pod) -> bool {
        self.id.namespace == pod.id.namespace
            && !self.selector.is_empty()
            && self.selector.iter().all(|(key, value)| pod.labels.get(key) == Some(value))
    }

    /// Its Ready pods, each with its node.
    pub fn endpoints<'a>(&self, seen: &'a Observation) -> Seen<Vec<(&'a Pod, &'a Node)>> {
        let nodes = seen.nodes()?;
        let serving =
            seen.pods()?.beside(&self.id).filter(|pod| pod.ready && pod.is_active() && self.selects(pod));
        Ok(serving.filter_map(|pod| Some((pod, nodes.get(pod.node.as_ref()?)?))).collect())
    }

    /// The nodes that have a Ready pod of it.
    pub fn hosts<'a>(&self, seen: &'a Observation) -> Seen<Vec<&'a Node>> {
        let by_name = self.endpoints(seen)?.into_iter().map(|(_, node)| (&node.name, node));
        Ok(BTreeMap::from_iter(by_name).into_values().collect())
    }
}

spelled! {
    #[derive(PartialOrd, Ord)]
    pub enum EntranceKind {
        Service = "service",
        Ingress = "ingress",
    }
}

/// A Service of type LoadBalancer, or an Ingress.
#[derive(Clone, Debug)]
pub struct Entrance {
    pub id: ObjectRef,
    pub kind: EntranceKind,
    /// What its balancer's `stack` tag says: `namespace/name`, or the name of an Ingress group.
    pub stack: String,
    /// Its class, or the lack of one, leaves it to AWS to make a balancer.
    pub asks_aws: bool,
    /// The balancer that its status names.
    pub address: Option<HostName>,
    /// The names that users reach it by: an Ingress's rules, and ExternalDNS's annotation.
    pub names: Vec<HostName>,
}

impl Entrance {
    /// Classic balancers have an API of their own. Their names look like ALBs', which no Service gets.
    pub fn is_classic(&self) -> bool {
        self.kind == EntranceKind::Service
            && self.address.as_ref().is_some_and(|host| host.is_balancer() && !host.is_network_balancer())
    }

    /// Whether ELBv2 should know its balancer.
    pub fn expects_balancer(&self) -> bool {
        self.address.as_ref().map_or(self.asks_aws, HostName::is_balancer) && !self.is_classic()
    }

    pub fn describe_command(&self) -> String {
        let ObjectRef { namespace, name } = &self.id;
        format!("`kubectl -n {} describe {} {}`", shell_word(namespace), self.kind, shell_word(name))
    }
}

impl fmt::Display for Entrance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.id)
    }
}
