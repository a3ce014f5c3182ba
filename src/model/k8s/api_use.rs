//! Traces of the API versions that a cluster's clients use.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Minor;

/// A Kubernetes resource type at one API version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ServedKind {
    /// Such as `storage.k8s.io/v1`.
    pub api: String,
    pub plural: String,
}

/// The API version through which a field manager last wrote an object, as the object's metadata records it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApiWrite {
    pub object: String,
    pub api: String,
    /// `None` for kubectl's last-applied annotation.
    pub manager: Option<String>,
    pub at: Option<Timestamp>,
}

/// A deprecated API that some client has requested since the API server started.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeprecatedCall {
    pub kind: ServedKind,
    pub removed_in: Minor,
}
