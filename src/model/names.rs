//! Names and ids, each a type of its own so that one cannot stand in for another.

use std::borrow::Borrow;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// For what each poll looks up by name thousands of times, where the standard hasher would take most of the time.
pub type QuickMap<K, V> = HashMap<K, V, foldhash::fast::RandomState>;
pub type QuickSet<T> = HashSet<T, foldhash::fast::RandomState>;

macro_rules! names {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn new(text: impl Into<Arc<str>>) -> Self {
                Self(text.into())
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )*};
}

names! {
    ClusterName,
    AddonName,
    NodeName,
    /// A Karpenter NodeClaim.
    ClaimName,
    /// A Karpenter NodePool.
    PoolName,
    /// A Karpenter EC2NodeClass.
    ClassName,
    /// An EKS managed node group.
    GroupName,
    AmiId,
    GateName,
    BalancerArn,
    SubnetId,
    /// Such as `m5.xlarge`.
    InstanceType,
    /// A Route 53 hosted zone.
    ZoneId,
    /// Sorts by start time, and is safe in a file name.
    RunId,
    /// One state folder's claim on a run. The cluster's Lease names the one that may write.
    HolderId,
    /// EKS's id for one asynchronous update.
    UpdateId,
    /// The idempotency token of one EKS write. EKS takes 33 to 126 characters.
    RequestToken,
}

/// A namespaced Kubernetes object, shown as `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectRef {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl ObjectRef {
    pub fn new(namespace: impl Into<Arc<str>>, name: impl Into<Arc<str>>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
