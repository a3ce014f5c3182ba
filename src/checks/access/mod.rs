//! Every call that ekslift makes for a playbook. A test holds these lists against the calls really made.

mod iam;
mod rbac;

pub use iam::{Statement, statements};
pub use rbac::{Rule, removed_api_rules, rules};

use serde::{Deserialize, Serialize};

use crate::model::spelled;

spelled! {
    /// `Full` includes `ReadOnly`.
    #[derive(PartialOrd, Ord)]
    pub enum Level {
        ReadOnly = "read-only",
        Full = "full",
    }
}
