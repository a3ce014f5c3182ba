//! EKS's upgrade insights.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Minor;

/// An EKS upgrade insight: the result of one of EKS's own upgrade-readiness checks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UpgradeInsight {
    pub name: String,
    /// `PASSING`, `WARNING`, `ERROR` or `UNKNOWN`.
    pub status: String,
    pub reason: String,
    pub refreshed: Option<Timestamp>,
    /// This field and those below are read only for an insight that does not pass.
    pub recommendation: Option<String>,
    pub deprecations: Vec<Deprecation>,
    pub is_about_addons: bool,
}

/// A deprecated Kubernetes API that an upgrade insight found in use.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deprecation {
    /// A path of the Kubernetes API.
    pub usage: String,
    pub replacement: Option<String>,
    pub removed_in: Option<Minor>,
    pub callers: Vec<Caller>,
}

/// A client, identified by its user agent, that has called a deprecated API.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Caller {
    pub agent: String,
    /// The number of requests in the last 30 days.
    pub requests: usize,
    pub last_seen: Option<Timestamp>,
}
