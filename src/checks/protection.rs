//! Pods and nodes that someone else has marked `karpenter.sh/do-not-disrupt`.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::drains::{self, Drains};
use super::{Check, Subject};
use crate::model::*;

pub const DO_NOT_DISRUPT: Check = Check::blocking("do-not-disrupt", do_not_disrupt)
    .finds(
        "A node to be replaced that someone else has protected, or a protected pod on one, and until when. \
         It only warns if the protection ends by itself: with a Job, or at a time within the run",
    )
    .all_well("nobody else protects a node to be replaced");

fn do_not_disrupt(subject: &Subject) -> Seen<Vec<Finding>> {
    let mut findings = Vec::new();
    let is_held =
        |node: &&Node| node.protected && node.kind.drifts() && !node.deleting && subject.is_due(node);
    for Node { name, .. } in subject.seen.nodes()?.values().filter(is_held) {
        let fix = format!(
            "`kubectl annotate node {} karpenter.sh/do-not-disrupt-`, or leave it out with `nodes.skip`",
            shell_word(name)
        );
        let message = "someone has marked it do-not-disrupt, so it stays until they take that off";
        findings.push(Finding::block(name, message, fix).like("protected with no end", "node"));
    }

    let drains = Drains::of(subject)?;
    let mut protected: BTreeMap<_, Vec<_>> = BTreeMap::new();
    // EKS knows nothing of the annotation.
    for (pod, _) in drains.pods().filter(|(pod, node)| node.kind.drifts() && pod.is_protected(subject.now)) {
        protected.entry(pod.owner_or_self()).or_default().push(pod);
    }
    if protected.is_empty() {
        return Ok(findings);
    }
    let (claims, horizon) = (subject.seen.claims()?, drains::horizon(subject)?);
    let forceful = claims.values().filter(|claim| claim.termination_grace.is_some());
    let forceful: QuickSet<_> = forceful.filter_map(|claim| claim.provider_id.as_ref()).collect();
    // `node-expiry` blocks on those, and one cause should need one waiver.
    let would_be_deleted = |pod: &&Pod| {
        drains.under(pod).and_then(|node| node.provider_id.as_ref()).is_some_and(|id| forceful.contains(id))
    };
    for (owner, pods) in protected {
        let end = pods.iter().filter_map(|pod| pod.protected_until).max().filter(|end| *end < Timestamp::MAX);
        let finishes = pods.iter().all(|pod| pod.runs_to_end);
        let until = match end {
            Some(end) => format!("until {}", moment(end)),
            None if finishes => "until it finishes".into(),
            None => "with no end".into(),
        };
        let message = format!(
            "do-not-disrupt on {} holds {} {until}",
            some_of(pods.iter().map(|pod| &pod.id.name)),
            some_of(pods.iter().filter_map(|pod| pod.node.as_ref()).collect::<BTreeSet<_>>())
        );

        let remove = "take `karpenter.sh/do-not-disrupt` off its pods for the upgrade";
        findings.push(if finishes || end.is_some_and(|end| end.duration_since(subject.now) < horizon) {
            let fix = "start after that, or expect its node to go last and the run to halt until then";
            Finding::warn(owner, message, fix).like("protected for a while", "workload")
        } else if pods.iter().all(would_be_deleted) {
            Finding::warn(owner, message, remove).like("protected with no end", "workload")
        } else {
            Finding::block(
                owner,
                message,
                format!("{remove}; a waiver lets the run start, but moves no node"),
            )
            .like("protected past the run", "workload")
        });
    }
    Ok(findings)
}
