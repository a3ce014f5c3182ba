//! Where the nodes stand: each pool, and the wave under way.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::status::{NodeCounts, Status};
use crate::machine::{Run, Wave};
use crate::model::*;

/// A NodePool, a managed group, or all the nodes of another kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolStatus {
    pub name: String,
    pub kind: NodeKind,
    /// Each node is in one of these three. `new` is the target minor, in a rollback too.
    pub old: usize,
    pub draining: usize,
    pub new: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WaveStatus {
    pub number: usize,
    pub pool: PoolName,
    pub canary: bool,
    pub nodes: usize,
    /// Known only to the runner.
    pub replaced: Option<usize>,
}

impl WaveStatus {
    pub(super) fn of(wave: &Wave) -> Self {
        let (number, pool, canary) = (wave.number, wave.pool.clone(), wave.canary.is_some());
        Self { number, pool, canary, nodes: wave.nodes.len(), replaced: None }
    }
}

/// The nodes as last seen. Many decisions do not look at them, and none does so for this alone.
#[derive(Default)]
pub(super) struct Census {
    nodes: Option<NodeCounts>,
    pools: Vec<PoolStatus>,
    /// A wave's number, and how many of its nodes have gone.
    replaced: Option<(usize, usize)>,
}

impl Census {
    pub fn take(&mut self, seen: &Observation, run: &Run) {
        let Ok(nodes) = seen.nodes() else { return };
        let with_pods = Fleet::of(seen).ok();
        // With no pods in sight, every node would look empty.
        let empty_before = with_pods.is_none().then(|| self.nodes.map_or(0, |nodes| nodes.empty));
        let fleet = with_pods.or_else(|| Fleet::without_pods(seen).ok());
        let members = || fleet.iter().flat_map(|fleet| &fleet.members);
        let in_flight: QuickSet<_> = members().filter(|it| it.in_flight()).map(|it| &it.node.name).collect();
        let mut pools = BTreeMap::new();
        for node in nodes.values() {
            let name = node.owner().unwrap_or(node.kind.as_str());
            let pool = pools.entry((!node.kind.drifts(), name, node.kind.as_str())).or_insert_with(|| {
                PoolStatus { name: name.into(), kind: node.kind, old: 0, draining: 0, new: 0 }
            });
            // EKS cordons the nodes of a group that it is rolling.
            let is_rolled =
                node.node_group.is_some() && node.unschedulable && run.update_nodes_left.is_some();
            if node.chosen || node.deleting || is_rolled || in_flight.contains(&node.name) {
                pool.draining += 1;
            } else if node.minor == Some(run.playbook.to) {
                pool.new += 1;
            } else {
                pool.old += 1;
            }
        }
        self.pools = pools.into_values().collect();
        let Some(fleet) = &fleet else { return };
        let counts = NodeCounts::of(fleet, run.playbook.to);
        self.nodes = Some(NodeCounts { empty: empty_before.unwrap_or(counts.empty), ..counts });
        self.replaced = run.rotation.wave.as_ref().map(|wave| {
            let claims = wave.claims();
            let left = fleet.claims().filter(|claim| claims.contains(&claim.name)).count();
            (wave.number, wave.nodes.len().saturating_sub(left))
        });
    }

    pub fn fill(&self, mut status: Status) -> Status {
        if let Some(wave) = &mut status.wave {
            wave.replaced = self.replaced.filter(|(number, _)| *number == wave.number).map(|(_, gone)| gone);
        }
        Status { nodes: self.nodes, pools: self.pools.clone(), ..status }
    }
}
