//! One cluster's state on disk: the journal, its evidence, and the lock, status and halt files.
//!
//! sled is the primary copy. Everything in it is mirrored to plain files, which other processes read.
//! Either copy is repaired from the other. `docs/state.md` describes the formats.

mod database;
mod document;
pub mod evidence;
mod files;
mod head;
mod mirror;
mod reconcile;
mod state_dir;
#[cfg(test)]
mod tests;
mod writer;

pub use self::state_dir::StateDir;
pub use self::writer::Store;
