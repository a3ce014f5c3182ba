//! Our own types: versions, the observed cluster, findings and changes.

mod digest;
mod names;
mod version;

pub use digest::*;
pub use names::*;
pub use version::*;
