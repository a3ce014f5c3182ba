//! Our own types: versions, the observed cluster, findings and changes.

mod names;
mod version;

pub use names::*;
pub use version::*;
