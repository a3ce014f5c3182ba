//! Kubernetes RBAC permissions.

use std::fmt;

/// A Kubernetes RBAC permission: one verb on one resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    pub verb: &'static str,
    pub group: &'static str,
    /// Such as `pods/eviction`.
    pub resource: &'static str,
    /// `None` for all namespaces.
    pub namespace: Option<String>,
    pub name: Option<String>,
}

impl fmt::Display for Permission {
    /// The same spelling as `ApiError::call`, such as `list pods`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)
    }
}
