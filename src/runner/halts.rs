//! Requests to halt that arrive on this machine: a signal, or the file that `ekslift halt` writes.

use std::sync::{Arc, Mutex, PoisonError};

use crate::machine::{HaltRequest, Run};
use crate::store::{Folder, StoreError};

#[derive(Clone, Default)]
pub struct Halts {
    folder: Option<Folder>,
    /// Who asked, and why.
    signalled: Arc<Mutex<Option<(String, String)>>>,
}

impl Halts {
    pub fn in_folder(folder: Folder) -> Self {
        Self { folder: Some(folder), ..Self::default() }
    }

    pub fn signal(&self, by: &str, reason: &str) {
        *self.signalled.lock().unwrap_or_else(PoisonError::into_inner) = Some((by.into(), reason.into()));
    }

    pub(super) fn signalled(&self) -> Option<(String, String)> {
        self.signalled.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn pending(&self, run: &Run) -> Option<HaltRequest> {
        let request = |(by, reason)| HaltRequest { run: run.id.clone(), by, reason };
        self.signalled().map(request).or_else(|| match self.folder.as_ref()?.halt_request::<HaltRequest>() {
            Ok(filed) => filed.filter(|filed| run.answers_to(&filed.run)),
            // Whatever it said, it was a request to halt.
            Err(error) => Some(request(("someone".into(), error.to_string()))),
        })
    }

    pub fn clear(&self) -> Result<(), StoreError> {
        *self.signalled.lock().unwrap_or_else(PoisonError::into_inner) = None;
        self.clear_file()
    }

    pub(super) fn clear_file(&self) -> Result<(), StoreError> {
        self.folder.as_ref().map_or(Ok(()), Folder::clear_halt)
    }
}
