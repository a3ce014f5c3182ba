//! Aborting: letting go of the images that the run held, and what then happens by itself.

use super::context::Context;
use super::{Decision, Outcome, Run};
use crate::model::*;
use crate::playbook::DriverKind;

/// The owner's selector, for a class that the run has pinned and not yet put back.
fn held<'a>(run: &'a Run, class: &Class) -> Option<&'a ImageSelector> {
    let old = run.recorded.old_images.get(&class.name)?;
    let is_ours = run.images_held || run.recorded.held_classes.contains(&class.name);
    (is_ours && run.rollback.is_none() && old.is_pinned(class) && old.selector != class.selector)
        .then_some(&old.selector)
}

/// A pin that nobody asked for goes with the run. One in Terraform's code stays, since an abort applies nothing.
fn releases_images(run: &Run) -> bool {
    run.playbook.nodes.hold_images.is_none()
        && !run.recorded.held_classes.is_empty()
        && run.playbook.driver_of(ObjectKind::Classes) == DriverKind::Api
}

pub(super) fn release_held_images(cx: &Context) -> Seen<Option<Decision>> {
    if cx.run.outcome != Some(Outcome::Aborted) || !releases_images(cx.run) {
        return Ok(None);
    }
    let mut classes = cx.seen.classes()?.values();
    Ok(classes.find_map(|class| Some(cx.select_images(class, held(cx.run, class)?.clone()))))
}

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
        let is_released = |class| releases_images(run) && held(run, class).is_some();
        let follows = classes
            .get(&member.claim.class)
            .is_none_or(|it| it.selector.alias().is_some() || is_released(it));
        member.claim.drifted || (upgraded && follows && member.node.minor != Some(to))
    };
    let is_skipped = |node: &Node| {
        upgraded
            && node.minor != Some(to)
            && run.playbook.nodes.skip.as_ref().is_some_and(|it| it.matches(&node.labels))
    };
    sentences.push(match fleet.members.iter().filter(|member| !member.node.protected && !is_skipped(member.node)).filter(will_drift).count() {
        0 => "No node has drifted, so Karpenter will only scale and consolidate as usual.".into(),
        drifting => format!(
            "Karpenter will then replace {} by itself: within the pools' budgets and the PDBs, but with no canary, waves or gates.",
            count(drifting, "node")
        ),
    });
    let pinned =
        some_of(classes.values().filter(|class| held(run, class).is_some()).map(|class| &class.name));
    if !pinned.is_empty() {
        sentences.push(match releases_images(run) {
            true => format!("The run's pin comes off {pinned}, so that the alias applies again."),
            false => {
                format!("The classes stay pinned to their old images until the next `ekslift run`: {pinned}.")
            }
        });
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
