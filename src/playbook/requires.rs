//! The `requires` section: runs elsewhere that must come first.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::reader::Value;
use super::{drivers, values};
use crate::model::{ClusterName, Digest};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequiredRun {
    /// Its bundle.
    pub evidence: PathBuf,
    pub cluster: Option<ClusterName>,
    /// Since it was verified.
    pub min_age: Duration,
    pub digest: Option<Digest>,
}

impl RequiredRun {
    /// What findings call it. A waiver has to hold wherever the playbook is checked out.
    pub fn file_name(&self) -> String {
        self.evidence.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

/// `folder` is the playbook's own. The bundle need not be there yet: preflight says so.
pub(super) fn read(value: &Value, folder: &Path) -> Option<Vec<RequiredRun>> {
    value.list(|item| {
        let fields = item.fields(&["evidence", "cluster", "min_age", "digest"])?;
        let cluster = fields.parse("cluster", values::cluster_name);
        let min_age = fields.parse("min_age", values::duration).unwrap_or_default();
        let digest = fields.parse("digest", values::digest);
        let evidence = fields.require("evidence", "staging.tar.gz").and_then(drivers::path)?;
        Some(RequiredRun { evidence: drivers::within(folder, &evidence), cluster, min_age, digest })
    })
}
