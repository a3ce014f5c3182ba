//! The version data on what a node may no longer run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::diagnostic::quoted;
use super::reader::Value;
use super::values;
use crate::model::{Legacy, Minor};

/// Each entry is the first minor that it is true of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeFacts {
    pub deprecated: BTreeMap<Legacy, Minor>,
    pub dropped: BTreeMap<Legacy, Minor>,
    pub removed_kubelet_flags: BTreeMap<String, Minor>,
}

impl NodeFacts {
    /// An entry replaces the one of the same name.
    pub(super) fn absorb(&mut self, value: &Value) -> Option<()> {
        let fields = value.fields(&["deprecated", "dropped", "removed_kubelet_flags"])?;
        for (key, minors) in [("deprecated", &mut self.deprecated), ("dropped", &mut self.dropped)] {
            let Some(given) = fields.get(key).and_then(|it| it.fields(&Legacy::ALL.map(Legacy::as_str)))
            else {
                continue;
            };
            let read = |legacy: Legacy| Some((legacy, given.parse(legacy.as_str(), values::minor)?));
            minors.extend(Legacy::ALL.into_iter().filter_map(read));
        }
        for (flag, minor) in fields.get("removed_kubelet_flags")?.entries()? {
            if !flag.starts_with("--") {
                minor.reject_key(format!("{} is not a flag", quoted(&flag)), "begin it with `--`");
            }
            self.removed_kubelet_flags.extend(minor.parse(values::minor).map(|minor| (flag, minor)));
        }
        Some(())
    }
}
