//! The nodes that this run will drain, and the pods and workloads that it will move off them.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;

use super::Subject;
use crate::model::*;

pub struct Drains<'a> {
    nodes: QuickMap<&'a NodeName, &'a Node>,
    all_pods: &'a Pods,
}

/// A workload with a pod on a node that will be drained.
pub struct Touched<'a> {
    pub workload: &'a Workload,
    /// Its active pods, wherever they run.
    pub pods: Vec<&'a Pod>,
}

impl<'a> Drains<'a> {
    /// A node that is going already is not this run's to drain. Fargate's are restarted, and not drained.
    pub fn of(subject: &Subject<'a>) -> Seen<Self> {
        let (nodes, all_pods) = (subject.seen.nodes()?, subject.seen.pods()?);
        let staying = || nodes.values().filter(|node| !node.deleting);
        let groups_where = |test: &dyn Fn(&Node) -> bool| -> BTreeSet<_> {
            staying().filter(|node| test(node)).filter_map(|node| node.node_group.as_ref()).collect()
        };
        // EKS rolls a group whole, or not at all.
        let rolled = &groups_where(&|node| subject.lags(node)) - &groups_where(&|node| subject.skips(node));
        let drained = staying().filter(|node| match node.kind {
            NodeKind::ManagedGroup => node.node_group.as_ref().is_some_and(|group| rolled.contains(group)),
            kind => kind.drifts() && subject.is_due(node),
        });
        Ok(Self { nodes: drained.map(|node| (&node.name, node)).collect(), all_pods })
    }

    /// The pod's node, if it will be drained.
    pub fn under(&self, pod: &Pod) -> Option<&'a Node> {
        self.nodes.get(pod.node.as_ref()?).copied()
    }

    /// The active pods on those nodes.
    pub fn pods(&self) -> impl Iterator<Item = (&'a Pod, &'a Node)> {
        self.all_pods.values().filter(|pod| pod.is_active()).filter_map(|pod| Some((pod, self.under(pod)?)))
    }

    /// Those of them that a drain asks the Eviction API about.
    pub fn evicted(&self) -> impl Iterator<Item = (&'a Pod, &'a Node)> {
        self.pods().filter(|(pod, node)| match node.kind.drifts() {
            true => pod.is_evicted_by_karpenter(),
            false => pod.moves(),
        })
    }

    pub fn touched(&self, workloads: &'a Workloads) -> BTreeMap<&'a WorkloadRef, Touched<'a>> {
        let mut pods_of: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for pod in self.all_pods.values().filter(|pod| pod.is_active()) {
            if let Some(id) = &pod.workload {
                pods_of.entry(id).or_default().push(pod);
            }
        }
        pods_of.retain(|_, pods| pods.iter().any(|pod| self.under(pod).is_some()));
        let touched = |(id, pods)| Some((id, Touched { workload: workloads.get(id)?, pods }));
        pods_of.into_iter().filter_map(touched).collect()
    }

    /// Whether every Ready pod of it is on one of Karpenter's nodes, which is when `nodes.surge` applies.
    pub fn is_lone(&self, touched: &Touched) -> bool {
        let on_karpenter = |pod: &&Pod| self.under(pod).is_some_and(|node| node.kind.drifts());
        touched.ready_hosts().len() == 1 && touched.pods.iter().filter(|pod| pod.ready).all(on_karpenter)
    }

    /// Whether the run starts its pods elsewhere before their node is drained.
    pub fn surges(&self, subject: &Subject, touched: &Touched) -> bool {
        subject.surges(touched.workload) && self.is_lone(touched)
    }
}

impl<'a> Touched<'a> {
    pub fn ready_hosts(&self) -> BTreeSet<&'a NodeName> {
        self.pods.iter().filter(|pod| pod.ready).filter_map(|pod| pod.node.as_ref()).collect()
    }

    /// A DaemonSet's pods go with their nodes.
    pub fn moves(&self) -> bool {
        self.workload.id.kind != WorkloadKind::DaemonSet
    }
}

/// Each pool's nodes, for the pools that have a node to replace.
pub fn pools_to_rotate<'a>(subject: &Subject<'a>) -> Seen<Vec<(&'a Pool, Vec<&'a Node>)>> {
    let (nodes, pools) = (subject.seen.nodes()?, subject.seen.pools()?);
    let mut by_pool: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for node in nodes.values() {
        if let Some(pool) = &node.pool {
            by_pool.entry(pool).or_default().push(node);
        }
    }
    by_pool.retain(|_, nodes| nodes.iter().any(|node| subject.is_due(node) && !node.deleting));
    Ok(by_pool.into_iter().filter_map(|(name, nodes)| Some((pools.get(name)?, nodes))).collect())
}

/// How long the run may go on, at a generous guess: most of a day's window, or longer where budgets are narrow.
pub fn horizon(subject: &Subject) -> Seen<SignedDuration> {
    /// Twice the usual time to replace as many nodes as a budget allows at once.
    const ROUND_SECONDS: usize = 360;
    /// Twice the usual gap between two nodes, which no budget shortens.
    const NODE_SECONDS: usize = 48;
    let seconds = |(pool, nodes): &(&Pool, Vec<&Node>)| {
        let due = nodes.iter().filter(|node| subject.is_due(node)).count();
        let rounds = due.div_ceil(pool.drift_allowance(nodes.len(), subject.now));
        (rounds * ROUND_SECONDS).max(due * NODE_SECONDS)
    };
    let seconds = pools_to_rotate(subject)?.iter().map(seconds).sum::<usize>();
    Ok(SignedDuration::from_secs(seconds as i64).max(SignedDuration::from_hours(6)))
}
