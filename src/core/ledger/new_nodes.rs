//! The second condition: nothing fails on new nodes that works on old ones.

use std::collections::BTreeMap;

use ekslift_model::k8s::{Node, Pod, RESTARTS_THAT_COUNT, WorkloadRef};
use ekslift_model::{ReadResult, all_read};

use super::{Blame, HealthProblem, LedgerCheck, Reach, Side, Symptom};

impl<'a> LedgerCheck<'a> {
    pub(super) fn failing_on_new_nodes(&self) -> ReadResult<Vec<HealthProblem<'a>>> {
        let unready = self.pods.ailing().filter(|pod| !pod.ready && !pod.node_bound);
        let mut problems = self.of_pods(unready.filter(|pod| self.side_of(pod) == Some(Side::New)))?;
        problems.extend(self.failing_jobs());
        problems.extend(self.unready_nodes());
        Ok(problems)
    }

    /// Diagnoses unready pods on new nodes. A pod that may yet start is included only if its revision is known to work.
    pub(super) fn of_pods(&self, pods: impl Iterator<Item = &'a Pod>) -> ReadResult<Vec<HealthProblem<'a>>> {
        let examined = all_read(pods.filter_map(|pod| Some(self.examine(pod, pod.owner()?.as_ref()))))?;
        let (mut problems, mut siblings) = (Vec::new(), BTreeMap::<WorkloadRef, Vec<&Pod>>::new());
        for mut problem in examined {
            let Some((pod, owner)) = problem.pod.zip(problem.owner.clone()) else { continue };
            if problem.is_firm {
                let siblings = siblings.entry(owner).or_insert_with_key(|owner| self.pods.of(owner));
                problem.blame = self.blame(&problem, siblings);
            } else if !self.is_known(pod, &owner) {
                continue;
            }
            problems.push(problem);
        }
        Ok(problems)
    }

    /// Whether the pod's revision works on old nodes, and has not yet served on a new one.
    pub fn is_first_try(&self, problem: &HealthProblem) -> bool {
        if let Symptom::NoTarget { is_first_try, .. } = problem.symptom {
            return is_first_try;
        }
        let Some((pod, owner)) = problem.pod.zip(problem.owner.as_ref()) else { return false };
        let is_on_new_node = |pod: &Pod| self.side_of(pod) == Some(Side::New);
        let has_worked = |peer: &&Pod| peer.revision == pod.revision && peer.serves() && is_on_new_node(peer);
        // Exclude Job pods: one is always starting, and those that succeeded have been deleted.
        is_on_new_node(pod)
            && !(pod.runs_to_end || pod.has_lost_ready || self.terms.is_undoing)
            && self.is_known(pod, owner)
            && !self.pods.of(owner).iter().any(has_worked)
    }

    /// Finds Jobs that fail on new nodes. Jobs fail now and then on any node, so it takes several failed pods in a
    /// NodePool or node group where none has succeeded.
    fn failing_jobs(&self) -> Vec<HealthProblem<'a>> {
        let pool_of = |pod: &Pod| {
            let node = self.node_of(pod).filter(|node| self.side(node) == Side::New)?;
            Some(node.owner())
        };
        let mut failures = BTreeMap::<_, Vec<&'a Pod>>::new();
        for pod in self.pods.failed().filter(|pod| pod.runs_to_end) {
            if let Some((pool, owner)) = pool_of(pod).and_then(|pool| Some((pool, pod.owner()?))) {
                failures.entry((owner, pod.revision, pool)).or_default().push(pod);
            }
        }
        let problem =
            |((owner, revision, pool), failed): ((std::borrow::Cow<WorkloadRef>, _, _), Vec<&'a Pod>)| {
                let siblings = self.pods.of(&owner);
                let has_worked = |pod: &&Pod| {
                    pod.has_succeeded == Some(true) && pod.revision == revision && pool_of(pod) == Some(pool)
                };
                let success = (pool.map(String::from), revision);
                let had_worked =
                    self.entry(&owner).is_some_and(|entry| entry.succeeded_in.contains(&success));
                if had_worked || siblings.iter().any(has_worked) {
                    return None;
                }
                let pod = failed.iter().copied().max_by_key(|pod| pod.born)?;
                let problem = HealthProblem {
                    is_firm: true,
                    pod: Some(pod),
                    node: self.node_of(pod),
                    ..HealthProblem::of(
                        Blame::Nobody,
                        Symptom::JobFails(failed.len()),
                        Some(owner.into_owned()),
                    )
                };
                // Unless the AMI is to blame, the failure is the Job's own: moving a Job loses no Ready pod.
                let blame =
                    if self.blame(&problem, &siblings) == Blame::Ami { Blame::Ami } else { Blame::Owner };
                Some(HealthProblem { blame, ..problem })
            };
        let often = failures.into_iter().filter(|(_, failed)| failed.len() >= RESTARTS_THAT_COUNT as usize);
        often.filter_map(problem).collect()
    }

    fn unready_nodes(&self) -> impl Iterator<Item = HealthProblem<'a>> {
        let blame = if self.terms.is_undoing { Blame::Move } else { Blame::Ami };
        let has_failed = |node: &&Node| !node.ready && !node.unschedulable && self.is_in_service(node);
        let problem = move |node| HealthProblem {
            node: Some(node),
            ..HealthProblem::of(blame, Symptom::NodeNotReady, None)
        };
        self.nodes.values().filter(has_failed).map(problem)
    }

    /// Whether this node is NotReady, and the run is to blame.
    pub fn answers_for_node(&self, node: &Node, reach: Reach) -> bool {
        let has_booted =
            !node.is_starting() && (node.kind.drifts() || self.has_lasted(node.born, self.stall() / 2));
        let is_news =
            reach == Reach::Updated && has_booted && !self.ledger.unready_nodes.contains(&node.name);
        !node.ready
            && !node.unschedulable
            && (self.is_in_service(node) || (is_news && self.side(node) != Side::Leaving))
    }
}
