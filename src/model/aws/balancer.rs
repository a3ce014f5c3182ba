//! Load balancers and their targets, joined to the Services and Ingresses that they serve.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::HostName;
use crate::k8s::{LoadBalancerSource, LoadBalancerSourceKind, Node};
use crate::{BalancerArn, Observation, ReadResult};

/// An Application or Network Load Balancer.
#[derive(Clone, Debug)]
pub struct Balancer {
    pub arn: BalancerArn,
    pub name: String,
    pub host: HostName,
    /// The state as ELB reports it, such as `active` or `failed`.
    pub state: String,
    /// The Service or Ingress that the load balancer's `stack` tag names, if its tags name this cluster.
    pub stack: Option<(LoadBalancerSourceKind, String)>,
}

/// An ELB target group, with the health of each target.
#[derive(Clone, Debug)]
pub struct TargetGroup {
    pub name: String,
    /// Whether the targets are EC2 instances rather than pod IP addresses.
    pub of_nodes: bool,
    pub targets: Vec<Target>,
}

impl TargetGroup {
    /// The IP addresses of the healthy targets. Empty if the targets are instances.
    pub fn healthy_addresses(&self) -> impl Iterator<Item = core::net::IpAddr> {
        self.in_state(TargetState::Healthy).filter_map(|target| target.id.parse().ok())
    }

    pub fn in_state(&self, state: TargetState) -> impl Iterator<Item = &Target> {
        self.targets.iter().filter(move |target| target.state == state)
    }

    pub fn healthy(&self) -> usize {
        self.in_state(TargetState::Healthy).count()
    }

    pub fn target_of(&self, node: &Node) -> Option<&Target> {
        self.targets.iter().find(|target| Some(target.id.as_str()) == node.instance_id())
    }
}

/// An EC2 instance or IP address that is registered in a target group.
#[derive(Clone, Debug)]
pub struct Target {
    /// An instance id or an address.
    pub id: String,
    pub state: TargetState,
    /// Such as `Target.FailedHealthChecks`.
    pub reason: Option<String>,
}

/// The health state that ELB reports for a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum TargetState {
    Initial,
    Healthy,
    Unhealthy,
    Draining,
    Unused,
    /// Its health checks are off, or ELB cannot say.
    Unavailable,
}

/// A Service or Ingress that should have an ALB or NLB, joined to that load balancer if it exists.
#[derive(Clone, Copy)]
pub struct LoadBalancedObject<'a> {
    pub entrance: &'a LoadBalancerSource,
    /// The load balancer that is tagged for the Service or Ingress, or else the one named in that object's status.
    pub balancer: Option<&'a Balancer>,
}

impl Observation {
    pub fn load_balancer_sources(&self) -> ReadResult<Vec<&LoadBalancerSource>> {
        let of_services = self.services()?.values().filter_map(|service| service.entrance.as_ref());
        Ok(of_services.chain(self.ingresses()?.values()).collect())
    }
}

impl<'a> LoadBalancedObject<'a> {
    pub fn all(seen: &'a Observation) -> ReadResult<Vec<Self>> {
        Self::among(seen, seen.load_balancer_sources()?)
    }

    /// Finds the load balancer of each Service or Ingress. Calls ELB only if at least one should have an ALB or NLB.
    pub fn among(
        seen: &'a Observation,
        mut load_balancer_sources: Vec<&'a LoadBalancerSource>,
    ) -> ReadResult<Vec<Self>> {
        let classic = load_balancer_sources.iter().filter(|entrance| entrance.is_classic());
        // An ingress controller's Ingresses show the address of its Service, so skip those on a Classic Load
        // Balancer too.
        let classic: BTreeSet<_> = classic.map(|entrance| &entrance.address).collect();
        load_balancer_sources
            .retain(|entrance| entrance.expects_balancer() && !classic.contains(&entrance.address));
        if load_balancer_sources.is_empty() {
            return Ok(Vec::new());
        }
        let balancers = seen.balancers()?;
        let join = |entrance: &'a LoadBalancerSource| {
            let is_tagged = |balancer: &Balancer| {
                let stack = balancer.stack.as_ref();
                stack.is_some_and(|(kind, stack)| *kind == entrance.kind && *stack == entrance.stack)
            };
            let fit = |balancer: &&Balancer| {
                (is_tagged(balancer), entrance.address.as_ref() == Some(&balancer.host))
            };
            let balancer = balancers.iter().filter(|it| fit(it) != (false, false)).max_by_key(fit);
            Self { entrance, balancer }
        };
        Ok(load_balancer_sources.into_iter().map(join).collect())
    }

    /// Pairs each Service or Ingress with its load balancer's target groups, which an Ingress group shares.
    pub fn with_targets(
        seen: &'a Observation,
        exposed: Vec<Self>,
    ) -> ReadResult<Vec<(Self, &'a [TargetGroup])>> {
        let arns: BTreeSet<_> = exposed.iter().filter_map(|it| Some(it.balancer?.arn.clone())).collect();
        let groups = seen.target_groups(&arns)?;
        let of = |it: Self| it.balancer.and_then(|balancer| groups.get(&balancer.arn));
        Ok(exposed.into_iter().map(|it| (it, of(it).map_or(&[][..], Vec::as_slice))).collect())
    }
}
