//! Evidence on disk: gzipped, and named by the digest of its uncompressed content.

use std::io::{Read, Write};

use ekslift_model::Digest;
use ekslift_model::journal::{MIB, Result, StoreError};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

/// The most that one piece may hold, before compression.
pub const LIMIT: u64 = 64 * MIB;

pub fn pack(content: &[u8]) -> Result<Vec<u8>> {
    let what = || format!("{} bytes of evidence", content.len());
    if content.len() as u64 > LIMIT {
        return Err(StoreError::refused(what(), format_args!("the limit is {} MiB", LIMIT / MIB)));
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder
        .write_all(content)
        .and_then(|()| encoder.finish())
        .map_err(|cause| StoreError::refused(what(), cause))
}

/// `None` unless the contents are exactly those that the digest names.
pub fn unpack(digest: &Digest, packed: &[u8]) -> Option<Vec<u8>> {
    let mut content = Vec::new();
    GzDecoder::new(packed).take(LIMIT + 1).read_to_end(&mut content).ok()?;
    (Digest::of(&content) == *digest).then_some(content)
}
