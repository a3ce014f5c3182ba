//! What `decide` asks the runner to do.

use jiff::Timestamp;

use super::{Approval, Event, Stop, Timer};
use crate::model::{Blocker, Edit, EksChange, ObjectRef, Phase, UpdateId};
use crate::playbook::ClusterSettings;

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Record(Event),
    /// Journal the intent, unless it is the open one, and send it under the intent's token.
    Update {
        change: EksChange,
        earlier: Vec<UpdateId>,
    },
    /// Journal the intent, and make the edit.
    Edit(Edit),
    Terraform(super::Task),
    Ask(Question),
    Wait(Wait),
    /// Gather evidence and complete the phase.
    Checkpoint(Phase),
    /// Complete the stop that is under way.
    Stopped {
        in_flight: Vec<Blocker>,
        unconfirmed: Option<Blocker>,
    },
    /// Remove the Lease and the ConfigMap, and close the run.
    Close,
    Exit,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Question {
    Approve(Approval),
    DeleteUnready(Vec<ObjectRef>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    /// Completes "waiting for ...".
    pub on: String,
    pub blockers: Vec<Blocker>,
    pub timer: Option<Timer>,
    pub since: Timestamp,
    pub until: Option<Timestamp>,
}

impl Decision {
    /// Whether the run can come to this only once whatever had stalled it has cleared.
    pub(super) fn ends_a_stall(&self) -> bool {
        match self {
            Self::Wait(Wait { timer: Some(timer), .. }) => match timer {
                Timer::Update | Timer::Window | Timer::Soak | Timer::Gates => true,
                // These run within a stall.
                Timer::Stall | Timer::Settle | Timer::Steer | Timer::Read => false,
            },
            Self::Update { .. } | Self::Ask(_) => true,
            _ => false,
        }
    }

    /// With the commands in its fixes aimed at the cluster.
    pub fn aimed_at(mut self, cluster: &ClusterSettings) -> Self {
        let blockers = match &mut self {
            Self::Wait(Wait { blockers, .. })
            | Self::Stopped { in_flight: blockers, .. }
            | Self::Record(
                Event::Stopping { stop: Stop { blockers, .. } }
                | Event::UpdateFailed { stop: Some(Stop { blockers, .. }), .. }
                | Event::NodesDeferred { blockers, .. }
                | Event::SoakBroken { blockers }
                | Event::Excused { blockers },
            ) => &mut blockers[..],
            _ => &mut [],
        };
        blockers.iter_mut().for_each(|blocker| cluster.aim(&mut blocker.fix));
        self
    }
}

impl From<Event> for Decision {
    fn from(event: Event) -> Self {
        Self::Record(event)
    }
}

impl From<Stop> for Decision {
    fn from(stop: Stop) -> Self {
        Self::Record(Event::Stopping { stop })
    }
}
