//! The kubelets' work on pods: starting them, probing them, running them to their end, and stopping them.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Turn, harm, karpenter};
use crate::objects::{Id, Node, Objects, Pod, Verb, Write, keys, stamp, text};
use crate::world::World;
use crate::{Cause, Fault, Kind, PodFailure};

/// A container image with this tag crashes on any node.
pub const BROKEN_TAG: &str = ":broken";

/// The pod's IP address, which is unique and stable.
fn address_of(world: &mut World, pod: &Pod) -> String {
    let next = world.pod_addresses.len() as u32 + 1;
    let [_, high, middle, low] = world.pod_addresses.entry(pod.uid().into()).or_insert(next).to_be_bytes();
    format!("127.{}.{middle}.{low}", high | 128)
}

pub fn run_pods(turn: &mut Turn) {
    let objects = turn.objects;
    let faultless = turn.world.faults.0.is_empty() && turn.world.found.ailing.is_empty();
    turn.each_node(|turn, node| {
        for pod in objects.pods_on(&node.id) {
            if pod.deleting {
                let takes = behaviour(pod, keys::STOPS_IN).unwrap_or(turn.timings.pod_stop);
                if turn.waited("stop", &pod.id, if pod.running { takes } else { turn.timings.pod_stop }) {
                    turn.send(pod, Verb::DeleteNow);
                }
                continue;
            }
            let is_at_rest = faultless && pod.ready && pod.running && pod.annotations().is_null();
            if !(pod.finished || is_at_rest || turn.world.found.was_unhealthy(Kind::Pod, pod.uid())) {
                run_pod(turn, pod, node);
            }
        }
    });
}

/// The duration in one of the annotations that script a pod's behaviour, such as `keys::STARTS_IN`.
pub fn behaviour(pod: &Pod, key: &str) -> Option<Duration> {
    humantime::parse_duration(pod.annotations()[key].as_str()?).ok()
}

fn run_pod(turn: &mut Turn, pod: &Pod, node: &Node) {
    // Being left out of a balancer does nothing to the container.
    let planted = harm::planted(turn.world, pod, node).filter(|failure| *failure != PodFailure::NoTarget);
    let failure = planted.or(crashes(turn.world, pod).then_some(PodFailure::Crash));
    // By uid, since a StatefulSet's next pod has the same name.
    let uid = Id::from(pod.uid());
    if !pod.running {
        match failure {
            Some(PodFailure::NoAddress) => return fail_to_start(turn, pod, NO_ADDRESS),
            Some(PodFailure::NoImage) => return fail_to_start(turn, pod, NO_IMAGE),
            _ if awaits_volume(pod, turn.objects) => return turn.visit_again(),
            _ if !(node.ready && turn.waited("start", &uid, turn.timings.pod_start)) => return,
            _ => {}
        }
    }
    let container = &pod.status()["containerStatuses"][0];
    let was = if !pod.running {
        None
    } else if pod.ready {
        Some(State::Ready)
    } else if container["state"]["running"].is_null() {
        Some(State::Crashing)
    } else {
        Some(State::Unready)
    };
    // Skip the warm-up while the cluster is being seeded: its pods are meant to have been running for a while.
    let warm_up = if turn.timings.pod_start.is_zero() { None } else { behaviour(pod, keys::STARTS_IN) };
    let is_warm =
        container["started"] == true || warm_up.is_none_or(|time| turn.waited("warm up", &uid, time));
    let is_failing_probe =
        behaviour(pod, keys::UNREADY_FOR).is_some_and(|time| !turn.waited("unwell", &uid, time));
    let state = match failure {
        Some(PodFailure::Crash) if pod.spec()["restartPolicy"] == "Never" => State::Ended(false),
        Some(PodFailure::Crash) => State::Crashing,
        Some(PodFailure::NeverReady) => State::Unready,
        _ if behaviour(pod, keys::RUNS_FOR).is_some_and(|time| turn.waited("work", &uid, time)) => {
            State::Ended(true)
        }
        _ if is_warm && !is_failing_probe => State::Ready,
        _ => State::Unready,
    };
    if was != Some(state) {
        let status = status(turn, pod, state, is_warm);
        turn.patch_status(pod, status);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Ready,
    Unready,
    Crashing,
    /// Whether it succeeded.
    Ended(bool),
}

/// What the container waits on, and the reason and message of the Event.
type StartFailure = (&'static str, &'static str, &'static str);

const NO_ADDRESS: StartFailure = (
    "ContainerCreating",
    "FailedCreatePodSandBox",
    "Failed to create pod sandbox: failed to assign an IP address to container",
);
const NO_IMAGE: StartFailure =
    ("ImagePullBackOff", "Failed", "Failed to pull image: not found in the registry");

/// Leaves the pod waiting. As on a real node, only the Event says why.
fn fail_to_start(turn: &mut Turn, pod: &Pod, (waiting, reason, message): StartFailure) {
    if !pod.status()["containerStatuses"].is_null() {
        return;
    }
    turn.patch_status(
        pod,
        json!({"containerStatuses": [container(pod, false, 0, json!({"waiting": {"reason": waiting}}))]}),
    );
    let namespace = &pod.metadata()["namespace"];
    let event = json!({
        "metadata": {"name": format!("{}.sandbox", pod.name()), "namespace": namespace},
        "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": pod.name()},
        "type": "Warning",
        "reason": reason,
        "message": message,
        "source": {"component": "kubelet"},
        "lastTimestamp": stamp(turn.now),
    });
    turn.write(Write::create(Kind::Event, event));
}

/// Whether the pod must wait for an outgoing pod on another node to release its volume.
fn awaits_volume(pod: &Pod, objects: &Objects) -> bool {
    if !pod.needs.volume {
        return false;
    }
    let mut siblings = pod.owner.iter().flat_map(|owner| objects.pods_of(owner));
    siblings.any(|other| {
        other.running
            && other.node != pod.node
            && (other.deleting || other.revision != pod.revision)
            && objects.contend_for_volume(pod, other)
    })
}

/// Whether the pod crashes for a reason unrelated to the upgrade.
pub fn crashes(world: &World, pod: &Pod) -> bool {
    let of_container =
        |fault: &Fault| matches!(fault, Fault::ContainerCrashes { image } if pod.image().contains(image));
    pod.image().ends_with(BROKEN_TAG)
        || world.faults.0.iter().any(of_container)
        || pod.owner.as_ref().is_some_and(|(kind, id)| world.found.was_unhealthy(*kind, id))
        || world.faults.is_stuck(Cause::Karpenter)
            && pod.owner.as_ref().is_some_and(|(_, id)| &**id == karpenter::DEPLOYMENT)
}

fn container(pod: &Pod, ready: bool, restarts: u32, state: Value) -> Value {
    let name = text(&pod.spec()["containers"][0]["name"]);
    json!({"name": name, "image": pod.image(), "imageID": "", "ready": ready, "restartCount": restarts, "state": state})
}

fn status(turn: &mut Turn, pod: &Pod, state: State, is_warm: bool) -> Value {
    let (now, before) = (stamp(turn.now), pod.status());
    let backdate_by = if turn.timings.pod_start.is_zero() { behaviour(pod, keys::STARTS_IN) } else { None };
    let first_start = stamp(turn.now.saturating_sub(backdate_by.unwrap_or_default()).unwrap_or(turn.now));
    let started = before.get("startTime").unwrap_or(&first_start);
    let running_since = match &before["containerStatuses"][0]["state"]["running"]["startedAt"] {
        Value::Null => &first_start,
        earlier => earlier,
    };
    let (phase, restarts, container_state) = match state {
        State::Ready | State::Unready => ("Running", 0, json!({"running": {"startedAt": running_since}})),
        State::Crashing => {
            let message = "back-off 40s restarting failed container";
            ("Running", 3, json!({"waiting": {"reason": "CrashLoopBackOff", "message": message}}))
        }
        State::Ended(true) => {
            ("Succeeded", 0, json!({"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": now}}))
        }
        State::Ended(false) => {
            ("Failed", 0, json!({"terminated": {"exitCode": 1, "reason": "Error", "finishedAt": now}}))
        }
    };
    let mut container = container(pod, state == State::Ready, restarts, container_state);
    container["started"] = is_warm.into();
    let changed = if pod.ready || state == State::Ready { &now } else { started };
    json!({
        "phase": phase,
        "podIP": address_of(turn.world, pod),
        "startTime": started,
        "conditions": [
            {"type": "PodScheduled", "status": "True", "lastTransitionTime": started},
            {"type": "Ready", "status": if state == State::Ready { "True" } else { "False" }, "lastTransitionTime": changed},
        ],
        "containerStatuses": [container],
    })
}
