//! What a plan does to one resource.

use ekslift_model::text::{all_of, some_of};
use serde::Deserialize;
use serde_json::Value;

use super::difference::has_mark;
use super::{Difference, difference};

/// One entry of a plan's `resource_changes`: a resource instance, and the change planned for it.
#[derive(Deserialize)]
pub struct Resource {
    pub address: String,
    previous_address: Option<String>,
    /// Empty in the root module.
    #[serde(default, rename = "module_address")]
    pub module: String,
    #[serde(default)]
    pub(super) mode: String,
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub index: Value,
    pub change: Change,
    action_reason: Option<String>,
}

/// The planned actions on a resource or an output, with its values before and after.
#[derive(Deserialize)]
pub struct Change {
    pub(super) actions: Vec<String>,
    #[serde(default)]
    pub before: Value,
    #[serde(default)]
    pub after: Value,
    /// This and the next two have the value's shape, with `true` on the parts that they mark.
    #[serde(default)]
    pub after_unknown: Value,
    #[serde(default)]
    pub(super) before_sensitive: Value,
    #[serde(default)]
    pub(super) after_sensitive: Value,
    replace_paths: Option<Vec<Vec<Value>>>,
    importing: Option<serde::de::IgnoredAny>,
}

/// The kind of change that a plan makes to a resource, reduced from Terraform's list of actions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Nothing,
    Create,
    Update,
    Replace,
    Delete,
    Forget,
    Unknown,
}

impl Resource {
    pub fn action(&self) -> Action {
        match self.change.actions.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
            ["no-op"] => Action::Nothing,
            ["create"] => Action::Create,
            ["update"] => Action::Update,
            ["delete"] => Action::Delete,
            ["forget"] => Action::Forget,
            ["create", "forget"] | ["forget", "create"] => Action::Replace,
            several if several.contains(&"delete") => Action::Replace,
            _ => Action::Unknown,
        }
    }

    pub fn is_destroyed(&self) -> bool {
        matches!(self.action(), Action::Delete | Action::Replace)
    }

    pub fn is_imported(&self) -> bool {
        self.change.importing.is_some()
    }

    pub fn moved_from(&self) -> Option<&str> {
        self.previous_address.as_deref().filter(|previous| *previous != self.address)
    }

    /// The text at a JSON pointer such as `/launch_template/0/id`. It may be a secret: see `shown`.
    pub fn before(&self, pointer: &str) -> Option<&str> {
        self.change.before.pointer(pointer)?.as_str().filter(|text| !text.is_empty())
    }

    pub fn after(&self, pointer: &str) -> Option<&str> {
        self.change.after.pointer(pointer)?.as_str().filter(|text| !text.is_empty())
    }

    /// The attribute's current value or, if it has none, its planned value.
    pub fn value(&self, pointer: &str) -> Option<&str> {
        self.before(pointer).or_else(|| self.after(pointer))
    }

    pub fn is_unknown(&self, pointer: &str) -> bool {
        has_mark(&self.change.after_unknown, pointer)
    }

    pub fn is_sensitive(&self, pointer: &str) -> bool {
        has_mark(&self.change.before_sensitive, pointer) || has_mark(&self.change.after_sensitive, pointer)
    }

    /// The present value of a name or version, for a message.
    pub fn shown(&self, pointer: &str) -> &str {
        match self.value(pointer) {
            _ if self.is_sensitive(pointer) => difference::SENSITIVE,
            value => value.unwrap_or("(not set)"),
        }
    }

    /// The attributes that change. Empty unless the resource is updated or replaced.
    pub fn differences(&self) -> Vec<Difference> {
        match self.action() {
            Action::Update => difference::of(self),
            // A replacement leaves every computed attribute unknown, which says nothing.
            Action::Replace => difference::of(self).into_iter().filter(|it| !it.is_unknown).collect(),
            _ => Vec::new(),
        }
    }

    /// The attributes that cannot change in place, as `ignore_changes` spells them.
    pub fn forced_by(&self) -> Vec<String> {
        let spell = |path: &Vec<Value>| {
            let (mut text, mut is_schema) = (String::new(), true);
            for step in path {
                match step {
                    Value::Number(position) => text += &format!("[{position}]"),
                    Value::String(name) if is_schema => {
                        text += &format!("{}{name}", if text.is_empty() { "" } else { "." })
                    }
                    // The keys of a map are the user's, and may be sensitive.
                    _ => break,
                }
                is_schema = step.is_number();
            }
            text
        };
        let mut paths: Vec<_> = self.change.replace_paths.iter().flatten().map(spell).collect();
        paths.dedup();
        paths
    }

    /// Completes "the plan ...".
    pub fn describe(&self) -> String {
        let action = match self.action() {
            Action::Nothing => None,
            Action::Create => Some("creates it".into()),
            Action::Update => Some(match self.differences().as_slice() {
                [] => "updates it".into(),
                differences => format!("changes {}", some_of(differences)),
            }),
            Action::Replace => Some(format!("replaces it{}", self.reason())),
            Action::Delete => Some(format!("destroys it{}", self.reason())),
            Action::Forget => Some("drops it from the state".into()),
            Action::Unknown => Some("does something to it that the guard does not know".into()),
        };
        let import = self.is_imported().then(|| "imports it".into());
        let moved = self.moved_from().map(|previous| format!("moves it from {previous}"));
        [import, moved, action].into_iter().flatten().collect::<Vec<String>>().join(" and ")
    }

    fn reason(&self) -> String {
        let forced_by = self.forced_by();
        if !forced_by.is_empty() {
            return format!(", forced by {}", all_of(forced_by.iter().map(|path| format!("`{path}`"))));
        }
        match self.action_reason.as_deref().unwrap_or_default() {
            "replace_because_tainted" => ", because it is tainted",
            "replace_by_request" => ", because of `-replace`",
            "replace_by_triggers" => ", because of `replace_triggered_by`",
            "delete_because_no_resource_config" | "delete_because_no_module" => {
                ", because it is not in the code"
            }
            "delete_because_count_index" | "delete_because_each_key" | "delete_because_wrong_repetition" => {
                ", because `count` or `for_each` no longer makes it"
            }
            _ => "",
        }
        .into()
    }
}
