//! EKS's upgrade insights.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Minor;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UpgradeInsight {
    pub name: String,
    /// EKS's own word: `PASSING`, `WARNING`, `ERROR` or `UNKNOWN`.
    pub status: String,
    pub reason: String,
    pub refreshed: Option<Timestamp>,
    /// This and what follows are read only for one that does not pass.
    pub recommendation: Option<String>,
    pub deprecations: Vec<Deprecation>,
    pub is_about_addons: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deprecation {
    /// A path of the Kubernetes API.
    pub usage: String,
    pub replacement: Option<String>,
    pub removed_in: Option<Minor>,
    pub callers: Vec<Caller>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Caller {
    pub agent: String,
    /// In the last 30 days.
    pub requests: usize,
    pub last_seen: Option<Timestamp>,
}
