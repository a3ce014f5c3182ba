//! `seal.jsonl`: an extra record of the journal's hash chain. It holds the manifest's hash, and so covers every file.
//!
//! The journal holds the hashes of the evidence, but cannot hold those of the reports: they are made later, and each
//! version of ekslift words them differently.

use ekslift_model::Digest;
use ekslift_model::journal::{Chain, StoreError};
use serde::Serialize;

#[derive(Serialize)]
struct Seal {
    manifest: Digest,
}

/// Verification compares the seal byte for byte, so this record's format must not change within a bundle format.
pub(super) fn of(chain: &Chain, manifest: Digest) -> Result<Vec<u8>, StoreError> {
    chain.line_after(&Seal { manifest })
}
