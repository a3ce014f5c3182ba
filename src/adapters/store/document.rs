//! The small JSON files that are replaced whole: the status, the halt request, the waivers and the head.

use std::path::Path;

use ekslift_model::journal::{FORMAT, Result, StoreError, Versioned, refuse_newer};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::files;

/// The envelope of a small JSON state file: a format number and the content.
#[derive(Serialize, Deserialize)]
pub struct Document<T> {
    format: u32,
    /// Only in the status file: the total size of the journal's mirrors when the status was written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub journal_bytes: Option<u64>,
    content: T,
}

impl<T> Document<T> {
    pub fn of(content: T) -> Self {
        Self { format: FORMAT, journal_bytes: None, content }
    }
}

impl<T: Serialize> Document<T> {
    pub fn encode(&self, path: &Path) -> Result<Vec<u8>> {
        let mut bytes =
            serde_json::to_vec_pretty(self).map_err(|cause| StoreError::refused(files::name(path), cause))?;
        bytes.push(b'\n');
        Ok(bytes)
    }
}

impl<T: DeserializeOwned> Document<T> {
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let Some(bytes) = files::read(path)? else { return Ok(None) };
        let unreadable = |cause| StoreError::unreadable(path, cause);
        refuse_newer(serde_json::from_slice::<Versioned>(&bytes).map_err(unreadable)?.format, path)?;
        serde_json::from_slice(&bytes).map(Some).map_err(unreadable)
    }
}

/// Reads a document's content, without the envelope.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    Ok(Document::<T>::read(path)?.map(|document| document.content))
}
