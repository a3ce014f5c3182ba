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

pub use archive::is_ours;
pub use pack::pack;
pub use proof::{proof, proof_at};
pub use verify::{Verified, verify};

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::Serialize;

use crate::model::Digest;

/// Contents by path.
type Files = BTreeMap<String, Vec<u8>>;

const MANIFEST: &str = "manifest.json";
const JOURNAL: &str = "journal.jsonl";
const SEAL: &str = "seal.jsonl";

/// One way in which a bundle is not as it was written.
#[derive(Debug, Serialize)]
pub struct Flaw {
    /// `None` for the archive as a whole.
    pub file: Option<String>,
    pub problem: String,
}

#[derive(Debug)]
pub enum Refusal {
    Flawed(Vec<Flaw>),
    /// It may well be sound, but this version cannot tell.
    Newer {
        why: String,
        digest: Digest,
    },
}

impl Flaw {
    fn of(file: &str, problem: impl Display) -> Self {
        // A name from a stranger's archive can be megabytes long.
        Self { file: Some(file.chars().take(300).collect()), problem: problem.to_string() }
    }

    fn whole(problem: impl Display) -> Self {
        Self { file: None, problem: problem.to_string() }
    }
}

impl Display for Flaw {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.file {
            Some(file) => write!(f, "{file}: {}", self.problem),
            None => f.write_str(&self.problem),
        }
    }
}

impl From<Flaw> for Refusal {
    fn from(flaw: Flaw) -> Self {
        Self::Flawed(vec![flaw])
    }
}
