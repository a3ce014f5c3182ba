//! The second condition: nothing fails on new nodes that works on old ones.

use std::collections::BTreeMap;

use super::{Judge, Side, Symptom, Trouble, Whose};
use crate::model::{Node, Pod, RESTARTS_THAT_COUNT, Seen, WorkloadRef, all_seen};

impl<'a> Judge<'a> {
    pub(super) fn failing_on_new_nodes(&self) -> Seen<Vec<Trouble<'a>>> {
        let unready = self.pods.ailing().filter(|pod| !pod.ready && !pod.node_bound);
        let mut troubles = self.of_pods(unready.filter(|pod| self.side_of(pod) == Some(Side::New)))?;
        troubles.extend(self.failing_jobs());
        troubles.extend(self.unready_nodes());
        Ok(troubles)
    }

    /// For unready pods on new nodes. One that may yet start is worth waiting for only if it is known to work.
    pub(super) fn of_pods(&self, pods: impl Iterator<Item = &'a Pod>) -> Seen<Vec<Trouble<'a>>> {
        let examined = all_seen(pods.filter_map(|pod| Some(self.examine(pod, pod.owner()?.as_ref()))))?;
        let (mut troubles, mut siblings) = (Vec::new(), BTreeMap::<WorkloadRef, Vec<&Pod>>::new());
        for mut trouble in examined {
            let Some((pod, owner)) = trouble.pod.zip(trouble.owner.clone()) else { continue };
            if trouble.is_firm {
                let siblings = siblings.entry(owner).or_insert_with_key(|owner| self.pods.of(owner));
                trouble.whose = self.blame(&trouble, siblings);
            } else if !self.is_known(pod, &owner) {
                continue;
            }
            troubles.push(trouble);
        }
        Ok(troubles)
    }

    /// Whether this is the first that new nodes have seen of a revision that works on old ones.
    pub fn is_first_try(&self, trouble: &Trouble) -> bool {
        if let Symptom::NoTarget { is_first_try, .. } = trouble.symptom {
            return is_first_try;
        }
        let Some((pod, owner)) = trouble.pod.zip(trouble.owner.as_ref()) else { return false };
        let is_on_new_node = |pod: &Pod| self.side_of(pod) == Some(Side::New);
        let has_worked = |peer: &&Pod| peer.revision == pod.revision && peer.serves() && is_on_new_node(peer);
        // Some Job is always starting, and its earlier pods have gone.
        is_on_new_node(pod)
            && !(pod.runs_to_end || pod.has_lost_ready || self.terms.is_undoing)
            && self.is_known(pod, owner)
            && !self.pods.of(owner).iter().any(has_worked)
    }

    /// A pod that is not restarted leaves only its failure behind. Jobs fail now and then on any node, so
    /// it takes several, in a pool where none has succeeded.
    fn failing_jobs(&self) -> Vec<Trouble<'a>> {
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
        let trouble =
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
                let trouble = Trouble {
                    is_firm: true,
                    pod: Some(pod),
                    node: self.node_of(pod),
                    ..Trouble::of(Whose::Nobody, Symptom::JobFails(failed.len()), Some(owner.into_owned()))
                };
                // A fresh start that fails on an old node as well is the Job's own failure, since nothing was lost by moving it.
                let whose =
                    if self.blame(&trouble, &siblings) == Whose::Ami { Whose::Ami } else { Whose::Owner };
                Some(Trouble { whose, ..trouble })
            };
        let often = failures.into_iter().filter(|(_, failed)| failed.len() >= RESTARTS_THAT_COUNT as usize);
        often.filter_map(trouble).collect()
    }

    fn unready_nodes(&self) -> impl Iterator<Item = Trouble<'a>> {
        let whose = if self.terms.is_undoing { Whose::Move } else { Whose::Ami };
        let has_failed = |node: &&Node| !node.ready && !node.unschedulable && self.is_in_service(node);
        let trouble =
            move |node| Trouble { node: Some(node), ..Trouble::of(whose, Symptom::NodeNotReady, None) };
        self.nodes.values().filter(has_failed).map(trouble)
    }

    /// Whether this node has turned NotReady in a way that the run answers for.
    pub fn answers_for_node(&self, node: &Node, reach: super::Reach) -> bool {
        let has_booted =
            !node.is_starting() && (node.kind.drifts() || self.has_lasted(node.born, self.stall() / 2));
        let is_news =
            reach == super::Reach::Updated && has_booted && !self.ledger.unready_nodes.contains(&node.name);
        !node.ready
            && !node.unschedulable
            && (self.is_in_service(node) || (is_news && self.side(node) != Side::Leaving))
    }
}
