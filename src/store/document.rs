//! The small JSON files that are replaced whole: the status, the halt request and the head.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::{Result, StoreError, refuse_newer};
use super::{FORMAT, files};

#[derive(Serialize, Deserialize)]
struct Document<T> {
    format: u32,
    content: T,
}

/// All that a later format is sure to share with this one.
#[derive(Deserialize)]
pub struct Versioned {
    pub format: u32,
}

pub fn encode<T: Serialize>(path: &Path, content: &T) -> Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec_pretty(&Document { format: FORMAT, content })
        .map_err(|cause| StoreError::refused(files::name(path), cause))?;
    bytes.push(b'\n');
    Ok(bytes)
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let Some(bytes) = files::read(path)? else { return Ok(None) };
    let unreadable = |cause| StoreError::unreadable(path, cause);
    refuse_newer(serde_json::from_slice::<Versioned>(&bytes).map_err(unreadable)?.format, path)?;
    Ok(Some(serde_json::from_slice::<Document<T>>(&bytes).map_err(unreadable)?.content))
}
