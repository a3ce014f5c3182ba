//! What a first playbook for this cluster should say.

use std::collections::{BTreeMap, BTreeSet};

use crate::checks::Subject;
use crate::model::*;
use crate::playbook::ClassImages;

#[derive(Debug, Default)]
pub struct Starter {
    pub addons: Vec<AddonPin>,
    pub classes: Vec<ClassPin>,
    /// With their nodes, smallest first: a fault that the canary missed then costs least.
    pub pools: Vec<(PoolName, usize)>,
    /// Managed groups on a custom AMI, with what they boot from now.
    pub custom_groups: Vec<(GroupName, Option<GroupImage>)>,
    pub lone_replicas: Vec<ObjectRef>,
    /// Those that AWS has made a balancer for.
    pub entrances: Vec<Entrance>,
    /// A Service that is named like a Prometheus, with the port that its chart gives it.
    pub prometheus: Option<(ObjectRef, u16)>,
    /// What could not be read, and so is missing above.
    pub unread: Vec<Failure>,
}

#[derive(Debug)]
pub struct AddonPin {
    pub name: AddonName,
    pub installed: AddonVersion,
    /// Or why there is none.
    pub target: Result<AddonVersion, String>,
}

#[derive(Debug)]
pub struct ClassPin {
    pub name: ClassName,
    pub selector: ImageSelector,
    pub advice: ImageAdvice,
}

#[derive(Debug, PartialEq)]
pub enum ImageAdvice {
    /// Its alias has images for the target.
    Follows,
    Pin(ClassImages),
    /// Only its owner knows the next image.
    Ask,
}

/// The next minor, unless nodes are still catching up with the present one.
pub fn suggested_target(seen: &Observation) -> Seen<Minor> {
    let running = seen.cluster()?.version;
    let is_behind = |node: &Node| node.kind.drifts() && node.minor.is_some_and(|minor| minor < running);
    let unfinished = optional(seen.nodes())?.is_some_and(|nodes| nodes.values().any(is_behind));
    Ok(if unfinished { running } else { running.next() })
}

/// A part that cannot be read is left out, since a playbook with no pins is still of use.
pub fn starter(subject: &Subject) -> Seen<Starter> {
    let mut starter = Starter {
        addons: optional(addons(subject))?.unwrap_or_default(),
        classes: optional(classes(subject))?.unwrap_or_default(),
        pools: optional(pools(subject.seen))?.unwrap_or_default(),
        ..Starter::default()
    };
    let groups =
        optional(subject.seen.node_groups())?.into_iter().flatten().filter(|group| group.is_custom());
    starter.custom_groups = groups.map(|group| (group.name.clone(), group.image.clone())).collect();
    starter.lone_replicas = optional(lone_replicas(subject))?.unwrap_or_default();
    let entrances = optional(subject.seen.entrances())?.into_iter().flatten();
    starter.entrances =
        entrances.filter(|it| it.address.is_some() && it.expects_balancer()).cloned().collect();
    starter.prometheus = optional(subject.seen.services())?.and_then(prometheus);
    starter.unread = subject.seen.failures().cloned().collect();
    Ok(starter)
}

fn addons(subject: &Subject) -> Seen<Vec<AddonPin>> {
    let running = subject.seen.cluster()?.version;
    let pin = |(name, addon): (&AddonName, &Addon)| {
        let target =
            subject.addon_plan(name, running)?.map(|plan| plan.target).map_err(|finding| finding.message);
        Ok(AddonPin { name: name.clone(), installed: addon.version.clone(), target })
    };
    subject.seen.addons()?.iter().map(pin).collect()
}

fn pools(seen: &Observation) -> Seen<Vec<(PoolName, usize)>> {
    let mut sizes: BTreeMap<_, usize> = seen.pools()?.keys().map(|name| (name.clone(), 0)).collect();
    for claim in seen.claims()?.values() {
        sizes.entry(claim.pool.clone()).and_modify(|size| *size += 1);
    }
    let mut pools: Vec<_> = sizes.into_iter().collect();
    pools.sort_by_key(|(_, size)| *size);
    Ok(pools)
}

fn prometheus(services: &BTreeMap<ObjectRef, Service>) -> Option<(ObjectRef, u16)> {
    let known =
        [("-prometheus", 9090), ("prometheus-k8s", 9090), ("prometheus-server", 80), ("prometheus", 9090)];
    known.into_iter().find_map(|(ending, port)| {
        Some((services.keys().find(|id| id.name.ends_with(ending))?.clone(), port))
    })
}

fn lone_replicas(subject: &Subject) -> Seen<Vec<ObjectRef>> {
    let mut lone = BTreeSet::new();
    for member in &Fleet::of(subject.seen)?.members {
        let movable = subject.lone_on(member)?.into_iter().filter(|workload| workload.cannot_surge.is_none());
        lone.extend(movable.map(|workload| workload.id.object.clone()));
    }
    Ok(lone.into_iter().collect())
}

fn classes(subject: &Subject) -> Seen<Vec<ClassPin>> {
    let pin = |class: &Class| {
        let advice = advise(subject, class)?.unwrap_or(ImageAdvice::Ask);
        Ok(ClassPin { name: class.name.clone(), selector: class.selector.clone(), advice })
    };
    subject.seen.classes_in_use()?.into_iter().map(pin).collect()
}

/// A pinned class gets a pin of the same form, on the release that AWS recommends today.
fn advise(subject: &Subject, class: &Class) -> Seen<Option<ImageAdvice>> {
    let claims = subject.seen.claims()?.values().filter(|claim| claim.class == class.name);
    let mut platforms: BTreeSet<_> = claims.map(|claim| claim.platform).collect();
    // A pin by id launches only what it lists, and a pool may have none of one kind just now.
    if class.selector.alias().is_none() {
        platforms.extend(class.images.iter().map(|image| image.platform));
    }
    if platforms.is_empty() {
        platforms.insert(Platform::default());
    }
    let published = |alias: Alias| -> Seen<Option<Vec<AmiId>>> {
        let paths: Vec<_> =
            platforms.iter().filter_map(|it| alias.parameter(subject.playbook.to, *it)).collect();
        let found = subject.seen.parameters(&paths)?;
        Ok((found.len() == platforms.len()).then(|| found.values().cloned().collect()))
    };
    if let Some(alias) = class.selector.alias() {
        if published(alias)?.is_some() {
            return Ok(Some(ImageAdvice::Follows));
        }
        let Some(newest) = published(Alias { release: "latest", ..alias })? else { return Ok(None) };
        let release = subject.seen.images(&newest)?.first().and_then(Image::release);
        return Ok(release.map(|it| ImageAdvice::Pin(ClassImages::Alias(it.to_string()))));
    }
    // The standard image is no stand-in for one that its owner has built.
    let families: Option<BTreeSet<_>> =
        class.images.iter().map(|image| Some(image.release()?.family)).collect();
    let Some(family) = families.filter(|families| families.len() == 1).and_then(|mut one| one.pop_first())
    else {
        return Ok(None);
    };
    let newest = published(Alias { family, release: "latest" })?.filter(|_| class.selector.ids().is_some());
    Ok(newest.map(|ids| ImageAdvice::Pin(ClassImages::AmiIds(ids))))
}
