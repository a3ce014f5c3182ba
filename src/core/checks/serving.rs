//! Are the workloads serving? The ledger says which problems the run caused. With no ledger, every problem counts.

use std::collections::BTreeMap;

use ekslift_model::k8s::{Pod, Workload};
use ekslift_model::text::{count, some_of};
use ekslift_model::upgrade::{Blocker, Finding, Fix};
use ekslift_model::{ObjectRef, ReadResult};
use ekslift_playbook::Settings;
use jiff::Timestamp;

use super::{Check, NODES_READY};
use crate::ledger::{Blame, HealthProblem, LedgerCheck, LedgerInputs, MOST_EXPLAINED, Reach, state_of};
use crate::target::{DesiredState, WORKLOADS_READY_ID};

pub const WORKLOADS_READY: Check = Check::blocking(WORKLOADS_READY_ID, workloads)
    .finds(
        "A workload that the run has left with too few Ready pods or healthy targets, or that fails on new nodes. It \
         warns of trouble that is its owner's. With no step to go by, any workload that lacks Ready pods",
    )
    .pass_message("every workload has its pods Ready");

/// Whether a waiver covers the problem: one of `workloads-ready` for a workload, or of `nodes-ready` for a node.
pub fn waives(playbook: &Settings, problem: &HealthProblem, now: Timestamp) -> bool {
    let check = if problem.owner.is_some() { WORKLOADS_READY.id } else { NODES_READY.id };
    !playbook.waivers.is_empty() && playbook.waives(check, &problem.object(), now)
}

/// `None` if no step has been taken, and so there is nothing to compare with.
fn judge<'a>(desired: &DesiredState<'a>) -> ReadResult<Option<LedgerCheck<'a>>> {
    let DesiredState { playbook, seen, now, .. } = *desired;
    let terms = LedgerInputs { playbook, seen, is_undoing: desired.rollback.is_some(), now };
    let ledger = desired.recorded.ledger.as_deref().filter(|it| it.has_steps || desired.rollback.is_some());
    ledger.map(|ledger| LedgerCheck::new(ledger, terms)).transpose()
}

/// Whether the problem blocks: the run caused it, or its cause is unknown and the workload has no Ready pod.
fn counts(problem: &HealthProblem) -> bool {
    problem.is_harm() || (problem.blame == Blame::Nobody && problem.is_an_outage())
}

fn workloads(desired: &DesiredState) -> ReadResult<Vec<Finding>> {
    let (judge, mut findings) = (judge(desired)?, BTreeMap::new());
    if let Some(judge) = &judge {
        let mut problems = [judge.problems(Reach::Outcome)?, judge.missing_targets(Reach::Outcome)?].concat();
        problems.retain(|problem| problem.owner.is_some());
        problems.sort_by_key(|problem| !counts(problem));
        for problem in &problems {
            if findings.contains_key(&problem.object()) {
                continue;
            }
            let Blocker { object, message, fix, .. } =
                judge.blocker(problem, findings.len() < MOST_EXPLAINED)?;
            let fix = fix.unwrap_or("give it time, and look again".into());
            findings.insert(
                object.clone(),
                match problem.blame {
                    _ if counts(problem) => Finding::block(object, message, fix),
                    Blame::Owner => {
                        Finding::warn(object, format!("{message}; nothing ties that to the run"), fix)
                    }
                    _ => Finding::warn(object, message, fix),
                },
            );
        }
    }
    for Workload { id, ready, desired, .. } in desired.seen.workloads()?.those(|it| it.ready < it.desired) {
        let finding = if judge.is_some() { Finding::warn } else { Finding::block };
        let message = format!("this {} has {ready} of {desired} pods Ready", id.kind);
        findings
            .entry(id.object.to_string())
            .or_insert_with(|| finding(&id.object, message, id.describe_command()));
    }
    Ok(findings.into_values().collect())
}

/// A test of whether the run caused a pod's problem, with no waiver. With no ledger, it is true of every pod.
fn answers_for(desired: &DesiredState) -> ReadResult<impl Fn(&Pod) -> bool> {
    let problems = judge(desired)?.map(|judge| judge.problems(Reach::Outcome)).transpose()?;
    let is_open = |it: &&HealthProblem| it.is_harm() && !waives(desired.playbook, it, desired.now);
    let harmed: Option<Vec<_>> =
        problems.map(|all| all.iter().filter(is_open).filter_map(|it| Some(it.pod?.id.clone())).collect());
    Ok(move |pod: &Pod| harmed.as_ref().is_none_or(|harmed| harmed.contains(&pod.id)))
}

pub const PODS_PENDING: Check = Check::blocking("pods-pending", pending_pods)
    .finds("Pods that cannot start. It only warns if nothing ties them to the run")
    .pass_message("no pod is stuck Pending");

fn pending_pods(desired: &DesiredState) -> ReadResult<Vec<Finding>> {
    let pending: Vec<_> = desired.seen.pods()?.ailing().filter(|pod| pod.is_stuck_pending()).collect();
    if pending.is_empty() {
        return Ok(Vec::new());
    }
    let finding =
        if pending.iter().copied().any(answers_for(desired)?) { Finding::block } else { Finding::warn };
    let message = format!(
        "{} cannot start: {}",
        count(pending.len(), "pod"),
        some_of(pending.iter().map(|pod| &pod.id))
    );
    let fix = Fix::kubectl("get pods --all-namespaces --field-selector status.phase=Pending");
    Ok(vec![finding(&desired.playbook.cluster.name, message, fix)])
}

pub const PODS_RESTARTING: Check = Check::blocking("pods-restarting", restarting_pods)
    .finds("A workload whose pods crash. It only warns if nothing ties that to the run")
    .pass_message("no workload is crashing");

fn restarting_pods(desired: &DesiredState) -> ReadResult<Vec<Finding>> {
    let (judge, answers_for) = (judge(desired)?, answers_for(desired)?);
    // With no ledger, old restarts cannot be told from new ones.
    let has_restarted = |pod: &Pod| {
        pod.is_restarting() && judge.as_ref().is_some_and(|it| it.answers_for_restarts(pod, Reach::Outcome))
    };
    let mut worst = BTreeMap::new();
    for pod in desired.seen.pods()?.ailing().filter(|pod| pod.is_crashing() || has_restarted(pod)) {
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
