//! Karpenter drift: resolve the new images, then release a canary and growing waves, each behind a gate.

use std::collections::{BTreeMap, BTreeSet};

use super::context::{Context, first};
use super::*;

/// Karpenter never compares kubelet versions, so this judges by both the kubelet and the image.
pub fn is_outdated(cx: &Context, member: &Member) -> bool {
    !cx.subject().skips(member.node) && (cx.subject().lags(member.node) || has_other_image(cx, member.claim))
}

fn has_other_image(cx: &Context, claim: &Claim) -> bool {
    let planned = cx.run.rotation.images.as_ref().and_then(|images| images.get(&claim.class));
    planned.zip(claim.image.as_ref()).is_some_and(|(planned, image)| !planned.contains(image))
}

pub fn decide(cx: &Context) -> Seen<Decision> {
    if cx.run.rotation.images.is_some() {
        all_seen([cx.seen.classes().map(drop), cx.seen.workloads().map(drop)])?;
    }
    let fleet = Fleet::of(cx.seen)?;
    let rotation = &cx.run.rotation;
    let Some(images) = &rotation.images else { return resolve_images(cx, &fleet) };
    first!(images_changed(cx, images)?);

    let (outdated, mut new): (Vec<_>, Vec<_>) =
        fleet.members.iter().partition(|member| is_outdated(cx, member));
    new.retain(|member| !cx.subject().lags(member.node));
    let crashes = health::crashes(cx, &new)?;
    if !crashes.is_empty() {
        return Ok(Stop::new(Reason::BadImage, "pods crash on the new nodes").because(crashes).into());
    }
    if let Some(wave) = &rotation.wave {
        let fault = || {
            let blockers = health::new_nodes(cx, &new, &wave.workloads)?;
            let message = format!("wave {} has stalled, and what it moved is not healthy", wave.number);
            Ok((!blockers.is_empty()).then(|| Stop::new(blame(&new, &blockers), message).because(blockers)))
        };
        first!(wave::follow(cx, &fleet, wave, fault)?);
        return judge_wave(cx, &fleet, wave, &new);
    }

    if outdated.is_empty() {
        let late = fleet.nodeless.iter().filter(|claim| has_other_image(cx, claim));
        let late: Vec<_> = late
            .map(|claim| Blocker::new(Cause::Replacement, &claim.name, "it has an old image, and no node"))
            .collect();
        if !late.is_empty() {
            return cx.hold("the last old instances to join or go", late, Reason::Stalled);
        }
        return complete(cx, &fleet);
    }
    first!(cx.may_begin(Approval::Phase(Phase::KarpenterDrift)));
    for class in &rotation.proven {
        first!(cx.may_begin(Approval::Canary(class.clone())));
    }
    let unwell = health::new_nodes(cx, &new, &BTreeSet::new())?;
    if !unwell.is_empty() {
        let reason = blame(&new, &unwell);
        return cx.hold("the new nodes to be healthy", unwell, reason);
    }
    first!(cx.expect_version(cx.run.playbook.to)?);
    first!(cx.raise_fence());
    first!(targets::await_healthy(cx, &outdated)?);
    wave::release(cx, &fleet, &outdated, |class| !rotation.proven.contains(class))
}

/// Nodes that the playbook leaves out keep the fence for as long as the run is open.
fn complete(cx: &Context, fleet: &Fleet) -> Seen<Decision> {
    if fleet.members.iter().any(|member| cx.subject().lags(member.node)) {
        return cx.seen.confirm().map(|()| cx.checkpoint());
    }
    cx.lift_fence_and_complete()
}

/// An alias follows the bump by itself; a pinned class is changed. Both then have to show it.
fn resolve_images(cx: &Context, fleet: &Fleet) -> Seen<Decision> {
    first!(saved::keep_release(cx)?);
    let (subject, to) = (cx.subject(), cx.run.playbook.to);
    let classes = cx.seen.classes_in_use()?;
    let to_change = classes
        .iter()
        .map(|class| (class, subject.target_selector(class)))
        .find(|(class, to)| class.selector != *to);
    let held_back = |member: &Member| {
        !subject.skips(member.node)
            && (subject.lags(member.node) || (cx.run.fenced_since.is_some() && member.claim.drifted))
    };
    if to_change.is_none() && !cx.run.phase_worked && !fleet.members.iter().any(held_back) {
        return complete(cx, fleet);
    }
    first!(cx.may_begin(Approval::Phase(Phase::KarpenterDrift)));
    first!(cx.raise_fence());
    if let Some((class, selector)) = to_change {
        first!(cx.expect_version(to)?);
        return Ok(cx.select_images(class, selector));
    }

    let has_nodes = |class: &Class| fleet.claims().any(|claim| claim.class == class.name);
    let is_ready = |class: &Class| {
        class.resolved
            && !class.images.is_empty()
            && class.images.iter().all(|image| image.minor().is_none_or(|minor| minor == to))
    };
    let (ready, behind): (Vec<&Class>, Vec<&Class>) = classes.iter().partition(|class| is_ready(class));
    let blocker = |class: &&Class| {
        let shown = class.images.first().map_or("nothing", |image| &image.name);
        Blocker::new(Cause::ClassImages, &class.name, format!("{} still resolves to {shown}", class.selector))
            .fix("Karpenter rereads the cluster's version every 5 minutes; after that, its log says why")
    };
    let blockers: Vec<_> = behind.iter().filter(|class| has_nodes(class)).map(blocker).collect();
    if !blockers.is_empty() {
        let unready = behind.iter().filter_map(|class| explain::class_not_ready(class));
        let blockers = explain::karpenter_down(cx)?.into_iter().chain(unready).chain(blockers).collect();
        return cx.hold(format!("Karpenter to find the {to} images"), blockers, Reason::Stalled);
    }
    first!(saved::other_images(cx, &ready));
    Ok(Event::ImagesResolved {
        images: ready.iter().map(|class| (class.name.clone(), class.image_ids())).collect(),
    }
    .into())
}

/// The canary vouches for the images that it tried, and `@latest` can move at any time.
fn images_changed(cx: &Context, planned: &BTreeMap<ClassName, BTreeSet<AmiId>>) -> Seen<Option<Stop>> {
    let mut blockers = Vec::new();
    for class in cx.seen.classes()?.values() {
        let live = class.image_ids();
        if let Some(planned) = planned.get(&class.name).filter(|planned| **planned != live) {
            let message = format!(
                "it resolved to {}, and now to {}",
                all_of(planned.difference(&live)),
                all_of(live.difference(planned))
            );
            let fix = match cx.subject().saved_class(&class.name).and_then(SavedClass::pinned) {
                Some(saved) => {
                    format!("resuming pins the class to the plan's {saved}, and starts with a new canary")
                }
                None => format!(
                    "pin the release you trust in `nodes.classes.{}`; resuming starts with a new canary",
                    class.name
                ),
            };
            blockers.push(Blocker::new(Cause::ClassImages, &class.name, message).fix(fix));
        }
    }
    let stop = Stop::new(
        Reason::ImagesChanged,
        "a node class has changed its images, so the canary no longer counts",
    );
    Ok((!blockers.is_empty()).then(|| stop.because(blockers)))
}

/// The gate of a wave whose nodes are gone: healthy, and healthy all through the soak.
fn judge_wave(cx: &Context, fleet: &Fleet, wave: &Wave, new: &[&Member]) -> Seen<Decision> {
    let ended = |result| cx.seen.confirm().map(|()| Event::WaveEnded { number: wave.number, result }.into());
    if fleet.claims().filter(|claim| wave.nodes.contains_key(&claim.name)).count() == wave.nodes.len() {
        return ended(WaveResult::NothingMoved);
    }
    let blockers = health::new_nodes(cx, new, &wave.workloads)?;
    let proves = |class: &ClassName| new.iter().any(|member| member.claim.class == *class && member.serves());
    if blockers.is_empty() && wave.canary.as_ref().is_some_and(|class| !proves(class)) {
        return ended(WaveResult::NothingLaunched);
    }
    let reason = blame(new, &blockers);
    first!(health::soak(cx, &format!("wave {}", wave.number), blockers, reason)?);
    ended(WaveResult::Passed)
}

fn blame(new: &[&Member], blockers: &[Blocker]) -> Reason {
    let on_new_node =
        |blocker: &Blocker| new.iter().any(|member| blocker.node.as_ref() == Some(&member.node.name));
    if blockers.iter().any(on_new_node) { Reason::BadImage } else { Reason::Failed }
}
