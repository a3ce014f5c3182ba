//! Karpenter drift: resolve the new images, then release a canary and growing waves, each behind a gate.

use std::collections::{BTreeMap, BTreeSet};

use super::context::{Context, first};
use super::*;
use crate::ledger::Reach;

/// Karpenter never compares kubelet versions, so this judges by both the kubelet and the image.
pub fn is_outdated(cx: &Context, member: &Member) -> bool {
    !cx.subject().skips(member.node)
        && (cx.subject().lags(member.node) || cx.run.has_other_image(member.claim))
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
    first!(failed_launches(cx, &fleet)?);
    if let Some(wave) = &rotation.wave {
        if !cx.run.timers.contains_key(&Timer::Soak) {
            first!(proof::watch(cx, Reach::NewNodes)?);
        }
        first!(wave::follow(cx, &fleet, wave)?);
        return judge_wave(cx, &fleet, wave, &new);
    }

    first!(proof::hold(cx, Reach::NewNodes, |_| false)?);
    if outdated.is_empty() {
        let late = fleet.nodeless.iter().filter(|claim| cx.run.has_other_image(claim));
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

    first!(cx.expect_version(cx.run.playbook.to)?);
    first!(cx.raise_fence());
    let stand_ins = stand_ins(cx, &new)?;
    let needs_canary = |member: &Member| {
        let class = &member.claim.class;
        let has_stand_in = || stand_ins.iter().any(|(pool, taints)| can_stand_in(pool, taints, member));
        !(rotation.proven.contains(class) || (rotation.stood_in_for.contains(class) && has_stand_in()))
    };
    wave::release(cx, &fleet, &outdated, needs_canary)
}

/// Pods can find room on other nodes, and so let a wave pass while no new one comes up. A launch that fails
/// says nothing against the image only if a later one has worked.
fn failed_launches(cx: &Context, fleet: &Fleet) -> Seen<Option<Stop>> {
    let is_due = |claim: &Claim| claim.image.is_some() && !cx.run.has_other_image(claim);
    let has_failed = |claim: &Claim| {
        let has_worked = |later: &Claim| {
            later.initialized && later.class == claim.class && later.born >= claim.born && is_due(later)
        };
        is_due(claim)
            && claim.born.is_some_and(|born| cx.is_past(born, cx.timing().stall))
            && !fleet.claims().any(has_worked)
    };
    let failed = explain::launching(fleet, has_failed);
    if failed.is_empty() || !explain::karpenter_down(cx)?.is_empty() {
        return Ok(None);
    }
    cx.seen.confirm()?;
    let message = format!("no replacement node came up in {}", span(cx.timing().stall));
    Ok(Some(Stop::new(Reason::BadImage, message).because(failed)))
}

/// The pools that run a proven image, each with the taints that keep other pods off its nodes.
fn stand_ins<'a>(cx: &Context<'a>, new: &[&Member<'a>]) -> Seen<Vec<(&'a Pool, BTreeSet<&'a str>)>> {
    let pools = cx.seen.pools()?;
    let proven = new
        .iter()
        .filter(|member| cx.run.rotation.proven.contains(&member.claim.class) && member.claim.initialized);
    let one_each: BTreeMap<_, _> = proven.map(|member| (&member.claim.pool, member.node)).collect();
    Ok(one_each.into_iter().filter_map(|(name, node)| Some((pools.get(name)?, dedications(node)))).collect())
}

/// With weighted pools, a node's pods can move to another class, and its own may never launch. But pods
/// that only its own pool can take would meet that class's untried image, and need a canary.
fn can_stand_in(pool: &Pool, taints: &BTreeSet<&str>, member: &Member) -> bool {
    let fits = |pod: &Pod| {
        pod.placement.is_empty() || pod.placement.iter().any(|term| term.iter().all(|it| pool.can_meet(it)))
    };
    dedications(member.node) == *taints && member.moving_pods().all(fits)
}

/// The taints that its pool gave it, as against those that come and go.
fn dedications(node: &Node) -> BTreeSet<&str> {
    let is_passing = |key: &str| key.starts_with("node.kubernetes.io/") || key.starts_with("karpenter.sh/");
    let lasting =
        node.taints.iter().filter(|taint| taint.effect != "PreferNoSchedule" && !is_passing(&taint.key));
    lasting.map(|taint| taint.key.as_str()).collect()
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

/// The proof of a wave whose nodes are gone. A canary counts for the classes whose new nodes run its pods.
fn judge_wave(cx: &Context, fleet: &Fleet, wave: &Wave, new: &[&Member]) -> Seen<Decision> {
    let ended = |result, proved| {
        cx.seen.confirm().map(|()| Event::WaveEnded { number: wave.number, result, proved }.into())
    };
    if fleet.claims().filter(|claim| wave.nodes.contains_key(&claim.name)).count() == wave.nodes.len() {
        return ended(WaveResult::NothingMoved, BTreeSet::new());
    }
    let Some(class) = &wave.canary else {
        first!(proof::soak(cx, Reach::Moved, cx.run.playbook.nodes.soak)?);
        return ended(WaveResult::Passed, BTreeSet::new());
    };
    let has_landed = |pod: &Pod| {
        !pod.node_bound && pod.born.is_some_and(|it| it.as_second() >= wave.released_at.as_second())
    };
    let was_moved = |pod: &Pod| {
        has_landed(pod) && pod.workload.as_ref().is_none_or(|owner| wave.workloads.contains(owner))
    };
    let works = |pod: &Pod| !pod.node_bound && (pod.serves() || pod.has_succeeded == Some(true));
    let proves = |member: &&&Member| {
        member.pods().any(|pod| works(pod) && (member.claim.class == *class || was_moved(pod)))
    };
    let proved: BTreeSet<_> = new.iter().filter(proves).map(|member| member.claim.class.clone()).collect();
    if proved.is_empty() && !new.iter().flat_map(|member| member.pods()).any(has_landed) {
        first!(proof::hold(cx, Reach::Moved, proof::is_needed)?);
    } else {
        first!(proof::soak(cx, Reach::Moved, cx.run.playbook.nodes.soak)?);
    }
    ended(if proved.is_empty() { WaveResult::NothingLaunched } else { WaveResult::Passed }, proved)
}
