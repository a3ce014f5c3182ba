//! Stand-ins for the controller manager and the scheduler. A real API server brings its own.

mod budgets;
mod nodes;
mod pods;
mod scheduler;
mod workloads;

use serde_json::Value;

pub use self::scheduler::Scheduler;
use crate::Kind::{DaemonSet, Deployment, Node, Pdb, Pod, StatefulSet, Volume, VolumeClaim};
use crate::actors::{Actor, Turn};
use crate::objects::Object;

pub fn cast() -> [Actor; 8] {
    [
        Actor::new(nodes::taint_by_condition, &[Node]),
        Actor::new(nodes::collect_pods, &[Node, Deployment, DaemonSet, StatefulSet]),
        Actor::new(workloads::run_daemon_sets, &[DaemonSet, Node, Pod]),
        Actor::new(workloads::run_deployments, &[Deployment, Pod]),
        Actor::new(workloads::run_stateful_sets, &[StatefulSet, Pod]),
        Actor::new(workloads::run_other_owners, &[Pod]),
        Actor::new(scheduler::schedule, &[Node, Pod, Volume, VolumeClaim]),
        Actor::new(budgets::count, &[Pdb, Pod]),
    ]
}

/// Writes these counts, and the generation that they are about, unless the status has them already.
fn report(turn: &mut Turn, object: &Object, counts: &[(&str, usize)]) {
    let observed = [("observedGeneration", object.generation as usize)];
    let (counts, status) = (counts.iter().chain(&observed), object.status());
    let stale = counts.clone().any(|(key, count)| status[key].as_u64().unwrap_or_default() != *count as u64);
    if stale {
        // As in the real API, a count that is optional is left out when it is zero.
        let is_optional = |key: &str| key.ends_with("eplicas") || OPTIONAL_COUNTS.contains(&key);
        let field = |&(key, count): &(&str, usize)| {
            (key.to_owned(), Value::from((count > 0 || !is_optional(key)).then_some(count)))
        };
        turn.patch_status(object, counts.map(field).collect());
    }
}

const OPTIONAL_COUNTS: [&str; 3] = ["updatedNumberScheduled", "numberAvailable", "numberUnavailable"];
