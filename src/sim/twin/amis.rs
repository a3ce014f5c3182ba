//! A twin's AMIs: those that its snapshot saw, under their real ids.

use std::collections::BTreeMap;
use std::sync::Arc;

use ekslift_model::aws::{Alias, Platform};
use ekslift_model::snapshot::{Kind, PLATFORMS, Snapshot};
use ekslift_model::{AmiId, Minor, aws};
use jiff::Timestamp;
use serde_json::Value;

use crate::amis::{Ami, Variant};
use crate::objects::{Ec2NodeClass, items, keys, text};
use crate::scenario::{Arch, Labels};
use crate::world::World;

pub(super) fn minor_of(id: &str, snapshot: &Snapshot) -> Option<Minor> {
    snapshot.facts.images.as_ref().ok()?.get(id)?.as_ref()?.minor()
}

/// Reads an AMI from an EC2NodeClass's status, which lists it even if EC2 did not describe it.
fn of_status(ami: &Value) -> aws::Ami {
    let is_arm = |rule: &Value| rule["key"] == keys::ARCH && rule["values"][0] == "arm64";
    let arch =
        if items(&ami["requirements"]).iter().any(is_arm) { aws::Arch::Arm64 } else { aws::Arch::Amd64 };
    let platform = Platform { arch, ..Platform::default() };
    aws::Ami { id: AmiId::new(text(&ami["id"])), name: text(&ami["name"]).into(), platform }
}

/// Adds the snapshot's AMIs to the world. `running` has the kubelet's minor for each AMI that a node runs.
pub(super) fn publish(world: &mut World, snapshot: &Snapshot, running: &BTreeMap<String, Minor>) {
    let (facts, mut all) = (&snapshot.facts, BTreeMap::<AmiId, aws::Ami>::new());
    for class in snapshot.each(Kind::EC2NodeClass) {
        let listed: Vec<_> = items(&class["status"]["amis"]).iter().map(of_status).collect();
        let ids = listed.iter().map(|ami| ami.id.to_string()).collect();
        let terms = class["spec"]["amiSelectorTerms"].clone();
        world.found.classes.insert(text(&class["metadata"]["name"]).into(), (terms, ids));
        all.extend(listed.into_iter().map(|ami| (ami.id.clone(), ami)));
    }
    let described = facts.images.iter().flat_map(|amis| amis.values().flatten());
    all.extend(described.map(|ami| (ami.id.clone(), ami.clone())));

    for ami in all.into_values() {
        let guess = facts.pinned_for(&ami.id).unwrap_or(facts.cluster.version);
        let variant = [("nvidia", Variant::Nvidia), ("neuron", Variant::Neuron)]
            .into_iter()
            .find_map(|(word, variant)| ami.name.contains(word).then_some(variant));
        world.images.add(Ami {
            id: ami.id.to_string(),
            alias: if ami.name.starts_with("bottlerocket-") { "bottlerocket@found" } else { "" }.into(),
            minor: running.get(&*ami.id).copied().or(ami.minor()).unwrap_or(guess),
            arch: if ami.platform.arch == aws::Arch::Arm64 { Arch::Arm64 } else { Arch::Amd64 },
            variant: variant.unwrap_or(Variant::Standard),
            created: Timestamp::UNIX_EPOCH,
            tags: Labels::new(),
            name: ami.name,
        });
    }
}

/// The AMIs that an EC2NodeClass resolves to on a minor, if the snapshot can tell.
pub fn amis_of(world: &World, class: &Ec2NodeClass, minor: Minor) -> Option<Vec<Arc<Ami>>> {
    let facts = &world.scenario.twin_of.as_ref()?.facts;
    let is_as_found = |(terms, _): &&(Value, Vec<String>)| {
        *terms == class.spec()["amiSelectorTerms"]
            && (class.alias().is_none() || minor == facts.cluster.version)
    };
    let ids: Vec<&str> = match world.found.classes.get(&class.id).filter(is_as_found) {
        Some((_, ids)) => ids.iter().map(String::as_str).collect(),
        None => {
            let ((family, release), mut ids) = (class.alias()?.split_once('@')?, Vec::new());
            for platform in PLATFORMS {
                let path = Alias { family, release }.parameter(minor, platform)?;
                let id = facts.parameters.as_ref().ok()?.get(&path)?.as_deref();
                let new = id.filter(|id| !ids.contains(id));
                ids.extend(new);
            }
            ids
        }
    };
    ids.into_iter().map(|id| world.images.by_id(id).cloned()).collect()
}
