//! The attributes that a change touches, in words that are safe to show and to keep.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;
use serde_json::Value;

use super::Resource;

pub const SENSITIVE: &str = "(sensitive)";
const UNKNOWN: &str = "(known after apply)";
/// The only attributes whose text is shown, and only on AWS's resources.
const VERSIONS: &[&str] = &["version", "addon_version", "release_version", "image_id"];

/// One attribute that a plan changes, with its old and new values where they are safe to show.
#[derive(Serialize)]
pub struct Difference {
    /// As Terraform spells it: `launch_template[0].version`.
    pub path: String,
    /// `None` where the value is withheld, since it could be a secret.
    before: Option<String>,
    after: Option<String>,
    #[serde(skip)]
    pub is_unknown: bool,
}

impl Difference {
    /// Whether the attribute is the resource's own version or AMI.
    pub fn is_version(&self) -> bool {
        VERSIONS.contains(&self.path.as_str())
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.path)?;
        match (&self.before, &self.after) {
            (_, Some(after)) if after == SENSITIVE => write!(f, " {SENSITIVE}"),
            (Some(before), Some(after)) => write!(f, " from {before} to {after}"),
            _ if self.is_unknown => write!(f, " {UNKNOWN}"),
            _ => Ok(()),
        }
    }
}

fn is_marked(marks: &Value) -> bool {
    match marks {
        Value::Array(items) => items.iter().any(is_marked),
        Value::Object(map) => map.values().any(is_marked),
        mark => *mark == true,
    }
}

/// Whether the value at `pointer`, a part of it or a parent of it is marked.
pub fn has_mark(marks: &Value, pointer: &str) -> bool {
    is_within_mark(marks, pointer) || marks.pointer(pointer).is_some_and(is_marked)
}

fn is_within_mark(marks: &Value, pointer: &str) -> bool {
    let ends = pointer.match_indices('/').map(|(at, _)| at).chain([pointer.len()]);
    ends.into_iter().any(|end| marks.pointer(&pointer[..end]) == Some(&Value::Bool(true)))
}

/// Every string in the parts of `value` that are marked.
pub fn marked_text<'a>(value: &'a Value, marks: &Value) -> Vec<&'a str> {
    let whole = (*marks == true).then_some(marks);
    match value {
        Value::String(text) if whole.is_some() => vec![text],
        Value::Array(items) => items
            .iter()
            .enumerate()
            .flat_map(|(at, it)| marked_text(it, whole.unwrap_or(&marks[at])))
            .collect(),
        Value::Object(map) => {
            map.iter().flat_map(|(key, it)| marked_text(it, whole.unwrap_or(&marks[key]))).collect()
        }
        _ => Vec::new(),
    }
}

/// Compares two values, treating `""`, `[]` and `{}` as null, since providers swap them freely. What `unknown` marks is
/// not compared.
pub fn is_same(before: &Value, after: &Value, unknown: &Value) -> bool {
    let is_nothing = |value: &Value| value.is_null() || *value == "";
    match (before, after) {
        _ if *unknown == true => true,
        (Value::Object(_), Value::Object(_) | Value::Null) | (Value::Null, Value::Object(_)) => {
            keys([before, after]).into_iter().all(|key| is_same(&before[key], &after[key], &unknown[key]))
        }
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && (0..old.len()).all(|at| is_same(&old[at], &new[at], &unknown[at]))
        }
        (Value::Array(items), Value::Null) | (Value::Null, Value::Array(items)) => items.is_empty(),
        _ => before == after || is_nothing(before) && is_nothing(after),
    }
}

fn keys<const N: usize>(values: [&Value; N]) -> BTreeSet<&str> {
    values.into_iter().filter_map(Value::as_object).flat_map(|map| map.keys()).map(String::as_str).collect()
}

pub fn of(resource: &Resource) -> Vec<Difference> {
    let mut found = Vec::new();
    attributes(resource, "", "", &mut found);
    found
}

fn sides<'a>(resource: &'a Resource, pointer: &str) -> [&'a Value; 3] {
    let change = &resource.change;
    [&change.before, &change.after, &change.after_unknown]
        .map(|it| it.pointer(pointer).unwrap_or(&Value::Null))
}

/// Collects the changed attributes. It descends into nested blocks, whose keys are the provider's, but never into maps,
/// whose keys are the user's and may be sensitive.
fn attributes(resource: &Resource, block: &str, prefix: &str, found: &mut Vec<Difference>) {
    let is_aws = resource.kind.starts_with("aws_");
    for name in keys(sides(resource, block)) {
        let pointer = format!("{block}/{}", name.replace('~', "~0").replace('/', "~1"));
        let [before, after, unknown] = sides(resource, &pointer);
        let is_unknown = is_marked(unknown);
        if !is_unknown && is_same(before, after, &Value::Null) {
            continue;
        }
        let is_one_block = |value: &Value| value[0].is_object() && value.get(1).is_none();
        let marks = [
            &resource.change.before_sensitive,
            &resource.change.after_sensitive,
            &resource.change.after_unknown,
        ];
        let first = format!("{pointer}/0");
        if is_aws
            && is_one_block(before)
            && is_one_block(after)
            && !marks.iter().any(|it| is_within_mark(it, &first))
        {
            attributes(resource, &first, &format!("{prefix}{name}[0]."), found);
            continue;
        }
        let show = |value: &Value| match value {
            _ if resource.is_sensitive(&pointer) => Some(SENSITIVE.into()),
            Value::Bool(_) | Value::Number(_) if is_aws => Some(value.to_string()),
            Value::String(text) if is_aws && VERSIONS.contains(&name) && !text.is_empty() => {
                Some(text.clone())
            }
            _ => None,
        };
        let after = if is_unknown { Some(UNKNOWN.into()) } else { show(after) };
        found.push(Difference { path: format!("{prefix}{name}"), before: show(before), after, is_unknown });
    }
}
