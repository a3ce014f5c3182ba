//! Will each node class have images for the target, and a way back from them?

use std::collections::BTreeSet;

use super::{Check, Subject};
use crate::model::*;
use crate::playbook::{ClassImages, Playbook};

pub const NODE_IMAGE: Check = Check::blocking("node-image", node_image)
    .finds("A class with no target image for each architecture and variant in use, or that selects a kubelet newer than the control plane. It warns of a name pattern that could")
    .all_well("every node class has an image for the target")
    .again_before(&[Phase::KarpenterDrift]);

fn node_image(subject: &Subject) -> Seen<Vec<Finding>> {
    let classes = subject.seen.classes()?;
    let mut findings = Vec::new();
    for name in subject.playbook.nodes.classes.keys().filter(|name| !classes.contains_key(*name)) {
        let fix = format!("correct `nodes.classes`; the cluster has {}", some_of(classes.keys()));
        findings.push(Finding::block(name, "the playbook names a class that does not exist", fix));
    }
    let pools = subject.seen.pools()?;
    for name in subject.playbook.nodes.order.iter().filter(|name| !pools.contains_key(*name)) {
        let fix = format!("correct `nodes.order`; the cluster has {}", some_of(pools.keys()));
        findings.push(Finding::warn(name, "the playbook names a pool that does not exist", fix));
    }
    let fleet = Fleet::without_pods(subject.seen)?;
    let running = subject.seen.cluster()?.version;
    for class in subject.seen.classes_in_use()? {
        let members: Vec<_> =
            fleet.members.iter().filter(|member| member.claim.class == class.name).collect();
        let usage = Usage { subject, class, members };
        if let Some(image) = class.images.iter().find(|image| image.minor() > Some(running)) {
            let message = format!(
                "it selects {}, whose kubelet is newer than the control plane ({running})",
                image.name
            );
            findings.push(Finding::block(
                &class.name,
                message,
                format!("narrow its selector to images for {running}"),
            ));
        } else if let Some(pattern) = class.selector.pattern_for_any_minor() {
            findings.push(Finding::warn(
                &class.name,
                format!("{pattern} matches images of any minor, so it could pick a kubelet newer than the control plane"),
                format!("put {running} in the pattern, or select by alias or id"),
            ));
        }
        if subject.playbook.nodes.hold_images == Some(true)
            && running < subject.playbook.to
            && class.selector.alias().is_some()
        {
            let old = OldImages::of_all(subject.seen, subject.playbook.to, &subject.recorded.old_images)?;
            let owned =
                subject.rival_for(class).map(|owner| format!("{owner} owns it, and would undo the pin"));
            let why_not = owned.or_else(|| old.get(&class.name)?.pin.clone().err());
            let fix = "pin it yourself where it is kept, or remove `nodes.hold_images`";
            findings
                .extend(why_not.map(|why| {
                    Finding::block(&class.name, format!("its images cannot be held: {why}"), fix)
                }));
        }
        let selector = subject.target_selector(class);
        findings.extend(match (selector.alias(), selector.ids()) {
            (_, None) if is_pinned_only_at_the_end(subject.playbook, &class.name) => {
                Some(usage.fault(format!(
                    "the playbook pins its images for {}, and names none for {} on the way",
                    subject.playbook.whole_way().to,
                    subject.playbook.to
                )))
            }
            (Some(alias), _) => usage.judge_alias(alias)?,
            (None, Some(ids)) => usage.judge_ids(&ids)?,
            (None, None) => usage.judge_images(&class.images),
        });
    }
    Ok(findings)
}

/// Whoever chose the last hop's images by id did not mean "and whatever is newest until then".
fn is_pinned_only_at_the_end(playbook: &Playbook, class: &ClassName) -> bool {
    let at_the_end = playbook.last_hop().and_then(|last| last.classes.get(class));
    matches!(at_the_end, Some(ClassImages::AmiIds(_))) && !playbook.nodes.classes.contains_key(class)
}

/// A class with the nodes that it has launched.
struct Usage<'a> {
    subject: &'a Subject<'a>,
    class: &'a Class,
    members: Vec<&'a Member<'a>>,
}

impl Usage<'_> {
    fn platforms(&self) -> BTreeSet<Platform> {
        self.members.iter().map(|member| member.claim.platform).collect()
    }

    /// A class with no nodes cannot stall the rotation, though it would launch wrong ones later.
    fn fault(&self, message: String) -> Finding {
        let (name, to) = (&self.class.name, self.subject.playbook.to);
        let finding = if self.members.is_empty() { Finding::warn } else { Finding::block };
        let key = self.subject.playbook.key_for_hop(&format!("nodes.classes.{name}"));
        finding(name, message, format!("give `{key}` an `alias` or `ami_ids` built for {to}"))
    }

    /// Karpenter keeps the old images, and stays Ready, when an alias has none for the new minor.
    fn judge_alias(&self, alias: Alias) -> Seen<Option<Finding>> {
        let to = self.subject.playbook.to;
        let mut platforms = self.platforms();
        if platforms.is_empty() {
            platforms.insert(Platform::default());
        }
        let paths: Vec<_> = platforms.iter().filter_map(|platform| alias.parameter(to, *platform)).collect();
        let published = self.subject.seen.parameters(&paths)?;
        platforms.retain(|platform| {
            alias.parameter(to, *platform).is_none_or(|path| !published.contains_key(&path))
        });
        let fault = || self.fault(format!("{alias} has no {to} image for {}", all_of(&platforms)));
        Ok((!platforms.is_empty()).then(fault))
    }

    fn judge_ids(&self, ids: &Vec<AmiId>) -> Seen<Option<Finding>> {
        let images = self.subject.seen.images(ids)?;
        if let Some(id) = ids.iter().find(|id| images.iter().all(|image| image.id != **id)) {
            return Ok(Some(
                self.fault(format!("{id} does not exist in this region, or is not shared with this account")),
            ));
        }
        Ok(self.judge_images(images))
    }

    fn judge_images(&self, images: &[Image]) -> Option<Finding> {
        let to = self.subject.playbook.to;
        for image in images {
            let runs_old_node = |member: &&Member| {
                member.claim.image.as_ref() == Some(&image.id) && self.subject.lags(member.node)
            };
            if image.minor().is_some_and(|minor| minor != to) || self.members.iter().any(runs_old_node) {
                return Some(self.fault(format!(
                    "it would select {} ({}), which is not built for {to}",
                    image.id, image.name
                )));
            }
        }
        let lacking = |platform: &Platform| images.iter().all(|image| image.platform.arch != platform.arch);
        if let Some(platform) = self.platforms().into_iter().find(lacking) {
            return Some(self.fault(format!("it would have no image for its {} nodes", platform.arch)));
        }
        let lacks_drivers = |platform: &Platform| {
            let mut fitting = images.iter().filter(|image| image.platform.arch == platform.arch);
            platform.variant != Variant::Standard
                && fitting.all(|image| image.lacks_drivers(platform.variant))
        };
        if let Some(platform) = self.platforms().into_iter().find(lacks_drivers) {
            return Some(self.fault(format!("it would have no image with drivers for its {platform} nodes")));
        }
        images.iter().find(|image| image.minor().is_none()).map(|image| {
            Finding::warn(
                &self.class.name,
                format!("the name of {} ({}) does not say which Kubernetes it is for", image.id, image.name),
                format!("make sure that it has a {to} kubelet and cgroup v2; the canary will try it"),
            )
        })
    }
}

pub const ROLLBACK_IMAGE: Check = Check::advising("rollback-image", rollback_image)
    .finds("A class that could not be pinned back to its present images")
    .all_well("every node class can be pinned back");

fn rollback_image(subject: &Subject) -> Seen<Vec<Finding>> {
    let records = OldImages::of_all(subject.seen, subject.playbook.to, &subject.recorded.old_images)?;
    let classes = subject.seen.classes()?;
    let unfaithful = records
        .into_iter()
        .filter(|(name, old)| !classes.get(name).is_some_and(|class| old.is_dormant(class)))
        .filter_map(|(class, old)| Some((class, old.pin.err()?)));
    let fix =
        "give each image variant a class of its own; otherwise a rollback waits for you to pin this one";
    Ok(unfaithful
        .map(|(class, why)| Finding::warn(class, format!("it cannot be pinned back: {why}"), fix))
        .collect())
}
