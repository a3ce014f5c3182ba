//! Our own types: versions, the observed cluster, findings and changes.

mod api_error;
pub mod aws;
pub mod clock;
mod digest;
pub mod journal;
pub mod k8s;
mod names;
mod observation;
pub mod snapshot;
pub mod text;
pub mod upgrade;
mod version;

pub use self::api_error::{ApiError, ApiErrorKind, cause_chain};
pub use self::digest::Digest;
pub use self::names::{
    AddonName, AmiId, BalancerArn, ClusterName, GateName, GroupName, HolderId, InstanceType, NodeClaimName,
    NodeClassName, NodeName, NodePoolName, ObjectRef, QuickMap, QuickSet, RequestToken, RunId, SubnetId,
    UpdateId, ZoneId,
};
pub use self::observation::{Observation, Query, ReadError, ReadResult, Shared, all_read, optional};
pub use self::version::{AddonVersion, Minor, Release};
