//! Which of a run's versions and images apply to this cluster, and whether its region has them.

use super::Pin;
use crate::checks::Subject;
use crate::model::*;
use crate::playbook::{ClassImages, Playbook, addon_key, class_key, group_key};

const UNAVAILABLE: &str = "unavailable";
const UNPROVEN: &str = "unproven";

struct Chooser<'a> {
    subject: &'a Subject<'a>,
    proof: &'a Proof,
    region: &'a str,
    pins: Vec<Pin>,
    findings: Vec<Finding>,
}

pub fn choose(subject: &Subject, proof: &Proof, here: &Inventory) -> Seen<(Vec<Pin>, Vec<Finding>)> {
    let region = subject.seen.cluster()?.identity.region();
    let mut chooser = Chooser { subject, proof, region, pins: Vec::new(), findings: Vec::new() };
    chooser.surroundings(here);
    for (name, installed) in &here.addons {
        chooser.addon(name, installed, here.version)?;
    }
    for class in subject.seen.classes_in_use()? {
        let in_use = here.classes.get(&class.name).into_iter().flat_map(|stock| &stock.platforms);
        chooser.class(class, &Vec::from_iter(in_use.copied()))?;
    }
    for (name, group) in &here.groups {
        chooser.group(name, group)?;
    }
    chooser.findings.sort_by_key(|finding| finding.status);
    Ok((chooser.pins, chooser.findings))
}

/// An image that is built for one minor does nothing for an earlier hop, which then has to name its own.
pub fn left_open(hop: &Playbook, pins: &[Pin]) -> Vec<Finding> {
    let is_open = |pin: &&Pin| match pin {
        Pin::Class { name, images: ClassImages::AmiIds(_) } => !hop.nodes.classes.contains_key(name),
        Pin::Group { name, .. } => !hop.nodes.groups.contains_key(name),
        Pin::Class { .. } | Pin::Addon { .. } => false,
    };
    let finding = |pin: &Pin| {
        let message =
            format!("the hop to {} needs an image of its own, and `plan` blocks until it has one", hop.to);
        let fix = format!("promote a run to {} as well, or set `{}`", hop.to, hop.key_for_hop(&pin.key()));
        Finding::warn(pin.key(), message, fix).of_check(UNPROVEN)
    };
    pins.iter().filter(is_open).map(finding).collect()
}

impl Chooser<'_> {
    fn unproven(&mut self, object: impl std::fmt::Display, message: String, fix: impl Into<String>) {
        self.findings.push(Finding::warn(object, message, fix).of_check(UNPROVEN));
    }

    fn unpinned(&mut self, key: String, why: String) {
        self.unproven(
            &key,
            format!("not pinned: {why}"),
            format!("set `{key}` yourself, or leave it to the playbook as it is"),
        );
    }

    fn unavailable(&mut self, key: String, message: String) {
        let fix = format!("wait for it to reach {}, or prove another in {}", self.region, self.proof.cluster);
        self.findings.push(Finding::block(key, message, fix).of_check(UNAVAILABLE));
    }

    fn surroundings(&mut self, here: &Inventory) {
        let Proof { cluster, to, before, after, excused, .. } = self.proof;
        if before.version == *to && here.version < *to {
            let message = format!("{cluster} was on {to} already when its run began");
            self.unproven("control-plane", message, "read the report of the run that moved it");
        }
        if let Some((theirs, ours)) =
            after.karpenter.zip(here.karpenter).filter(|(theirs, ours)| theirs != ours)
        {
            let message = format!("{cluster} ran Karpenter {theirs}, and this cluster runs {ours}");
            self.unproven("karpenter", message, "bring the two level first, or watch the canary closely");
        }
        if !excused.is_empty() {
            let message = format!("its verification passed only with {} waived", some_of(excused));
            self.unproven(cluster, message, "read its report");
        }
    }

    fn addon(&mut self, name: &AddonName, installed: &AddonVersion, running: Minor) -> Seen<()> {
        let (key, Proof { cluster, from, to, after, passed, .. }) = (addon_key(name), self.proof);
        let Some((version, passed)) = after.addons.get(name).zip(passed.get(name)) else {
            self.unpinned(key, format!("{cluster} does not have this add-on"));
            return Ok(());
        };
        if installed > version {
            self.unpinned(
                key,
                format!("it is on {installed}, so {cluster}'s {version} would be a downgrade"),
            );
            return Ok(());
        }
        let catalogue = self.subject.seen.catalogue(name)?;
        if !catalogue.supports(version, *to) {
            self.unavailable(key, format!("{} does not list {version} for {to}", self.region));
            return Ok(());
        }
        let route = |catalogue: &Catalogue| catalogue.route(name, installed, version, running, *to);
        let stops = |route: AddonRoute| -> Vec<AddonVersion> {
            route.before.into_iter().chain(route.after).filter(|stop| stop != version).collect()
        };
        // From further back, the earlier hops decide where its way begins, so any of these may be needed.
        let mut via: Vec<_> =
            passed.iter().filter(|stop| *stop > installed && *stop != version).cloned().collect();
        if running >= *from {
            match (route(&catalogue.only(passed.iter().chain([installed]))), route(catalogue)) {
                (Some(tried), _) => via = stops(tried),
                (None, Some(other)) => {
                    via = stops(other);
                    let untried = all_of(via.iter().filter(|stop| !passed.contains(*stop)));
                    let message = format!(
                        "its way from {installed} leads through {untried}, which {cluster} never ran"
                    );
                    self.unproven(&key, message, "watch that step, or first bring the two clusters level");
                }
                (None, None) => {
                    self.unavailable(
                        key,
                        format!("{} lists no safe way from {installed} to {version}", self.region),
                    );
                    return Ok(());
                }
            }
        }
        if self.subject.playbook.has_next_hop() {
            let usual = route(catalogue).map(stops).unwrap_or_default();
            if via.iter().all(|stop| passed.contains(stop)) && !usual.iter().all(|stop| passed.contains(stop))
            {
                let message =
                    format!("its way leads through {}, and not as it did in {cluster}", all_of(&usual));
                self.unproven(&key, message, "watch that step: only the last hop takes a `via`");
            }
            via.clear();
        }
        self.pins.push(Pin::Addon { name: name.clone(), version: version.clone(), via });
        Ok(())
    }

    /// `platforms` are those of its nodes.
    fn class(&mut self, class: &Class, platforms: &[Platform]) -> Seen<()> {
        let (subject, proof, key) = (self.subject, self.proof, class_key(&class.name));
        let (selector, planned) = (subject.target_selector(class), subject.target_images(class)?);
        let sample = planned.first().or(class.images.first());
        let family = selector.alias().or_else(|| sample?.release()).map(|alias| alias.family);
        if family.is_some_and(|family| family.starts_with("windows")) {
            self.unpinned(key, "Karpenter cannot pin a Windows release".into());
            return Ok(());
        }
        let tried = match proof.images_like(&class.name, family) {
            Ok(tried) => tried,
            Err(why) => {
                self.unpinned(key, why);
                return Ok(());
            }
        };
        let images = match common_release(tried.iter().copied()) {
            Some(release) => self.of_release(class, release, platforms)?,
            None => self.custom(&key, &tried)?,
        };
        let Some(images) = images else { return Ok(()) };
        let untried = all_of(platforms.iter().filter(|it| tried.iter().all(|image| image.platform != **it)));
        if !untried.is_empty() && family.is_some() {
            let message = format!("{} ran no {untried} node in a class like this", proof.cluster);
            self.unproven(key, message, "watch the first such node: it boots another build of the release");
        }
        self.pins.push(Pin::Class { name: class.name.clone(), images });
        Ok(())
    }

    /// A class that selects by id keeps doing so, with the ids that the release has in this region.
    fn of_release(
        &mut self,
        class: &Class,
        release: Alias,
        in_use: &[Platform],
    ) -> Seen<Option<ClassImages>> {
        let is_by_id = self.subject.target_selector(class).ids().is_some();
        // A pin by id launches only what it lists, and a pool may have none of one kind just now.
        let listed =
            class.images.iter().map(|image| image.platform).filter(|_| class.selector.ids().is_some());
        let mut platforms: std::collections::BTreeSet<_> = in_use.iter().copied().chain(listed).collect();
        if platforms.is_empty() {
            platforms.insert(Platform::default());
        }
        let mut ids = Vec::new();
        for platform in platforms {
            let Some(id) = self.subject.seen.published_for(release, self.proof.to, platform)? else {
                let message =
                    format!("{} has no {} image of {release} for {platform}", self.region, self.proof.to);
                self.unavailable(class_key(&class.name), message);
                return Ok(None);
            };
            ids.extend((!ids.contains(&id)).then_some(id));
        }
        Ok(Some(if is_by_id { ClassImages::AmiIds(ids) } else { ClassImages::Alias(release.to_string()) }))
    }

    fn custom(&mut self, key: &str, tried: &[&Image]) -> Seen<Option<ClassImages>> {
        let ids: Vec<_> = tried.iter().map(|image| image.id.clone()).collect();
        let visible = self.subject.seen.images(&ids)?;
        let is_same_region = self.proof.identity.region() == self.region;
        if is_same_region && ids.iter().all(|id| visible.iter().any(|image| image.id == *id)) {
            return Ok(Some(ClassImages::AmiIds(ids)));
        }
        let message = format!(
            "not pinned: {} ran a custom AMI, which has no release: {} ({}) in {}",
            self.proof.cluster,
            editions(tried.iter().copied()),
            some_of(&ids),
            self.proof.identity.region()
        );
        let fix = format!(
            "copy or share it to this account in {}, and put its id there in `{key}.ami_ids`",
            self.region
        );
        self.unproven(key, message, fix);
        Ok(None)
    }

    fn group(&mut self, name: &GroupName, GroupStock { image, ami_type, .. }: &GroupStock) -> Seen<()> {
        let (key, proof) = (group_key(name), self.proof);
        if !matches!(image, Some(GroupImage::Eks { .. })) {
            self.unpinned(key, "it boots a custom AMI from a launch template, which has no release".into());
            return Ok(());
        }
        let release = match proof.release_like(name, ami_type) {
            Ok(release) => release,
            Err(why) => {
                self.unpinned(key, why);
                return Ok(());
            }
        };
        match self.subject.seen.has_release(ami_type, proof.to, release)? {
            Some(true) => {}
            Some(false) => {
                self.unavailable(
                    key,
                    format!("{} has no release {release} for {}", self.region, ami_type.platform()),
                );
                return Ok(());
            }
            None => {
                let message = format!("there is no telling whether {} has release {release}", self.region);
                self.unproven(key, message, "EKS refuses the roll if it does not");
            }
        }
        self.pins.push(Pin::Group { name: name.clone(), release_version: release.into() });
        Ok(())
    }
}
