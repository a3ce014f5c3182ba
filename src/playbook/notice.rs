//! What the hooks under `notify` are told.

use ekslift_model::upgrade::{Blocker, Phase};
use ekslift_model::{ClusterName, Minor, RunId};
use jiff::Timestamp;
use serde::Serialize;

use super::Topic;

/// A notification about a run, and the JSON body of a webhook. Its field names are a public interface.
#[derive(Clone, Debug, Serialize)]
pub struct Notice {
    pub event: Topic,
    /// The same for a stall, the halt that it ends in and the notice that it is resolved, so that a pager can pair them.
    pub key: String,
    pub time: Timestamp,
    pub run: RunId,
    pub cluster: ClusterName,
    pub account: String,
    pub region: String,
    pub from: Minor,
    pub to: Minor,
    /// Which hop this is, and of how many, where there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hop: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hops: Option<u16>,
    pub ticket: Option<String>,
    pub state: &'static str,
    pub phase: Phase,
    pub message: String,
    pub blockers: Vec<Blocker>,
    /// The first fix that a blocker has.
    pub fix: Option<String>,
    pub next: Option<String>,
}
