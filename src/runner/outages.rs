//! Journals each time that a workload has no Ready pod, from what the watches hold anyway.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::kube;
use crate::machine::{Event, Run};
use crate::model::{WorkloadKind, WorkloadRef};

/// What has changed since the journal last said, if anything has. It makes no request.
pub(super) fn news(reader: &kube::Reader, run: &Run, now: Timestamp) -> Option<Event> {
    let (ledger, workloads) = run.ledger().zip(reader.workloads_at_hand())?;
    // One that has not been seen to serve is only being born.
    let has_served = |id: &WorkloadRef| ledger.owners.get(id).is_some_and(|it| it.ready > 0 || it.owed > 0);
    let is_down = |id: &WorkloadRef| match workloads.get(id) {
        Some(workload) => workload.ready == 0 && workload.desired > 0,
        // An operator's workload is known only by its pods.
        None => {
            id.kind == WorkloadKind::Other
                && ledger.owners.get(id).is_some_and(|it| it.owed > 0 || (it.moved > 0 && !ledger.is_proved))
        }
    };
    let listed = workloads
        .those(|it| it.ready == 0 && it.desired > 0 && it.id.kind != WorkloadKind::DaemonSet)
        .map(|it| &it.id);
    let unlisted = ledger.owners.keys().filter(|id| id.kind == WorkloadKind::Other && is_down(id));
    let mut began: BTreeMap<_, _> = listed.chain(unlisted).map(|id| (id.clone(), now)).collect();
    began.extend(reader.take_went_down());
    began.retain(|id, _| has_served(id) && !run.down.contains(id));
    let ended: Vec<_> = run.down.iter().chain(began.keys()).filter(|id| !is_down(id)).cloned().collect();
    (!began.is_empty() || !ended.is_empty()).then_some(Event::Outages { began, ended })
}
