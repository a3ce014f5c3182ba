//! Which of a run's versions and AMIs apply to this cluster, and whether its region has them.

use ekslift_core::target::DesiredState;
use ekslift_model::aws::{AddonRoute, Alias, Ami, Catalogue, GroupAmi, Platform, common_release, editions};
use ekslift_model::k8s::Ec2NodeClass;
use ekslift_model::text::{all_of, some_of};
use ekslift_model::upgrade::{Finding, Fix, Inventory, NodeGroupInventory, Proof};
use ekslift_model::{AddonName, AddonVersion, GroupName, Minor, ReadResult};
use ekslift_playbook::{ClassAmis, HopPlaybook, addon_key, class_key, group_key};

use super::Pin;

const UNAVAILABLE: &str = "unavailable";
const UNPROVEN: &str = "unproven";

struct Chooser<'a> {
    desired: &'a DesiredState<'a>,
    proof: &'a Proof,
    region: &'a str,
    pins: Vec<Pin>,
    findings: Vec<Finding>,
}

pub fn choose(
    desired: &DesiredState,
    proof: &Proof,
    here: &Inventory,
) -> ReadResult<(Vec<Pin>, Vec<Finding>)> {
    let region = desired.seen.cluster()?.identity.region();
    let mut chooser = Chooser { desired, proof, region, pins: Vec::new(), findings: Vec::new() };
    chooser.warn_of_weak_proof(here);
    for (name, installed) in &here.addons {
        chooser.addon(name, installed, here.version)?;
    }
    for class in desired.seen.classes_in_use()? {
        let in_use = here.classes.get(&class.name).into_iter().flat_map(|stock| &stock.platforms);
        chooser.class(class, &Vec::from_iter(in_use.copied()))?;
    }
    for (name, group) in &here.groups {
        chooser.group(name, group)?;
    }
    chooser.findings.sort_by_key(|finding| finding.status);
    Ok((chooser.pins, chooser.findings))
}

/// Warns of each pinned AMI that the earlier `hop` has no setting for. An AMI is built for one minor, so that hop has
/// to name its own.
pub fn unpinned_on_hop(hop: &HopPlaybook, pins: &[Pin]) -> Vec<Finding> {
    let is_open = |pin: &&Pin| match pin {
        Pin::Class { name, images: ClassAmis::AmiIds(_) } => !hop.nodes.classes.contains_key(name),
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
    fn unproven(&mut self, object: impl std::fmt::Display, message: String, fix: impl Into<Fix>) {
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

    fn warn_of_weak_proof(&mut self, here: &Inventory) {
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

    fn addon(&mut self, name: &AddonName, installed: &AddonVersion, running: Minor) -> ReadResult<()> {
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
        let catalogue = self.desired.seen.catalogue(name)?;
        if !catalogue.supports(version, *to) {
            self.unavailable(key, format!("{} does not list {version} for {to}", self.region));
            return Ok(());
        }
        let route = |catalogue: &Catalogue| catalogue.route(name, installed, version, running, *to);
        let stops = |route: AddonRoute| -> Vec<AddonVersion> {
            route.before.into_iter().chain(route.after).filter(|stop| stop != version).collect()
        };
        // If this cluster is on an older minor than the source started from, earlier hops decide the add-on's starting
        // version, so any version that the source ran may be needed.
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
        if self.desired.playbook.has_next_hop() {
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

    /// `platforms` are those of the EC2NodeClass's current nodes.
    fn class(&mut self, class: &Ec2NodeClass, platforms: &[Platform]) -> ReadResult<()> {
        let (desired, proof, key) = (self.desired, self.proof, class_key(&class.name));
        let (selector, planned) = (desired.target_selector(class), desired.target_amis(class)?);
        let sample = planned.first().or(class.images.first());
        let family = selector.alias().or_else(|| sample?.release()).map(|alias| alias.family);
        if family.is_some_and(|family| family.starts_with("windows")) {
            self.unpinned(key, "Karpenter cannot pin a Windows release".into());
            return Ok(());
        }
        let tried = match proof.matching_amis(&class.name, family) {
            Ok(tried) => tried,
            Err(why) => {
                self.unpinned(key, why);
                return Ok(());
            }
        };
        let amis = match common_release(tried.iter().copied()) {
            Some(release) => self.of_release(class, release, platforms)?,
            None => self.custom(&key, &tried)?,
        };
        let Some(amis) = amis else { return Ok(()) };
        let untried = all_of(platforms.iter().filter(|it| tried.iter().all(|ami| ami.platform != **it)));
        if !untried.is_empty() && family.is_some() {
            let message = format!("{} ran no {untried} node in a class like this", proof.cluster);
            self.unproven(key, message, "watch the first such node: it boots another build of the release");
        }
        self.pins.push(Pin::Class { name: class.name.clone(), images: amis });
        Ok(())
    }

    /// An EC2NodeClass that selects AMIs by id keeps doing so, with the ids that the release has in this region.
    fn of_release(
        &mut self,
        class: &Ec2NodeClass,
        release: Alias,
        in_use: &[Platform],
    ) -> ReadResult<Option<ClassAmis>> {
        let is_by_id = self.desired.target_selector(class).ids().is_some();
        let mut platforms: std::collections::BTreeSet<Platform> = in_use.iter().copied().collect();
        // Karpenter launches only the listed ids, so keep every listed platform, even one that has no node just now.
        if class.selector.ids().is_some() {
            platforms.extend(class.images.iter().map(|ami| ami.platform));
        }
        if platforms.is_empty() {
            platforms.insert(Platform::default());
        }
        let mut ids = Vec::new();
        for platform in platforms {
            let Some(id) = self.desired.seen.published_for(release, self.proof.to, platform)? else {
                let message =
                    format!("{} has no {} image of {release} for {platform}", self.region, self.proof.to);
                self.unavailable(class_key(&class.name), message);
                return Ok(None);
            };
            ids.extend((!ids.contains(&id)).then_some(id));
        }
        Ok(Some(if is_by_id { ClassAmis::AmiIds(ids) } else { ClassAmis::Alias(release.to_string()) }))
    }

    fn custom(&mut self, key: &str, tried: &[&Ami]) -> ReadResult<Option<ClassAmis>> {
        let ids: Vec<_> = tried.iter().map(|ami| ami.id.clone()).collect();
        let visible = self.desired.seen.images(&ids)?;
        let is_same_region = self.proof.identity.region() == self.region;
        if is_same_region && ids.iter().all(|id| visible.iter().any(|ami| ami.id == *id)) {
            return Ok(Some(ClassAmis::AmiIds(ids)));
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

    fn group(
        &mut self,
        name: &GroupName,
        NodeGroupInventory { image, ami_type, .. }: &NodeGroupInventory,
    ) -> ReadResult<()> {
        let (key, proof) = (group_key(name), self.proof);
        if !matches!(image, Some(GroupAmi::Eks { .. })) {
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
        match self.desired.seen.has_release(ami_type, proof.to, release)? {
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
