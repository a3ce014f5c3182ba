//! The scenario's AWS settings beside the cluster itself: free addresses in the subnets, and insights.

use std::time::Duration;

use ekslift_model::Minor;
use serde::Deserialize;

use super::Scenario;
use super::load::require;
use super::pace::duration;

/// One of the cluster's /19 subnets. Its count of free addresses does not change as nodes launch.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SubnetSpec {
    pub free: u32,
    /// It has been deleted, and the cluster still names it.
    pub gone: bool,
}

impl Default for SubnetSpec {
    fn default() -> Self {
        Self { free: 8000, gone: false }
    }
}

/// An upgrade insight about a deprecated API that has been called.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InsightSpec {
    /// Such as `/apis/example.com/v1beta1/widgets`.
    pub api: String,
    /// The insight is an ERROR for the next minor, and a WARNING for a later one.
    pub removed_in: Minor,
    pub caller: String,
    /// How long before the start.
    #[serde(with = "duration")]
    pub last_called: Duration,
}

impl Scenario {
    pub(super) fn check_account(&self) -> Result<(), String> {
        const MOST_INSTANCES: usize = 10_000;
        require(self.subnets.len() <= 3, || "subnets: give at most 3, one for each zone".into())?;
        require(self.other_instances <= MOST_INSTANCES, || {
            format!("use at most {MOST_INSTANCES} `other_instances`")
        })
    }
}
