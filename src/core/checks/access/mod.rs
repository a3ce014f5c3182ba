//! The IAM and RBAC permissions that a playbook needs. A test compares these lists with the calls really made.

mod iam;
mod rbac;

use serde::{Deserialize, Serialize};

pub use self::iam::{Statement, statements};
pub use self::rbac::{Rule, removed_api_rules, rules};

/// How much access an identity has: enough to check and plan, or enough to run. `Full` includes `ReadOnly`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[derive(strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Level {
    ReadOnly,
    Full,
}
