//! What each owner has, and what it lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::sim::objects::{ById, Id, Kind, Node, Owner, Pod, Taint, Workload, keys};

#[derive(Default)]
pub struct Rosters {
    all: BTreeMap<Owner, Roster>,
    daemon_sets: ById<Workload>,
    /// For owners that are not stored: the pods that they have lost and not yet replaced.
    lost: BTreeMap<Owner, Vec<Arc<Pod>>>,
}

/// Its counts leave out pods that are terminating or finished.
#[derive(Default)]
pub struct Roster {
    pub pods: usize,
    pub ready: usize,
    by_revision: BTreeMap<String, usize>,
    /// The first pod seen, which shows what admission makes of the template.
    pub model: Option<Arc<Pod>>,
    /// For a DaemonSet: how many pods of any kind it has on each node, and the nodes that lack one.
    served: BTreeMap<Id, usize>,
    pub unserved: BTreeSet<Id>,
}

static NO_PODS: Roster = Roster {
    pods: 0,
    ready: 0,
    by_revision: BTreeMap::new(),
    model: None,
    served: BTreeMap::new(),
    unserved: BTreeSet::new(),
};

impl Roster {
    /// How many are of its present template.
    pub fn current(&self, workload: &Workload) -> usize {
        let current = self.by_revision.iter().filter(|(revision, _)| workload.is_at(revision));
        current.map(|(_, pods)| pods).sum()
    }

    /// For a DaemonSet.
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
    let bearable =
        |taint: &Taint| taint.is_soft() || taint.key == keys::UNSCHEDULABLE || set.needs.tolerates(taint);
    set.needs.nodes.matches_with(|key| node.value_of(key)) && node.taints.iter().all(bearable)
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

impl Rosters {
    pub fn of(&self, owner: &Owner) -> &Roster {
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
                self.all.entry(key.clone()).and_modify(|roster| roster.model = None);
                if key.0 == Kind::DaemonSet {
                    self.daemon_sets.set(&key.1, None);
                }
            }
            Some(set) if set.kind == Kind::DaemonSet => {
                let old = self.daemon_sets.set(&set.id, Some(set.clone()));
                if old.is_none_or(|old| old.needs.node_key != set.needs.node_key) {
                    let roster = self.all.entry(key.clone()).or_default();
                    roster.unserved.clear();
                    nodes.values().for_each(|node| roster.review(set, &node.id, Some(&**node)));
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
        new.into_iter().for_each(|pod| self.enter(pod));
        old.into_iter().for_each(|pod| self.strike(pod));
        let Some((pod, owner)) = new.or(old).and_then(|pod| Some((pod, pod.owner.as_ref()?))) else { return };
        match (owner.0, old) {
            (Kind::DaemonSet, _) if old.map(|pod| &pod.node) != new.map(|pod| &pod.node) => {
                if let Some((set, roster)) = self.daemon_sets.get(&owner.1).zip(self.all.get_mut(owner)) {
                    roster.review(set, &pod.node, node);
                }
            }
            (Kind::Pod, None) => self.make_good(owner, pod),
            // One that is tied to its node by name goes with the node.
            (Kind::Pod, Some(old))
                if is_active(old) && new.is_none_or(|new| new.deleting) && !pod.needs.nodes.names_nodes =>
            {
                self.lost.entry(owner.clone()).or_default().push(old.clone());
            }
            _ => {}
        }
    }

    fn make_good(&mut self, owner: &Owner, pod: &Pod) {
        let Some(lost) = self.lost.get_mut(owner) else { return };
        let namesake = lost.iter().position(|other| other.id == pod.id);
        let like = || lost.iter().position(|other| other.needs.key == pod.needs.key);
        let replaced = namesake.or_else(like).unwrap_or_default();
        lost.remove(replaced);
        if lost.is_empty() {
            self.lost.remove(owner);
        }
    }

    fn enter(&mut self, pod: &Arc<Pod>) {
        let Some(owner) = &pod.owner else { return };
        let roster = self.all.entry(owner.clone()).or_default();
        if pod.daemon && !pod.node.is_empty() {
            *roster.served.entry(pod.node.clone()).or_default() += 1;
        }
        if is_active(pod) {
            roster.pods += 1;
            roster.ready += usize::from(pod.ready);
            *roster.by_revision.entry(pod.revision.clone()).or_default() += 1;
            roster.model.get_or_insert_with(|| pod.clone());
        }
    }

    fn strike(&mut self, pod: &Pod) {
        let Some(roster) = pod.owner.as_ref().and_then(|owner| self.all.get_mut(owner)) else { return };
        if pod.daemon {
            count_out(&mut roster.served, &pod.node);
        }
        if is_active(pod) {
            roster.pods -= 1;
            roster.ready -= usize::from(pod.ready);
            count_out(&mut roster.by_revision, &pod.revision);
        }
    }
}
