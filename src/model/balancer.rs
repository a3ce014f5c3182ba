//! Load balancers and their targets, joined to the Services and Ingresses that they serve.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::*;

#[derive(Clone, Debug)]
pub struct Balancer {
    pub arn: BalancerArn,
    pub name: String,
    pub host: HostName,
    /// ELB's own word, such as `active` or `failed`.
    pub state: String,
    /// The object that its tags give it to, if they name this cluster.
    pub stack: Option<(EntranceKind, String)>,
}

#[derive(Clone, Debug)]
pub struct TargetGroup {
    pub name: String,
    /// Its targets are instances, and not the pods' addresses.
    pub of_nodes: bool,
    pub targets: Vec<Target>,
}

impl TargetGroup {
    /// Those of its healthy targets, in a group whose targets are pods.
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

#[derive(Clone, Debug)]
pub struct Target {
    /// An instance id or an address.
    pub id: String,
    pub state: TargetState,
    /// Such as `Target.FailedHealthChecks`.
    pub reason: Option<String>,
}

spelled! {
    pub enum TargetState {
        Initial = "initial",
        Healthy = "healthy",
        Unhealthy = "unhealthy",
        Draining = "draining",
        Unused = "unused",
        /// Its health checks are off, or ELB cannot say.
        Unavailable = "unavailable",
    }
}

/// A Service or Ingress that should have an application or network balancer.
#[derive(Clone, Copy)]
pub struct Exposed<'a> {
    pub entrance: &'a Entrance,
    /// The one that is tagged for it, or else the one that its status names.
    pub balancer: Option<&'a Balancer>,
}

impl Observation {
    pub fn entrances(&self) -> Seen<Vec<&Entrance>> {
        let of_services = self.services()?.values().filter_map(|service| service.entrance.as_ref());
        Ok(of_services.chain(self.ingresses()?.values()).collect())
    }
}

impl<'a> Exposed<'a> {
    pub fn all(seen: &'a Observation) -> Seen<Vec<Self>> {
        Self::among(seen, seen.entrances()?)
    }

    /// ELB is asked only if one of them should have a balancer.
    pub fn among(seen: &'a Observation, mut entrances: Vec<&'a Entrance>) -> Seen<Vec<Self>> {
        let classic = entrances.iter().filter(|entrance| entrance.is_classic());
        // An ingress controller's Ingresses show the address of its Service.
        let classic: BTreeSet<_> = classic.map(|entrance| &entrance.address).collect();
        entrances.retain(|entrance| entrance.expects_balancer() && !classic.contains(&entrance.address));
        if entrances.is_empty() {
            return Ok(Vec::new());
        }
        let balancers = seen.balancers()?;
        let join = |entrance: &'a Entrance| {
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
        Ok(entrances.into_iter().map(join).collect())
    }

    /// Each with its balancer's target groups. The Ingresses of a group share theirs.
    pub fn with_targets(seen: &'a Observation, exposed: Vec<Self>) -> Seen<Vec<(Self, &'a [TargetGroup])>> {
        let arns: BTreeSet<_> = exposed.iter().filter_map(|it| Some(it.balancer?.arn.clone())).collect();
        let groups = seen.target_groups(&arns)?;
        let of = |it: Self| it.balancer.and_then(|balancer| groups.get(&balancer.arn));
        Ok(exposed.into_iter().map(|it| (it, of(it).map_or(&[][..], Vec::as_slice))).collect())
    }
}
