//! What a simulated cluster measures of itself while an upgrade is rehearsed on it.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{InstanceType, PoolName};

/// By resource, in whole units: cores, bytes, GPUs or nodes.
pub type Amounts = BTreeMap<String, f64>;

#[derive(Clone, Debug, Default)]
pub struct Metering {
    pub instances: Vec<InstanceLife>,
    pub downtimes: Vec<Downtime>,
    /// As they were at the start.
    pub pool_limits: BTreeMap<PoolName, Amounts>,
}

/// One EC2 instance, from its launch to its termination.
#[derive(Clone, Debug, Default)]
pub struct InstanceLife {
    pub id: String,
    pub pool: Option<PoolName>,
    pub group: Option<String>,
    pub zone: String,
    pub kind: InstanceType,
    pub spot: bool,
    /// Empty if neither its claim nor its node ever said.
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
