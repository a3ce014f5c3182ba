//! The first condition: each owner has as many Ready pods as in the ledger, or as it now wants if that is fewer.

use std::collections::BTreeSet;

use super::{Judge, Reach, Shortfall, Side, Symptom, Trouble, Whose};
use crate::model::{LedgerEntry, LedgerStep, OwnerScale, Pod, Seen, WorkloadKind, WorkloadRef, all_seen};

impl<'a> Judge<'a> {
    pub(super) fn short_owners(&self, reach: Reach) -> Seen<Vec<Trouble<'a>>> {
        if reach == Reach::NewNodes {
            return Ok(Vec::new());
        }
        // An owner's status lags its pods, so either may be the first to show a loss.
        let short = self.workloads.those(|it| it.ready < it.desired).map(|workload| &workload.id);
        let unready = self.pods.ailing().filter(|pod| !pod.ready).filter_map(|pod| pod.workload.as_ref());
        let unlisted =
            self.ledger.owners.iter().filter(|(id, entry)| id.kind == WorkloadKind::Other || !entry.was_read);
        let suspects: BTreeSet<_> = short.chain(unready).chain(unlisted.map(|(id, _)| id)).collect();
        let covered =
            suspects.into_iter().filter_map(|id| Some((id, self.entry(id).filter(|it| reach.covers(it))?)));
        let of_each = all_seen(covered.map(|(owner, entry)| self.short_owner(owner, entry, reach)))?;
        Ok(of_each.into_iter().flatten().collect())
    }

    fn short_owner(&self, owner: &WorkloadRef, entry: &LedgerEntry, reach: Reach) -> Seen<Vec<Trouble<'a>>> {
        let had = if reach == Reach::Outcome { entry.ready.max(entry.owed) } else { entry.ready };
        // A DaemonSet's pods are not moved, and on new nodes they have a condition of their own.
        let is_daemon = owner.kind == WorkloadKind::DaemonSet;
        if had == 0 || owner.kind == WorkloadKind::Job || (is_daemon && !self.answers_anywhere(reach)) {
            return Ok(Vec::new());
        }
        let pods = self.pods.of(owner);
        let ready = pods.iter().filter(|pod| pod.serves()).count() as u32;
        let wanted = if ready < had { self.wanted(owner, entry, &pods, reach)? } else { had };
        let needed = had.min(wanted);
        let unready = pods.iter().copied().filter(|pod| pod.is_active() && !pod.ready);
        let mut troubles = Vec::new();
        if ready >= needed {
            // A restart keeps the old pod until its successor is Ready, so the count hides a failure. A
            // successor with no node has not failed: it holds its wave up, which says why.
            let is_successor = |pod: &&Pod| entry.is_restarted && self.ledger.precedes(pod.born);
            for pod in unready.filter(is_successor).filter(|pod| pod.unschedulable.is_none()) {
                let trouble = self.examine(pod, owner)?;
                let whose = if trouble.is_firm { self.blame(&trouble, &pods) } else { Whose::Nobody };
                troubles.push(Trouble { whose, ..trouble });
            }
            return Ok(troubles);
        }
        for pod in unready {
            let is_on_idle_node =
                is_daemon && self.node_of(pod).is_none_or(|it| !it.ready || it.is_starting());
            if !is_on_idle_node {
                troubles.push(self.examine(pod, owner)?);
            }
        }
        let starting = troubles.iter().filter(|trouble| trouble.symptom == Symptom::Starting).count() as u32;
        let is_system = reach == Reach::Updated && self.workloads.get(owner).is_some_and(|it| it.is_system());
        for trouble in &mut troubles {
            let is_its_own_change = !is_system && trouble.pod.is_some_and(|pod| !self.is_known(pod, owner));
            trouble.shortfall =
                (!is_its_own_change || trouble.is_firm).then_some(Shortfall { ready, needed });
            // The pods that are starting may end the shortfall by themselves.
            let is_excused = is_its_own_change || ready + starting >= needed;
            trouble.whose = match trouble.pod.and_then(|pod| self.side_of(pod)) {
                Some(Side::Leaving) => Whose::Nobody,
                _ if self.answers_anywhere(reach) => self.blame_anywhere(trouble, &pods, reach, is_excused),
                _ => self.blame_after_move(trouble, entry, &pods, is_excused),
            };
            // A team that sees its moved pods fail may well deploy again. That does not show that they can run on a new node.
            if trouble.whose == Whose::Owner && trouble.is_an_outage() {
                let is_on_new = |pod: &Pod| self.side_of(pod) == Some(Side::New);
                let is_untried = is_its_own_change
                    && trouble.pod.is_some_and(is_on_new)
                    && pods.iter().all(|it| self.side_of(it) != Some(Side::Old) || !it.is_active());
                trouble.whose = match reach {
                    Reach::Outcome if entry.owed > 0 => Whose::Move,
                    Reach::Moved if is_untried => Whose::Nobody,
                    _ => Whose::Owner,
                };
            }
            trouble.is_firm &= trouble.whose != Whose::Nobody;
        }
        troubles.extend(self.unmade(owner, entry, &pods, Shortfall { ready, needed }, wanted, reach));
        Ok(troubles)
    }

    /// An update can harm a pod on any node, and a rollback answers for whatever it leaves unwell.
    fn answers_anywhere(&self, reach: Reach) -> bool {
        reach == Reach::Updated || (reach == Reach::Outcome && self.terms.is_undoing)
    }

    /// For a step that answers only for the pods that it moved, and for new nodes.
    fn blame_after_move(
        &self,
        trouble: &Trouble,
        entry: &LedgerEntry,
        pods: &[&Pod],
        is_excused: bool,
    ) -> Whose {
        let side = trouble.pod.and_then(|pod| self.side_of(pod));
        // A team replaces pods too, and a step that moves pods has not harmed those of an owner that it left alone.
        let step_moves_pods =
            matches!(self.ledger.step, LedgerStep::Wave(_) | LedgerStep::Roll(_) | LedgerStep::Restart(_));
        let was_touched = !step_moves_pods || entry.moved > 0 || entry.owed > 0;
        let was_moved = was_touched && trouble.pod.is_some_and(|pod| self.ledger.precedes(pod.born));
        match side {
            Some(Side::New) if trouble.is_firm => self.blame(trouble, pods),
            Some(Side::Old | Side::Aside) if !was_moved => Whose::Owner,
            _ if !trouble.is_firm => Whose::Nobody,
            _ if is_excused => Whose::Owner,
            _ => self.blame(trouble, pods),
        }
    }

    fn blame_anywhere(&self, trouble: &Trouble, pods: &[&Pod], reach: Reach, is_excused: bool) -> Whose {
        // Nothing but the time ties a failure to an update, so it gets longer to come right.
        let is_past_doubt = (trouble.symptom == Symptom::Crashes && trouble.is_an_outage())
            || self.has_lasted(trouble.since, self.stall() / 2);
        match () {
            () if !trouble.is_firm => Whose::Nobody,
            () if is_excused => Whose::Owner,
            () if self.blame(trouble, pods) == Whose::Ami => Whose::Ami,
            () if self.is_no_worse(trouble, pods) => Whose::Owner,
            () if reach != Reach::Updated => Whose::Move,
            () if is_past_doubt => Whose::Update,
            () => Whose::Nobody,
        }
    }

    /// It comes from the owner, and never from counting the pods that exist: those are what may have been lost.
    fn wanted(&self, owner: &WorkloadRef, entry: &LedgerEntry, pods: &[&Pod], reach: Reach) -> Seen<u32> {
        let scale = match (owner.kind, &entry.controller) {
            (WorkloadKind::Other, None) => OwnerScale::Unreadable,
            (WorkloadKind::Other, Some(kind)) => {
                *self.terms.seen.owner_scale(&(kind.clone(), owner.object.clone()))?
            }
            _ => self.workloads.get(owner).map_or(OwnerScale::Missing, |it| OwnerScale::Wants(it.desired)),
        };
        let is_owed = self.has_yet_to_return(entry, pods) || (reach == Reach::Outcome && entry.owed > 0);
        Ok(match scale {
            OwnerScale::Wants(wanted) => wanted,
            OwnerScale::Missing if entry.was_read => 0,
            _ if is_owed => u32::MAX,
            // With none of ours outstanding, a pod that has gone was taken away by its owner.
            _ => pods.iter().filter(|pod| pod.is_active()).count() as u32,
        })
    }

    /// Whether the step under way has moved more of the owner's pods than have since become Ready.
    fn has_yet_to_return(&self, entry: &LedgerEntry, pods: &[&Pod]) -> bool {
        let returned = pods.iter().filter(|pod| pod.serves() && self.ledger.precedes(pod.born)).count();
        !self.ledger.is_proved && (returned as u32) < entry.moved
    }

    /// How many of the owner's unready pods the ledger never counted as Ready. One that crashes is Ready for a
    /// moment at each restart, and may be made again, so its times alone do not show that.
    fn never_counted(&self, entry: &LedgerEntry, unready: &[&Pod]) -> u32 {
        let is_older = |pod: &&&Pod| !self.ledger.precedes(pod.born) && !self.ledger.precedes(pod.since);
        let older = unready.iter().filter(is_older).count() as u32;
        older.max(entry.failing + entry.unplaced).min(unready.len() as u32)
    }

    /// The pods that are not there at all, as when admission refuses them or their operator is down.
    fn unmade(
        &self,
        owner: &WorkloadRef,
        entry: &LedgerEntry,
        pods: &[&'a Pod],
        shortfall: Shortfall,
        wanted: u32,
        reach: Reach,
    ) -> Option<Trouble<'a>> {
        // A sibling's own trouble must not hide a moved pod that never returns. A rollback cannot wait for
        // that, since the sibling may be on the next node that it has to replace.
        let awaits_moved_pod = self.has_yet_to_return(entry, pods) && !self.terms.is_undoing;
        let unready: Vec<_> = pods.iter().copied().filter(|pod| pod.is_active() && !pod.ready).collect();
        let ignored = if awaits_moved_pod { self.never_counted(entry, &unready) } else { 0 };
        // An owner that has as many pods as it wants lacks none, however few of them are Ready.
        let due = (shortfall.needed + ignored).min(wanted);
        let lacking = due.saturating_sub(shortfall.ready + unready.len() as u32);
        if lacking == 0 {
            return None;
        }
        let workload = self.workloads.get(owner);
        let trouble = |whose, symptom| Trouble {
            shortfall: Some(shortfall),
            ..Trouble::of(whose, symptom, Some(owner.clone()))
        };
        // A set makes one member at a time, and a member's successor only once it has stopped.
        if workload.is_some_and(|it| it.is_set()) && !unready.is_empty() {
            return awaits_moved_pod.then(|| trouble(Whose::Nobody, Symptom::Unmade(lacking)));
        }
        if let Some(pod) = pods.iter().find(|pod| pod.is_stopping(self.terms.now)) {
            return Some(Trouble { pod: Some(pod), ..trouble(Whose::Nobody, Symptom::Stopping) });
        }
        let is_system = reach == Reach::Updated && workload.is_some_and(|it| it.is_system());
        let is_its_own_change =
            entry.images.is_some() && workload.is_some_and(|it| it.images() != entry.images);
        let whose = match reach {
            _ if is_its_own_change && !is_system && entry.moved == 0 => Whose::Owner,
            Reach::Updated => Whose::Update,
            _ => Whose::Move,
        };
        Some(trouble(whose, Symptom::Unmade(lacking)))
    }
}
