//! The lines of a journal, each of which holds the digest of the one before. `docs/state.md` has the format.

mod chain;
mod entry;
mod error;

pub use self::chain::Chain;
pub use self::entry::{Entry, Place, unbroken};
pub use self::error::{During, MIB, Result, StoreError, refuse_newer};

/// The newest format of a state directory that this version reads, and the one that it writes.
pub const FORMAT: u32 = 1;

/// The format number of a stored record: the only field that every future format is sure to have.
#[derive(serde::Deserialize)]
pub struct Versioned {
    pub format: u32,
}
