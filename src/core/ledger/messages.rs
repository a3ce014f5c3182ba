//! Describes a problem as a blocker: which pod has it, and the underlying reason.

use std::collections::BTreeSet;

use ekslift_model::k8s::{Pod, PodPhase};
use ekslift_model::text::{count, moment};
use ekslift_model::upgrade::{Blocker, Cause, Fix};
use ekslift_model::{ReadResult, all_read, optional};

use super::{Blame, HealthProblem, LedgerCheck, Shortfall, Symptom};

/// How many blockers are explained from Kubernetes Events. Each costs a request.
pub const MOST_EXPLAINED: usize = 10;

pub fn state_of(pod: &Pod) -> String {
    let state = match (&pod.unschedulable, &pod.trouble) {
        (Some(why), _) => format!("fits on no node: {why}"),
        (None, Some(problem)) => format!("is in {problem}"),
        (None, None) if pod.has_lost_ready => "is no longer Ready".into(),
        (None, None) => "is not Ready".into(),
    };
    match pod.restarts {
        0 => state,
        restarts => format!("{state}, after {}", count(restarts as usize, "restart")),
    }
}

impl LedgerCheck<'_> {
    /// One blocker for each owner, from the first of its problems.
    pub fn blockers<'t>(
        &self,
        problems: impl IntoIterator<Item = &'t HealthProblem<'t>>,
    ) -> ReadResult<Vec<Blocker>> {
        let mut named = BTreeSet::new();
        let firsts = problems.into_iter().filter(|problem| named.insert(problem.object()));
        all_read(firsts.enumerate().map(|(number, problem)| self.blocker(problem, number < MOST_EXPLAINED)))
    }

    pub fn blocker(&self, problem: &HealthProblem, with_events: bool) -> ReadResult<Blocker> {
        let object = problem.object();
        let mut what = self.what(problem);
        if with_events {
            what.extend(self.reason(problem)?.map(|reason| format!(" ({reason})")));
        }
        let is_of_targets = matches!(problem.symptom, Symptom::NoTarget { .. });
        let message = match problem.shortfall {
            Some(Shortfall { ready, needed }) if !is_of_targets => {
                format!("{ready} of the {needed} pods that it needs are Ready; {what}")
            }
            _ => what,
        };
        let cause = match problem.symptom {
            Symptom::NodeNotReady => Cause::NodeNotReady,
            Symptom::NoTarget { .. } => Cause::Target,
            Symptom::Unplaced => Cause::Unschedulable,
            Symptom::Crashes | Symptom::JobFails(_) => Cause::Pod,
            _ => Cause::Workload,
        };
        let mut blocker = Blocker { fix: fix(problem), ..Blocker::new(cause, object, message) };
        blocker.pod = problem.pod.map(|pod| pod.id.clone());
        blocker.node = problem.node.map(|node| node.name.clone());
        Ok(blocker)
    }

    fn what(&self, problem: &HealthProblem) -> String {
        let node = problem.node.map_or("its node", |node| &node.name);
        let Some(pod) = problem.pod else {
            return match &problem.symptom {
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
        match &problem.symptom {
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

    /// The reason from Events, which alone say why a pod cannot be created, or get a sandbox, an image or a volume.
    fn reason(&self, problem: &HealthProblem) -> ReadResult<Option<String>> {
        let seen = self.terms.seen;
        Ok(match (&problem.symptom, problem.pod, &problem.owner) {
            (Symptom::Unmade(_), _, Some(owner)) => optional(seen.refusal(&owner.object))?.cloned().flatten(),
            (Symptom::Unplaced | Symptom::NoTarget { .. }, ..) => None,
            // A pod that is only moments old has nothing to tell yet.
            (_, Some(pod), _)
                if problem.is_firm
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

fn fix(problem: &HealthProblem) -> Option<Fix> {
    Some(match (&problem.symptom, problem.pod) {
        _ if problem.blame == Blame::Nobody => return None,
        (Symptom::NoTarget { .. }, _) => {
            "check the Load Balancer Controller's log, and that the new nodes' security group lets the health check in".into()
        }
        (Symptom::NodeNotReady, _) => problem.node?.describe_command(),
        (_, Some(pod)) if pod.restarts > 0 => pod.logs_command(),
        (_, Some(pod)) => pod.describe_command(),
        (_, None) => problem.owner.as_ref()?.describe_command(),
    })
}
