//! The small JSON files that are replaced whole: the status, the halt request, the waivers and the head.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::{Result, StoreError, refuse_newer};
use super::{FORMAT, files};

#[derive(Serialize, Deserialize)]
pub struct Document<T> {
    format: u32,
    /// Of a status alone: the size of all the mirrors when it was written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub journal_bytes: Option<u64>,
    content: T,
}

/// All that a later format is sure to share with this one.
#[derive(Deserialize)]
pub struct Versioned {
    pub format: u32,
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

/// Its content alone.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    Ok(Document::<T>::read(path)?.map(|document| document.content))
}
