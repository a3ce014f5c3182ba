//! Several minors: the `hops` section, and the playbook narrowed to one hop.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::diagnostic::quoted;
use super::reader::Value;
use super::schema::*;
use super::{nodes, sections, values, waivers};
use crate::model::{AddonName, ClassName, GroupName, Journey, Minor, Waiver};

/// What may differ from one hop to the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HopSettings {
    pub addons: BTreeMap<AddonName, VersionPolicy>,
    pub classes: BTreeMap<ClassName, ClassImages>,
    pub groups: BTreeMap<GroupName, GroupTarget>,
    pub waivers: Vec<Waiver>,
}

impl Playbook {
    /// From the first minor to the last, whether or not this is narrowed.
    pub fn whole_way(&self) -> Journey {
        self.journey.unwrap_or(Journey { from: self.from, to: self.to })
    }

    /// From this hop on.
    pub fn way_left(&self) -> Journey {
        Journey { from: self.from, to: self.whole_way().to }
    }

    /// A playbook as it was written, narrowed to the hop that ends at `to` of a journey from `start`.
    pub fn hop(&self, start: Minor, to: Minor) -> Self {
        let later = Journey { from: to, to: self.to }.targets();
        let narrowed = Self {
            starts_anywhere: false,
            journey: Some(Journey { from: start, to: self.to }).filter(|journey| journey.hops() > 1),
            hops: later.map(|minor| (minor, self.settings_for(minor))).collect(),
            ..self.clone()
        };
        narrowed.aimed_at(to, self.settings_for(to))
    }

    /// Of a playbook as it was written.
    pub fn may_hop_to(&self, minor: Minor) -> bool {
        minor <= self.to && (self.starts_anywhere || self.from < minor)
    }

    pub fn has_next_hop(&self) -> bool {
        self.to < self.whole_way().to
    }

    pub fn next_hop(&self) -> Option<Self> {
        self.has_next_hop().then(|| {
            let (mut next, to) = (self.clone(), self.to.next());
            let settings = next.hops.remove(&to).unwrap_or_default();
            next.aimed_at(to, settings)
        })
    }

    /// The settings of the journey's last hop, if that is not this one.
    pub fn last_hop(&self) -> Option<&HopSettings> {
        self.hops.get(&self.whole_way().to).filter(|_| self.has_next_hop())
    }

    /// Where a pin for this hop is written, given its key at the top level.
    pub fn key_for_hop(&self, key: &str) -> String {
        if self.has_next_hop() { format!("hops.\"{}\".{key}", self.to) } else { key.into() }
    }

    /// A version, an image or a template that the top level names is built for `to`, so no other hop gets it.
    fn settings_for(&self, minor: Minor) -> HopSettings {
        let mut settings = HopSettings {
            addons: self.addons.iter().map(|(name, addon)| (name.clone(), addon.version.clone())).collect(),
            classes: self.nodes.classes.clone(),
            groups: self.nodes.groups.clone(),
            waivers: self.waivers.clone(),
        };
        if minor != self.to {
            // The least change is the least likely to pass the pin.
            let pins =
                settings.addons.values_mut().filter(|policy| matches!(policy, VersionPolicy::Exact(_)));
            pins.for_each(|pin| *pin = VersionPolicy::Minimal);
            settings.classes.retain(|_, images| matches!(images, ClassImages::Alias(_)));
            settings.groups.clear();
        }
        let own = self.hops.get(&minor).cloned().unwrap_or_default();
        settings.addons.extend(own.addons);
        settings.classes.extend(own.classes);
        settings.groups.extend(own.groups);
        settings.waivers.extend(own.waivers);
        settings
    }

    fn aimed_at(mut self, to: Minor, HopSettings { addons, classes, groups, waivers }: HopSettings) -> Self {
        self.addons.retain(|name, _| addons.contains_key(name));
        for (name, version) in addons {
            self.addons.entry(name).or_default().version = version;
        }
        (self.nodes.classes, self.nodes.groups) = (classes, groups);
        Self { from: to.previous(), to, waivers, ..self }
    }
}

/// `from` and `to` are `None` where the playbook has none, or a wrong one.
pub(super) fn read(
    value: &Value,
    (from, to): (Option<Minor>, Option<Minor>),
    known_checks: &[&str],
) -> Option<BTreeMap<Minor, HopSettings>> {
    let mut hops = BTreeMap::new();
    for (key, value) in value.entries()? {
        let settings = settings(&value, known_checks).unwrap_or_default();
        match values::minor(&key) {
            Err(invalid) => {
                value.reject_key(format!("{} {}", quoted(&key), invalid.problem), invalid.suggestion)
            }
            Ok(minor) if Some(minor) <= from || to.is_some_and(|to| minor > to) => value.reject_key(
                format!("no hop of this playbook ends at {minor}"),
                "name each hop by its target: a minor above `from`, and no higher than `to`",
            ),
            Ok(minor) => {
                if hops.insert(minor, settings).is_some() {
                    value.reject_key(format!("the hop to {minor} is given twice"), "keep one");
                }
            }
        }
    }
    Some(hops)
}

fn settings(value: &Value, known_checks: &[&str]) -> Option<HopSettings> {
    let fields = value.fields(&["addons", "nodes", "waivers"])?;
    let images = fields.get("nodes").and_then(|section| section.fields(&["classes", "groups"]));
    let of_nodes = |key: &str| images.as_ref().and_then(|fields| fields.get(key));
    let waivers = fields.get("waivers").and_then(|list| list.list(|item| waivers::read(&item, known_checks)));
    Some(HopSettings {
        addons: fields.get("addons").and_then(|value| sections::by_addon(value, version)).unwrap_or_default(),
        classes: of_nodes("classes").and_then(nodes::classes).unwrap_or_default(),
        groups: of_nodes("groups").and_then(nodes::groups).unwrap_or_default(),
        waivers: waivers.unwrap_or_default(),
    })
}

fn version(value: &Value) -> Option<VersionPolicy> {
    if value.as_text().is_some() {
        return value.parse(values::version_policy);
    }
    Some(value.fields(&["version"])?.parse("version", values::version_policy).unwrap_or_default())
}
