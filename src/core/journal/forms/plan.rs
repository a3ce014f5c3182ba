//! The stored form of a plan.

use ekslift_model::Minor;
use ekslift_model::upgrade::{Finding, Phase};
use serde::{Deserialize, Serialize};
use serde_with::As;

use crate::plan::estimate::Estimate;
use crate::plan::{Action, Plan, Step};

nestable!(StoredStep: Step, StoredEstimate: Estimate);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Plan")]
pub struct StoredPlan {
    findings: Vec<Finding>,
    #[serde(with = "As::<Vec<StoredStep>>")]
    steps: Vec<Step>,
    #[serde(with = "As::<Vec<StoredEstimate>>")]
    estimates: Vec<Estimate>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Step")]
struct StoredStep {
    phase: Phase,
    action: Action,
    object: String,
    from: String,
    to: String,
    note: Option<String>,
    way_back: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hop: Option<Minor>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Estimate")]
struct StoredEstimate {
    phase: Phase,
    seconds: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    hop: Option<Minor>,
}
