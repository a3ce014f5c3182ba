//! Proving a step: taking the ledger just before it, and judging the cluster by that ledger afterwards.
//!
//! A step passes when four conditions hold, for whatever was well before it:
//!
//! 1. `owners`: each owner has as many Ready pods as in the ledger, or as it now wants if that is fewer.
//! 2. `new_nodes`: nothing fails on new nodes that works on old ones.
//! 3. `daemon_sets`: each new node runs every DaemonSet pod that it should.
//! 4. `targets`: each moved pod behind a load balancer is a healthy target.
//!
//! Clusters scale, deploy and break for reasons of their own meanwhile, so `blame` says whose each trouble is.

mod amend;
mod blame;
mod daemon_sets;
mod new_nodes;
mod owners;
mod take;
mod targets;
mod telling;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

pub use self::take::{Moves, take};
pub use self::telling::{MOST_EXPLAINED, state_of};
use crate::model::{
    Ledger, LedgerEntry, LedgerStep, Node, NodeKind, NodeName, Observation, Pod, Pods, QuickSet, Seen,
    Shared, WorkloadRef, Workloads, all_seen,
};
use crate::playbook::Playbook;

/// What a ledger is taken and judged under.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub playbook: &'a Playbook,
    pub seen: &'a Observation,
    /// In a rollback, where the nodes being launched have the old minor.
    pub is_undoing: bool,
    pub now: Timestamp,
}

/// The owners that a step answers for. What runs on new nodes is always judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    NewNodes,
    /// Those whose pods it moves.
    Moved,
    /// All of them, wherever their pods run: an update can harm any pod.
    Updated,
    /// All of them, as if every pod had been moved, and with what earlier steps still owe them.
    Outcome,
}

impl Reach {
    /// What the ledger's own step still answers for.
    pub fn of(ledger: &Ledger) -> Self {
        match ledger.step {
            _ if ledger.is_proved => Self::NewNodes,
            LedgerStep::Update(_) | LedgerStep::Bake => Self::Updated,
            _ => Self::Moved,
        }
    }

    fn covers(self, entry: &LedgerEntry) -> bool {
        match self {
            Self::NewNodes => false,
            Self::Moved => entry.moved > 0,
            Self::Updated | Self::Outcome => true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Whose {
    /// It works on old nodes, and fails on new ones.
    Ami,
    /// The workload's own fault, such as an image that cannot be pulled, which moving it has brought out.
    Move,
    Update,
    /// It may still come right: the pod is starting or stopping, or has only just failed.
    Nobody,
    Owner,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Symptom {
    Starting,
    Stopping,
    Crashes,
    LostReady,
    NeverReady,
    /// Its image, configuration or volume cannot be had.
    Unprovided,
    Unplaced,
    /// So many pods are missing, and nothing is creating them.
    Unmade(u32),
    /// So many of a Job's pods have failed on new nodes, where none has succeeded.
    JobFails(usize),
    NodeNotReady,
    /// `state` is ELB's word, or "not registered".
    NoTarget {
        group: String,
        state: &'static str,
        /// No pod of its owner on a new node is a healthy target.
        is_first_try: bool,
    },
}

/// An owner's Ready pods, where they are fewer than the ledger asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortfall {
    pub ready: u32,
    pub needed: u32,
}

#[derive(Clone, Debug)]
pub struct Trouble<'a> {
    pub whose: Whose,
    pub symptom: Symptom,
    /// More waiting would change nothing. Where no object shows how long it has lasted, it never is.
    pub is_firm: bool,
    /// `None` for a node's own trouble. For a group of node targets, the Service or Ingress stands in.
    pub owner: Option<WorkloadRef>,
    pub pod: Option<&'a Pod>,
    pub node: Option<&'a Node>,
    pub since: Option<Timestamp>,
    pub shortfall: Option<Shortfall>,
}

impl Trouble<'_> {
    /// Whether the run has to answer for it.
    pub fn is_harm(&self) -> bool {
        self.whose < Whose::Nobody
    }

    /// Whether its owner needs Ready pods, and has none.
    pub fn is_an_outage(&self) -> bool {
        self.shortfall.is_some_and(|short| short.ready == 0)
    }

    /// What a waiver names, and a blocker.
    pub fn object(&self) -> String {
        let of_owner = self.owner.as_ref().map(|owner| owner.object.to_string());
        of_owner.or(self.node.map(|node| node.name.to_string())).unwrap_or_default()
    }

    fn of(whose: Whose, symptom: Symptom, owner: Option<WorkloadRef>) -> Self {
        Self { whose, symptom, is_firm: false, owner, pod: None, node: None, since: None, shortfall: None }
    }
}

/// What a node can show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Side {
    Old,
    New,
    /// On the target minor, but with no image of this run's choosing.
    Aside,
    /// Its pods are about to go, so nothing that they do counts.
    Leaving,
}

/// One look at the cluster, beside a ledger.
pub struct Judge<'a> {
    ledger: &'a Ledger,
    terms: Terms<'a>,
    nodes: &'a Shared<NodeName, Node>,
    pods: &'a Pods,
    workloads: &'a Workloads,
    /// New nodes on an image that the run has given up, and is about to replace.
    given_up: QuickSet<&'a NodeName>,
}

impl<'a> Judge<'a> {
    pub fn new(ledger: &'a Ledger, terms: Terms<'a>) -> Seen<Self> {
        let seen = terms.seen;
        all_seen([seen.nodes().map(drop), seen.pods().map(drop), seen.workloads().map(drop)])?;
        let (nodes, pods, workloads) = (seen.nodes()?, seen.pods()?, seen.workloads()?);
        Ok(Self { ledger, terms, nodes, pods, workloads, given_up: QuickSet::default() })
    }

    pub fn giving_up(self, given_up: QuickSet<&'a NodeName>) -> Self {
        Self { given_up, ..self }
    }

    pub fn ledger(&self) -> &'a Ledger {
        self.ledger
    }

    pub fn terms(&self) -> Terms<'a> {
        self.terms
    }

    /// The pod that a rollout has been waiting for the longest.
    pub fn first_unready(&self, owner: &WorkloadRef) -> Seen<Option<Trouble<'a>>> {
        let is_awaited =
            |pod: &&Pod| pod.is_active() && !pod.ready && self.node_of(pod).is_none_or(|node| node.ready);
        let pod = self.pods.of(owner).into_iter().filter(is_awaited).min_by_key(|pod| pod.born);
        pod.map(|pod| self.examine(pod, owner)).transpose()
    }

    /// Whether a node that is leaving has a pod in its grace period, or one whose sibling is still starting.
    pub fn drains_slowly(&self) -> Seen<bool> {
        let leaving = self.nodes.values().filter(|node| node.deleting || node.chosen);
        for pod in leaving.flat_map(|node| self.pods.on(&node.name)).filter(|pod| !pod.node_bound) {
            let sibling = pod.owner().map(|owner| self.first_unready(&owner)).transpose()?.flatten();
            if pod.is_stopping(self.terms.now) || sibling.is_some_and(|it| it.symptom == Symptom::Starting) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// What stands against the first three conditions, and what owners have broken by themselves. Worst first.
    pub fn troubles(&self, reach: Reach) -> Seen<Vec<Trouble<'a>>> {
        let mut troubles = self.short_owners(reach)?;
        troubles.extend(self.failing_on_new_nodes()?);
        troubles.extend(self.missing_daemons()?);
        troubles.extend(self.failing_elsewhere()?);
        // The first condition knows most about a pod, since it has counted the others.
        let mut named = BTreeSet::new();
        troubles.retain(|trouble| trouble.pod.is_none_or(|pod| named.insert(&pod.id)));
        if !self.terms.is_undoing {
            self.blame_missed_updates(&mut troubles);
            self.blame_coincidences(&mut troubles);
        }
        troubles.sort_by_key(|trouble| (trouble.whose, !trouble.is_firm, trouble.since));
        Ok(troubles)
    }

    fn entry(&self, owner: &WorkloadRef) -> Option<&'a LedgerEntry> {
        self.ledger.owners.get(owner)
    }

    fn node_of(&self, pod: &Pod) -> Option<&'a Node> {
        self.nodes.get(pod.node.as_ref().or(pod.meant_for.as_ref())?)
    }

    fn side(&self, node: &Node) -> Side {
        let is_replaced_by_us = node.kind.drifts() || node.kind == NodeKind::ManagedGroup;
        let is_on_target = node.minor == Some(self.terms.playbook.to);
        let is_launched_by_step = match self.terms.is_undoing {
            true => !is_on_target && self.ledger.precedes(node.born),
            false => is_on_target,
        };
        match () {
            () if node.deleting || node.chosen || self.given_up.contains(&node.name) => Side::Leaving,
            () if is_replaced_by_us && is_launched_by_step => Side::New,
            () if is_on_target => Side::Aside,
            () => Side::Old,
        }
    }

    /// `None` for a pod that has no node yet.
    fn side_of(&self, pod: &Pod) -> Option<Side> {
        match self.node_of(pod) {
            Some(node) => Some(self.side(node)),
            None => pod.node.as_ref().or(pod.meant_for.as_ref()).map(|_| Side::Leaving),
        }
    }

    /// New, and past its start. Karpenter's own waits cover a node that never gets that far.
    fn is_in_service(&self, node: &Node) -> bool {
        let is_booting = !node.kind.drifts() && !node.ready && !self.has_lasted(node.born, self.stall() / 2);
        self.side(node) == Side::New && !node.is_starting() && !is_booting
    }

    fn stall(&self) -> Duration {
        self.terms.playbook.timing.stall
    }

    fn has_lasted(&self, since: Option<Timestamp>, time: Duration) -> bool {
        since.is_none_or(|since| since.saturating_add(time).is_ok_and(|end| end <= self.terms.now))
    }
}
