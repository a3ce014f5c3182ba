//! The `nodes` section.

use std::collections::BTreeMap;

use super::diagnostic::quoted;
use super::reader::{Fields, Value, invalid};
use super::schema::{ClassImages, NodeSettings};
use super::values;
use crate::model::ClassName;

pub fn read(value: &Value) -> Option<NodeSettings> {
    let fields =
        value.fields(&["classes", "waves", "soak", "steer", "surge", "level_groups", "hold_images"])?;
    note_unsupported(&fields);
    let default = NodeSettings::default();
    let waves = |value| at_least_one(value, "[1, 10%, 25%]", |item| item.parse(values::wave));
    Some(NodeSettings {
        classes: fields.get("classes").and_then(classes).unwrap_or(default.classes),
        waves: fields.get("waves").and_then(waves).unwrap_or(default.waves),
        soak: fields.parse("soak", values::duration).unwrap_or(default.soak),
        steer: fields.parse("steer", values::boolean).unwrap_or(default.steer),
    })
}

fn at_least_one<T>(value: &Value, example: &str, read: impl FnMut(Value) -> Option<T>) -> Option<Vec<T>> {
    match value.list(read)? {
        items if items.is_empty() => {
            value.reject(format!("{} is empty", value.name()), format!("write it like `{example}`"))
        }
        items => Some(items),
    }
}

fn classes(value: &Value) -> Option<BTreeMap<ClassName, ClassImages>> {
    let named = |(name, value): (String, Value)| {
        if !values::is_object_name(&name) {
            value.reject_key(
                format!("{} is not a node class's name", quoted(&name)),
                "use the EC2NodeClass's `metadata.name`",
            );
        }
        Some((ClassName::new(name), images(&value)?))
    };
    Some(value.entries()?.into_iter().filter_map(named).collect())
}

fn images(class: &Value) -> Option<ClassImages> {
    let fields = class.fields(&["alias", "ami_ids"])?;
    let alias = fields.parse("alias", values::alias);
    let ids = fields
        .get("ami_ids")
        .and_then(|ids| at_least_one(ids, "[ami-0123456789abcdef0]", |id| id.parse(values::ami_id)));
    match (fields.mentions("alias"), fields.mentions("ami_ids")) {
        (true, true) => class.reject_key(
            format!("{} has both `alias` and `ami_ids`", class.name()),
            "keep one: Karpenter allows nothing beside an alias",
        ),
        (false, false) => class.reject_key(
            format!("{} names no images", class.name()),
            "add `alias` or `ami_ids`; a class that follows `@latest` needs no entry",
        ),
        _ => {}
    }
    alias.map(ClassImages::Alias).or(ids.map(ClassImages::AmiIds))
}

/// Each of these is off by default, so `false` asks for nothing.
fn note_unsupported(fields: &Fields) {
    let is_on = |value: &&Value| value.parse(values::boolean) == Some(true);
    if let Some(surge) = fields.get("surge").filter(|value| surges(value) == Some(true)) {
        surge.unsupported(
            "restart lone replicas before their node drains",
            "remove `nodes.surge`, and give those workloads a second replica",
        );
    }
    if let Some(level) = fields.get("level_groups").filter(is_on) {
        level.unsupported(
            "bring lagging managed node groups up to `from`",
            "remove `nodes.level_groups`, and update those groups before the run",
        );
    }
    if let Some(hold) = fields.get("hold_images").filter(is_on) {
        hold.unsupported(
            "pin node classes to their present images during the run",
            "remove `nodes.hold_images`; the fence still keeps the old nodes in place",
        );
    }
}

/// A switch, or a label selector as kubectl writes it or as a mapping of labels.
fn surges(value: &Value) -> Option<bool> {
    if value.is_map() {
        value.entries()?.values().for_each(|label| drop(label.text()));
        return Some(true);
    }
    let in_selector = |character: char| character.is_ascii_alphanumeric() || "-_./=!,() ".contains(character);
    value.parse(|text| match values::boolean(text) {
        Err(_) if text.chars().all(in_selector) => Ok(true),
        Err(_) => invalid(
            "is neither a switch nor a label selector",
            "use `true`, `false`, or a selector like `tier=web`",
        ),
        switch => switch,
    })
}
