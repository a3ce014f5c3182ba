//! Whether a pod fits on a node: the rules that the scheduler and Karpenter have in common.

use std::collections::BTreeMap;

use serde_json::Value;

use super::objects::{Node, Objects, Owner, Pod, Resources, Taint, keys};

/// A node, or one that is planned, with what has been put on it so far.
#[derive(Clone)]
pub struct Host<'a> {
    /// `None` for a node that does not exist yet.
    pub node: Option<&'a Node>,
    pub labels: &'a Value,
    pub zone: &'a str,
    pub taints: Vec<&'a Taint>,
    pub free: Resources,
    /// How many pods each workload has here.
    pub residents: Vec<(&'a Owner, usize)>,
}

impl<'a> Host<'a> {
    pub fn of(node: &'a Node, objects: &'a Objects) -> Self {
        let mut host = Self {
            node: Some(node),
            labels: node.labels(),
            zone: &node.zone,
            taints: node.taints.iter().collect(),
            free: node.allocatable,
            residents: Vec::new(),
        };
        for pod in objects.pods_on(&node.id) {
            host.add(pod);
        }
        host
    }

    pub fn add(&mut self, pod: &'a Pod) {
        self.free -= pod.needs.resources;
        let Some(owner) = pod.owner.as_ref().filter(|_| pod.would_move()) else { return };
        match self.residents.iter_mut().find(|(resident, _)| *resident == owner) {
            Some((_, count)) => *count += 1,
            None => self.residents.push((owner, 1)),
        }
    }

    pub fn siblings_of(&self, pod: &Pod) -> usize {
        let Some(owner) = &pod.owner else { return 0 };
        self.residents.iter().find(|(resident, _)| *resident == owner).map_or(0, |(_, count)| *count)
    }

    pub fn is_cordoned(&self) -> bool {
        self.node.is_some_and(|node| node.cordoned)
    }

    /// Every hard rule but the spread over zones.
    pub fn admits(&self, pod: &Pod) -> bool {
        let needs = &pod.needs;
        self.free.holds(&needs.resources)
            && (!self.is_cordoned() || needs.tolerates(&Taint::new(keys::UNSCHEDULABLE, "NoSchedule")))
            && !(needs.even_over_zones && self.zone.is_empty())
            && self.taints.iter().all(|taint| taint.is_soft() || needs.tolerates(taint))
            && needs.selector.matches(self.labels)
            && !(needs.one_to_a_node && self.siblings_of(pod) > 0)
    }

    /// Whether a `PreferNoSchedule` taint asks this pod to stay away.
    pub fn discourages(&self, pod: &Pod) -> bool {
        self.taints.iter().any(|taint| taint.is_soft() && !pod.needs.tolerates(taint))
    }
}

/// The zones that a pod's spread forbids: those with more of its siblings than the emptiest has.
pub fn crowded_zones<'a, 'h: 'a>(pod: &Pod, hosts: impl Iterator<Item = &'a Host<'h>>) -> Vec<&'h str> {
    if !pod.needs.even_over_zones {
        return Vec::new();
    }
    let mut siblings = BTreeMap::<&str, usize>::new();
    for host in hosts.filter(|host| !host.zone.is_empty() && pod.needs.selector.matches(host.labels)) {
        *siblings.entry(host.zone).or_default() += host.siblings_of(pod);
    }
    let fewest = siblings.values().copied().min().unwrap_or_default();
    siblings.into_iter().filter(|(_, count)| *count > fewest).map(|(zone, _)| zone).collect()
}
