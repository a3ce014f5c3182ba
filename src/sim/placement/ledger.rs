//! Which pods are on which nodes and what room is left, kept up to date as objects change.

use std::sync::Arc;

use ekslift_model::QuickMap;
use serde_json::Value;

use super::cohorts::Cohorts;
use super::owner_pods::PodsByOwner;
use super::shapes::Shapes;
use crate::objects::{
    Id, Node, Pod, PodConstraints, PodSpecDigest, Port, Resources, Taint, digest, entries, fingerprint, keys,
};

/// The scheduling index: each node's free resources, each owner's pods, and the instance types seen.
#[derive(Default)]
pub struct Ledger {
    pub(super) seats: Vec<NodeSlot>,
    seat_of: QuickMap<Id, usize>,
    vacant: Vec<usize>,
    /// Each profile, with how many nodes have it now.
    pub(super) profiles: Vec<(Profile, usize)>,
    profile_of: QuickMap<u64, usize>,
    pub(super) cohorts: Cohorts,
    pub by_owner: PodsByOwner,
    pub shapes: Shapes,
    /// Counts the changes that could let a pod in where it was refused.
    pub openings: u64,
}

/// The ledger's entry for a node, or for a node name that pods are bound to but that has no Node.
#[derive(Default)]
pub(super) struct NodeSlot {
    /// The Node, and the index of its profile.
    pub node: Option<(Arc<Node>, usize)>,
    pub free: Resources,
    pub ports: Vec<Port>,
    pods: usize,
    movers: usize,
    hash_of_movers: u64,
}

/// A node's labels, taints and cordon, without its name. Nodes that differ only in name share one.
#[derive(Default)]
pub struct Profile {
    pub labels: Value,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
}

impl Ledger {
    /// Reuses the `PodConstraints` of a pod with the same constraints, or else parses the sketch.
    pub fn needs_of(&self, sketch: PodSpecDigest) -> Arc<PodConstraints> {
        self.cohorts.get(sketch.key).map_or_else(|| Arc::new(sketch.read()), |cohort| cohort.needs.clone())
    }

    /// How many of the node's pods a drain would have to move.
    pub fn movers_on(&self, node: &str) -> usize {
        self.seat_of(node).map_or(0, |seat| self.seats[seat].movers)
    }

    /// A hash of the names of the pods that a drain would have to move.
    pub fn hash_of_movers(&self, node: &str) -> u64 {
        self.seat_of(node).map_or(0, |seat| self.seats[seat].hash_of_movers)
    }

    /// The profiles of the nodes that exist now.
    pub fn profiles(&self) -> impl Iterator<Item = &Profile> {
        self.profiles.iter().filter(|(_, nodes)| *nodes > 0).map(|(profile, _)| profile)
    }

    pub(super) fn seat_of(&self, node: &str) -> Option<usize> {
        self.seat_of.get(node).copied()
    }

    pub fn follow_node(&mut self, id: &Id, new: Option<&Arc<Node>>) {
        let (index, new) = (self.take_seat(id), new.map(|node| (node.clone(), self.profile_for(node))));
        let seat = &mut self.seats[index];
        let old = std::mem::replace(&mut seat.node, new.clone());
        if let Some((node, profile)) = &old {
            seat.free -= &node.allocatable;
            self.profiles[*profile].1 -= 1;
        }
        if let Some((node, profile)) = &new {
            seat.free += &node.allocatable;
            self.profiles[*profile].1 += 1;
            self.shapes.learn(node);
        }
        let is_same = old
            .zip(new.as_ref())
            .is_some_and(|(old, new)| old.1 == new.1 && old.0.allocatable == new.0.allocatable);
        if !is_same {
            self.openings += 1;
            self.by_owner.follow_node(id, new.as_ref().map(|(node, _)| &**node));
        }
        self.leave_if_empty(id, index);
    }

    /// Updates the ledger for a changed pod. `node` is the node that the pod is bound to.
    pub fn follow_pod(&mut self, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>, node: Option<&Node>) {
        self.by_owner.follow_pod(old, new, node);
        let [old, new] = [old, new].map(|pod| pod.filter(|pod| !pod.finished));
        let is_same = |(old, new): (&Arc<Pod>, &Arc<Pod>)| {
            (&old.node, old.needs.key, old.deleting, old.daemon)
                == (&new.node, new.needs.key, new.deleting, new.daemon)
        };
        if !old.zip(new).is_some_and(is_same) {
            new.into_iter().for_each(|pod| self.add_pod(pod));
            old.into_iter().for_each(|pod| self.remove_pod(pod));
        }
    }

    fn add_pod(&mut self, pod: &Pod) {
        let index = (!pod.node.is_empty()).then(|| self.take_seat(&pod.node));
        self.cohorts.add(pod, index);
        let Some(index) = index else { return };
        let seat = &mut self.seats[index];
        seat.free -= &pod.needs.resources;
        seat.ports.extend_from_slice(&pod.needs.ports);
        seat.pods += 1;
        if pod.would_move() {
            seat.movers += 1;
            seat.hash_of_movers ^= fingerprint(&pod.id);
        }
        self.openings += 1;
    }

    fn remove_pod(&mut self, pod: &Pod) {
        let index = self.seat_of(&pod.node);
        self.cohorts.remove(pod, index);
        let Some(index) = index else { return };
        let seat = &mut self.seats[index];
        seat.free += &pod.needs.resources;
        for port in &pod.needs.ports {
            if let Some(place) = seat.ports.iter().position(|taken| taken == port) {
                seat.ports.swap_remove(place);
            }
        }
        seat.pods -= 1;
        if pod.would_move() {
            seat.movers -= 1;
            seat.hash_of_movers ^= fingerprint(&pod.id);
        }
        self.openings += 1;
        self.leave_if_empty(&pod.node, index);
    }

    fn take_seat(&mut self, node: &Id) -> usize {
        *self.seat_of.entry(node.clone()).or_insert_with(|| {
            self.vacant.pop().unwrap_or_else(|| {
                self.seats.push(NodeSlot::default());
                self.seats.len() - 1
            })
        })
    }

    fn leave_if_empty(&mut self, node: &Id, index: usize) {
        if self.seats[index].pods == 0 && self.seats[index].node.is_none() {
            self.seats[index] = NodeSlot::default();
            self.seat_of.remove(node);
            self.vacant.push(index);
        }
    }

    fn profile_for(&mut self, node: &Node) -> usize {
        let labels: Vec<_> = entries(node.labels()).filter(|(key, _)| *key != keys::HOSTNAME).collect();
        *self.profile_of.entry(digest((&labels, &node.taints, node.cordoned))).or_insert_with(|| {
            let labels = labels.iter().map(|&(key, value)| (key.clone(), value.clone())).collect();
            self.profiles.push((Profile { labels, taints: node.taints.clone(), cordoned: node.cordoned }, 0));
            self.profiles.len() - 1
        })
    }
}
