//! The `requires` section: runs elsewhere that must come first.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ekslift_model::{ClusterName, Digest};

use crate::reader::Value;
use crate::{terraform, values};

/// A verified run on another cluster, such as staging, that the playbook requires before this upgrade.
#[derive(Clone, Debug, PartialEq)]
pub struct RequiredRun {
    /// The path of the run's evidence bundle.
    pub evidence: PathBuf,
    pub cluster: Option<ClusterName>,
    /// How long ago the run must have been verified, at least.
    pub min_age: Duration,
    pub digest: Option<Digest>,
}

impl RequiredRun {
    /// The run's name in findings. It omits the directory, so that a waiver matches wherever the playbook is
    /// checked out.
    pub fn file_name(&self) -> String {
        self.evidence.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

/// The bundle need not exist yet: preflight reports a missing bundle.
pub(super) fn read(value: &Value, playbook_dir: &Path) -> Option<Vec<RequiredRun>> {
    value.list(|item| {
        let fields = item.fields(&["evidence", "cluster", "min_age", "digest"])?;
        let cluster = fields.parse("cluster", values::cluster_name);
        let min_age = fields.parse("min_age", values::duration).unwrap_or_default();
        let digest = fields.parse("digest", values::digest);
        let evidence = fields.require("evidence", "staging.tar.gz").and_then(terraform::path)?;
        Some(RequiredRun { evidence: terraform::within(playbook_dir, &evidence), cluster, min_age, digest })
    })
}
