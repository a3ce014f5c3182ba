//! Objects that are read only to explain why a node is not moving.

use jiff::Timestamp;

use crate::{NodeName, NodePoolName};

/// A Kubernetes VolumeAttachment, which can delay the termination of a drained node.
#[derive(Clone, Debug)]
pub struct Attachment {
    pub node: NodeName,
    pub volume: Option<String>,
    pub detach_error: Option<String>,
}

/// A NodeClaim that was deleted before it had an instance. A lack of EC2 capacity leaves no other trace in
/// Kubernetes objects.
#[derive(Clone, Debug)]
pub struct FailedLaunch {
    pub pool: NodePoolName,
    pub at: Timestamp,
}
