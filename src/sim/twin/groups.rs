//! A twin's managed node groups, which launch copies of the nodes that they had.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::images::minor_of;
use super::scenario::codes;
use crate::model::{GroupImage, Minor, NodeGroup};
use crate::sim::groups::{Build, IMAGE};
use crate::sim::objects::{Taint, fingerprint, items, keys, text};
use crate::sim::scenario::{HostKind, HostSpec};
use crate::sim::world::World;
use crate::snapshot::format::{Kind, Snapshot};

#[derive(Debug)]
pub struct FoundGroup {
    pub group: NodeGroup,
    pub build: Build,
    /// By number, those versions of its launch template that the snapshot has, and what each launches.
    pub templates: BTreeMap<u32, Build>,
    /// The labels and taints of each of its nodes.
    moulds: Vec<(Value, Vec<Taint>)>,
}

pub(super) fn hosts_of(snapshot: &Snapshot) -> Vec<HostSpec> {
    let mut nodes = BTreeMap::<String, Vec<Value>>::new();
    for node in snapshot.each(Kind::Node) {
        if let Some(group) = node["metadata"]["labels"][keys::NODE_GROUP].as_str().map(String::from) {
            nodes.entry(group).or_default().push(node);
        }
    }
    let hosts = |group: &NodeGroup| {
        let nodes = nodes.get(&*group.name).map_or(&[][..], Vec::as_slice);
        HostSpec {
            minor: group.version,
            tainted: false,
            launch_template: group.template.is_some(),
            custom_image: group.is_custom(),
            health_issues: codes(&group.health_issues),
            found: Some(Arc::new(FoundGroup::new(group, nodes, snapshot))),
            ..HostSpec::new(&group.name, HostKind::ManagedGroup, nodes.len())
        }
    };
    snapshot.facts.groups.iter().map(hosts).collect()
}

/// Less what a node's own state, or a passing drain, has put on it.
fn mould(node: &Value) -> (Value, Vec<Taint>) {
    const PASSING: [&str; 5] =
        ["node.kubernetes.io/", "ekslift.io/", keys::NODE_GROUP, "ToBeDeletedBy", "DeletionCandidateOf"];
    let mut taints: Vec<_> = items(&node["spec"]["taints"]).iter().map(Taint::read).collect();
    taints.retain(|taint| !PASSING.iter().any(|start| taint.key.starts_with(start)));
    (node["metadata"]["labels"].clone(), taints)
}

impl FoundGroup {
    fn new(group: &NodeGroup, nodes: &[Value], snapshot: &Snapshot) -> Self {
        let minor = group.version.unwrap_or(snapshot.facts.cluster.version);
        let template_version = group.template.as_ref().and_then(|template| template.version.parse().ok());
        let mut templates = BTreeMap::new();
        for (asked, fact) in &snapshot.facts.templates {
            let is_own = group.template.as_ref().is_some_and(|own| own.id == asked.id);
            let Some(found) = fact.as_ref().ok().and_then(Option::as_ref).filter(|_| is_own) else {
                continue;
            };
            let number = u32::try_from(found.number).unwrap_or(u32::MAX);
            let image = found.image.as_ref().map_or_else(|| made_up(&asked.version), ToString::to_string);
            let named_for = || {
                let names_it = |version: &String| *version == asked.version || *version == number.to_string();
                let mut hops = snapshot.facts.pins.iter();
                hops.find_map(|(minor, pins)| {
                    pins.template_versions.get(&group.name).is_some_and(names_it).then_some(*minor)
                })
            };
            let minor = match Some(number) == template_version {
                true => minor,
                false => minor_of(&image, snapshot).or_else(named_for).unwrap_or(minor),
            };
            templates.insert(
                number,
                Build { minor, release: image.clone(), image, template_version: Some(number) },
            );
        }
        let running = nodes.iter().find_map(|node| node["metadata"]["labels"][IMAGE].as_str());
        let image = running.map_or_else(|| made_up(&group.name), String::from);
        let build = match &group.image {
            Some(GroupImage::Eks { release, .. }) => {
                Build { minor, image, release: release.clone().unwrap_or_default(), template_version }
            }
            _ => Build { minor, release: image.clone(), image, template_version },
        };
        Self { group: group.clone(), build, templates, moulds: nodes.iter().map(mould).collect() }
    }

    /// What one of EKS's releases launches. No snapshot lists them all, so any is taken to exist.
    pub fn release(&self, minor: Minor, asked: Option<&str>, snapshot: Option<&Snapshot>) -> Build {
        let newest = || {
            let is_bottlerocket = self.group.ami_type.starts_with("BOTTLEROCKET");
            let leaf = if is_bottlerocket { "/image_version" } else { "/release_version" };
            let mut published = snapshot?.facts.parameters.as_ref().ok()?.iter();
            let is_it = |path: &str| path.ends_with(leaf) && path.contains(&format!("{minor}/"));
            published
                .find_map(|(path, value)| value.as_ref().filter(|_| is_it(path)))
                .map(ToString::to_string)
        };
        let release =
            asked.map(String::from).or_else(newest).unwrap_or_else(|| format!("{minor}.0-00000000"));
        let is_as_found = (minor, &release) == (self.build.minor, &self.build.release);
        let image =
            if is_as_found { self.build.image.clone() } else { made_up(&format!("{minor} {release}")) };
        Build { minor, image, release, template_version: self.build.template_version }
    }

    /// A copy of its node of that number, with `labels` over that node's own.
    pub fn launch(&self, world: &mut World, number: usize, minor: Minor, labels: &Value) {
        let Some((own, taints)) = self.moulds.get(number % self.moulds.len().max(1)) else { return };
        let mut copy = own.clone();
        json_patch::merge(&mut copy, labels);
        let mut instance = world.new_instance(text(&own[keys::ZONE]), minor, copy);
        instance.taints.clone_from(taints);
        world.instances.insert(instance.node.clone(), instance);
    }
}

fn made_up(what: &str) -> String {
    format!("ami-0{:016x}", fingerprint(what))
}
