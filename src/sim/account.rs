//! The simulator's own account of an upgrade, which owes nothing to what the client says of it.

use serde::Serialize;

use super::Sim;
use super::actors::witness::Harm;
use super::critical_path::{CriticalPath, Timekeeper};
use super::engine::Engine;

#[derive(Debug, Serialize)]
pub struct Account {
    /// Of simulated time, since the cluster came up.
    pub seconds: f64,
    pub critical_path: Option<CriticalPath>,
    pub nodes: usize,
    /// Those that are still below the scenario's target.
    pub old_nodes: usize,
    pub pods: usize,
    pub requests: usize,
    pub breaches: Vec<String>,
    /// The first that a planted fault has done.
    pub harm: Option<Harm>,
}

impl Sim {
    /// Works out the critical path from now on, which costs a look at the nodes whenever time passes.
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
