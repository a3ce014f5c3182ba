//! What a simulated cluster measures of itself while an upgrade is rehearsed on it.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::{InstanceType, NodePoolName};

/// Resource quantities by resource name, in base units: cores, bytes, GPUs or nodes.
pub type Amounts = BTreeMap<String, f64>;

/// What a rehearsal measured on the simulated cluster: instance lifetimes, workload downtime and NodePool limits.
#[derive(Clone, Debug, Default)]
pub struct Metering {
    pub instances: Vec<InstanceLife>,
    pub downtimes: Vec<Downtime>,
    /// Each NodePool's resource limits at the start of the rehearsal.
    pub pool_limits: BTreeMap<NodePoolName, Amounts>,
}

/// One EC2 instance, from its launch to its termination.
#[derive(Clone, Debug, Default)]
pub struct InstanceLife {
    pub id: String,
    pub pool: Option<NodePoolName>,
    pub group: Option<String>,
    pub zone: String,
    pub kind: InstanceType,
    pub spot: bool,
    /// Empty if neither the NodeClaim nor the Node ever reported a capacity.
    pub capacity: Amounts,
    /// `None` if it was there at the start.
    pub launched: Option<Timestamp>,
    pub ended: Option<Timestamp>,
}

/// A time in which a workload had no Ready pod.
#[derive(Clone, Debug)]
pub struct Downtime {
    /// `namespace/name`.
    pub workload: String,
    pub kind: String,
    pub from: Timestamp,
    /// When a pod was Ready again, or the workload was removed.
    pub until: Option<Timestamp>,
    pub recovered: bool,
}
