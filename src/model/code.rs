//! An edit of the user's Terraform code, and what can go wrong in running Terraform on it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::*;

/// Enough to make one edit and to take it back. The rest of the file may hold secrets, and is not kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CodeEdit {
    /// The place's file, as an absolute path.
    pub path: PathBuf,
    pub place: Place,
    pub from: CodeValue,
    pub to: CodeValue,
    /// Of the whole file.
    pub before: Digest,
    pub after: Digest,
    /// In the order of the file.
    pub splices: Vec<Splice>,
    pub diff: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CodeValue {
    Text(String),
    Images(ClassName, ImageSelector),
}

/// `at` counts the bytes of the file with every earlier splice made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Splice {
    pub at: usize,
    pub old: Vec<u8>,
    pub new: Vec<u8>,
}

/// Why something of the user's will not do: a place in the code, a saved plan, a run to promote.
#[derive(Clone, Debug, PartialEq)]
pub struct Unfit {
    pub message: String,
    pub fix: String,
}

impl Unfit {
    /// A key that is wrong may lead to a secret, so only what looks like a version is quoted.
    pub fn differs(place: &Place, written: &str, live: &str) -> Self {
        let bare = written.trim_start_matches('v').replace("-eksbuild.", "-");
        let is_version = match bare.contains('.') {
            true => bare.len() <= 24 && bare.chars().all(|it| it.is_ascii_hexdigit() || ".-".contains(it)),
            false => bare.parse::<u8>().is_ok() || ["$Latest", "$Default"].contains(&written),
        };
        let said = if is_version { written } else { "something else" };
        Self {
            message: format!("{place} says {said}, but the cluster has {live}"),
            fix: format!("set it to {live}, or correct its place in the playbook"),
        }
    }
}

/// Why Terraform did not succeed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trouble {
    pub kind: TroubleKind,
    pub blockers: Vec<Blocker>,
}

spelled! {
    pub enum TroubleKind {
        /// The state has changed since the plan was made.
        Stale = "stale",
        Locked = "locked",
        Credentials = "credentials",
        /// The newest state is in `errored.tfstate`, and not in the backend.
        StateUnsaved = "state-unsaved",
        /// EKS understood the request, and turned it down.
        Refused = "refused",
        Failed = "failed",
        /// Nobody saw how it ended.
        Interrupted = "interrupted",
    }
}

impl Trouble {
    pub fn new(kind: TroubleKind, blocker: Blocker) -> Self {
        Self { kind, blockers: vec![blocker] }
    }

    pub fn interrupted() -> Self {
        Self { kind: TroubleKind::Interrupted, blockers: Vec::new() }
    }

    /// A plan that could not be made proves nothing.
    pub fn findings(&self) -> Vec<Finding> {
        let unknown =
            |it: &Blocker| Finding::unknown(&it.object, &it.message, it.fix.clone().unwrap_or_default());
        self.blockers.iter().map(unknown).collect()
    }
}

impl From<Failure> for Trouble {
    fn from(failure: Failure) -> Self {
        let is_expired = failure.kind == FailureKind::Credentials;
        let kind = if is_expired { TroubleKind::Credentials } else { TroubleKind::Failed };
        Self::new(kind, Blocker::of_failure(Cause::Unreadable, &failure))
    }
}
