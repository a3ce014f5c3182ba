//! Nodes that this run will not replace, and nodes that would go in spite of it.

use super::{Check, Subject};
use crate::model::*;

pub const OWNERSHIP: Check = Check::advising("node-ownership", ownership)
    .finds("Nodes that the run will not replace, and who must")
    .all_well("this run can replace every node");

fn ownership(subject: &Subject) -> Seen<Vec<Finding>> {
    let finding = |node: &Node| match node.kind.owners_task() {
        Some(task) => Some(Finding::warn(
            &node.name,
            format!("this run will not replace this {} node", node.kind),
            task,
        )),
        None if subject.skips(node) && node.kind.drifts() && !node.protected => Some(Finding::warn(
            &node.name,
            "`nodes.skip` leaves it out, but Karpenter replaces it by itself once the run has closed",
            "mark it `karpenter.sh/do-not-disrupt=true` before the run, if it is to stay",
        )),
        None => None,
    };
    Ok(subject.seen.nodes()?.values().filter(|node| subject.lags(node)).filter_map(finding).collect())
}

pub const EXPIRY: Check = Check::blocking("node-expiry", expiry)
    .finds("A node that is stuck deleting or about to expire, or a termination grace period over a protected pod")
    .all_well("no node is about to expire, or stuck deleting")
    .again_before(&[Phase::KarpenterDrift]);

fn expiry(subject: &Subject) -> Seen<Vec<Finding>> {
    /// Longer than most runs. Expiry ignores the fence, and drains before it launches.
    const SOON: jiff::SignedDuration = jiff::SignedDuration::from_hours(6);
    let (fleet, now) = (Fleet::of(subject.seen)?, subject.now);
    let mut findings = Vec::new();
    for member in fleet.members.iter().filter(|member| subject.is_due(member.node)) {
        let claim = &member.claim.name;
        let protected = member.pods.iter().find(|pod| pod.is_protected(now));
        let behind_pdb = || member.moving_pods().find(|pod| fleet.pdbs_over(pod).any(|pdb| pdb.holds(pod)));
        if let Some(since) = member.claim.deleting_since {
            let age = now.duration_since(since).unsigned_abs();
            if age > subject.playbook.timing.stall {
                let pod = protected
                    .copied()
                    .or_else(behind_pdb)
                    .map(|pod| format!(", held by {}", pod.id))
                    .unwrap_or_default();
                findings.push(Finding::block(
                    claim,
                    format!("it has been deleting for {}{pod}", span(age)),
                    "let that drain finish first",
                ));
            }
        } else if let Some((grace, pod)) = member.claim.termination_grace.zip(protected) {
            let message = format!(
                "its terminationGracePeriod of {} means that a drain would delete the protected pod {}",
                span(grace),
                pod.id
            );
            findings.push(Finding::block(
                claim,
                message,
                "let the pod finish; waived, its node is not released while it runs",
            ));
        } else if let Some(expiry) =
            member.claim.expires_at.filter(|expiry| expiry.duration_since(now) < SOON)
        {
            let message = format!("it expires on {}, whatever the fence", moment(expiry));
            findings.push(Finding::warn(
                claim,
                message,
                "start after that, or set `nodes.hold_images` so that its replacement is a tried image",
            ));
        }
    }
    Ok(findings)
}
