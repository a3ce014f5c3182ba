//! Kubernetes RBAC permissions.

/// A Kubernetes RBAC permission: one verb on one resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("{verb} {resource}")]
pub struct Permission {
    pub verb: &'static str,
    pub group: &'static str,
    /// Such as `pods/eviction`.
    pub resource: &'static str,
    /// `None` for all namespaces.
    pub namespace: Option<String>,
    pub name: Option<String>,
}
