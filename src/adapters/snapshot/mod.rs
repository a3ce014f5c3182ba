//! A snapshot's file: the fields that it may hold, writing and reading it, and replacing its names.

mod allowlist;
mod anonymize;
mod bounds;
mod file;
mod pseudonyms;
mod shape;

pub use self::allowlist::{gist, trimmed};
pub use self::anonymize::anonymize;
pub use self::file::{SnapshotError, is_snapshot, load, pack};
