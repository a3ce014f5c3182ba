//! `manifest.json`: what a bundle holds. A stored format: add to it, but never rename or reshape.

use std::collections::{BTreeMap, BTreeSet};

use ekslift_core::history::RunHistory;
use ekslift_core::journal::Evidence;
use ekslift_core::status::State;
use ekslift_model::{ClusterName, Digest, Minor, RunId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The newest format that this version reads, and the one that it writes.
pub(super) const FORMAT: u32 = 1;

/// The contents of `manifest.json`: the run that a bundle records, and the size and hash of its files.
#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    /// The version of ekslift that wrote the bundle.
    pub ekslift: String,
    #[serde(flatten)]
    pub subject: BundledRun,
    pub journal: Journal,
    /// Every file except the manifest itself and the seal, which holds the manifest's hash.
    pub files: BTreeMap<String, FileDigest>,
    /// Evidence that the journal names, but that was missing from the state directory at export.
    pub lost: BTreeSet<String>,
    /// A later run that rolled this upgrade back, which this run's own journal cannot know.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undone_by: Option<RunId>,
}

/// The run that a bundle records: its cluster, Kubernetes versions and state, as the journal gives them.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct BundledRun {
    pub run: RunId,
    pub cluster: ClusterName,
    pub cluster_arn: String,
    pub from: Minor,
    pub to: Minor,
    pub ticket: Option<String>,
    pub state: State,
    pub started_at: Timestamp,
    pub as_of: Timestamp,
}

/// The length and last hash of the bundled journal.
#[derive(Debug, Serialize, Deserialize)]
pub struct Journal {
    pub records: u64,
    /// The last record's hash. A hash chain alone cannot show that records were cut off its end.
    pub head: Option<Digest>,
}

/// The size and SHA-256 of one file in a bundle.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct FileDigest {
    pub bytes: usize,
    pub sha256: Digest,
}

impl BundledRun {
    pub(super) fn of(RunHistory { run, status, .. }: &RunHistory) -> Self {
        Self {
            run: run.id.clone(),
            cluster: status.cluster.clone(),
            cluster_arn: run.identity.arn.clone(),
            from: status.from,
            to: status.to,
            ticket: status.ticket.clone(),
            state: status.state,
            started_at: status.started_at,
            as_of: status.updated_at,
        }
    }
}

impl FileDigest {
    pub(super) fn of(content: &[u8]) -> Self {
        Self { bytes: content.len(), sha256: Digest::of(content) }
    }
}

/// The path in the bundle of each evidence file. Names can come from the cluster, so they are sanitised and made
/// unique.
pub(super) fn evidence_paths(evidence: &[Evidence]) -> Vec<String> {
    let mut uses: BTreeMap<String, usize> = BTreeMap::new();
    let path = |item: &Evidence| {
        let (directory, file) = item.name.split_once('/').unwrap_or(("", &item.name));
        let path = format!("evidence/{}/{}", plain(directory), plain(file));
        // Some file systems ignore case.
        let used = uses.entry(path.to_lowercase()).and_modify(|used| *used += 1).or_insert(1);
        if *used > 1 { format!("{path}~{used}") } else { path }
    };
    evidence.iter().map(path).collect()
}

pub(super) fn plain(name: &str) -> String {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "_");
    if name.is_empty() || name.starts_with('.') { format!("_{name}") } else { name }
}
