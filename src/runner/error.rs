//! Why a command could not start or go on. A pause or a halt is not an error, but a state of the run.

use ekslift_core::machine::IllegalEvent;
use ekslift_model::ApiError;
use ekslift_model::journal::StoreError;
use ekslift_model::upgrade::Fix;

/// Why a command could not start or continue a run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Journal(#[from] IllegalEvent),
    #[error(transparent)]
    Call(#[from] ApiError),
    /// The command does not fit the run or the cluster.
    #[error("{message}")]
    BadInput { message: String, hint: Fix },
    /// Another runner, or another state directory, holds the run.
    #[error("{message}")]
    Held { message: String, hint: Fix },
    /// A person has stopped the run, and nobody has said to go on.
    #[error("{message}")]
    Halted { message: String, hint: Fix },
    #[error("a finding blocks this, so nothing was changed")]
    Blocked,
    #[error("this was not approved, so nothing was changed")]
    NotApproved,
}

impl Error {
    pub fn bad_input(message: impl Into<String>, hint: impl Into<Fix>) -> Self {
        Self::BadInput { message: message.into(), hint: hint.into() }
    }

    pub(super) fn held(message: impl Into<String>) -> Self {
        let now = Fix::ekslift("status") + " and " + Fix::ekslift("halt --reason TEXT") + " work from here";
        let later = "once its runner has gone, " + Fix::ekslift("resume --take-over") + " continues it";
        let undo = Fix::ekslift("rollback --take-over") + " undoes it";
        Self::Held { message: message.into(), hint: now + "; " + later + ", and " + undo }
    }
}
