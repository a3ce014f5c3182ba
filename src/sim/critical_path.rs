//! The least time that an upgrade needed, measured from the simulated cluster's state alone.
//!
//! A moment is on the critical path if the world is at work on something that the upgrade needs. Every other
//! moment is charged to the client, so a doubt always counts against it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::{Change, Kind, UpdateGoal};
use crate::actors::addons::workload_of;
use crate::objects::{Node, Objects, Owner, keys};
use crate::world::World;

/// A kind of work by EKS or Karpenter that an upgrade has to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// Nothing has been done yet.
    Start,
    ControlPlane,
    Addons,
    NodeGroups,
    /// Pods are rolling out, for an updated add-on or a restarted workload.
    Rollouts,
    /// Karpenter has yet to discover the AMIs of the new minor.
    Images,
    /// Karpenter has yet to notice a drifted node that it may disrupt.
    Choice,
    /// An old node is being replaced.
    Nodes,
    /// An old node is being replaced, and the fence leaves Karpenter no other to disrupt. Small waves and slow releases
    /// show here.
    WaveTails,
}

/// An upgrade's elapsed time, split into waits for necessary work and idle time.
#[derive(Clone, Debug, Default, Serialize)]
pub struct CriticalPath {
    /// The sum of `work_seconds`.
    pub seconds: f64,
    pub work_seconds: BTreeMap<Work, f64>,
    /// Time off the critical path, keyed by the work that came before it.
    pub idle_seconds_after: BTreeMap<Work, f64>,
}

/// The accumulator that builds a `CriticalPath` as simulated time passes.
#[derive(Clone)]
pub struct Timekeeper {
    counted_until: Timestamp,
    path: CriticalPath,
    last: Work,
    /// Time spent waiting for Karpenter's polls. It counts as work only if a node replacement follows.
    images: Duration,
    choice: Duration,
    rolling: BTreeSet<Owner>,
    history_read: usize,
}

impl Timekeeper {
    pub fn new(world: &World, now: Timestamp) -> Self {
        Self {
            counted_until: now,
            path: CriticalPath::default(),
            last: Work::Start,
            images: Duration::ZERO,
            choice: Duration::ZERO,
            rolling: BTreeSet::new(),
            history_read: world.history.len(),
        }
    }

    /// Call it before anything changes at `now`: the world has been as it is since the last call.
    pub fn advance(&mut self, world: &World, objects: &Objects, now: Timestamp) {
        if now <= self.counted_until {
            return;
        }
        let passed = now.duration_since(std::mem::replace(&mut self.counted_until, now)).unsigned_abs();
        self.follow_rollouts(world, objects);
        let work = self.work(world, objects);
        if work != Some(Work::Choice) && !matches!(work, Some(Work::Nodes | Work::WaveTails)) {
            let unheeded = std::mem::take(&mut self.choice);
            self.idle(unheeded);
        }
        match work {
            None => self.idle(passed),
            Some(Work::Images) => self.images += passed,
            Some(Work::Choice) => self.choice += passed,
            Some(work @ (Work::Nodes | Work::WaveTails)) => {
                let (images, choice) = (std::mem::take(&mut self.images), std::mem::take(&mut self.choice));
                self.credit(Work::Images, images);
                // A wait longer than one poll means that something blocked the node, perhaps the client's own taint.
                let poll = world.scenario.timings.disruption_poll;
                self.idle(choice.saturating_sub(poll));
                self.credit(Work::Choice, choice.min(poll));
                self.credit(work, passed);
            }
            Some(work) => {
                let overtaken = std::mem::take(&mut self.images);
                self.idle(overtaken);
                self.credit(work, passed);
            }
        }
    }

    pub fn so_far(&self) -> CriticalPath {
        let mut ended = self.clone();
        ended.idle(self.images + self.choice);
        ended.path
    }

    fn credit(&mut self, work: Work, time: Duration) {
        if !time.is_zero() {
            *self.path.work_seconds.entry(work).or_default() += time.as_secs_f64();
            self.path.seconds += time.as_secs_f64();
            self.last = work;
        }
    }

    fn idle(&mut self, time: Duration) {
        if !time.is_zero() {
            *self.path.idle_seconds_after.entry(self.last).or_default() += time.as_secs_f64();
        }
    }

    /// A rollout ends once all its pods are current and Ready. Pods that start later, on new nodes, do not count.
    fn follow_rollouts(&mut self, world: &World, objects: &Objects) {
        for happening in world.history.iter().skip(self.history_read) {
            if let Change::Restarted { workload } = &happening.change {
                let kinds = [Kind::Deployment, Kind::StatefulSet, Kind::DaemonSet];
                self.rolling.extend(kinds.map(|kind| (kind, workload.as_str().into())));
            }
        }
        self.history_read = world.history.len();
        self.rolling.retain(|key| {
            objects.workload(key).is_some_and(|workload| {
                objects.pods_of(key).iter().any(|pod| pod.revision != workload.revision || !pod.serves())
            })
        });
        self.rolling.extend(world.eks.running_updates().filter_map(|update| match &update.goal {
            UpdateGoal::Addon(addon) if update.will_apply => Some(workload_of(&addon.name)),
            _ => None,
        }));
    }

    fn work(&self, world: &World, objects: &Objects) -> Option<Work> {
        if let Some(update) = world.eks.running_updates().find(|update| update.will_apply) {
            return Some(match update.goal {
                UpdateGoal::ControlPlane { .. } => Work::ControlPlane,
                UpdateGoal::Addon(_) => Work::Addons,
                UpdateGoal::Group { .. } => Work::NodeGroups,
            });
        }
        if !self.rolling.is_empty() {
            return Some(Work::Rollouts);
        }

        let is_leaving = |node: &Node| node.deleting || node.has_taint(keys::DISRUPTED);
        let is_drifted = |node: &Node| {
            node.claim.as_ref().and_then(|claim| objects.claims.get(claim)).is_some_and(|claim| claim.drifted)
        };
        let is_old = |node: &&Arc<Node>| node.claim.is_some() && node.minor < Some(world.scenario.target);
        let is_fenced = |node: &Arc<Node>| node.do_not_disrupt && !is_leaving(node);
        let busy = &objects.busy;
        let any_open = busy.open.values().filter(is_old).any(|node| !is_leaving(node) && is_drifted(node));
        let any_leaving = busy.nodes.values().any(|node| is_old(&node))
            || busy
                .claims
                .values()
                .any(|claim| claim.deleting && world.old_claims_chosen.contains(&claim.id));
        match (any_leaving, any_open) {
            (true, false) if objects.nodes.values().filter(is_old).any(is_fenced) => Some(Work::WaveTails),
            (true, _) => Some(Work::Nodes),
            (false, true) => Some(Work::Choice),
            (false, false) => has_amis_to_find(world, objects).then_some(Work::Images),
        }
    }
}

fn has_amis_to_find(world: &World, objects: &Objects) -> bool {
    objects.classes.values().any(|class| {
        let mut due =
            class.alias().into_iter().flat_map(|alias| world.images.by_alias(alias, world.eks.api_server));
        due.any(|ami| class.images.iter().all(|(id, _)| *id != ami.id))
    })
}
