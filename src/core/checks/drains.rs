//! The nodes that this run will drain, and the pods and workloads that it will move off them.

use std::collections::{BTreeMap, BTreeSet};

use ekslift_model::k8s::{
    Node, NodeKind, NodePool, Pod, Pods, Workload, WorkloadKind, WorkloadRef, Workloads,
};
use ekslift_model::{NodeName, QuickMap, ReadResult};
use jiff::SignedDuration;

use crate::target::DesiredState;

/// The nodes that this run will drain, with the cluster's pods for finding what runs on them.
pub struct Drains<'a> {
    nodes: QuickMap<&'a NodeName, &'a Node>,
    all_pods: &'a Pods,
}

/// A workload with a pod on a node that will be drained.
pub struct DrainedWorkload<'a> {
    pub workload: &'a Workload,
    /// Its active pods, wherever they run.
    pub pods: Vec<&'a Pod>,
}

impl<'a> Drains<'a> {
    /// Leaves out nodes that are already being deleted, and Fargate nodes, whose pods are restarted and not drained.
    pub fn of(desired: &DesiredState<'a>) -> ReadResult<Self> {
        let (nodes, all_pods) = (desired.seen.nodes()?, desired.seen.pods()?);
        let staying = || nodes.values().filter(|node| !node.deleting);
        let groups_where = |test: &dyn Fn(&Node) -> bool| -> BTreeSet<_> {
            staying().filter(|node| test(node)).filter_map(|node| node.node_group.as_ref()).collect()
        };
        // EKS rolls a group whole, or not at all.
        let rolled = &groups_where(&|node| desired.lags(node)) - &groups_where(&|node| desired.skips(node));
        let drained = staying().filter(|node| match node.kind {
            NodeKind::ManagedGroup => node.node_group.as_ref().is_some_and(|group| rolled.contains(group)),
            kind => kind.drifts() && desired.is_due(node),
        });
        Ok(Self { nodes: drained.map(|node| (&node.name, node)).collect(), all_pods })
    }

    /// The pod's node, if it will be drained.
    pub fn under(&self, pod: &Pod) -> Option<&'a Node> {
        self.nodes.get(pod.node.as_ref()?).copied()
    }

    /// The active pods on the nodes that will be drained.
    pub fn pods(&self) -> impl Iterator<Item = (&'a Pod, &'a Node)> {
        self.all_pods.values().filter(|pod| pod.is_active()).filter_map(|pod| Some((pod, self.under(pod)?)))
    }

    /// The pods that the drains will evict through the Eviction API.
    pub fn evicted(&self) -> impl Iterator<Item = (&'a Pod, &'a Node)> {
        self.pods().filter(|(pod, node)| match node.kind.drifts() {
            true => pod.is_evicted_by_karpenter(),
            false => pod.moves(),
        })
    }

    pub fn touched(&self, workloads: &'a Workloads) -> BTreeMap<&'a WorkloadRef, DrainedWorkload<'a>> {
        let mut pods_of: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for pod in self.all_pods.values().filter(|pod| pod.is_active()) {
            if let Some(id) = &pod.workload {
                pods_of.entry(id).or_default().push(pod);
            }
        }
        pods_of.retain(|_, pods| pods.iter().any(|pod| self.under(pod).is_some()));
        let touched = |(id, pods)| Some((id, DrainedWorkload { workload: workloads.get(id)?, pods }));
        pods_of.into_iter().filter_map(touched).collect()
    }

    /// Whether all of the workload's Ready pods are on one Karpenter node, which is when `nodes.surge` applies.
    pub fn is_lone(&self, touched: &DrainedWorkload) -> bool {
        let on_karpenter = |pod: &&Pod| self.under(pod).is_some_and(|node| node.kind.drifts());
        touched.ready_hosts().len() == 1 && touched.pods.iter().filter(|pod| pod.ready).all(on_karpenter)
    }

    /// Whether the run starts the workload's pods elsewhere before their node is drained.
    pub fn surges(&self, desired: &DesiredState, touched: &DrainedWorkload) -> bool {
        desired.surges(touched.workload) && self.is_lone(touched)
    }
}

impl<'a> DrainedWorkload<'a> {
    pub fn ready_hosts(&self) -> BTreeSet<&'a NodeName> {
        self.pods.iter().filter(|pod| pod.ready).filter_map(|pod| pod.node.as_ref()).collect()
    }

    /// Whether the workload's pods move to other nodes. A DaemonSet's pods end with their nodes.
    pub fn moves(&self) -> bool {
        self.workload.id.kind != WorkloadKind::DaemonSet
    }
}

/// Each NodePool that has a node to replace, with all of its nodes.
pub fn pools_to_rotate<'a>(desired: &DesiredState<'a>) -> ReadResult<Vec<(&'a NodePool, Vec<&'a Node>)>> {
    let (nodes, pools) = (desired.seen.nodes()?, desired.seen.pools()?);
    let mut by_pool: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for node in nodes.values() {
        if let Some(pool) = &node.pool {
            by_pool.entry(pool).or_default().push(node);
        }
    }
    by_pool.retain(|_, nodes| nodes.iter().any(|node| desired.is_due(node) && !node.deleting));
    Ok(by_pool.into_iter().filter_map(|(name, nodes)| Some((pools.get(name)?, nodes))).collect())
}

/// A generous estimate of how long the run may take: 6 hours, or longer where disruption budgets are narrow.
pub fn horizon(desired: &DesiredState) -> ReadResult<SignedDuration> {
    /// Twice the usual time to replace as many nodes as a budget allows at once.
    const ROUND_SECONDS: usize = 360;
    /// Twice the usual gap between two nodes, which no budget shortens.
    const NODE_SECONDS: usize = 48;
    let seconds = |(pool, nodes): &(&NodePool, Vec<&Node>)| {
        let due = nodes.iter().filter(|node| desired.is_due(node)).count();
        let rounds = due.div_ceil(pool.drift_allowance(nodes.len(), desired.now));
        (rounds * ROUND_SECONDS).max(due * NODE_SECONDS)
    };
    let seconds = pools_to_rotate(desired)?.iter().map(seconds).sum::<usize>();
    Ok(SignedDuration::from_secs(seconds as i64).max(SignedDuration::from_hours(6)))
}
