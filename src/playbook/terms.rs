//! The settings that shape a plan, as text by key. A saved plan keeps them, so their spelling is for good.

use std::collections::BTreeMap;

use super::schema::*;
use crate::model::{AddonName, ClassName, GroupName, LabelSelector, ObjectKind, all_of};

pub fn addon_key(name: &AddonName) -> String {
    format!("addons.{name}")
}

pub fn class_key(name: &ClassName) -> String {
    format!("nodes.classes.{name}")
}

pub fn group_key(name: &GroupName) -> String {
    format!("nodes.groups.{name}")
}

/// Whether it says what to install, and not how.
pub fn is_version_key(key: &str) -> bool {
    ["addons.", "nodes.classes.", "nodes.groups."].iter().any(|start| key.starts_with(start))
}

impl Playbook {
    /// Those that are not at their default.
    pub fn terms(&self) -> BTreeMap<String, String> {
        let defaults = pace(&Self::minimal(self.cluster.name.clone(), self.to));
        let mut terms = pace(self);
        terms.retain(|key, value| defaults.get(key) != Some(value));
        let addons = self.addons.iter().filter(|(_, settings)| **settings != AddonSettings::default());
        terms.extend(addons.map(|(name, settings)| (addon_key(name), addon(settings))));
        terms.extend(self.nodes.classes.iter().map(|(name, images)| (class_key(name), images.to_string())));
        terms.extend(self.nodes.groups.iter().map(|(name, target)| {
            let (GroupTarget::LaunchTemplateVersion(text) | GroupTarget::ReleaseVersion(text)) = target;
            (group_key(name), text.clone())
        }));
        terms
    }
}

impl std::fmt::Display for ClassImages {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Alias(alias) => f.write_str(alias),
            Self::AmiIds(ids) => f.write_str(&all_of(ids)),
        }
    }
}

fn addon(AddonSettings { version, via, on_conflict }: &AddonSettings) -> String {
    let mut text = match version {
        VersionPolicy::Default => "default".to_owned(),
        VersionPolicy::Minimal => "minimal".to_owned(),
        VersionPolicy::Latest => "latest".to_owned(),
        VersionPolicy::Exact(version) => version.to_string(),
    };
    if !via.is_empty() {
        text += &format!(" via {}", all_of(via));
    }
    if *on_conflict == OnConflict::Overwrite {
        text += ", overwrite";
    }
    text
}

fn pace(playbook: &Playbook) -> BTreeMap<String, String> {
    let nodes = &playbook.nodes;
    let wave = |size: &WaveSize| match size {
        WaveSize::Nodes(nodes) => nodes.to_string(),
        WaveSize::Percent(share) => format!("{share}%"),
    };
    let selector = |selector: &Option<LabelSelector>| selector.as_ref().map_or("nothing".into(), in_words);
    let settings = [
        ("nodes.waves", all_of(nodes.waves.iter().map(wave))),
        ("nodes.soak", humantime::format_duration(nodes.soak).to_string()),
        ("nodes.order", all_of(&nodes.order)),
        ("nodes.last", selector(&nodes.last)),
        ("nodes.skip", selector(&nodes.skip)),
        ("nodes.surge", selector(&nodes.surge)),
        ("nodes.hold_images", nodes.hold_images.map_or("where possible".into(), |holds| holds.to_string())),
        ("nodes.level_groups", nodes.level_groups.to_string()),
        ("bake", humantime::format_duration(playbook.bake).to_string()),
    ];
    let drivers =
        ObjectKind::ALL.map(|kind| (format!("driver.{kind}"), playbook.driver_of(kind).to_string()));
    settings.into_iter().map(|(key, value)| (key.to_owned(), value)).chain(drivers).collect()
}

fn in_words(selector: &LabelSelector) -> String {
    let labels = selector.match_labels.iter().map(|(key, value)| format!("{key}={value}"));
    let rules = selector
        .match_expressions
        .iter()
        .map(|it| format!("{} {} ({})", it.key, it.operator, all_of(&it.values)));
    Some(all_of(labels.chain(rules))).filter(|text| !text.is_empty()).unwrap_or("everything".into())
}
