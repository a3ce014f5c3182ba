//! What only a watch can see, because it may be over by the next look.

use super::{NodeName, Pod, Revision, WorkloadRef};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum News {
    /// It wants pods, and has none Ready.
    Down(WorkloadRef),
    Departed(Departure),
}

/// A pod that ran to a good end, or was well until it was deleted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Departure {
    pub owner: WorkloadRef,
    pub revision: Revision,
    pub node: NodeName,
    pub has_succeeded: bool,
    pub seconds_to_start: u32,
}

impl Departure {
    pub fn of(pod: &Pod, is_gone: bool) -> Option<Self> {
        let is_deleted = pod.deleting || is_gone;
        let has_ended_well = match pod.runs_to_end {
            // One that is told to stop can exit with 0 too, whatever it has done.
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
