//! What runs on the cluster.

use std::time::Duration;

use ekslift_model::Minor;
use serde::Deserialize;

use super::Labels;
use super::pace::duration;

/// An application workload, with its pods' behaviour and its PDB.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkloadSpec {
    /// Also the value of its pods' `app` label.
    pub name: String,
    pub namespace: String,
    pub kind: WorkloadKind,
    pub replicas: usize,
    /// Each pod's request. A node has 3,920, less 125 for the add-ons' DaemonSets.
    pub millicpu: u32,
    pub uses: Uses,
    /// Further labels, on the workload and on its pods.
    pub labels: Labels,
    /// Its container's environment.
    pub env: Labels,
    /// Applies only to a Deployment.
    pub strategy: Strategy,
    pub spread: Spread,
    /// Keeps its pods on one NodePool.
    pub pool: Option<String>,
    /// Keeps its pods on one entry of the scenario's `hosts`, whose taint they tolerate.
    pub hosts: Option<String>,
    /// Each pod gets a Fargate node of its own.
    pub fargate: bool,
    pub node_selector: Labels,
    /// Its pods tolerate every taint, so an evicted one lands back on its cordoned node.
    pub tolerates_everything: bool,
    /// No two of its pods can then share a node.
    pub host_port: Option<u16>,
    /// Its pods mount the ReadWriteOnce claim `<name>-data`. A pod cannot start while the one that it
    /// replaces has the volume on another node.
    pub volume: bool,
    /// Its pods carry `karpenter.sh/do-not-disrupt`.
    pub do_not_disrupt: bool,
    /// How long its program runs before it is Ready.
    #[serde(with = "super::pace::duration::or_never")]
    pub starts_in: Option<Duration>,
    /// How long its program takes to stop. Its grace period allows for that.
    #[serde(with = "super::pace::duration::or_never")]
    pub stops_in: Option<Duration>,
    /// How long a Job works. A day, if not given.
    #[serde(with = "super::pace::duration::or_never")]
    pub runs_for: Option<Duration>,
    /// A Job has `restartPolicy: OnFailure`, and not `Never`.
    pub restarts_in_place: bool,
    /// Named `<name>-pdb`.
    pub pdb: Option<PdbSpec>,
    /// In a file, this entry stands for so many workloads: `<name>-1`, `<name>-2` and so on.
    pub copies: usize,
    /// The copies are spread over this many namespaces: `<namespace>-1` and so on.
    pub namespaces: usize,
}

impl WorkloadSpec {
    pub(super) fn each_copy(&self) -> impl Iterator<Item = Self> {
        let numbered = |name: &str, copy: usize, of: usize| match of {
            0 | 1 => name.to_owned(),
            _ => format!("{name}-{}", copy % of + 1),
        };
        (0..self.copies).map(move |copy| Self {
            name: numbered(&self.name, copy, self.copies),
            namespace: numbered(&self.namespace, copy, self.namespaces),
            copies: 1,
            namespaces: 1,
            ..self.clone()
        })
    }
}

/// The kind of controller that owns a workload's pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WorkloadKind {
    Deployment,
    StatefulSet,
    DaemonSet,
    /// Pods that belong to a custom resource, which no client can read.
    Operator,
    /// So many Jobs of one pod each. Under `life`, more are started from time to time.
    Job,
}

/// The settings for random background activity, such as scaling, deploys and Spot interruptions.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LifeSpec {
    /// The mean time between two events.
    #[serde(with = "duration")]
    pub every: Duration,
}

/// A Deployment's update strategy. Each amount is a count or a percentage, and by default both are 25%.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Strategy {
    RollingUpdate { max_surge: String, max_unavailable: String },
    Recreate,
}

/// The rule that spreads a workload's pods over zones or nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Spread {
    Anywhere,
    /// Evenly over zones, as a hard rule.
    Zones,
    /// No two on one node.
    Nodes,
}

/// A workload's PodDisruptionBudget. Each amount is a count or a percentage.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PdbSpec {
    pub min_available: Option<String>,
    pub max_unavailable: Option<String>,
    /// `unhealthyPodEvictionPolicy: AlwaysAllow`.
    pub always_allow_unhealthy: bool,
}

/// The CPU and memory usage that the metrics API reports for each pod.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Uses {
    /// Half of its request, if not given.
    pub millicpu: Option<u32>,
    /// Assigned to the pods in turn. With none, each uses a little over the 128Mi that it requests.
    pub mebibytes: Vec<u32>,
}

/// A use of a deprecated API, as the `apiserver_requested_deprecated_apis` metric reports it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeprecatedCall {
    /// Such as `storage.k8s.io/v1beta1`.
    pub api: String,
    pub resource: String,
    pub removed_in: Minor,
}
