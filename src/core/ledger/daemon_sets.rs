//! The third condition: each new node runs every DaemonSet pod that it should.

use ekslift_model::ReadResult;
use ekslift_model::k8s::{Pod, Workload};

use super::{Blame, HealthProblem, LedgerCheck, Shortfall, Side, Symptom};

impl<'a> LedgerCheck<'a> {
    /// A pod that is Pending with no node counts against the node that it is for.
    pub(super) fn missing_daemons(&self) -> ReadResult<Vec<HealthProblem<'a>>> {
        let is_due =
            |pod: &&Pod| self.node_of(pod).is_some_and(|node| node.ready && self.is_in_service(node));
        let unready = self.pods.ailing().filter(|pod| pod.node_bound && !pod.ready).filter(is_due);
        let mut problems = self.of_pods(unready)?;
        for problem in &mut problems {
            let set = problem.owner.as_ref().and_then(|owner| self.workloads.get(owner));
            problem.shortfall =
                set.map(|set| Shortfall { ready: set.ready, needed: set.desired.max(set.ready + 1) });
        }
        let short = self.workloads.daemon_sets.values().filter(|set| set.ready < set.desired);
        problems.extend(short.filter_map(|set| self.unmade_daemons(set)));
        Ok(problems)
    }

    /// Detects DaemonSet pods that were never created. The desired count includes nodes where admission refused the
    /// pod.
    fn unmade_daemons(&self, set: &Workload) -> Option<HealthProblem<'a>> {
        let entry = self.entry(&set.id).filter(|entry| entry.ready > 0 && !self.ledger.is_proved)?;
        let excused = entry.wanted?.saturating_sub(entry.ready);
        let pods = self.pods.of(&set.id);
        let lacking = set.desired.checked_sub(pods.len() as u32 + excused).filter(|lacking| *lacking > 0)?;
        let mut launched =
            self.nodes.values().filter(|it| self.side(it) == Side::New && self.ledger.precedes(it.born));
        let node = launched
            .find(|node| self.pods.on(&node.name).iter().all(|pod| pod.workload.as_ref() != Some(&set.id)))?;
        Some(HealthProblem {
            node: Some(node),
            shortfall: Some(Shortfall { ready: set.ready, needed: set.desired - excused }),
            ..HealthProblem::of(Blame::Move, Symptom::Unmade(lacking), Some(set.id.clone()))
        })
    }
}
