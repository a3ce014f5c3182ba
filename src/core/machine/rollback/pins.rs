//! The EC2NodeClasses that a rollback cannot pin by itself. It restores everything else before it waits for them.

use std::collections::BTreeSet;

use ekslift_model::k8s::{Ec2NodeClass, KarpenterNodes};
use ekslift_model::upgrade::{Blocker, Cause};
use ekslift_model::{NodeClassName, ReadResult};

use crate::journal::Event;
use crate::machine::context::Context;
use crate::machine::{Decision, marks};
use crate::plan;
use crate::plan::Pin;

/// An EC2NodeClass that may still launch new AMIs.
pub struct Unpinned<'a> {
    pub class: &'a Ec2NodeClass,
    /// It has its pin, which Karpenter has yet to take up.
    pub is_resolving: bool,
    /// The run knew it before the upgrade, so its old nodes would drift once the fence lifts. A newer class is only
    /// reported.
    pub is_awaited: bool,
    blocker: Blocker,
}

pub fn is_upgraded(cx: &Context) -> ReadResult<bool> {
    Ok(cx.run.recorded.upgraded_at.is_some() || cx.seen.cluster()?.version >= cx.run.playbook.to)
}

pub fn unpinned<'a>(cx: &Context<'a>) -> ReadResult<Vec<Unpinned<'a>>> {
    if !is_upgraded(cx)? {
        return Ok(Vec::new());
    }
    let (desired, playbook) = (cx.desired(), &cx.run.playbook);
    let judge = |class: &'a Ec2NodeClass| {
        let old = cx.run.recorded.old_images.get(&class.name);
        let blocker = |message: String| Blocker::new(Cause::ClassImages, &class.name, message);
        let pin = plan::pin_needed(&desired, class, playbook.to);
        let is_resolving = pin.is_none();
        let blocker = match pin {
            Some(Pin::Ours(selector)) => blocker(format!("someone has changed it to {}", class.selector))
                .fix(format!("where the class is kept, set amiSelectorTerms to the ids {selector}")),
            Some(Pin::Owners(owner, selector)) => {
                let family = selector.family.as_deref().unwrap_or("its present family");
                blocker(format!("{owner} owns it, and would undo a pin made here")).fix(format!(
                    "in {owner}, set amiSelectorTerms to the ids {selector}, and amiFamily to {family}"
                ))
            }
            Some(Pin::Unpinnable(why)) => blocker(format!("it cannot be pinned back: {why}"))
                .fix(format!("make it select only images for {}, splitting it if need be", playbook.from)),
            None if class.resolved || old.is_some_and(|old| old.is_dormant(class)) => return None,
            None => blocker(format!("its status does not show {} yet", class.selector)),
        };
        Some(Unpinned { class, is_resolving, is_awaited: old.is_some(), blocker })
    };
    Ok(cx.seen.classes_in_use()?.into_iter().filter_map(judge).collect())
}

/// Journals which NodePools are left alone, if that has changed.
pub fn note(cx: &Context, unpinned: &[Unpinned]) -> ReadResult<Option<Event>> {
    let is_unpinned = |class: &NodeClassName| unpinned.iter().any(|it| it.class.name == *class);
    let pools = cx.seen.pools()?.values().filter(|pool| pool.class.as_ref().is_some_and(is_unpinned));
    let pools: BTreeSet<_> = pools.map(|pool| pool.name.clone()).collect();
    let blockers = || unpinned.iter().map(|it| it.blocker.clone()).collect();
    Ok((pools != *cx.run.rotation.unpinned()).then(|| Event::PoolsUnpinned { pools, blockers: blockers() }))
}

pub fn have_new_nodes(cx: &Context, classes: &[&Ec2NodeClass]) -> ReadResult<bool> {
    let members = KarpenterNodes::without_pods(cx.seen)?.members;
    let mut new = members.iter().filter(|member| marks::is_new(cx, member.node));
    Ok(new.any(|member| classes.iter().any(|class| class.name == member.claim.class)))
}

/// Waits behind the fence until every class that the run knew is pinned.
pub fn await_owners(cx: &Context) -> ReadResult<Option<Decision>> {
    if !cx.run.fence.is_up() {
        return Ok(None);
    }
    let blockers: Vec<_> =
        unpinned(cx)?.into_iter().filter(|it| it.is_awaited).map(|it| it.blocker).collect();
    (!blockers.is_empty()).then(|| cx.hold_long("you to pin the old images", blockers)).transpose()
}
