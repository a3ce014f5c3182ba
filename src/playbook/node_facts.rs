//! The version data on what a node may no longer run.
use std::collections::BTreeMap;

use ekslift_model::Minor;
use ekslift_model::k8s::Legacy;
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use crate::diagnostic::quoted;
use crate::reader::Value;
use crate::{reader, values};

/// The first Kubernetes minor that deprecates or drops each legacy node feature and kubelet flag.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeFacts {
    pub deprecated: BTreeMap<Legacy, Minor>,
    pub dropped: BTreeMap<Legacy, Minor>,
    pub removed_kubelet_flags: BTreeMap<String, Minor>,
}

impl NodeFacts {
    /// Merges in a version data file's `nodes` section. Each entry replaces any existing entry of the same name.
    pub(super) fn absorb(&mut self, value: &Value) -> Option<()> {
        let fields = value.fields(&["deprecated", "dropped", "removed_kubelet_flags"])?;
        for (key, minors) in [("deprecated", &mut self.deprecated), ("dropped", &mut self.dropped)] {
            let Some(given) = fields.get(key).and_then(|it| it.fields(&reader::spellings::<Legacy>())) else {
                continue;
            };
            let read = |legacy: Legacy| Some((legacy, given.parse(legacy.into_str(), values::minor)?));
            minors.extend(Legacy::iter().filter_map(read));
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
