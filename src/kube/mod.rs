//! The Kubernetes adapter. Wire shapes stop here, and errors are classified here.

mod addon_objects;
mod api;
mod cache;
mod connect;
mod copy;
mod events;
mod gauges;
mod handover;
pub mod kubeconfig;
mod listing;
mod log;
mod objects;
mod owners;
mod reader;
mod reviews;
mod shelf;
mod survey;
#[cfg(test)]
mod tests;
mod writer;

pub use api::Api;
pub use connect::{TokenSource, connect};
pub use events::{Announcement, EventWriter};
pub use handover::{HandoverWriter, Lease, PackedSummary};
pub use reader::Reader;
pub use writer::Writer;
