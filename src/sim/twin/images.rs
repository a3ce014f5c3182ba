//! A twin's images: those that its snapshot saw, under their real ids.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use crate::model::{self, Alias, Minor};
use crate::sim::images::{Image, Variant};
use crate::sim::objects::{Class, items, keys, text};
use crate::sim::scenario::{Arch, Labels};
use crate::sim::world::World;
use crate::snapshot::format::{Kind, PLATFORMS, Snapshot};

pub(super) fn minor_of(id: &str, snapshot: &Snapshot) -> Option<Minor> {
    snapshot.facts.images.as_ref().ok()?.get(id)?.as_ref()?.minor()
}

/// A class's status lists its images even where EC2 would not.
fn of_status(ami: &Value) -> model::Image {
    let is_arm = |rule: &Value| rule["key"] == keys::ARCH && rule["values"][0] == "arm64";
    let arch =
        if items(&ami["requirements"]).iter().any(is_arm) { model::Arch::Arm64 } else { model::Arch::Amd64 };
    let platform = model::Platform { arch, ..model::Platform::default() };
    model::Image { id: model::AmiId::new(text(&ami["id"])), name: text(&ami["name"]).into(), platform }
}

/// `running` has the kubelet's minor for each image that a node runs.
pub(super) fn publish(world: &mut World, snapshot: &Snapshot, running: &BTreeMap<String, Minor>) {
    let (facts, mut all) = (&snapshot.facts, BTreeMap::<model::AmiId, model::Image>::new());
    for class in snapshot.each(Kind::EC2NodeClass) {
        let listed: Vec<_> = items(&class["status"]["amis"]).iter().map(of_status).collect();
        let ids = listed.iter().map(|image| image.id.to_string()).collect();
        let terms = class["spec"]["amiSelectorTerms"].clone();
        world.found.classes.insert(text(&class["metadata"]["name"]).into(), (terms, ids));
        all.extend(listed.into_iter().map(|image| (image.id.clone(), image)));
    }
    let described = facts.images.iter().flat_map(|images| images.values().flatten());
    all.extend(described.map(|image| (image.id.clone(), image.clone())));

    for image in all.into_values() {
        let guess = facts.pinned_for(&image.id).unwrap_or(facts.cluster.version);
        let variant = [("nvidia", Variant::Nvidia), ("neuron", Variant::Neuron)]
            .into_iter()
            .find_map(|(word, variant)| image.name.contains(word).then_some(variant));
        world.images.add(Image {
            id: image.id.to_string(),
            alias: if image.name.starts_with("bottlerocket-") { "bottlerocket@found" } else { "" }.into(),
            minor: running.get(&*image.id).copied().or(image.minor()).unwrap_or(guess),
            arch: if image.platform.arch == model::Arch::Arm64 { Arch::Arm64 } else { Arch::Amd64 },
            variant: variant.unwrap_or(Variant::Standard),
            created: Timestamp::UNIX_EPOCH,
            tags: Labels::new(),
            name: image.name,
        });
    }
}

/// What a class resolves to on a minor, where the snapshot can say.
pub fn images_of(world: &World, class: &Class, minor: Minor) -> Option<Vec<Arc<Image>>> {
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
