//! Karpenter 1.14, as far as it bears on replacing nodes.

mod budgets;
mod classes;
mod disruption;
mod lifecycle;
mod marking;
mod provisioning;
mod termination;

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use serde_json::{Value, json};

pub use self::provisioning::{labels_for, new_claim};
use super::{Actor, Turn};
use crate::model::Minor;
use crate::sim::objects::Kind::{Claim, Class, Node, Pdb, Pod, Pool};
use crate::sim::objects::{self, Id, Objects};

pub(super) fn cast() -> [Actor; 10] {
    [
        Actor::new(classes::resolve_images, &[Class]),
        Actor::new(classes::report_pools, &[Class, Pool, Claim]),
        Actor::new(lifecycle::bring_up, &[Claim, Node, Class]),
        Actor::new(marking::mark_drift, &[Claim, Pool, Class]),
        Actor::new(marking::expire, &[Claim]),
        Actor::new(termination::take_down, &[Claim, Node, Pod, Pdb]),
        Actor::new(marking::mark_consolidatable, &[Claim, Pool, Pod])
            .polling(|timings| timings.disruption_poll),
        Actor::new(disruption::follow_commands, &[Claim, Node]).polling(|timings| timings.reaction),
        Actor::new(provisioning::provision, &[Claim, Node, Pod, Pool, Pdb])
            .polling(|timings| timings.reaction),
        Actor::new(disruption::choose, &[Claim, Node, Pod, Pool, Pdb])
            .polling(|timings| timings.disruption_poll),
    ]
}

/// What the controller holds in memory, and so loses in a restart.
pub struct Controller {
    /// The cluster's version when it last looked.
    version: Minor,
    just_started: bool,
    /// Disruptions that are waiting for their replacements, by the old claim.
    commands: BTreeMap<Id, disruption::Command>,
    /// Until when each node is being counted on for a pod.
    nominated: BTreeMap<Id, Timestamp>,
    /// For each claim, a hash of its pods' names and when that last changed.
    pod_events: BTreeMap<Id, (u64, Timestamp)>,
    log: VecDeque<(Timestamp, Value)>,
}

impl Controller {
    pub fn new(version: Minor) -> Self {
        Self {
            version,
            just_started: true,
            commands: BTreeMap::new(),
            nominated: BTreeMap::new(),
            pod_events: BTreeMap::new(),
            log: VecDeque::new(),
        }
    }

    /// JSON lines, oldest first.
    pub fn log_since(&self, since: Timestamp) -> Vec<String> {
        self.log.iter().filter(|(time, _)| *time >= since).map(|(_, line)| format!("{line}\n")).collect()
    }

    /// Whether its node is on the way out, or about to be.
    fn is_leaving(&self, claim: &objects::Claim) -> bool {
        claim.deleting || self.commands.contains_key(&claim.id)
    }
}

fn log(turn: &mut Turn, level: &str, controller: &str, message: &str, mut line: Value) {
    const LINES_KEPT: usize = 5_000;
    let common = json!({
        "level": level,
        "time": format!("{:.3}", turn.now),
        "logger": "controller",
        "controller": controller,
        "message": message,
    });
    json_patch::merge(&mut line, &common);
    let log = &mut turn.world.karpenter.log;
    if log.len() == LINES_KEPT {
        log.pop_front();
    }
    log.push_back((turn.now, line));
}

/// Stricter than the eviction API: with no allowance left, even an unready pod holds its node.
fn is_held(pod: &objects::Pod, objects: &Objects) -> bool {
    if pod.deleting {
        return false;
    }
    pod.do_not_disrupt
        || !ignores_drain(pod)
            && match objects.pdbs_over(pod).as_slice() {
                [] => false,
                [pdb] => pdb.allowed == 0 && !(pdb.always_allows_unhealthy && pod.running && !pod.ready),
                _ => true,
            }
}

fn disrupted_taint() -> objects::Taint {
    objects::Taint::new(objects::keys::DISRUPTED, "NoSchedule")
}

/// Evicting such a pod would only bring it back.
fn ignores_drain(pod: &objects::Pod) -> bool {
    !pod.needs.tolerations.is_null() && pod.needs.tolerates(&disrupted_taint())
}
