//! How many Ready pods each workload can spare at once, where no PDB says.

use std::collections::BTreeMap;

use crate::checks::{self, Subject};
use crate::model::*;

#[derive(Clone, Copy)]
pub struct Spare<'a> {
    subject: Subject<'a>,
    fleet: &'a Fleet<'a>,
    workloads: &'a Workloads,
}

impl<'a> Spare<'a> {
    pub fn of(subject: &Subject<'a>, fleet: &'a Fleet<'a>) -> Seen<Self> {
        Ok(Self { subject: *subject, fleet, workloads: subject.seen.workloads()? })
    }

    /// A third of them, or one member of a set.
    pub fn allowance(workload: &Workload) -> u32 {
        if workload.is_set() { 1 } else { (workload.ready / 3).max(1) }
    }

    /// The Ready pods that draining this node takes all at once, with nothing to pace it.
    pub fn unpaced(&self, member: &Member<'a>) -> Vec<(&'a Workload, u32)> {
        let is_paced = |pod: &&'a Pod| self.fleet.pdbs_over(pod).any(|pdb| pdb.needed > 0);
        let mut here = BTreeMap::<_, u32>::new();
        for pod in member.moving_pods().filter(|pod| pod.ready && !is_paced(pod)) {
            pod.workload.iter().for_each(|owner| *here.entry(owner).or_default() += 1);
        }
        let known = here.into_iter().filter_map(|(id, here)| Some((self.workloads.get(id)?, here)));
        known
            .filter(|(workload, here)| !self.is_surged(workload, *here) && !self.is_waived(workload))
            .collect()
    }

    /// A workload that this node alone takes more of than it can spare. Such a node goes in a wave by itself.
    pub fn exceeded_by(&self, member: &Member<'a>) -> Option<&'a Workload> {
        self.unpaced(member).into_iter().find(|(it, here)| *here > Self::allowance(it)).map(|(it, _)| it)
    }

    /// Why this node has to wait, even alone: it would lose a pod for good, or a workload that is
    /// short already would lose most of what it has left.
    pub fn withholds(&self, member: &Member<'a>) -> Seen<Option<Blocker>> {
        let (subject, node) = (&self.subject, &member.node.name);
        let is_undoing = subject.rollback.is_some();
        let is_lost = |pod: &&Pod| {
            checks::lost_for_good(pod, member.node, subject.now)
                && (pod.ready || !is_undoing)
                && !subject.is_waived(checks::STORAGE.id, &pod.id.to_string())
        };
        if let Some(pod) = member.moving_pods().find(is_lost) {
            let fix = format!(
                "let it finish, or `ekslift waive {}`",
                shell_word(&format!("{}:{}", checks::STORAGE.id, pod.id))
            );
            let message = "this pod has no controller, so it would be lost for good";
            return Ok(Some(Blocker::new(Cause::Pod, &pod.id, message).at(pod).fix(fix)));
        }
        let pods = subject.seen.pods()?;
        // A rollback waits for a workload only while that is recovering.
        let is_recovering = |workload: &Workload| {
            let is_young = |pod: &Pod| {
                pod.born.and_then(|born| born.checked_add(subject.playbook.timing.stall).ok())
                    > Some(subject.now)
            };
            pods.of(&workload.id)
                .into_iter()
                .any(|pod| pod.is_active() && !pod.ready && pod.restarts == 0 && is_young(pod))
        };
        let cannot_spare = |(workload, here): &(&Workload, u32)| {
            let left = workload.ready.saturating_sub(*here);
            let is_short = workload.ready < workload.desired
                || (left == 0 && !workload.rolled_out && subject.surges(workload));
            let loses_most = if workload.is_set() { left * 2 <= workload.desired } else { *here > left };
            is_short && loses_most && (!is_undoing || is_recovering(workload))
        };
        Ok(self.unpaced(member).into_iter().find(cannot_spare).map(|(workload, here)| {
            let Workload { id, ready, desired, .. } = workload;
            let state = if ready < desired {
                format!("only {ready} of its {desired} pods are Ready")
            } else {
                "its rollout has not ended".into()
            };
            let waiver = shell_word(&format!("{}:{}", checks::WORKLOADS_READY.id, id.object));
            Blocker::new(
                Cause::Workload,
                &id.object,
                format!("{state}, so it cannot spare the {} on {node}", count(here as usize, "pod")),
            )
            .on(node)
            .fix(format!("mend it, or `ekslift waive {waiver}` to move them all the same"))
        }))
    }

    /// Its pods are started elsewhere before the node is released.
    fn is_surged(&self, workload: &Workload, here: u32) -> bool {
        here >= workload.ready
            && workload.ready >= workload.desired
            && workload.rolled_out
            && self.subject.surges(workload)
    }

    fn is_waived(&self, workload: &Workload) -> bool {
        !self.subject.playbook.waivers.is_empty()
            && self.subject.is_waived(checks::WORKLOADS_READY.id, &workload.id.object.to_string())
    }
}
