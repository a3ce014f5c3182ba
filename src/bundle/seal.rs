//! `seal.jsonl`: one more link of the journal's chain, which names the manifest and so every other file.
//!
//! Only the journal names the evidence. Nothing in it can name a report, which is made later and which
//! another version words differently.

use serde::Serialize;

use crate::model::Digest;
use crate::store::{Chain, StoreError};

#[derive(Serialize)]
struct Seal {
    manifest: Digest,
}

/// Verifying compares bytes, so a bundle's format fixes the record's format too.
pub(super) fn of(chain: &Chain, manifest: Digest) -> Result<Vec<u8>, StoreError> {
    chain.line_after(&Seal { manifest })
}
