//! What will happen by itself once an aborted run has lifted its fence.

use super::Run;
use crate::model::*;

pub fn after_abort(run: &Run, seen: &Observation) -> Seen<Vec<String>> {
    if !run.touched {
        let stays = |hop: &super::Summary| {
            format!(
                "The cluster stays on {}. `ekslift rollback` can still undo the hop that took it there.",
                hop.to
            )
        };
        return Ok(["The run has changed nothing.".into()]
            .into_iter()
            .chain(run.previous.as_deref().map(stays))
            .collect());
    }
    let to = run.playbook.to;
    let mut sentences = Vec::new();
    let mut upgraded = seen.cluster()?.version >= to;
    if let Some(intent) = &run.update {
        upgraded |= matches!(intent.change, EksChange::ControlPlane { to: target, .. } if target == to);
        sentences.push(format!(
            "EKS may still be updating {} to {}, and will finish.",
            intent.change.subject(),
            intent.change.versions().1
        ));
    }
    let (fleet, classes) = (Fleet::of(seen)?, seen.classes()?);
    let will_drift = |member: &&Member| {
        let follows = classes.get(&member.claim.class).is_none_or(|class| class.selector.alias().is_some());
        member.claim.drifted || (upgraded && follows && member.node.minor != Some(to))
    };
    sentences.push(match fleet.members.iter().filter(|member| !member.node.protected).filter(will_drift).count() {
        0 => "No node has drifted, so Karpenter will only scale and consolidate as usual.".into(),
        drifting => format!(
            "Karpenter will then replace {} by itself: within the pools' budgets and the PDBs, but with no canary, waves or gates.",
            count(drifting, "node")
        ),
    });
    if run.images_held {
        sentences.push("The classes stay pinned to their old images until the next `ekslift run`.".into());
    }
    if run.playbook.has_next_hop() {
        sentences.push(format!(
            "No later hop begins. `ekslift run` takes up the way to {} again.",
            run.playbook.whole_way().to
        ));
    }
    sentences.push("Nothing is undone. `ekslift rollback` does that, now or later.".into());
    Ok(sentences)
}
