//! Why a rehearsal has no result.

use std::io;

use ekslift_core::machine::IllegalEvent;
use ekslift_model::ApiError;

/// An error in ekslift or on this machine that ends a rehearsal. A stall of the rehearsed run is a result instead.
#[derive(Debug, thiserror::Error)]
pub enum RehearsalError {
    #[error(transparent)]
    Runner(#[from] ekslift_runner::Error),
    #[error("cannot start the twin")]
    Runtime(#[from] io::Error),
    #[error("the rehearsed run never ended")]
    NeverEnded,
}

impl From<IllegalEvent> for RehearsalError {
    fn from(error: IllegalEvent) -> Self {
        Self::Runner(error.into())
    }
}

impl From<ApiError> for RehearsalError {
    fn from(error: ApiError) -> Self {
        Self::Runner(error.into())
    }
}
