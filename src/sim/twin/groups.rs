//! A twin's managed node groups, which launch copies of the nodes that they had.

use std::collections::BTreeMap;
use std::sync::Arc;

use ekslift_model::Minor;
use ekslift_model::aws::{GroupAmi, NodeGroup};
use ekslift_model::snapshot::{Kind, Snapshot};
use serde_json::Value;

use super::amis::minor_of;
use super::scenario::codes;
use crate::groups::{GroupLaunchSpec, IMAGE};
use crate::objects::{Taint, fingerprint, items, keys, text};
use crate::scenario::{HostKind, HostSpec};
use crate::world::World;

/// A managed node group as the snapshot recorded it, with what is needed to launch copies of its nodes.
#[derive(Debug)]
pub struct FoundGroup {
    pub group: NodeGroup,
    pub build: GroupLaunchSpec,
    /// By number, those versions of its launch template that the snapshot has, and what each launches.
    pub templates: BTreeMap<u32, GroupLaunchSpec>,
    /// The labels and taints of each of its nodes.
    node_templates: Vec<(Value, Vec<Taint>)>,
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

/// A node's labels and taints, without the temporary taints that come from its conditions or from a drain.
fn node_template(node: &Value) -> (Value, Vec<Taint>) {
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
            if group.template.as_ref().is_none_or(|own| own.id != asked.id) {
                continue;
            }
            let Some(found) = fact.as_ref().ok().and_then(Option::as_ref) else { continue };
            let number = u32::try_from(found.number).unwrap_or(u32::MAX);
            let image = found.image.as_ref().map_or_else(|| fake_ami_id(&asked.version), ToString::to_string);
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
                GroupLaunchSpec { minor, release: image.clone(), image, template_version: Some(number) },
            );
        }
        let running = nodes.iter().find_map(|node| node["metadata"]["labels"][IMAGE].as_str());
        let image = running.map_or_else(|| fake_ami_id(&group.name), String::from);
        let build = match &group.image {
            Some(GroupAmi::Eks { release, .. }) => GroupLaunchSpec {
                minor,
                image,
                release: release.clone().unwrap_or_default(),
                template_version,
            },
            _ => GroupLaunchSpec { minor, release: image.clone(), image, template_version },
        };
        Self {
            group: group.clone(),
            build,
            templates,
            node_templates: nodes.iter().map(node_template).collect(),
        }
    }

    /// What one of EKS's releases launches. No snapshot lists them all, so any is taken to exist.
    pub fn release(&self, minor: Minor, asked: Option<&str>, snapshot: Option<&Snapshot>) -> GroupLaunchSpec {
        let newest = || {
            let is_bottlerocket = self.group.ami_type.starts_with("BOTTLEROCKET");
            let leaf = if is_bottlerocket { "/image_version" } else { "/release_version" };
            let mut published = snapshot?.facts.parameters.as_ref().ok()?.iter();
            let is_it = |path: &str| path.ends_with(leaf) && path.contains(&format!("{minor}/"));
            published
                .find_map(|(path, value)| if is_it(path) { value.as_ref() } else { None })
                .map(ToString::to_string)
        };
        let release =
            asked.map(String::from).or_else(newest).unwrap_or_else(|| format!("{minor}.0-00000000"));
        let is_as_found = (minor, &release) == (self.build.minor, &self.build.release);
        let image =
            if is_as_found { self.build.image.clone() } else { fake_ami_id(&format!("{minor} {release}")) };
        GroupLaunchSpec { minor, image, release, template_version: self.build.template_version }
    }

    /// Launches a copy of the group's node with that index, with `labels` merged over the node's own.
    pub fn launch(&self, world: &mut World, number: usize, minor: Minor, labels: &Value) {
        let Some((own, taints)) = self.node_templates.get(number % self.node_templates.len().max(1)) else {
            return;
        };
        let mut copy = own.clone();
        json_patch::merge(&mut copy, labels);
        let mut instance = world.new_instance(text(&own[keys::ZONE]), minor, copy);
        instance.taints.clone_from(taints);
        world.instances.insert(instance.node.clone(), instance);
    }
}

fn fake_ami_id(what: &str) -> String {
    format!("ami-0{:016x}", fingerprint(what))
}
