//! How users reach the cluster, and what watches over it: balancers, DNS zones and alarms.

use ekslift_model::aws::AlarmState;
use serde::Deserialize;

use super::load::require;
use super::{Scenario, WorkloadSpec};
use crate::objects::fingerprint;

/// A Service with its NLB, or an Ingress with its ALB.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BalancerSpec {
    /// The name of the Service or Ingress, which is in its workload's namespace.
    pub name: String,
    pub workload: String,
    pub ingress: bool,
    /// The Ingresses of one group share a balancer.
    pub group: Option<String>,
    /// Its targets are the nodes, and not the pods.
    pub node_targets: bool,
    /// A Service has `externalTrafficPolicy: Local`.
    pub local: bool,
    /// An Ingress's rules, or a Service's ExternalDNS annotation.
    pub hosts: Vec<String>,
    pub flaw: Option<BalancerFault>,
}

/// A way in which a Service's or Ingress's load balancer is broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BalancerFault {
    /// No balancer was made, and the object has no address.
    Pending,
    /// The object still has the address of a balancer that is gone.
    Deleted,
    /// It has a new host name, and the object and its aliases still have the old one.
    Rebuilt,
    Untagged,
}

/// A Route 53 hosted zone.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ZoneSpec {
    pub name: String,
    pub private: bool,
    pub aliases: Vec<AliasSpec>,
    /// How many plain records it has besides.
    pub other_records: usize,
}

/// A Route 53 alias record. Several with the same name form a weighted set.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AliasSpec {
    pub name: String,
    /// One of `balancers`, or a host name.
    pub to: String,
}

/// A CloudWatch alarm.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AlarmSpec {
    pub name: String,
    #[serde(default = "all_clear")]
    pub state: AlarmState,
    #[serde(default)]
    pub composite: bool,
    /// It watches a query of logs.
    #[serde(default)]
    pub log: bool,
    /// It is in ALARM while this workload has a pod that runs and is not Ready.
    pub workload: Option<String>,
}

fn all_clear() -> AlarmState {
    AlarmState::Ok
}

impl AlarmSpec {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), state: all_clear(), composite: false, log: false, workload: None }
    }
}

impl BalancerSpec {
    /// A Service whose targets are the workload's pods.
    pub fn new(name: &str, workload: &str) -> Self {
        Self { name: name.into(), workload: workload.into(), ..Self::default() }
    }
}

impl Scenario {
    pub(crate) fn workload_named(&self, name: &str) -> Option<&WorkloadSpec> {
        self.workloads.iter().find(|workload| workload.name == name)
    }

    /// The `namespace/name` of its Service or Ingress.
    pub(crate) fn source_object_of(&self, balancer: &BalancerSpec) -> String {
        let namespace = self.workload_named(&balancer.workload).map_or("", |workload| &workload.namespace);
        format!("{namespace}/{}", balancer.name)
    }

    pub(crate) fn stack_of(&self, balancer: &BalancerSpec) -> String {
        match &balancer.group {
            Some(group) if balancer.ingress => group.clone(),
            _ => self.source_object_of(balancer),
        }
    }

    /// Its host name when it was first made, or after it was `rebuilt`.
    pub(crate) fn host_of(&self, balancer: &BalancerSpec, rebuilt: bool) -> String {
        let (stack, region) = (self.stack_of(balancer), &self.cluster.region);
        let name = format!(
            "k8s-{}-{:08x}",
            stack.replace('/', "-"),
            fingerprint(&stack) as u32 ^ u32::from(rebuilt)
        );
        match balancer.ingress {
            true => format!("{name}.{region}.elb.amazonaws.com"),
            false => format!("{name}.elb.{region}.amazonaws.com"),
        }
    }

    pub(super) fn check_traffic(&self) -> Result<(), String> {
        const MOST: usize = 10_000;
        let of_balancers = self.balancers.iter().map(|it| ("balancers", &it.name, &it.workload));
        let of_alarms = self.alarms.iter().filter_map(|it| Some(("alarms", &it.name, it.workload.as_ref()?)));
        for (key, name, workload) in of_balancers.chain(of_alarms) {
            require(self.workload_named(workload).is_some(), || {
                format!("{key}: the workload of {name}, {workload:?}, is not in `workloads`; add it there")
            })?;
        }
        let mut amounts = self.zones.iter().map(|zone| zone.other_records).chain([self.other_balancers]);
        require(amounts.all(|amount| amount <= MOST), || {
            format!("use at most {MOST} `other_balancers`, and as many `other_records` in a zone")
        })
    }
}
