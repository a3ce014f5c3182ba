//! `manifest.json`: what a bundle holds. A stored format: add to it, but never rename or reshape.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::machine::Evidence;
use crate::model::{ClusterName, Digest, Minor, RunId};
use crate::report::Dossier;
use crate::runner::State;

/// The newest format that this version reads, and the one that it writes.
pub(super) const FORMAT: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    /// The version that wrote it.
    pub ekslift: String,
    #[serde(flatten)]
    pub subject: Subject,
    pub journal: Journal,
    /// Every file but this one and the seal, which names this one.
    pub files: BTreeMap<String, Listed>,
    /// Evidence that the journal names, and that the state folder no longer had.
    pub lost: BTreeSet<String>,
    /// A later run that rolled this upgrade back, which this run's own journal cannot know.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undone_by: Option<RunId>,
}

/// What the journal says of the run.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Subject {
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

#[derive(Debug, Serialize, Deserialize)]
pub struct Journal {
    pub records: u64,
    /// The last record's hash. A chain alone cannot show that its tail is gone.
    pub head: Option<Digest>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    pub bytes: usize,
    pub sha256: Digest,
}

impl Subject {
    pub(super) fn of(Dossier { run, status, .. }: &Dossier) -> Self {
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

impl Listed {
    pub(super) fn of(content: &[u8]) -> Self {
        Self { bytes: content.len(), sha256: Digest::of(content) }
    }
}

/// Where each piece of evidence goes. Names can come from the cluster, so they are made plain and distinct.
pub(super) fn evidence_paths(evidence: &[Evidence]) -> Vec<String> {
    let mut uses: BTreeMap<String, usize> = BTreeMap::new();
    let path = |item: &Evidence| {
        let (folder, file) = item.name.split_once('/').unwrap_or(("", &item.name));
        let path = format!("evidence/{}/{}", plain(folder), plain(file));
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
