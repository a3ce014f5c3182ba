//! Why a command could not start or go on. A pause or a halt is not an error, but a state of the run.

use crate::machine::IllegalEvent;
use crate::model::Failure;
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Journal(#[from] IllegalEvent),
    #[error(transparent)]
    Call(#[from] Failure),
    /// The command does not fit the run or the cluster.
    #[error("{message}")]
    Misfit { message: String, hint: String },
    /// Another runner, or another state folder, holds the run.
    #[error("{message}")]
    Held { message: String, hint: String },
    #[error("a finding blocks this, so nothing was changed")]
    Blocked,
    #[error("this was not approved, so nothing was changed")]
    NotApproved,
}

impl Error {
    pub fn misfit(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Misfit { message: message.into(), hint: hint.into() }
    }

    pub(super) fn held(message: impl Into<String>) -> Self {
        let hint = "`ekslift status` and `ekslift halt` work from here; once its runner has gone, \
                    `ekslift resume --take-over` continues it";
        Self::Held { message: message.into(), hint: hint.into() }
    }
}
