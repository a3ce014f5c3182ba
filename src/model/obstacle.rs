//! Objects that are read only to explain why a node is not moving.

use jiff::Timestamp;

use super::{NodeName, PoolName};

#[derive(Clone, Debug)]
pub struct Attachment {
    pub node: NodeName,
    pub volume: Option<String>,
    pub detach_error: Option<String>,
}

/// A claim that was deleted before it had an instance. Lack of capacity leaves no other trace in objects.
#[derive(Clone, Debug)]
pub struct FailedLaunch {
    pub pool: PoolName,
    pub at: Timestamp,
}
