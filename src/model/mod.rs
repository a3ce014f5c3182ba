//! Our own types: versions, the observed cluster, findings and changes.

mod addon_route;
mod baseline;
mod change;
mod cluster;
mod digest;
mod failure;
mod finding;
mod fleet;
mod image;
mod karpenter;
mod names;
mod node;
mod observation;
mod old_images;
mod phase;
mod version;
mod words;
mod workload;

pub use addon_route::*;
pub use baseline::*;
pub use change::*;
pub use cluster::*;
pub use digest::*;
pub use failure::*;
pub use finding::*;
pub use fleet::*;
pub use image::*;
pub use karpenter::*;
pub use names::*;
pub use node::*;
pub use observation::*;
pub use old_images::*;
pub use phase::*;
pub use version::*;
pub use words::*;
pub use workload::*;
