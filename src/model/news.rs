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
}

impl Departure {
    pub fn of(pod: &Pod, is_gone: bool) -> Option<Self> {
        // A server that is told to stop exits with 0 too, whether or not it ever served.
        let has_succeeded = pod.runs_to_end && pod.has_succeeded == Some(true);
        // A pod with no readiness probe is Ready between its crashes.
        let was_well = (pod.deleting || is_gone) && pod.ready && pod.restarts == 0;
        let node = pod.node.as_ref().filter(|_| has_succeeded || was_well)?.clone();
        Some(Self { owner: pod.owner()?.into_owned(), revision: pod.revision, node, has_succeeded })
    }
}
