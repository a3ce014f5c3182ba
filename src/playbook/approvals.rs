//! The `approvals` section.

use serde::{Deserialize, Serialize};

use crate::reader::Value;

/// A step that `approvals.ask` can reserve for a person, so that `--yes` does not approve it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(strum::IntoStaticStr, strum::EnumIter)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ApprovalStep {
    AddonCompat,
    ControlPlane,
    AddonUpdate,
    KarpenterDrift,
    Canary,
    NodeGroups,
    Fargate,
    TerraformPlan,
}

pub(super) fn read(value: &Value) -> Option<Vec<ApprovalStep>> {
    match value.fields(&["ask"])?.get("ask")? {
        one if one.as_text().is_some() => Some(vec![one.variant()?]),
        many => many.list(|item| item.variant()),
    }
}
