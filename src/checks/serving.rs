//! Are the workloads serving? The ledgers say which trouble the run answers for. With none, all of it counts.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Check, Subject};
use crate::ledger::{Judge, MOST_EXPLAINED, Reach, Terms, Trouble, Whose, state_of};
use crate::model::*;
use crate::playbook::Playbook;

pub const WORKLOADS_READY: Check = Check::blocking("workloads-ready", workloads)
    .finds(
        "A workload that the run has left with too few Ready pods or healthy targets, or that fails on new nodes. It \
         warns of trouble that is its owner's. With no step to go by, any workload that lacks Ready pods",
    )
    .all_well("every workload has its pods Ready");

/// A waiver of `workloads-ready` takes an owner out of every proof, and one of `nodes-ready` a node.
pub fn waives(playbook: &Playbook, trouble: &Trouble, now: Timestamp) -> bool {
    let check = if trouble.owner.is_some() { WORKLOADS_READY.id } else { super::outcome::NODES_READY.id };
    !playbook.waivers.is_empty() && playbook.waives(check, &trouble.object(), now)
}

/// `None` if no step has been taken, and so there is nothing to compare with.
fn judge<'a>(subject: &Subject<'a>) -> Seen<Option<Judge<'a>>> {
    let Subject { playbook, seen, now, .. } = *subject;
    let terms = Terms { playbook, seen, is_undoing: subject.rollback.is_some(), now };
    let ledger = subject.recorded.ledger.as_deref().filter(|it| it.has_steps || subject.rollback.is_some());
    ledger.map(|ledger| Judge::new(ledger, terms)).transpose()
}

/// A workload with no Ready pod is not serving, however good the reason may turn out to be.
fn counts(trouble: &Trouble) -> bool {
    trouble.is_harm() || (trouble.whose == Whose::Nobody && trouble.is_an_outage())
}

fn workloads(subject: &Subject) -> Seen<Vec<Finding>> {
    let (judge, mut findings) = (judge(subject)?, BTreeMap::new());
    if let Some(judge) = &judge {
        let mut troubles = [judge.troubles(Reach::Outcome)?, judge.missing_targets(Reach::Outcome)?].concat();
        troubles.retain(|trouble| trouble.owner.is_some());
        troubles.sort_by_key(|trouble| !counts(trouble));
        for trouble in &troubles {
            if findings.contains_key(&trouble.object()) {
                continue;
            }
            let Blocker { object, message, fix, .. } =
                judge.blocker(trouble, findings.len() < MOST_EXPLAINED)?;
            let fix = fix.unwrap_or("give it time, and look again".into());
            findings.insert(
                object.clone(),
                match trouble.whose {
                    _ if counts(trouble) => Finding::block(object, message, fix),
                    Whose::Owner => {
                        Finding::warn(object, format!("{message}; nothing ties that to the run"), fix)
                    }
                    _ => Finding::warn(object, message, fix),
                },
            );
        }
    }
    for Workload { id, ready, desired, .. } in subject.seen.workloads()?.those(|it| it.ready < it.desired) {
        let finding = if judge.is_some() { Finding::warn } else { Finding::block };
        let message = format!("this {} has {ready} of {desired} pods Ready", id.kind);
        findings
            .entry(id.object.to_string())
            .or_insert_with(|| finding(&id.object, message, id.describe_command()));
    }
    Ok(findings.into_values().collect())
}

/// Whether the run answers for any of these pods.
fn answers_for(subject: &Subject) -> Seen<impl Fn(&Pod) -> bool> {
    let troubles = judge(subject)?.map(|judge| judge.troubles(Reach::Outcome)).transpose()?;
    let is_open = |it: &&Trouble| it.is_harm() && !waives(subject.playbook, it, subject.now);
    let harmed: Option<Vec<_>> =
        troubles.map(|all| all.iter().filter(is_open).filter_map(|it| Some(it.pod?.id.clone())).collect());
    Ok(move |pod: &Pod| harmed.as_ref().is_none_or(|harmed| harmed.contains(&pod.id)))
}

pub const PODS_PENDING: Check = Check::blocking("pods-pending", pending_pods)
    .finds("Pods that cannot start. It only warns if nothing ties them to the run")
    .all_well("no pod is stuck Pending");

fn pending_pods(subject: &Subject) -> Seen<Vec<Finding>> {
    let pending: Vec<_> = subject.seen.pods()?.ailing().filter(|pod| pod.is_stuck_pending()).collect();
    if pending.is_empty() {
        return Ok(Vec::new());
    }
    let finding =
        if pending.iter().copied().any(answers_for(subject)?) { Finding::block } else { Finding::warn };
    let message = format!(
        "{} cannot start: {}",
        count(pending.len(), "pod"),
        some_of(pending.iter().map(|pod| &pod.id))
    );
    let fix = "`kubectl get pods --all-namespaces --field-selector status.phase=Pending`";
    Ok(vec![finding(&subject.playbook.cluster.name, message, fix)])
}

pub const PODS_RESTARTING: Check = Check::blocking("pods-restarting", restarting_pods)
    .finds("A workload whose pods crash. It only warns if nothing ties that to the run")
    .all_well("no workload is crashing");

fn restarting_pods(subject: &Subject) -> Seen<Vec<Finding>> {
    let (judge, answers_for) = (judge(subject)?, answers_for(subject)?);
    // With no ledger, old restarts cannot be told from new ones.
    let has_restarted = |pod: &Pod| {
        pod.is_restarting() && judge.as_ref().is_some_and(|it| it.answers_for_restarts(pod, Reach::Outcome))
    };
    let mut worst = BTreeMap::new();
    for pod in subject.seen.pods()?.ailing().filter(|pod| pod.is_crashing() || has_restarted(pod)) {
        let blocks = !pod.ready && answers_for(pod) && (judge.is_some() || pod.workload.is_some());
        let known = worst.entry(pod.owner_or_self()).or_insert((blocks, pod));
        if blocks && !known.0 {
            *known = (blocks, pod);
        }
    }
    let finding = |(owner, (blocks, pod)): (ObjectRef, (bool, &Pod))| {
        let what = if pod.ready {
            format!("has restarted {}", count(pod.restarts as usize, "time"))
        } else {
            state_of(pod)
        };
        let finding = if blocks { Finding::block } else { Finding::warn };
        finding(owner, format!("its pod {} {what}", pod.id.name), pod.logs_command())
    };
    Ok(worst.into_iter().map(finding).collect())
}
