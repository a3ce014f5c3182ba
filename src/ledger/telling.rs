//! A trouble in words: which pod it is, and the real reason.

use std::collections::BTreeSet;

use super::{Judge, Shortfall, Symptom, Trouble, Whose};
use crate::model::{Blocker, Cause, Pod, PodPhase, Seen, all_seen, count, moment, optional};

/// Each of the first few costs a request for its Events.
pub const MOST_EXPLAINED: usize = 10;

pub fn state_of(pod: &Pod) -> String {
    let state = match (&pod.unschedulable, &pod.trouble) {
        (Some(why), _) => format!("fits on no node: {why}"),
        (None, Some(trouble)) => format!("is in {trouble}"),
        (None, None) if pod.has_lost_ready => "is no longer Ready".into(),
        (None, None) => "is not Ready".into(),
    };
    match pod.restarts {
        0 => state,
        restarts => format!("{state}, after {}", count(restarts as usize, "restart")),
    }
}

impl Judge<'_> {
    /// One for each owner, from the first of its troubles.
    pub fn blockers<'t>(&self, troubles: impl IntoIterator<Item = &'t Trouble<'t>>) -> Seen<Vec<Blocker>> {
        let mut named = BTreeSet::new();
        let firsts = troubles.into_iter().filter(|trouble| named.insert(trouble.object()));
        all_seen(firsts.enumerate().map(|(number, trouble)| self.blocker(trouble, number < MOST_EXPLAINED)))
    }

    pub fn blocker(&self, trouble: &Trouble, with_events: bool) -> Seen<Blocker> {
        let object = trouble.object();
        let mut what = self.what(trouble);
        if with_events {
            what.extend(self.reason(trouble)?.map(|reason| format!(" ({reason})")));
        }
        let is_of_targets = matches!(trouble.symptom, Symptom::NoTarget { .. });
        let message = match trouble.shortfall.filter(|_| !is_of_targets) {
            Some(Shortfall { ready, needed }) => {
                format!("{ready} of the {needed} pods that it needs are Ready; {what}")
            }
            None => what,
        };
        let cause = match trouble.symptom {
            Symptom::NodeNotReady => Cause::NodeNotReady,
            Symptom::NoTarget { .. } => Cause::Target,
            Symptom::Unplaced => Cause::Unschedulable,
            Symptom::Crashes | Symptom::JobFails(_) => Cause::Pod,
            _ => Cause::Workload,
        };
        let mut blocker = Blocker { fix: fix(trouble), ..Blocker::new(cause, object, message) };
        blocker.pod = trouble.pod.map(|pod| pod.id.clone());
        blocker.node = trouble.node.map(|node| node.name.clone());
        Ok(blocker)
    }

    fn what(&self, trouble: &Trouble) -> String {
        let node = trouble.node.map_or("its node", |node| &node.name);
        let Some(pod) = trouble.pod else {
            return match &trouble.symptom {
                Symptom::Unmade(pods) => {
                    format!("it lacks {} that nothing is creating", count(*pods as usize, "pod"))
                }
                Symptom::NoTarget { group, state, .. } => {
                    format!("{node} is {state} in target group {group}")
                }
                _ => "this new node is NotReady".into(),
            };
        };
        let name = &pod.id.name;
        match &trouble.symptom {
            Symptom::Starting => format!("{name} is starting"),
            Symptom::Stopping => {
                format!("{name} is stopping, and may take until {}", moment(pod.stops_by.unwrap_or_default()))
            }
            Symptom::JobFails(pods) => {
                format!(
                    "{} have failed on new nodes and none that is left has succeeded there; the last is {name}",
                    count(*pods, "pod")
                )
            }
            Symptom::NoTarget { group, state, .. } => {
                format!("{name} is Ready on {node}, but is {state} in target group {group}")
            }
            _ => format!("{name} {}", state_of(pod)),
        }
    }

    /// Why a pod cannot be created, or cannot get a sandbox, an image or a volume, is told only in an Event.
    fn reason(&self, trouble: &Trouble) -> Seen<Option<String>> {
        let seen = self.terms.seen;
        Ok(match (&trouble.symptom, trouble.pod, &trouble.owner) {
            (Symptom::Unmade(_), _, Some(owner)) => optional(seen.refusal(&owner.object))?.cloned().flatten(),
            (Symptom::Unplaced | Symptom::NoTarget { .. }, ..) => None,
            // A pod that is only moments old has nothing to tell yet.
            (_, Some(pod), _)
                if trouble.is_firm
                    || (pod.phase == PodPhase::Pending && self.has_lasted(pod.since, self.stall() / 10)) =>
            {
                let events = optional(seen.pod_events(&pod.id))?.into_iter().flatten().flatten();
                // These only say that the kubelet is waiting to try again.
                let mut telling = events.filter(|it| {
                    it.is_warning
                        && it.reason != "BackOff"
                        && !it.message.starts_with("Error: Im")
                        && it.message != "Error: ErrImagePull"
                });
                telling.next_back().map(|event| format!("{}: {}", event.reason, event.message))
            }
            _ => None,
        })
    }
}

fn fix(trouble: &Trouble) -> Option<String> {
    Some(match (&trouble.symptom, trouble.pod) {
        _ if trouble.whose == Whose::Nobody => return None,
        (Symptom::NoTarget { .. }, _) => {
            "check the Load Balancer Controller's log, and that the new nodes' security group lets the health check in".into()
        }
        (Symptom::NodeNotReady, _) => trouble.node?.describe_command(),
        (_, Some(pod)) if pod.restarts > 0 => pod.logs_command(),
        (_, Some(pod)) => pod.describe_command(),
        (_, None) => trouble.owner.as_ref()?.describe_command(),
    })
}
