//! Turns what the watches saw between two polls into journal events. It makes no API request.

use std::collections::BTreeMap;

use ekslift_adapters::kube;
use ekslift_core::journal::{Event, Ledger};
use ekslift_core::machine::Run;
use ekslift_model::Observation;
use ekslift_model::k8s::{News, Workload, WorkloadKind, WorkloadRef, Workloads};
use jiff::Timestamp;

/// The ledger amendments and outages that the journal does not have yet.
pub(super) fn events(reader: &kube::Reader, run: &Run, now: Timestamp) -> Vec<Event> {
    let mut seen = Observation { workloads: reader.cached_workloads().map(Ok), ..Observation::default() };
    reader.share(&mut seen);
    let (Some(ledger), Ok(workloads)) = (run.ledger(), seen.workloads()) else { return Vec::new() };
    let (mut went_down, mut departures) = (BTreeMap::new(), Vec::new());
    for (news, seen_at) in reader.take_news() {
        match news {
            News::Down(workload) => _ = went_down.insert(workload, seen_at),
            News::Departed(pod) => departures.push(pod),
        }
    }
    let judge = run.judge(&seen, now).ok().flatten();
    let owners = judge.map(|judge| judge.amendments(&departures, &run.known_nodes)).unwrap_or_default();
    let amended = (!owners.is_empty()).then_some(Event::LedgerAmended { owners });
    amended.into_iter().chain(outages(run, ledger, workloads, went_down, now)).collect()
}

/// The workloads that have lost their last Ready pod, and those that have one again.
fn outages(
    run: &Run,
    ledger: &Ledger,
    workloads: &Workloads,
    went_down: BTreeMap<WorkloadRef, Timestamp>,
    now: Timestamp,
) -> Option<Event> {
    // A workload that has never had a Ready pod is new, and not down.
    let has_served = |id: &WorkloadRef| ledger.owners.get(id).is_some_and(|it| it.ready > 0 || it.owed > 0);
    let is_down = |id: &WorkloadRef| match workloads.get(id) {
        Some(workload) => workload.is_down(),
        // An operator's workload is known only by its pods.
        None => {
            id.kind == WorkloadKind::Other
                && ledger.owners.get(id).is_some_and(|it| it.owed > 0 || (it.moved > 0 && !ledger.is_proved))
        }
    };
    let listed = workloads.those(Workload::is_down).map(|it| &it.id);
    let unlisted = ledger.owners.keys().filter(|id| id.kind == WorkloadKind::Other && is_down(id));
    let mut began: BTreeMap<_, _> = listed.chain(unlisted).map(|id| (id.clone(), now)).collect();
    began.extend(went_down);
    began.retain(|id, _| has_served(id) && !run.health.down().contains(id));
    let ended: Vec<_> =
        run.health.down().iter().chain(began.keys()).filter(|id| !is_down(id)).cloned().collect();
    (!began.is_empty() || !ended.is_empty()).then_some(Event::Outages { began, ended })
}
