//! What is wrong with one pod that is not Ready, and whose doing that is.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::Duration;

use super::{Judge, Side, Symptom, Trouble, Whose};
use crate::model::{LedgerEntry, Pod, PodPhase, RESTARTS_THAT_COUNT, Seen, WorkloadRef};

/// Why the kubelet cannot start a container, whatever the node.
const UNPROVIDED: [&str; 5] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
];
/// The reasons of Events that say the same of a volume.
const UNMOUNTED: [&str; 2] = ["FailedMount", "FailedAttachVolume"];
/// Warnings that a pod which is merely slow gets too.
const ROUTINE: [&str; 2] = ["FailedScheduling", "Unhealthy"];

/// The other pods of the same revision, on old nodes.
#[derive(Default)]
struct Peers {
    well: usize,
    /// Those that were there before the step.
    failing: usize,
    /// Those that were created since, and so show what any fresh start does.
    failing_afresh: usize,
}

impl<'a> Judge<'a> {
    /// Whether the pod runs what a ledger has seen well on an old node.
    pub(super) fn is_known(&self, pod: &Pod, owner: &WorkloadRef) -> bool {
        let Some(entry) = self.entry(owner) else { return false };
        let workload = || self.workloads.get(owner);
        entry.revisions.contains(&pod.revision)
            || entry.glimpsed.get(&pod.revision) == Some(&true)
            || (entry.is_restarted && workload().is_some_and(|it| it.images() == entry.images))
            || (entry.lacks_revisions && workload().is_some_and(|it| it.rolled_out || it.is_system()))
    }

    /// Whether the run answers for it if this pod, though Ready, keeps restarting or is killed for want of memory.
    pub fn answers_for_restarts(&self, pod: &Pod, reach: super::Reach) -> bool {
        let Some(owner) = pod.owner() else { return false };
        let is_updated = reach == super::Reach::Updated;
        let is_the_updates_own = is_updated && self.workloads.get(&owner).is_some_and(|it| it.is_system());
        self.entry(&owner).is_some_and(|entry| !entry.is_unsteady)
            && (self.is_known(pod, &owner) || is_the_updates_own)
            && (is_updated || self.side_of(pod) == Some(Side::New))
    }

    /// The trouble of an unready pod, as nobody's. It is firm once the pod has had all the time that it is due.
    pub(super) fn examine(&self, pod: &'a Pod, owner: &WorkloadRef) -> Seen<Trouble<'a>> {
        let (symptom, is_firm) = self.symptom(pod, owner)?;
        let trouble = Trouble::of(Whose::Nobody, symptom, Some(owner.clone()));
        Ok(Trouble { is_firm, pod: Some(pod), node: self.node_of(pod), since: pod.since, ..trouble })
    }

    fn symptom(&self, pod: &Pod, owner: &WorkloadRef) -> Seen<(Symptom, bool)> {
        let (stall, entry) = (self.stall(), self.entry(owner));
        let lasts = |time: Duration| self.has_lasted(pod.since, time);
        let is_steady = entry.is_none_or(|entry| !entry.is_unsteady);
        Ok(match &pod.trouble {
            _ if pod.is_crashing() && pod.restarts >= RESTARTS_THAT_COUNT && is_steady => {
                (Symptom::Crashes, true)
            }
            _ if pod.unschedulable.is_some() => (Symptom::Unplaced, lasts(stall)),
            Some(why) if UNPROVIDED.contains(&&**why) => (Symptom::Unprovided, lasts(stall)),
            _ if pod.has_lost_ready => {
                let restart =
                    if pod.restarts > 0 { self.time_to_start(owner, entry) } else { Duration::ZERO };
                (Symptom::LostReady, lasts(restart.max(stall / 5)))
            }
            Some(_) => (Symptom::NeverReady, lasts(stall)),
            None if !lasts(stall) => (Symptom::Starting, false),
            None if pod.phase == PodPhase::Pending => self.symptom_of_pending(pod)?,
            None if lasts(self.time_to_start(owner, entry)) => (Symptom::NeverReady, true),
            None => (Symptom::Starting, false),
        })
    }

    /// Its status reads the same for a large image being pulled as for a sandbox that cannot be made. Only its
    /// newest Event tells them apart, and with none to go by it gets as long as an update may take.
    fn symptom_of_pending(&self, pod: &Pod) -> Seen<(Symptom, bool)> {
        let Some(events) = self.terms.seen.pod_events(&pod.id)? else {
            return Ok((Symptom::NeverReady, true));
        };
        let newest = events.iter().rfind(|event| !ROUTINE.contains(&event.reason.as_str()));
        Ok(match newest.filter(|event| event.is_warning) {
            Some(event) if UNMOUNTED.contains(&event.reason.as_str()) => (Symptom::Unprovided, true),
            Some(_) => (Symptom::NeverReady, true),
            None if self.has_lasted(pod.since, self.terms.playbook.timing.update) => {
                (Symptom::NeverReady, true)
            }
            None => (Symptom::Starting, false),
        })
    }

    /// Twice what its pods have needed on old nodes, or what their own probes allow.
    fn time_to_start(&self, owner: &WorkloadRef, entry: Option<&LedgerEntry>) -> Duration {
        let seen = Duration::from_secs(entry.map_or(0, |entry| entry.seconds_to_start).into());
        let containers = self.workloads.get(owner).into_iter().flat_map(|it| &it.template.containers);
        let probed =
            containers.filter_map(|it| it.killed_after.max(it.ready_after.map(|delay| delay * 2))).max();
        (seen * 2).max(probed.unwrap_or_default()).min(self.terms.playbook.timing.update)
    }

    /// Unready for a reason, and not merely starting.
    pub(super) fn is_failing(&self, pod: &Pod) -> bool {
        let is_late = pod.phase == PodPhase::Running && self.has_lasted(pod.since, self.stall());
        let has_reason = pod.trouble.is_some() || pod.has_lost_ready || pod.restarts > 0 || is_late;
        pod.is_active() && !pod.ready && pod.unschedulable.is_none() && has_reason
    }

    /// A pod with no readiness probe is Ready between its crashes, which shows nothing.
    pub(super) fn is_well(&self, pod: &Pod) -> bool {
        let has_just_ended = pod.last_exit.is_some() && !self.has_lasted(pod.last_exit, self.stall());
        pod.has_succeeded == Some(true) || (pod.serves() && !has_just_ended)
    }

    fn peers(&self, pod: &Pod, siblings: &[&Pod]) -> Peers {
        let mut peers = Peers::default();
        let is_peer = |other: &&&Pod| other.revision == pod.revision && other.id != pod.id;
        for peer in siblings.iter().filter(is_peer).filter(|peer| self.side_of(peer) == Some(Side::Old)) {
            // One that fell ill well after this pod did may have lost its quorum, or taken its load.
            let has_followed = peer.has_lost_ready
                && pod
                    .since
                    .and_then(|since| since.checked_add(self.stall() / 20).ok())
                    .is_some_and(|later| peer.since > Some(later));
            if has_followed && !peer.ready {
                continue;
            }
            if self.is_failing(peer) || peer.has_succeeded == Some(false) {
                let is_fresh = self.ledger.precedes(peer.born) && !peer.has_lost_ready;
                *if is_fresh { &mut peers.failing_afresh } else { &mut peers.failing } += 1;
            } else if self.is_well(peer)
                && (peer.born <= pod.born || self.has_lasted(peer.since, self.stall() / 5))
            {
                // One that has only just started may be about to fail in the same way.
                peers.well += 1;
            }
        }
        peers
    }

    /// Whose a failure is, if the pod is on a new node or was moved.
    pub(super) fn blame(&self, trouble: &Trouble, siblings: &[&Pod]) -> Whose {
        let Some((pod, owner)) = trouble.pod.zip(trouble.owner.as_ref()) else { return trouble.whose };
        let peers = self.peers(pod, siblings);
        let is_known = self.is_known(pod, owner)
            || (peers.well > 0 && peers.failing + peers.failing_afresh == 0)
            || self.is_lost_to_new_nodes(owner, siblings);
        let fails_anywhere = peers.failing > 0 && peers.failing >= peers.well;
        let is_on_new_node = self.side_of(pod) == Some(Side::New) && !self.terms.is_undoing;
        match trouble.symptom {
            _ if !is_known || fails_anywhere || self.is_no_worse(trouble, siblings) => Whose::Owner,
            Symptom::Unprovided | Symptom::Unplaced => Whose::Move,
            _ if is_on_new_node && peers.failing_afresh == 0 => Whose::Ami,
            _ => Whose::Move,
        }
    }

    /// A restart, or a rotated secret, makes a new revision of the same containers. If that has taken an owner's
    /// last pod to a new node, where it fails, nothing but the node is known to have changed.
    fn is_lost_to_new_nodes(&self, owner: &WorkloadRef, pods: &[&Pod]) -> bool {
        let Some((entry, workload)) = self.entry(owner).zip(self.workloads.get(owner)) else { return false };
        entry.ready.max(entry.owed) > 0
            && entry.images.is_some()
            && entry.images == workload.images()
            && pods
                .iter()
                .filter(|pod| pod.is_active())
                .all(|pod| !pod.ready && self.side_of(pod) == Some(Side::New))
    }

    /// Whether no more of the owner's pods have this trouble than had it before the step, through no doing of ours.
    pub(super) fn is_no_worse(&self, trouble: &Trouble, siblings: &[&Pod]) -> bool {
        let Some((owner, entry)) = trouble.owner.as_ref().and_then(|id| Some((id, self.entry(id)?))) else {
            return false;
        };
        let (before, now) = match trouble.symptom {
            Symptom::Unplaced => (
                entry.unplaced,
                siblings.iter().filter(|it| it.is_active() && it.unschedulable.is_some()).count(),
            ),
            _ => (
                entry.failing,
                siblings.iter().filter(|it| self.is_failing(it) && self.is_known(it, owner)).count(),
            ),
        };
        before > 0 && now <= before as usize
    }

    fn has_missed_update(&self, pod: &Pod) -> bool {
        pod.workload.as_ref().and_then(|owner| self.entry(owner)).is_some_and(|entry| entry.has_missed_update)
    }

    /// A workload that was idle during an update shows what that did to it only when it next starts, on any node.
    pub(super) fn blame_missed_updates(&self, troubles: &mut [Trouble]) {
        for trouble in troubles.iter_mut().filter(|it| it.whose == Whose::Owner && it.is_firm) {
            let Some((pod, owner)) = trouble.pod.zip(trouble.owner.as_ref()) else { continue };
            if trouble.symptom != Symptom::Unplaced
                && self.has_missed_update(pod)
                && self.is_known(pod, owner)
                && !self.pods.of(owner).into_iter().any(|pod| self.is_well(pod))
            {
                trouble.whose = Whose::Update;
            }
        }
    }

    /// What has never run on an old node is its owner's to mend. But when such failures on new nodes span
    /// namespaces, and outnumber the owners that are well there, the nodes are what they have in common.
    pub(super) fn blame_coincidences(&self, troubles: &mut [Trouble]) {
        let is_suspect = |trouble: &Trouble| {
            let Some((pod, owner)) = trouble.pod.zip(trouble.owner.as_ref()) else { return false };
            trouble.whose == Whose::Owner
                && matches!(trouble.symptom, Symptom::Crashes | Symptom::NeverReady | Symptom::JobFails(_))
                && self.side_of(pod) == Some(Side::New)
                && self.ledger.precedes(pod.born)
                && !self.is_known(pod, owner)
                && self
                    .pods
                    .of(owner)
                    .iter()
                    .all(|it| it.revision != pod.revision || self.side_of(it) != Some(Side::Old))
        };
        let suspects: Vec<_> = troubles.iter_mut().filter(|it| is_suspect(it)).collect();
        let owners: BTreeSet<_> = suspects.iter().filter_map(|trouble| trouble.owner.clone()).collect();
        if owners.iter().map(|owner| &owner.object.namespace).collect::<BTreeSet<_>>().len() < 2 {
            return;
        }
        let new_nodes = self.nodes.values().filter(|node| self.side(node) == Side::New);
        let mut well = BTreeSet::new();
        for pod in new_nodes.flat_map(|node| self.pods.on(&node.name)) {
            // A pod that is still starting may yet speak for the node. If it fails, that is better evidence.
            let may_be_well = pod.is_active()
                && !pod.ready
                && !self.is_failing(pod)
                && !self.has_lasted(pod.since, self.stall() / 5);
            let speaks_for_node =
                |owner: &Cow<WorkloadRef>| self.is_well(pod) || (may_be_well && self.is_known(pod, owner));
            well.extend(pod.owner().filter(|owner| !pod.node_bound && speaks_for_node(owner)));
            if well.len() >= owners.len() {
                return;
            }
        }
        suspects.into_iter().for_each(|trouble| trouble.whose = Whose::Ami);
    }

    /// The pods that fail away from new nodes, unless the first condition has found them to be the step's doing.
    pub(super) fn failing_elsewhere(&self) -> Seen<Vec<Trouble<'a>>> {
        let mut troubles = Vec::new();
        let is_suspect =
            |pod: &Pod| self.is_failing(pod) || pod.unschedulable.is_some() || self.has_missed_update(pod);
        for pod in self.pods.ailing().filter(|pod| !pod.ready && is_suspect(pod)) {
            let is_elsewhere = !matches!(self.side_of(pod), Some(Side::New | Side::Leaving));
            let Some(owner) = pod.owner().filter(|_| is_elsewhere) else { continue };
            // A look at the new nodes alone has not counted this one, which the step's own proof will.
            let is_moved = !self.ledger.is_proved && self.entry(&owner).is_some_and(|entry| entry.moved > 0);
            if is_moved && self.ledger.precedes(pod.born) && self.is_known(pod, &owner) {
                continue;
            }
            let trouble = self.examine(pod, &owner)?;
            troubles.extend(trouble.is_firm.then_some(Trouble { whose: Whose::Owner, ..trouble }));
        }
        Ok(troubles)
    }
}
