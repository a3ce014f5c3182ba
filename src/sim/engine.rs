//! The simulation loop, which runs the actors against the world and the built-in API server.

use std::time::Duration;

use ekslift_model::Minor;
use jiff::Timestamp;
use serde_json::json;

use super::{Change, Fault, Kind, WatchFailure};
use crate::actors::{Actor, harm};
use crate::builtin::{Cluster, controllers};
use crate::critical_path::Timekeeper;
use crate::objects::{Taint, Verb, Write, after, stamp, text};
use crate::scenario::{Scenario, Timings};
use crate::world::World;
use crate::{actors, seed, twin};

/// A cap on rounds of actor turns at one instant, so that actors that fight over an object cannot stop the clock.
const MOST_ROUNDS: usize = 500;

/// The whole simulation: the AWS state, the Kubernetes objects, and the actors that change them.
pub struct Engine {
    pub world: World,
    pub cluster: Cluster,
    pub timekeeper: Option<Timekeeper>,
    cast: Vec<Actor>,
    /// The version that the API server had when its clients connected.
    api_server: Minor,
    next_wake: Option<Timestamp>,
}

impl Engine {
    /// With no objects and no actors.
    pub fn empty(scenario: &Scenario, now: Timestamp) -> Self {
        Self {
            world: World::new(scenario, now),
            cluster: Cluster::new(scenario.seed),
            timekeeper: None,
            cast: Vec::new(),
            api_server: scenario.cluster.version,
            next_wake: None,
        }
    }

    /// Builds the cluster as of `cluster.age` ago, with nothing taking any time.
    pub fn new(scenario: &Scenario, now: Timestamp) -> Self {
        let cast = controllers::cast().into_iter().chain(actors::cast(scenario)).collect();
        let mut engine = Self { cast, ..Self::empty(scenario, now) };
        if let Some(snapshot) = &scenario.twin_of {
            twin::restore(&mut engine.world, &mut engine.cluster, snapshot, now);
            scenario.faults.iter().for_each(|fault| engine.inject(fault.clone(), now));
            engine.settle(now);
            return engine;
        }
        let (past, none) = (now.saturating_sub(scenario.cluster.age).unwrap_or(now), Duration::ZERO);
        engine.world.scenario.timings =
            Timings { boot: none, pod_start: none, reaction: none, ..scenario.timings };
        let stages: [fn(&mut Self) -> Vec<Write>; 3] = [
            |engine| seed::infrastructure(&mut engine.world),
            |engine| seed::claims(&mut engine.world, &engine.cluster.objects),
            |engine| seed::workloads(&engine.world),
        ];
        for stage in stages {
            for write in stage(&mut engine) {
                apply(&mut engine.cluster, &mut engine.world, write, past);
            }
            engine.settle(past);
        }
        engine.world.scenario.timings = scenario.timings;
        engine.world.history.clear();
        engine.world.changes += 1;
        scenario.faults.iter().for_each(|fault| engine.inject(fault.clone(), now));
        engine.settle(now);
        engine
    }

    pub fn next_wake(&self) -> Option<Timestamp> {
        self.next_wake
    }

    /// Does whatever has fallen due.
    pub fn catch_up(&mut self, now: Timestamp) {
        if let Some(timekeeper) = &mut self.timekeeper {
            timekeeper.advance(&self.world, &self.cluster.objects, now);
        }
        if self.next_wake.is_some_and(|wake| wake <= now) {
            self.settle(now);
        }
    }

    /// Gives the actors turns until none has more to do at this instant.
    pub fn settle(&mut self, now: Timestamp) {
        for _ in 0..MOST_ROUNDS {
            let (world_before, mut wrote) = (self.world.changes, false);
            for actor in &mut self.cast {
                for write in actor.take_turn(&mut self.world, &self.cluster.objects, now) {
                    wrote |= apply(&mut self.cluster, &mut self.world, write, now);
                }
            }
            if !wrote && self.world.changes == world_before {
                break;
            }
        }
        if self.api_server != self.world.eks.api_server {
            self.replace_api_server(now);
        }
        self.cluster.watches.keep_time(now);
        let wakes = self.cast.iter().filter_map(Actor::next_wake).chain(self.cluster.watches.next_wake());
        self.next_wake = wakes.min().map(|wake| wake.max(after(now, Duration::from_millis(1))));
    }

    /// Moves the next wake forward if a newly opened watch has an earlier timeout or bookmark.
    pub fn mind_watches(&mut self) {
        self.next_wake = self.next_wake.into_iter().chain(self.cluster.watches.next_wake()).min();
    }

    /// Drops every watch: EKS runs a new version on new API servers, so no connection survives.
    fn replace_api_server(&mut self, now: Timestamp) {
        self.api_server = self.world.eks.api_server;
        let due = |fault: &mut Fault| matches!(fault, Fault::Watches { .. } | Fault::ApiServerDown { .. });
        for fault in self.world.faults.0.extract_if(.., due).collect::<Vec<_>>() {
            self.trigger(fault, now);
        }
        self.cluster.watches.fail(WatchFailure::Dropped);
    }

    pub fn inject(&mut self, fault: Fault, now: Timestamp) {
        match fault {
            Fault::Watches { at_bump: true, .. } | Fault::ApiServerDown { at_bump: true, .. } => {
                self.world.inject(fault)
            }
            _ => self.trigger(fault, now),
        }
    }

    fn trigger(&mut self, fault: Fault, now: Timestamp) {
        match fault {
            Fault::Watches { failure, .. } => self.cluster.watches.fail(failure),
            Fault::ApiServerDown { lasting, .. } => {
                self.cluster.down_until = Some(after(now, lasting));
                self.cluster.watches.fail(WatchFailure::Dropped);
            }
            Fault::TaintRemoved => {
                let nodes = self.cluster.objects.nodes.values().filter(|node| node.claim.is_some());
                let taint = Taint::new(Fault::FOREIGN_TAINT, "PreferNoSchedule");
                for write in nodes.map(|node| Write::taint(node, taint.clone())).collect::<Vec<_>>() {
                    apply(&mut self.cluster, &mut self.world, write, now);
                }
                self.world.inject(fault);
            }
            _ => self.world.inject(fault),
        }
    }
}

/// The Event by which a controller reports that admission has refused this write, if it has.
fn refusal(world: &World, write: &Write, now: Timestamp) -> Option<Write> {
    let (Kind::Pod, Verb::Create(pod)) = (write.kind, &write.verb) else { return None };
    let metadata = &pod["metadata"];
    let (owner, namespace) = (&metadata["ownerReferences"][0], &metadata["namespace"]);
    harm::is_refused(world, text(&metadata["labels"]["app"])).then(|| {
        Write::create(Kind::Event, json!({
            "metadata": {"name": format!("{}.refused", text(&owner["name"])), "namespace": namespace},
            "involvedObject": {"kind": owner["kind"], "namespace": namespace, "name": owner["name"]},
            "type": "Warning",
            "reason": "FailedCreate",
            "message": "Error creating: admission webhook \"policy.example.com\" denied the request: no team label",
            "lastTimestamp": stamp(now),
        }))
    })
}

/// Applies an actor's write, and returns whether it was accepted. An actor retries a refused write on its next turn.
fn apply(cluster: &mut Cluster, world: &mut World, write: Write, now: Timestamp) -> bool {
    if let Some(event) = refusal(world, &write, now) {
        let _ = cluster.apply(event, now);
        return false;
    }
    let evicts = matches!(write.verb, Verb::Evict);
    let written = cluster.apply(write, now);
    if let (Ok(pod), true) = (&written, evicts) {
        let (pod, node) = (pod.id.to_string(), text(&pod.spec()["nodeName"]).into());
        world.record(now, Change::Evicted { pod, node, by_client: false });
    }
    written.inspect_err(|refusal| tracing::trace!(%refusal, "an actor's write was refused")).is_ok()
}
