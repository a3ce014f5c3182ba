//! One cluster's state on disk: the journal, its evidence, and the lock, status and halt files.
//!
//! sled is the record. Everything in it is mirrored to plain files, which other processes read
//! and from which either copy is repaired. `docs/state.md` describes the formats.

mod chain;
mod database;
mod document;
mod entry;
mod error;
mod evidence;
mod files;
mod folder;
mod head;
mod mirror;
mod reconcile;
#[cfg(test)]
mod tests;
mod writer;

pub use chain::Chain;
pub use error::StoreError;
pub use folder::Folder;
pub use writer::Store;

/// The newest format that this version reads, and the one that it writes.
const FORMAT: u32 = 1;
