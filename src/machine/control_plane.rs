//! The control plane: fence, check again, bump, and wait until every answer agrees.

use super::context::{Context, first};
use super::*;
use crate::checks;

pub fn decide(cx: &Context) -> Seen<Decision> {
    let (from, to) = (cx.run.playbook.from, cx.run.playbook.to);
    let approval = Approval::Phase(Phase::ControlPlane);
    first!(update::follow(cx)?);
    if has_moved(cx, to)? {
        // Someone else's bump, or an earlier run's: drift may start at any moment.
        let exposed = cx.seen.nodes()?.values().any(|node| node.kind.drifts() && cx.subject().lags(node));
        if let Some(raise) = cx.raise_fence().filter(|_| exposed) {
            // The fence only keeps changes from happening, so it needs no window.
            return Ok(cx.out_of_time().or(cx.ask(approval)).unwrap_or(raise.into()));
        }
        return Ok(settle(cx, to)?.unwrap_or(cx.checkpoint()));
    }

    first!(cx.expect_version(from)?);
    first!(cx.may_begin(approval));
    first!(groups::level(cx)?);
    // Fence before the bump: an alias follows the cluster's version, so drift starts within minutes.
    first!(cx.raise_fence());
    let change = EksChange::ControlPlane { from, to };
    first!(update::look(cx, &change)?);
    let disruptions = stop::disruptions(cx.seen, |claim| !cx.is_waived(checks::NODE_EXPIRY.id, &claim.name))?;
    if !disruptions.is_empty() {
        return cx.hold("disruptions under way to finish", disruptions, Reason::Stalled);
    }
    first!(last_look(cx)?);
    cx.seen.confirm()?;

    let recorded = Recorded {
        old_images: OldImages::of_all(cx.seen, to, &cx.run.recorded.old_images)?,
        addon_bridges: cx
            .seen
            .addons()?
            .iter()
            .map(|(name, addon)| (name.clone(), addon.version.clone()))
            .collect(),
        group_images: cx.seen.group_images()?,
        ..cx.run.recorded.clone()
    };
    if recorded != cx.run.recorded {
        return Ok(Event::Recorded { recorded: Box::new(recorded) }.into());
    }
    first!(hold_images(cx)?);
    update::start(cx, change)
}

/// Pins each alias to what it gives now, so that the bump changes no image.
fn hold_images(cx: &Context) -> Seen<Option<Decision>> {
    if !cx.run.playbook.nodes.hold_images || cx.run.images_held {
        return Ok(None);
    }
    for class in cx.seen.classes_in_use()? {
        let pin = cx.run.recorded.old_images.get(&class.name).and_then(|old| old.pin.as_ref().ok());
        match (class.selector.alias(), pin.filter(|_| cx.subject().rival_for(class).is_none())) {
            (Some(_), Some(ids)) => return Ok(Some(cx.select_images(class, class.selector.pinned_to(ids)))),
            // Its finding was waived. The fence then stays up in a pause, as without `hold_images`.
            (Some(_), None) => return Ok(None),
            (None, _) if !class.resolved => return rollback::await_pins(cx, &[class]).map(Some),
            (None, _) => {}
        }
    }
    // Auto Mode's images cannot be held, so its nodes need the fence at all times.
    Ok(cx.seen.pools()?.values().all(|pool| pool.class.is_some()).then(|| Event::ImagesHeld.into()))
}

/// Hours may have passed since preflight, and there is no cheap way back from here.
fn last_look(cx: &Context) -> Seen<Option<Decision>> {
    let subject = cx.subject();
    let blocking: Vec<_> = checks::PREFLIGHT.iter().filter(|check| !check.advises).copied().collect();
    let mut blockers = Blocker::of_findings(&recheck::findings(cx, &blocking)?);
    for (name, addon) in cx.seen.addons()? {
        if subject.addon_plan(name, subject.playbook.from)?.is_ok_and(|plan| !plan.route.before.is_empty()) {
            let message =
                format!("it is now on {}, which does not support {}", addon.version, subject.playbook.to);
            blockers.push(
                Blocker::new(Cause::ChangedElsewhere, name, message)
                    .fix("put it back on a version for both minors"),
            );
        }
    }
    if blockers.is_empty() {
        return Ok(None);
    }
    recheck::hold(cx, blockers).map(Some)
}

/// For minutes after an update EKS may report either version, so its list of updates counts too.
pub fn has_moved(cx: &Context, to: Minor) -> Seen<bool> {
    let ours = |unsettled: &Unsettled| {
        unsettled.succeeded
            && matches!(unsettled.change, EksChange::ControlPlane { to: reached, .. } if reached == to)
    };
    if cx.run.unsettled.as_ref().is_some_and(ours) || cx.seen.cluster()?.version == to {
        return Ok(true);
    }
    let minors = [cx.run.playbook.from, cx.run.playbook.to].map(|minor| minor.to_string());
    // Only the last counts, whatever its end: one that failed may have been applied all the same.
    let moves = cx
        .seen
        .updates(&UpdateTarget::Cluster)?
        .iter()
        .filter(|update| minors.iter().any(|minor| update.moves_to(minor)));
    let last = moves.max_by_key(|update| update.created_at);
    Ok(last.is_some_and(|last| last.status == UpdateStatus::Successful && last.moves_to(&to.to_string())))
}

/// `None` once the control plane is well and has reported `version`, and nothing else, for `timing.settle`.
pub fn settle(cx: &Context, version: Minor) -> Seen<Option<Decision>> {
    let findings = checks::run(std::slice::from_ref(&checks::CONTROL_PLANE_READY), &cx.subject())?;
    if let Some(failure) = cx.seen.failures().next() {
        return Err(Gap::Failed(failure.clone()));
    }
    let blockers = Blocker::of_findings(&findings);
    if !blockers.is_empty() {
        if cx.run.timers.contains_key(&Timer::Settle) {
            return Ok(Some(Event::TimerStopped { timer: Timer::Settle }.into()));
        }
        let on = format!("the control plane to be ready on {version}");
        return cx.hold(on, blockers, Reason::ControlPlaneFailed).map(Some);
    }
    let Some(Unsettled { change: change @ EksChange::ControlPlane { .. }, .. }) = &cx.run.unsettled else {
        return Ok(None);
    };
    let waiting =
        cx.wait(Timer::Settle, cx.timing().settle, format!("the control plane to stay on {version}"), &[]);
    if waiting.is_none() {
        // The API servers have been replaced, and a watch on an old one may have gone silent.
        cx.seen.confirm()?;
    }
    Ok(waiting.or_else(|| Some(Event::UpdateSettled { change: change.clone() }.into())))
}
