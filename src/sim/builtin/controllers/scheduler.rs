//! Binds pods to nodes.

use std::cmp::Reverse;
use std::sync::Arc;

use serde_json::json;

use crate::Kind;
use crate::actors::Turn;
use crate::objects::{Objects, Pod, Verb, condition, items, stamp};
use crate::placement::{Board, Fit, Judge, are_alike};

/// The state that the simulated kube-scheduler keeps between turns.
#[derive(Default)]
pub struct Scheduler {
    /// The count of changes that could free room, as of the last retry of unschedulable pods.
    openings: u64,
    /// The host at which its next search starts.
    next: usize,
}

pub fn schedule(turn: &mut Turn) {
    let objects = turn.objects;
    let openings = objects.ledger.openings + objects.edits.count(&[Kind::Volume, Kind::VolumeClaim]);
    let has_opened = std::mem::replace(&mut turn.world.scheduler.openings, openings) != openings;
    let is_ours = |pod: &Pod| {
        !pod.needs.fargate
            && !pod.finished
            && !pod.deleting
            && items(&pod.spec()["schedulingGates"]).is_empty()
    };
    let unbound = objects.pods_on("").iter().map(Arc::as_ref);
    let mut pods: Vec<_> = unbound.filter(|pod| is_ours(pod) && (has_opened || !was_refused(pod))).collect();
    if pods.is_empty() {
        return;
    }
    pods.sort_by_key(|pod| {
        let needs = &pod.needs;
        (Reverse(needs.priority), !needs.is_choosy() && needs.ports.is_empty(), Reverse(needs.resources.cpu))
    });
    let mut board = Board::new(objects, Judge::Scheduler);
    for alike in pods.chunk_by(|one, other| are_alike(one, other)) {
        let bound = bind(turn, &mut board, alike);
        alike[bound..].iter().filter(|pod| !was_refused(pod)).for_each(|pod| refuse(turn, pod));
    }
}

/// Returns how many of the pods it found a node for.
fn bind<'a>(turn: &mut Turn<'a>, board: &mut Board<'a>, pods: &[&'a Pod]) -> usize {
    let (objects, hosts) = (turn.objects, board.hosts.len());
    let mut fit = Fit::new(board, pods[0]);
    let mut siblings = fit.siblings(board);
    for (bound, pod) in pods.iter().enumerate() {
        let (start, enough) = (turn.world.scheduler.next.min(hosts), nodes_to_score(objects.nodes.len()));
        let sites = (start..hosts).chain(0..start).filter_map(|host| board.site(host));
        let feasible: Vec<_> = sites.filter(|site| fit.admits(board, *site)).take(enough).collect();
        if let Some(last) = feasible.get(enough - 1) {
            turn.world.scheduler.next = last.host + 1;
        }
        // PreferNoSchedule only lowers a node's score: with nowhere better, the pod goes there.
        let nodes = feasible.into_iter().filter_map(|site| Some((site, board.hosts[site.host].node?)));
        let best = nodes.min_by_key(|&(site, node)| {
            let (free, all) = (&board.hosts[site.host].free, &node.allocatable);
            (
                fit.is_discouraged(board, site),
                !(node.cordoned && has_predecessor(&node.id, pod, objects)),
                fit.dislike(board, site),
                siblings.get(&site.host).copied().unwrap_or_default(),
                Reverse((share(free.cpu, all.cpu), share(free.memory, all.memory))),
            )
        });
        let Some((site, node)) = best else { return bound };
        fit.place(board, site);
        *siblings.entry(site.host).or_default() += 1;
        turn.send(pod, Verb::Bind(node.id.clone()));
    }
    pods.len()
}

/// In a large cluster the search stops at this many feasible nodes, as the real scheduler's does.
fn nodes_to_score(nodes: usize) -> usize {
    let percent = 50_usize.saturating_sub(nodes / 125).max(5);
    (nodes * percent / 100).max(100)
}

fn share(part: i64, whole: i64) -> i64 {
    (part as f64 / whole.max(1) as f64 * 1e6) as i64
}

/// Whether the node has a terminating pod of the same owner. A draining node has room and the container image, so a pod
/// that tolerates the cordon is scheduled back onto it.
fn has_predecessor(node: &str, pod: &Pod, objects: &Objects) -> bool {
    objects.pods_on(node).iter().any(|other| other.deleting && other.owner == pod.owner)
}

fn was_refused(pod: &Pod) -> bool {
    condition(pod.status(), "PodScheduled")["reason"] == "Unschedulable"
}

fn refuse(turn: &mut Turn, pod: &Pod) {
    let unschedulable = json!({
        "type": "PodScheduled",
        "status": "False",
        "reason": "Unschedulable",
        "message": format!("0/{} nodes are available", turn.objects.nodes.len()),
        "lastTransitionTime": stamp(turn.now),
    });
    turn.patch_status(pod, json!({"conditions": [unschedulable]}));
}
