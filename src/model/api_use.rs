//! Traces of the API versions that a cluster's clients use.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Minor;

/// A kind as one API version serves it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ServedKind {
    /// Such as `storage.k8s.io/v1`.
    pub api: String,
    pub plural: String,
}

/// An object remembers the API version through which each of its managers last wrote.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApiWrite {
    pub object: String,
    pub api: String,
    /// `None` for kubectl's last-applied annotation.
    pub manager: Option<String>,
    pub at: Option<Timestamp>,
}

/// Something has asked the API server for this since it started.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeprecatedCall {
    pub kind: ServedKind,
    pub removed_in: Minor,
}
