//! Requests to halt that arrive on this machine: a signal, or the file that `ekslift halt` writes.

use std::sync::{Arc, Mutex, PoisonError};

use ekslift_adapters::store::StateDir;
use ekslift_core::journal::HaltRequest;
use ekslift_core::machine::Run;
use ekslift_model::clock::Clock;
use ekslift_model::journal::StoreError;

use crate::drive::GLANCE;

/// The local sources of halt requests: a signal, and the request file in the state directory.
#[derive(Clone, Default)]
pub struct Halts {
    directory: Option<StateDir>,
    /// Who asked, and why.
    signalled: Arc<Mutex<Option<(String, String)>>>,
}

impl Halts {
    pub fn in_directory(directory: StateDir) -> Self {
        Self { directory: Some(directory), ..Self::default() }
    }

    pub fn signal(&self, by: &str, reason: &str) {
        *self.signalled.lock().unwrap_or_else(PoisonError::into_inner) = Some((by.into(), reason.into()));
    }

    pub(super) fn signalled(&self) -> Option<(String, String)> {
        self.signalled.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn pending(&self, run: &Run) -> Option<HaltRequest> {
        let request = |(by, reason)| HaltRequest { run: run.id.clone(), by, reason };
        self.signalled().map(request).or_else(|| {
            match self.directory.as_ref()?.halt_request::<HaltRequest>() {
                Ok(filed) => filed.filter(|filed| run.answers_to(&filed.run)),
                // An unreadable request file still counts as a request to halt.
                Err(error) => Some(request(("someone".into(), error.to_string()))),
            }
        })
    }

    /// Returns when there is a request to halt this run.
    pub(super) async fn requested(&self, run: &Run, clock: &Clock) {
        while {
            clock.sleep(GLANCE).await;
            self.pending(run).is_none()
        } {}
    }

    pub fn clear(&self) -> Result<(), StoreError> {
        *self.signalled.lock().unwrap_or_else(PoisonError::into_inner) = None;
        self.clear_file()
    }

    pub(super) fn clear_file(&self) -> Result<(), StoreError> {
        self.directory.as_ref().map_or(Ok(()), StateDir::clear_halt)
    }
}
