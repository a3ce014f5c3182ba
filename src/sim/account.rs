//! The simulator's summary of an upgrade, independent of what the client reports.

use serde::Serialize;

use super::Sim;
use crate::actors::harm_detector::Harm;
use crate::critical_path::{CriticalPath, Timekeeper};
use crate::engine::Engine;

/// A summary of an upgrade as the simulator saw it: its duration, the nodes left, and any safety breaches.
#[derive(Debug, Serialize)]
pub struct Account {
    /// Simulated time since the cluster came up.
    pub seconds: f64,
    pub critical_path: Option<CriticalPath>,
    pub nodes: usize,
    /// How many nodes are still below the scenario's target version.
    pub old_nodes: usize,
    pub pods: usize,
    pub requests: usize,
    pub breaches: Vec<String>,
    /// The first harm that an injected fault has caused.
    pub harm: Option<Harm>,
}

impl Sim {
    /// Starts measuring the critical path. This costs a scan of the nodes whenever time passes.
    pub fn keep_time(&self) {
        self.with(|engine, now| engine.timekeeper = Some(Timekeeper::new(&engine.world, now)));
    }

    pub fn account(&self) -> Account {
        self.with(|Engine { world, cluster, timekeeper, .. }, now| {
            let nodes = &cluster.objects.nodes;
            Account {
                seconds: now.duration_since(world.started).as_secs_f64(),
                critical_path: timekeeper.as_ref().map(Timekeeper::so_far),
                nodes: nodes.len(),
                old_nodes: nodes.values().filter(|node| node.minor < Some(world.scenario.target)).count(),
                pods: cluster.objects.pods.len(),
                requests: world.requests.len(),
                breaches: world.watcher.breaches.clone(),
                harm: world.witness.harm.clone(),
            }
        })
    }
}
