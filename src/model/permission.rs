//! One thing that Kubernetes' RBAC may allow.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    pub verb: &'static str,
    pub group: &'static str,
    /// Such as `pods/eviction`.
    pub resource: &'static str,
    /// `None` for all of them.
    pub namespace: Option<String>,
    pub name: Option<String>,
}

impl fmt::Display for Permission {
    /// As a `Failure` spells its call.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)
    }
}
