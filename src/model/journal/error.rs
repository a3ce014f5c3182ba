//! What can go wrong in the store, and what the operator does next.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use super::FORMAT;
use crate::RunId;
use crate::upgrade::Fix;

/// The result of an operation on the state directory.
pub type Result<T> = std::result::Result<T, StoreError>;

pub const MIB: u64 = 1 << 20;

/// An error in opening, reading or writing the state directory.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("another ekslift is running on {}", path.display())]
    Locked { path: PathBuf },

    /// `needed` is the free space required to open the store. It is `None` when a write failed.
    #[error("no space is left on the disk that holds {}", path.display())]
    DiskFull { path: PathBuf, needed: Option<u64> },

    #[error("{} is in state format {found}, and this ekslift reads up to format {FORMAT}", path.display())]
    NewerFormat { path: PathBuf, found: u32 },

    /// Records that once existed are missing from both copies of the journal.
    #[error("the journal in {} is damaged beyond repair: {cause}", path.display())]
    Damaged { path: PathBuf, cause: String },

    /// One copy of the journal is damaged or missing. Opening the store repairs it from the other.
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: String },

    /// The bytes are as they were written, but do not fit the type asked for.
    #[error("cannot understand {}: {cause}", path.display())]
    Unrecognised { path: PathBuf, cause: String },

    /// The write was refused before it began, so the store is still usable.
    #[error("cannot keep {what}: {cause}")]
    Refused { what: String, cause: String },

    #[error("the store in {} takes no more writes after an earlier failure: {cause}", path.display())]
    Stopped { path: PathBuf, cause: String },

    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
}

impl StoreError {
    /// The operator's next move.
    pub fn hint(&self) -> Fix {
        let resume = Fix::ekslift("resume");
        match self {
            Self::Locked { .. } => {
                "follow it with "
                    + Fix::ekslift("status")
                    + ", or stop it with "
                    + Fix::ekslift("halt --reason TEXT")
            }
            Self::DiskFull { needed, .. } => {
                let space = match needed {
                    Some(bytes) => format!("make {} MiB free", bytes.div_ceil(MIB)),
                    None => "free some space".into(),
                };
                Fix::from(space) + " on that disk, then try again; " + resume + " continues an open run"
            }
            Self::NewerFormat { .. } | Self::Unrecognised { .. } => {
                "use the ekslift that wrote it, or a newer one".into()
            }
            Self::Damaged { path, .. } => {
                let advice = Fix::from(format!("move {} aside, then run ", path.display()));
                advice + Fix::ekslift("resume --take-over") + ", which works from the cluster"
            }
            Self::Unreadable { .. } => resume + " repairs the state folder as it opens it",
            Self::Refused { .. } => "nothing was written; please report this as a fault in ekslift".into(),
            Self::Stopped { .. } => "put that failure right, then run " + resume,
            Self::Io { .. } => {
                "check the state folder's permissions and its disk, then try again; `--state-dir` chooses it"
                    .into()
            }
        }
    }

    pub fn io(action: &'static str, path: &Path, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Self::DiskFull { path: path.into(), needed: None }
            }
            _ => Self::Io { action, path: path.into(), cause },
        }
    }

    pub fn unreadable(path: &Path, cause: impl Display) -> Self {
        Self::Unreadable { path: path.into(), cause: cause.to_string() }
    }

    pub fn unrecognised(path: &Path, cause: impl Display) -> Self {
        Self::Unrecognised { path: path.into(), cause: cause.to_string() }
    }

    pub fn refused(what: impl Into<String>, cause: impl Display) -> Self {
        Self::Refused { what: what.into(), cause: cause.to_string() }
    }

    pub fn bad_run_id(run: &RunId) -> Self {
        Self::refused(format!("the run {:?}", &**run), "its id is not fit for a folder name")
    }
}

/// An extension of `io::Result` that turns an I/O error into a [`StoreError`] naming the operation and the path.
pub trait During<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| StoreError::io(action, path, cause))
    }
}

pub fn refuse_newer(found: u32, path: &Path) -> Result<()> {
    if found > FORMAT { Err(StoreError::NewerFormat { path: path.into(), found }) } else { Ok(()) }
}
