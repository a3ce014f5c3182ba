//! Changes that only a Kubernetes watch can catch, because they may be over by the next poll.

use super::{Pod, Revision, WorkloadRef};
use crate::NodeName;

/// A short-lived change to a workload or pod, caught by a Kubernetes watch between polls.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum News {
    /// The workload wants pods, and has none Ready.
    Down(WorkloadRef),
    Departed(HealthyPodExit),
}

/// A pod that completed successfully, or was healthy until it was deleted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HealthyPodExit {
    pub owner: WorkloadRef,
    pub revision: Revision,
    pub node: NodeName,
    pub has_succeeded: bool,
    pub seconds_to_start: u32,
}

impl HealthyPodExit {
    pub fn of(pod: &Pod, is_gone: bool) -> Option<Self> {
        let is_deleted = pod.deleting || is_gone;
        let has_ended_well = match pod.runs_to_end {
            // A deleted pod can exit with 0 on SIGTERM without having finished its work.
            true => pod.has_succeeded == Some(true) && !is_deleted,
            false => pod.ready && pod.restarts == 0 && is_deleted,
        };
        if !has_ended_well {
            return None;
        }
        Some(Self {
            owner: pod.owner()?.into_owned(),
            revision: pod.revision,
            node: pod.node.clone()?,
            has_succeeded: pod.runs_to_end,
            seconds_to_start: pod.seconds_to_start,
        })
    }
}
