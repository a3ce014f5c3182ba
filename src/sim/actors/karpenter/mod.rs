//! Karpenter 1.14, as far as it bears on replacing nodes. It stands in for Auto Mode's controller too.

mod budgets;
mod classes;
mod disruption;
mod lifecycle;
mod limits;
mod marking;
mod offers;
mod provisioning;
mod simulation;
mod static_pools;
mod termination;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use ekslift_model::{Minor, QuickMap};
use jiff::Timestamp;
use serde_json::{Value, json};

pub use self::limits::{nodes_in, usage_of};
pub use self::offers::labels_for;
pub use self::provisioning::new_claim;
pub use self::simulation::stranded_on;
use super::{Actor, Turn};
use crate::Kind::{Claim, Class, Deployment, Node, Pdb, Pod, Pool, ValidatingWebhook, VolumeAttachment};
use crate::objects::{ClassRef, Id, Object, Objects, keys};
use crate::scenario::Arch;
use crate::{Change, objects};

pub const DEPLOYMENT: &str = "kube-system/karpenter";

pub(super) fn cast() -> impl Iterator<Item = Actor> {
    let controllers = [
        Actor::new(classes::resolve_images, &[Class]),
        Actor::new(classes::report_pools, &[Class, Pool, Claim]),
        Actor::new(lifecycle::bring_up, &[Claim, Node, Class]),
        Actor::new(marking::mark_drift, &[Claim, Pool, Class]),
        Actor::new(marking::expire, &[Claim]),
        Actor::new(marking::heed_spot_notices, &[]),
        Actor::new(termination::take_down, &[Claim, Node, Pod, Pdb, VolumeAttachment, ValidatingWebhook]),
        Actor::new(marking::mark_consolidatable, &[Claim, Pool, Pod])
            .polling(|timings| timings.disruption_poll),
        Actor::new(disruption::follow_commands, &[Claim, Node]).polling(|timings| timings.reaction),
        Actor::new(static_pools::keep_size, &[Claim, Pool]),
        Actor::new(provisioning::provision, &[Claim, Node, Pod, Pool, Pdb])
            .polling(|timings| timings.reaction),
        Actor::new(disruption::choose, &[Claim, Node, Pod, Pool, Pdb])
            .polling(|timings| timings.disruption_poll),
    ];
    let controllers = controllers.map(|actor| actor.only_while(|world| !world.karpenter.is_down));
    [Actor::new(elect, &[Pod, Deployment]), Actor::new(lifecycle::follow_ec2, &[])]
        .into_iter()
        .chain(controllers)
}

/// Leader election: the controller runs while its leader pod is Ready. With no Deployment it is Auto Mode's, always up.
fn elect(turn: &mut Turn) {
    let Some(deployment) = turn.objects.deployments.get(DEPLOYMENT) else { return };
    let mut serving = turn.objects.pods_of(&deployment.key).iter().filter(|pod| pod.serves());
    let world = &mut *turn.world;
    if serving.clone().any(|pod| world.karpenter.is_led_by(pod)) {
        return;
    }
    let leader = serving.next().map(|pod| pod.uid().to_owned());
    if world.karpenter.is_down && leader.is_none() {
        return;
    }
    if world.karpenter.leader.is_some() {
        world.record(turn.now, Change::KarpenterRestarted);
    }
    world.karpenter =
        Controller { is_down: leader.is_none(), leader, ..Controller::new(world.eks.api_server) };
    world.changes += 1;
}

/// The AMI that a node of this node class, with these labels, would launch with now.
fn ami_for<'a>(class: &ClassRef, labels: &Value, turn: &'a Turn) -> Option<&'a str> {
    if !class.is_auto_mode() {
        return turn.objects.class(class)?.image_for(labels);
    }
    let arch = if labels[keys::ARCH] == "arm64" { Arch::Arm64 } else { Arch::Amd64 };
    let mut amis = turn.world.images.standard("bottlerocket@", turn.world.eks.auto_mode_minor, arch);
    amis.next().map(|ami| ami.id.as_str())
}

fn is_ready(class: &ClassRef, objects: &Objects) -> bool {
    class.is_auto_mode() || objects.class(class).is_some_and(|class| class.ready)
}

/// The Karpenter controller's in-memory state, which a restart loses.
pub struct Controller {
    /// The cluster's version when it last looked.
    version: Minor,
    just_started: bool,
    /// The uid of the pod that it runs in.
    leader: Option<String>,
    is_down: bool,
    /// Until when each zone is taken to have no capacity.
    shortages: BTreeMap<String, Timestamp>,
    /// Disruptions that are waiting for their replacements, keyed by the old NodeClaim.
    commands: BTreeMap<Id, disruption::Command>,
    /// Until when each node is nominated for a pod, which protects it from disruption.
    nominated: QuickMap<Id, Timestamp>,
    /// For each NodeClaim, a hash of its pods' names and when that last changed.
    pod_events: QuickMap<Id, (u64, Timestamp)>,
    /// The cached offers, with a hash of their inputs.
    offers: Option<(u64, Arc<[offers::Offer]>)>,
    /// Digests of the NodePools at the last drift check and the last consolidation check.
    pools_for_drift: u64,
    pools_for_consolidation: u64,
    log: VecDeque<(Timestamp, Value)>,
}

impl Controller {
    pub fn new(version: Minor) -> Self {
        Self {
            version,
            just_started: true,
            leader: None,
            is_down: false,
            shortages: BTreeMap::new(),
            commands: BTreeMap::new(),
            nominated: QuickMap::default(),
            pod_events: QuickMap::default(),
            offers: None,
            pools_for_drift: 0,
            pools_for_consolidation: 0,
            log: VecDeque::new(),
        }
    }

    pub fn is_led_by(&self, pod: &Object) -> bool {
        self.leader.as_deref() == Some(pod.uid())
    }

    /// JSON lines, oldest first.
    pub fn log_since(&self, since: Timestamp) -> Vec<String> {
        self.log.iter().filter(|(time, _)| *time >= since).map(|(_, line)| format!("{line}\n")).collect()
    }

    /// The NodeClaims that are starting, NotReady, terminating or chosen for disruption, sorted by name.
    fn in_motion<'a>(&self, objects: &'a Objects) -> impl Iterator<Item = &'a objects::NodeClaim> + use<'a> {
        let chosen = self.commands.keys().filter_map(|id| objects.claims.get_key_value(id));
        BTreeMap::from_iter(objects.busy.claims.iter().chain(chosen)).into_values().map(|claim| &**claim)
    }

    /// Whether the NodeClaim is terminating or chosen for disruption.
    fn is_leaving(&self, claim: &objects::NodeClaim) -> bool {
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

/// Whether `do-not-disrupt` or a PDB stops Karpenter from choosing this pod's node. This is stricter than the eviction
/// API: with no disruptions allowed, even an unready pod blocks its node.
fn blocks_disruption(pod: &objects::Pod, objects: &Objects) -> bool {
    if pod.deleting || pod.finished {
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
    objects::Taint::new(keys::DISRUPTED, "NoSchedule")
}

/// Whether a drain skips this pod, because it would only come back or has already finished.
fn ignores_drain(pod: &objects::Pod) -> bool {
    pod.needs.ignores_drain || pod.finished || pod.daemon && pod.owner.is_none()
}
