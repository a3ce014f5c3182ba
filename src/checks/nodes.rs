//! Nodes that are unwell, nodes that this run will not replace, and nodes that would go in spite of it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;

use super::{Check, Subject, drains};
use crate::model::*;

pub const HEALTH: Check = Check::blocking("node-health", health)
    .finds(
        "Nodes that are NotReady or under pressure. One that Karpenter is to replace blocks if it is NotReady or \
         has never initialised, since drift leaves such a node where it is",
    )
    .all_well("every node is Ready, and none is under pressure");

fn health(subject: &Subject) -> Seen<Vec<Finding>> {
    /// Karpenter's own patience with a node that has not joined.
    const STARTING: SignedDuration = SignedDuration::from_mins(15);
    let (nodes, claims) = (subject.seen.nodes()?, claims_by_instance(subject)?);
    let mut findings = Vec::new();
    for node in nodes.values().filter(|node| !node.deleting) {
        let claim = node.provider_id.as_ref().and_then(|id| claims.get(id));
        let unborn = claim.filter(|claim| !claim.initialized);
        if unborn.and_then(|claim| claim.born).is_some_and(|born| subject.now.duration_since(born) < STARTING)
        {
            continue;
        }
        let pressures = all_of(&node.pressures);
        if node.ready && unborn.is_none() {
            if !pressures.is_empty() {
                let message =
                    format!("it reports {pressures}, so its pods may be evicted or fail at any time");
                findings.push(
                    Finding::warn(&node.name, message, node.describe_command())
                        .like("under pressure", "node"),
                );
            }
            continue;
        }
        let mut message = match unborn.and_then(|claim| claim.waiting_on.as_ref()) {
            Some(reason) => format!("it has never initialised ({reason})"),
            None if node.ready => "it has never initialised".into(),
            None => "it is NotReady".into(),
        };
        if !pressures.is_empty() {
            message += &format!(", with {pressures}");
        }
        let finding = match claim.filter(|_| subject.is_due(node)) {
            Some(claim) => Finding::block(
                &node.name,
                format!("{message}, and drift will not replace it"),
                format!(
                    "mend it, or replace it now with `kubectl delete nodeclaim {}`",
                    shell_word(&claim.name)
                ),
            ),
            None => Finding::warn(&node.name, message, node.describe_command()),
        };
        findings.push(finding.like("not Ready", "node"));
    }
    Ok(findings)
}

fn claims_by_instance<'a>(subject: &Subject<'a>) -> Seen<QuickMap<&'a ProviderId, &'a Claim>> {
    Ok(subject
        .seen
        .claims()?
        .values()
        .filter_map(|claim| Some((claim.provider_id.as_ref()?, claim)))
        .collect())
}

pub const OWNERSHIP: Check = Check::advising("node-ownership", ownership)
    .finds(
        "Nodes that the run will not replace, and who must: self-managed and hybrid ones, those with a pool's label \
         and no NodeClaim, Fargate pods that no restart replaces, and what `nodes.skip` leaves out",
    )
    .all_well("this run can replace every node");

fn ownership(subject: &Subject) -> Seen<Vec<Finding>> {
    let (nodes, claims) = (subject.seen.nodes()?, claims_by_instance(subject)?);
    let lagging = || nodes.values().filter(|node| subject.lags(node) && !node.deleting);
    let has_fargate = lagging().any(|node| node.kind == NodeKind::Fargate);
    let stranded = if has_fargate { subject.pods_not_restarted()? } else { BTreeMap::new() };
    let skipped: BTreeSet<_> = nodes
        .values()
        .filter(|node| subject.skips(node))
        .filter_map(|node| node.node_group.as_ref())
        .collect();
    let finding = |node: &Node| {
        let warn = |label: &str, message: &str, fix: &str| {
            Some(Finding::warn(&node.name, message, fix).like(label, "node"))
        };
        let has_claim = node.provider_id.as_ref().is_some_and(|id| claims.contains_key(id));
        if let Some(task) = node.kind.owners_task() {
            let group = node.labels.get("alpha.eksctl.io/nodegroup-name");
            let group = group.map(|group| format!(" of eksctl's group {group}")).unwrap_or_default();
            let message = format!("this run will not replace this {} node{group}", node.kind);
            warn(&format!("{}, so not replaced", node.kind), &message, task)
        } else if node.kind.drifts() && !has_claim {
            warn(
                "made by hand, so not replaced",
                "it has a pool's label but no NodeClaim, so Karpenter will never replace it",
                "whoever launched it must drain and replace it after the bump",
            )
        } else if node.kind.drifts() && subject.skips(node) && !node.protected {
            warn(
                "skipped, but not protected",
                "`nodes.skip` leaves it out, but Karpenter replaces it by itself once the run has closed",
                "mark it `karpenter.sh/do-not-disrupt=true` before the run, if it is to stay",
            )
        } else if let Some(group) = node.node_group.as_ref().filter(|group| skipped.contains(group)) {
            let message =
                format!("`nodes.skip` matches a node of {group}, and EKS rolls a group whole or not at all");
            warn("in a skipped group", &message, "its owner must update the group after the bump")
        } else {
            let pod = stranded
                .get(&node.name)
                .filter(|_| node.kind == NodeKind::Fargate && !subject.skips(node))?;
            let message = format!("no rolling restart replaces {}, the pod on this Fargate node", pod.id);
            warn("on Fargate, and not restarted", &message, "its owner must delete that pod after the bump")
        }
    };
    Ok(lagging().filter_map(finding).collect())
}

pub const EXPIRY: Check = Check::blocking("node-expiry", expiry)
    .finds(
        "A node that is stuck deleting, or whose termination grace period would delete a protected pod. \
         It warns where that protection ends by itself or the period would override a PDB, and of nodes that expire during the run",
    )
    .all_well("no node is about to expire, or stuck deleting")
    .again_before(&[Phase::KarpenterDrift]);

fn expiry(subject: &Subject) -> Seen<Vec<Finding>> {
    let (fleet, horizon, now) = (Fleet::of(subject.seen)?, drains::horizon(subject)?, subject.now);
    // The fence waits for every drain, and any drain uses up its pool's budget.
    if !fleet.members.iter().any(|member| subject.is_due(member.node)) {
        return Ok(Vec::new());
    }
    let mut findings: Vec<_> =
        fleet.nodeless.iter().filter_map(|claim| stuck(subject, claim, None)).collect();
    for member in &fleet.members {
        let claim = member.claim;
        let lasts = |pod: &Pod| {
            !pod.runs_to_end && pod.protected_until.is_some_and(|end| end.duration_since(now) >= horizon)
        };
        let protected = member.pods().filter(|pod| pod.is_protected(now)).max_by_key(|pod| lasts(pod));
        let behind_pdb = || {
            member.pods().filter(|pod| pod.is_evicted_by_karpenter()).find_map(|pod| {
                let over: Vec<_> = fleet.pdbs_over(pod).collect();
                Some((pod, *over.iter().find(|pdb| over.len() > 1 || pdb.holds(pod))?))
            })
        };
        if claim.is_deleting() {
            let terminating = || member.pods().find(|pod| pod.deleting);
            let holder = protected.or_else(|| Some(behind_pdb()?.0)).or_else(terminating);
            findings.extend(stuck(subject, claim, holder.or_else(|| member.moving_pods().next())));
            continue;
        }
        if !subject.is_due(member.node) {
            continue;
        }
        if let Some(grace) = claim.termination_grace {
            let drain =
                format!("its terminationGracePeriod of {} means that a drain would delete", span(grace));
            if let Some(pod) = protected {
                let message = format!("{drain} the protected pod {}", pod.id);
                let finding = if lasts(pod) {
                    let fix = "let the pod finish; waived, its node is not released while it runs";
                    Finding::block(&claim.name, message, fix)
                } else {
                    Finding::warn(
                        &claim.name,
                        message,
                        "none needed: its node is not released until that ends",
                    )
                };
                findings.push(finding.like("would delete a protected pod", "node"));
            } else if let Some((pod, pdb)) = behind_pdb() {
                // The PDB's own finding blocks.
                let message = format!("{drain} {} past its PDB, {}", pod.id, pdb.id.name);
                let fix =
                    "mend the PDB; until then the run keeps this node fenced, but `ekslift abort` would not";
                findings.push(Finding::warn(&claim.name, message, fix).like("would override a PDB", "node"));
            }
        }
        // Expiry ignores the fence, and drains before it launches.
        if let Some(expiry) = claim.expires_at.filter(|expiry| expiry.duration_since(now) < horizon) {
            let message = format!("it expires on {}, whatever the fence", moment(expiry));
            let fix = "start after that, or expect it to be replaced outside any wave";
            findings.push(Finding::warn(&claim.name, message, fix).like("expires during the run", "node"));
        }
    }
    Ok(findings)
}

fn stuck(subject: &Subject, claim: &Claim, holder: Option<&Pod>) -> Option<Finding> {
    let age = subject.now.duration_since(claim.deleting_since?).unsigned_abs();
    let (cause, fix) = match holder {
        Some(pod) => (format!(", held by {}", pod.id), "let that pod go, so that the drain finishes"),
        None if claim.finalizers.is_empty() => {
            (String::new(), "let that finish first; Karpenter's log says why it has not")
        }
        None => (
            format!(", kept by {}", all_of(&claim.finalizers)),
            "mend the controller that owns that finalizer",
        ),
    };
    let finding = Finding::block(&claim.name, format!("it has been deleting for {}{cause}", span(age)), fix);
    (age > subject.playbook.timing.stall).then(|| finding.like("stuck deleting", "node"))
}
