//! The evidence bundle: one run in one `.tar.gz` that can be checked on its own. `docs/evidence.md` has the format.

mod archive;
mod extracts;
mod manifest;
mod pack;
mod proof;
mod seal;
#[cfg(test)]
mod tests;
mod verify;

use std::collections::BTreeMap;
use std::fmt::Display;

use ekslift_model::Digest;
use serde::Serialize;

pub use self::archive::is_ours;
pub use self::pack::pack;
pub use self::proof::{proof, proof_at};
pub use self::verify::{Verified, verify};

/// Contents by path.
type Files = BTreeMap<String, Vec<u8>>;

const MANIFEST: &str = "manifest.json";
const JOURNAL: &str = "journal.jsonl";
const SEAL: &str = "seal.jsonl";

/// One way in which a bundle is malformed, or differs from what was exported.
#[derive(Debug, Serialize)]
pub struct BundleError {
    /// `None` for the archive as a whole.
    pub file: Option<String>,
    pub problem: String,
}

/// The reason that a bundle failed verification.
#[derive(Debug)]
pub enum Refusal {
    FailedChecks(Vec<BundleError>),
    /// The bundle may be intact, but it has a format or events that this version of ekslift cannot read.
    Newer {
        why: String,
        digest: Digest,
    },
}

impl BundleError {
    fn of(file: &str, problem: impl Display) -> Self {
        // Truncate the name: in an untrusted archive it can be megabytes long.
        Self { file: Some(file.chars().take(300).collect()), problem: problem.to_string() }
    }

    fn whole(problem: impl Display) -> Self {
        Self { file: None, problem: problem.to_string() }
    }
}

impl Display for BundleError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.file {
            Some(file) => write!(f, "{file}: {}", self.problem),
            None => f.write_str(&self.problem),
        }
    }
}

impl From<BundleError> for Refusal {
    fn from(error: BundleError) -> Self {
        Self::FailedChecks(vec![error])
    }
}
