//! EKS rolling a managed node group: it launches first, cordons the old nodes, and drains them in turn.

use serde_json::json;

use super::Turn;
use crate::UpdateGoal;
use crate::eks::{UpdateError, UpdateTarget};
use crate::groups::{Group, GroupLaunchSpec};
use crate::objects::{Id, Node, Taint, Verb, Write, fingerprint, keys, text};
use crate::world::World;

/// Twice the number of zones.
const SURGE: usize = 6;

pub fn is_rolling(world: &World) -> bool {
    world.eks.running_updates().any(|update| matches!(update.goal, UpdateGoal::Group { .. }))
}

pub fn roll(turn: &mut Turn) {
    for update in turn.world.eks.running_updates().cloned().collect::<Vec<_>>() {
        let UpdateGoal::Group { name, to } = update.goal else { continue };
        let Some(group) = turn.world.eks.groups.get(&name).cloned() else { continue };
        match step(turn, &group, &to, &update.id.as_str().into()) {
            Ok(Progress::Rolling) => continue,
            Ok(Progress::Done) => {
                turn.world.eks.groups.insert(name, Group { build: to, ..group });
                turn.world.eks.finish(&update.id, turn.now);
            }
            Err(error) => turn.world.eks.fail(&update.id, error, turn.now),
        }
        turn.world.changes += 1;
    }
}

enum Progress {
    Rolling,
    Done,
}

/// Advances a node group update. It works from the existing instances, so it finishes what an earlier update left.
fn step(turn: &mut Turn, group: &Group, to: &GroupLaunchSpec, update: &Id) -> Result<Progress, UpdateError> {
    let (objects, mut new, mut old) = (turn.objects, Vec::new(), Vec::new());
    for instance in turn.world.instances.values().filter(|instance| group.owns(instance)) {
        if to.launched(instance) { &mut new } else { &mut old }.push(instance.node.clone());
    }
    let wanted = group
        .spec
        .nodes
        .min((group.spec.nodes + SURGE.max(group.most_unavailable())).saturating_sub(old.len()));
    if new.len() < wanted {
        (new.len()..wanted).for_each(|zone| group.launch(turn.world, zone, to));
        return Ok(Progress::Rolling);
    }

    new.retain(|name| objects.nodes.get(name).is_none_or(|node| !node.ready));
    if !new.is_empty() {
        return await_nodes(turn, &new, update);
    }

    for node in old.iter().filter_map(|name| objects.nodes.get(name)) {
        if !node.has_taint(keys::NODE_GROUP) {
            let taint = Taint { value: "unschedulable".into(), ..Taint::new(keys::NODE_GROUP, "NoSchedule") };
            turn.write(Write::retaint(
                node,
                keys::NODE_GROUP,
                &[taint],
                json!({"spec": {"unschedulable": true}}),
            ));
        }
    }
    let seed = turn.world.scenario.seed;
    if old.is_empty() {
        let all_gone = !turn.world.terminated.iter().any(|name| objects.nodes.contains_key(name));
        let is_done = all_gone && turn.waited("end", update, turn.timings.status_lag);
        return Ok(if is_done { Progress::Done } else { Progress::Rolling });
    }
    old.sort_by_cached_key(|name| fingerprint(name) ^ seed);
    for next in old.iter().take(group.most_unavailable()) {
        let is_drained = objects.nodes.get(next).map_or(Ok(true), |node| drain(turn, node))?;
        if is_drained && turn.waited("cooldown", next, turn.timings.group_cooldown) {
            turn.world.terminate_host(next);
        }
    }
    Ok(Progress::Rolling)
}

fn await_nodes(turn: &mut Turn, unready: &[Id], update: &Id) -> Result<Progress, UpdateError> {
    if !turn.waited("join", update, turn.timings.group_timeout) {
        return Ok(Progress::Rolling);
    }
    let instances = unready.iter().filter_map(|name| turn.world.instances.get(name));
    let resources =
        instances.filter_map(|instance| instance.provider_id.rsplit('/').next()).map(String::from).collect();
    unready.iter().for_each(|name| turn.world.terminate_host(name));
    let message = "Couldn't proceed with upgrade process as new nodes are not joining node group";
    Err(UpdateError { code: "NodeCreationFailure", message, resources })
}

/// Whether the node is empty. Unlike Karpenter, this evicts pods that tolerate its taint or ask to be spared.
fn drain(turn: &mut Turn, node: &Node) -> Result<bool, UpdateError> {
    let objects = turn.objects;
    let pods: Vec<_> = objects.pods_on(&node.id).iter().filter(|pod| !pod.daemon).collect();
    if pods.is_empty() {
        return Ok(true);
    }
    let overdue = turn.waited("drain", &node.id, turn.timings.group_timeout);
    let group = UpdateTarget::Group(text(&node.labels()[keys::NODE_GROUP]));
    let forced = turn.world.eks.running_update(group).is_some_and(|update| update.request["force"] == true);
    if overdue && !forced {
        let message = "Reached max retries while trying to evict pods from nodes in node group";
        return Err(UpdateError {
            code: "PodEvictionFailure",
            message,
            resources: vec![node.id.to_string()],
        });
    }
    for pod in pods.into_iter().filter(|pod| !pod.deleting) {
        if turn.waited("evict", &pod.uid().into(), turn.timings.shortest_drain) && objects.would_evict(pod) {
            turn.send(pod, Verb::Evict);
        }
    }
    if overdue {
        turn.world.terminate_host(&node.id);
    }
    Ok(false)
}

/// After a failed update, uncordons the old nodes. The new nodes that joined are kept.
pub fn lift_cordons(turn: &mut Turn) {
    let objects = turn.objects;
    for node in objects.nodes.values().filter(|node| node.cordoned && node.has_taint(keys::NODE_GROUP)) {
        let group = UpdateTarget::Group(text(&node.labels()[keys::NODE_GROUP]));
        if turn.world.eks.running_update(group).is_none() {
            turn.write(Write::retaint(node, keys::NODE_GROUP, &[], json!({"spec": {"unschedulable": null}})));
        }
    }
}
