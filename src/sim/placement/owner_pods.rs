//! The pods that each controller has, and those that it is missing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::Kind;
use crate::objects::{ById, Id, Node, Owner, Pod, Taint, Workload, keys};

/// An index of pod counts by controller, with the lost pods that are still to be replaced.
#[derive(Default)]
pub struct PodsByOwner {
    all: BTreeMap<Owner, OwnerPods>,
    daemon_sets: ById<Workload>,
    /// For owners that are not stored: the pods that they have lost and not yet replaced.
    lost: BTreeMap<Owner, Vec<Arc<Pod>>>,
}

/// The counts of one controller's pods, leaving out those that are terminating or finished.
#[derive(Default)]
pub struct OwnerPods {
    pub pods: usize,
    pub ready: usize,
    by_revision: BTreeMap<String, usize>,
    /// The first pod seen, which shows what admission makes of the template.
    pub model: Option<Arc<Pod>>,
    /// For a DaemonSet: how many pods of any kind it has on each node, and the nodes that lack one.
    served: BTreeMap<Id, usize>,
    pub unserved: BTreeSet<Id>,
}

static NO_PODS: OwnerPods = OwnerPods {
    pods: 0,
    ready: 0,
    by_revision: BTreeMap::new(),
    model: None,
    served: BTreeMap::new(),
    unserved: BTreeSet::new(),
};

impl OwnerPods {
    /// How many pods match the workload's current template.
    pub fn current(&self, workload: &Workload) -> usize {
        let current = self.by_revision.iter().filter(|(revision, _)| workload.is_at(revision));
        current.map(|(_, pods)| pods).sum()
    }

    /// How many nodes a DaemonSet should run on.
    pub fn nodes_wanted(&self) -> usize {
        self.served.len() + self.unserved.len()
    }

    fn review(&mut self, set: &Workload, id: &Id, node: Option<&Node>) {
        if !self.served.contains_key(id) && node.is_some_and(|node| belongs_on(set, node)) {
            self.unserved.insert(id.clone());
        } else {
            self.unserved.remove(id);
        }
    }
}

fn belongs_on(set: &Workload, node: &Node) -> bool {
    let is_tolerated =
        |taint: &Taint| taint.is_soft() || taint.key == keys::UNSCHEDULABLE || set.needs.tolerates(taint);
    set.needs.nodes.matches_with(|key| node.value_of(key)) && node.taints.iter().all(is_tolerated)
}

fn is_active(pod: &Pod) -> bool {
    !pod.deleting && !pod.finished
}

fn count_out<K: Ord>(counts: &mut BTreeMap<K, usize>, key: &K) {
    match counts.get_mut(key) {
        Some(count) if *count > 1 => *count -= 1,
        _ => drop(counts.remove(key)),
    }
}

impl PodsByOwner {
    pub fn of(&self, owner: &Owner) -> &OwnerPods {
        self.all.get(owner).unwrap_or(&NO_PODS)
    }

    pub fn lost(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.lost.values().flatten()
    }

    /// How many pods an owner that is not stored is taken to want.
    pub fn size_of(&self, owner: &Owner) -> usize {
        self.of(owner).pods + self.lost.get(owner).map_or(0, Vec::len)
    }

    pub fn follow_workload(&mut self, key: &Owner, new: Option<&Arc<Workload>>, nodes: &ById<Node>) {
        match new {
            None => {
                self.all.entry(key.clone()).and_modify(|owner_pods| owner_pods.model = None);
                if key.0 == Kind::DaemonSet {
                    self.daemon_sets.set(&key.1, None);
                }
            }
            Some(set) if set.kind == Kind::DaemonSet => {
                let old = self.daemon_sets.set(&set.id, Some(set.clone()));
                if old.is_none_or(|old| old.needs.node_key != set.needs.node_key) {
                    let owner_pods = self.all.entry(key.clone()).or_default();
                    owner_pods.unserved.clear();
                    nodes.values().for_each(|node| owner_pods.review(set, &node.id, Some(&**node)));
                }
            }
            Some(_) => {}
        }
    }

    pub(super) fn follow_node(&mut self, id: &Id, node: Option<&Node>) {
        for set in self.daemon_sets.values() {
            self.all.entry(set.key.clone()).or_default().review(set, id, node);
        }
    }

    pub(super) fn follow_pod(&mut self, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>, node: Option<&Node>) {
        new.into_iter().for_each(|pod| self.add_pod(pod));
        old.into_iter().for_each(|pod| self.remove_pod(pod));
        let Some((pod, owner)) = new.or(old).and_then(|pod| Some((pod, pod.owner.as_ref()?))) else { return };
        match (owner.0, old) {
            (Kind::DaemonSet, _) if old.map(|pod| &pod.node) != new.map(|pod| &pod.node) => {
                if let Some((set, owner_pods)) = self.daemon_sets.get(&owner.1).zip(self.all.get_mut(owner)) {
                    owner_pods.review(set, &pod.node, node);
                }
            }
            (Kind::Pod, None) => self.mark_replaced(owner, pod),
            // A pod that is tied to its node by name is not replaced.
            (Kind::Pod, Some(old))
                if is_active(old) && new.is_none_or(|new| new.deleting) && !pod.needs.nodes.names_nodes =>
            {
                self.lost.entry(owner.clone()).or_default().push(old.clone());
            }
            _ => {}
        }
    }

    fn mark_replaced(&mut self, owner: &Owner, pod: &Pod) {
        let Some(lost) = self.lost.get_mut(owner) else { return };
        let namesake = lost.iter().position(|other| other.id == pod.id);
        let like = || lost.iter().position(|other| other.needs.key == pod.needs.key);
        let replaced = namesake.or_else(like).unwrap_or_default();
        lost.remove(replaced);
        if lost.is_empty() {
            self.lost.remove(owner);
        }
    }

    fn add_pod(&mut self, pod: &Arc<Pod>) {
        let Some(owner) = &pod.owner else { return };
        let owner_pods = self.all.entry(owner.clone()).or_default();
        if pod.daemon && !pod.node.is_empty() {
            *owner_pods.served.entry(pod.node.clone()).or_default() += 1;
        }
        if is_active(pod) {
            owner_pods.pods += 1;
            owner_pods.ready += usize::from(pod.ready);
            *owner_pods.by_revision.entry(pod.revision.clone()).or_default() += 1;
            owner_pods.model.get_or_insert_with(|| pod.clone());
        }
    }

    fn remove_pod(&mut self, pod: &Pod) {
        let Some(owner_pods) = pod.owner.as_ref().and_then(|owner| self.all.get_mut(owner)) else { return };
        if pod.daemon {
            count_out(&mut owner_pods.served, &pod.node);
        }
        if is_active(pod) {
            owner_pods.pods -= 1;
            owner_pods.ready -= usize::from(pod.ready);
            count_out(&mut owner_pods.by_revision, &pod.revision);
        }
    }
}
