//! What happens between two ledgers and leaves no object behind to judge by.

use std::collections::BTreeMap;

use crate::model::{
    Departure, Ledger, LedgerEntry, LedgerStep, Minor, Pods, Sighting, WorkloadRef, Workloads,
};

/// The entries that have to change. Each pod that has gone comes with the node that it ran on.
pub fn amendments(
    ledger: &Ledger,
    departures: impl IntoIterator<Item = (Departure, Sighting)>,
    workloads: &Workloads,
    pods: &Pods,
    to: Minor,
) -> BTreeMap<WorkloadRef, LedgerEntry> {
    let mut amended = BTreeMap::<WorkloadRef, LedgerEntry>::new();
    let mut amend = |owner: &WorkloadRef, change: &dyn Fn(&mut LedgerEntry) -> bool| {
        let mut entry = amended.get(owner).or(ledger.owners.get(owner)).cloned().unwrap_or_default();
        if change(&mut entry) {
            amended.insert(owner.clone(), entry);
        }
    };
    for (pod, node) in departures {
        amend(&pod.owner, &|entry| match node.minor == Some(to) {
            false => entry.revisions.insert(pod.revision),
            true => pod.has_succeeded && entry.succeeded_in.insert((node.owner.clone(), pod.revision)),
        });
    }
    // A restart of ours changes nothing but the revision, which its team may leave and come back to.
    for (owner, entry) in ledger.owners.iter().filter(|(_, entry)| entry.is_restarted) {
        let is_unchanged = workloads.get(owner).is_some_and(|it| it.images() == entry.images);
        let newest = pods.of(owner).into_iter().max_by_key(|pod| pod.born);
        if let Some(pod) = newest.filter(|pod| is_unchanged && ledger.precedes(pod.born)) {
            amend(owner, &|entry| entry.revisions.insert(pod.revision));
        }
    }
    if matches!(ledger.step, LedgerStep::Update(_)) && ledger.has_begun && !ledger.is_proved {
        for workload in workloads.those(|it| it.ready == 0) {
            amend(&workload.id, &|entry| {
                let has_worked = !entry.revisions.is_empty() && entry.failing == 0;
                has_worked && !std::mem::replace(&mut entry.has_missed_update, true)
            });
        }
    }
    amended
}
