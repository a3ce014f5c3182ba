//! The pod cache, with indexes so that the cost of a poll does not grow with the cluster.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::{Pod, WorkloadKind, WorkloadRef};
use crate::{NodeName, ObjectRef, QuickMap};

type ById = BTreeMap<ObjectRef, Arc<Pod>>;

/// Every pod in the cluster, indexed by node and by health. Every listing is sorted by namespace and name.
#[derive(Clone, Default)]
pub struct Pods {
    all: ById,
    by_node: QuickMap<NodeName, OnNode>,
    ailing: ById,
    failed: ById,
    of_other_controllers: ById,
}

#[derive(Clone, Default)]
struct OnNode {
    pods: Vec<Arc<Pod>>,
    /// Cached until a pod on this node changes, because every poll needs it for every node in the wave.
    ready_by_workload: OnceLock<Box<[(WorkloadRef, u32)]>>,
}

impl OnNode {
    fn pods_mut(&mut self) -> &mut Vec<Arc<Pod>> {
        self.ready_by_workload.take();
        &mut self.pods
    }
}

impl Pods {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, id: &ObjectRef) -> Option<&Pod> {
        self.all.get(id).map(Arc::as_ref)
    }

    pub fn values(&self) -> impl Iterator<Item = &Pod> + Clone {
        self.all.values().map(Arc::as_ref)
    }

    pub fn on(&self, node: &NodeName) -> &[Arc<Pod>] {
        self.by_node.get(node).map_or(&[], |node| &node.pods)
    }

    /// How many Ready pods of each workload a drain of this node would move.
    pub fn ready_by_workload(&self, node: &NodeName) -> &[(WorkloadRef, u32)] {
        let Some(node) = self.by_node.get(node) else { return &[] };
        node.ready_by_workload.get_or_init(|| {
            let mut ready = BTreeMap::<_, u32>::new();
            let moving = node.pods.iter().filter(|pod| pod.moves() && pod.ready);
            for workload in moving.filter_map(|pod| pod.workload.clone()) {
                *ready.entry(workload).or_default() += 1;
            }
            ready.into_iter().collect()
        })
    }

    /// The pods in the same namespace as `other`.
    pub fn beside<'a>(&'a self, other: &ObjectRef) -> impl Iterator<Item = &'a Pod> + use<'a> {
        beside(&self.all, other)
    }

    /// The active pods that are not Ready, are stuck, or have had a container exit.
    pub fn ailing(&self) -> impl Iterator<Item = &Pod> {
        self.ailing.values().map(Arc::as_ref)
    }

    /// The active pods that are not Ready, in the same namespace as `other`.
    pub fn unready_beside<'a>(&'a self, other: &ObjectRef) -> impl Iterator<Item = &'a Pod> + use<'a> {
        beside(&self.ailing, other).filter(|pod| !pod.ready)
    }

    /// The pods that ran to completion and failed.
    pub fn failed(&self) -> impl Iterator<Item = &Pod> {
        self.failed.values().map(Arc::as_ref)
    }

    /// The pods of one owner, in any phase.
    pub fn of<'a>(&'a self, owner: &WorkloadRef) -> Vec<&'a Pod> {
        /// How much of the owner's name to match: Kubernetes names a pod after its owner, but truncates a long name.
        const KEPT: usize = 40;
        let ObjectRef { namespace, name } = &owner.object;
        let (among, prefix) = match owner.kind {
            WorkloadKind::Other => (&self.of_other_controllers, ""),
            _ => (&self.all, &name[..name.floor_char_boundary(KEPT)]),
        };
        let from_there = among.range(ObjectRef::new(namespace.clone(), prefix)..);
        let named =
            from_there.take_while(|(id, _)| id.namespace == *namespace && id.name.starts_with(prefix));
        named.map(|(_, pod)| &**pod).filter(|pod| pod.owner().is_some_and(|it| *it == *owner)).collect()
    }

    pub fn of_other_controllers(&self) -> impl Iterator<Item = &Pod> {
        self.of_other_controllers.values().map(Arc::as_ref)
    }

    pub fn put(&mut self, mut pod: Pod) {
        self.share_with_sibling(&mut pod);
        if let Some((name, _)) = pod.node.as_ref().and_then(|node| self.by_node.get_key_value(node)) {
            pod.node = Some(name.clone());
        }
        let pod = Arc::new(pod);
        if let Some(old) = self.all.insert(pod.id.clone(), pod.clone()) {
            self.unindex(&old);
        }
        if let Some(node) = &pod.node {
            let neighbours = self.by_node.entry(node.clone()).or_default().pods_mut();
            neighbours.insert(neighbours.partition_point(|other| other.id < pod.id), pod.clone());
        }
        let has_error = pod.last_exit.is_some() || pod.trouble.is_some();
        if pod.is_active() && (!pod.ready || has_error) {
            self.ailing.insert(pod.id.clone(), pod.clone());
        }
        if pod.has_succeeded == Some(false) {
            self.failed.insert(pod.id.clone(), pod.clone());
        }
        if pod.workload.as_ref().is_some_and(|id| id.kind == WorkloadKind::Other) {
            self.of_other_controllers.insert(pod.id.clone(), pod);
        }
    }

    pub fn remove(&mut self, id: &ObjectRef) {
        if let Some(old) = self.all.remove(id) {
            self.unindex(&old);
        }
    }

    /// Saves memory by sharing labels, owner and namespace with a pod of the same workload, which sorts next to `pod`.
    fn share_with_sibling(&self, pod: &mut Pod) {
        let (before, after) = (self.all.range::<ObjectRef, _>(..=&pod.id).next_back(), || {
            self.all.range::<ObjectRef, _>(&pod.id..).next()
        });
        let is_alike = |(_, other): &(&ObjectRef, &Arc<Pod>)| {
            other.workload == pod.workload && other.labels == pod.labels
        };
        let Some((_, sibling)) = before.filter(is_alike).or_else(|| after().filter(is_alike)) else { return };
        (pod.labels, pod.workload) = (sibling.labels.clone(), sibling.workload.clone());
        if sibling.id.namespace == pod.id.namespace {
            pod.id.namespace = sibling.id.namespace.clone();
        }
    }

    fn unindex(&mut self, pod: &Arc<Pod>) {
        self.ailing.remove(&pod.id);
        self.failed.remove(&pod.id);
        self.of_other_controllers.remove(&pod.id);
        let Some(node) = &pod.node else { return };
        let neighbours = self.by_node.entry(node.clone()).or_default().pods_mut();
        neighbours.retain(|other| !Arc::ptr_eq(other, pod));
        if neighbours.is_empty() {
            self.by_node.remove(node);
        }
    }
}

impl FromIterator<Pod> for Pods {
    fn from_iter<I: IntoIterator<Item = Pod>>(pods: I) -> Self {
        let mut all = Self::default();
        pods.into_iter().for_each(|pod| all.put(pod));
        all
    }
}

fn beside<'a>(pods: &'a ById, other: &ObjectRef) -> impl Iterator<Item = &'a Pod> + use<'a> {
    let namespace = other.namespace.clone();
    let from_there = pods.range(ObjectRef::new(namespace.clone(), "")..);
    from_there.take_while(move |(id, _)| id.namespace == namespace).map(|(_, pod)| &**pod)
}
