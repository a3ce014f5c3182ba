//! Bad AMIs and their rollbacks, ending as they did on the real controller, deadlocks included.

use ekslift_model::Minor;

use super::recorded::{Trace, failing, fenced_and_drifted, unconsolidated, usual};
use super::rig::{NEW, OLD, Rig};
use crate::objects::is_true;
use crate::{AmiFailure, Change, Fault, Kind, NodeState};

fn hosts_api(node: &NodeState) -> bool {
    node.pods.iter().any(|pod| pod.starts_with("default/api"))
}

fn unready_pods(rig: &Rig) -> Vec<String> {
    let pods = rig.nodes_on(NEW).into_iter().flat_map(|node| node.pods);
    pods.filter(|pod| !is_true(&rig.object(Kind::Pod, pod).unwrap()["status"], "Ready")).collect()
}

/// Steers, and releases one node that has an `api` pod.
fn release_canary(rig: &Rig) -> NodeState {
    let canary = rig.nodes().into_iter().find(hosts_api).unwrap();
    rig.steer(true);
    rig.release(std::slice::from_ref(&canary));
    canary
}

/// Fences everything, drops the taint and pins the old AMI.
async fn halt_and_pin(rig: &Rig) {
    rig.fence(&rig.nodes());
    rig.steer(false);
    rig.pin(&[rig.image_id("al2023@latest", OLD)]);
    rig.wait(1).await;
    assert!(rig.nodes().iter().all(|node| node.drifted == (node.minor == NEW)));
}

fn launched_claims(rig: &Rig) -> Vec<(String, Minor)> {
    let launched = |change| match change {
        Change::Launched { claim, minor, .. } => Some((claim, minor)),
        _ => None,
    };
    rig.changes().into_iter().filter_map(launched).collect()
}

#[tokio::test(start_paused = true)]
async fn unfenced_a_bad_ami_spreads_until_a_pdb_stops_it() {
    let rig = Rig::new(&failing(usual(), AmiFailure::PodsCrash));
    rig.bump().await;
    rig.wait(300).await;

    let old = rig.nodes_on(OLD);
    assert!(old.len() == 2 && old.iter().all(hosts_api), "{old:?}");
    assert_eq!((rig.new_nodes(), rig.ready_pods("default/api"), rig.ready_pods("default/web")), (3, 2, 4));
}

#[tokio::test(start_paused = true)]
async fn a_bad_canary_is_held_by_the_pdb_until_its_unready_pods_are_evicted() {
    let rig = fenced_and_drifted(&failing(usual(), AmiFailure::PodsCrash)).await;
    release_canary(&rig);
    rig.wait(90).await;
    assert_eq!((rig.nodes_on(OLD).len(), rig.new_nodes(), unready_pods(&rig).len()), (4, 1, 3));

    halt_and_pin(&rig).await;
    rig.cordon(&rig.nodes_on(NEW));
    rig.release(&rig.nodes_on(NEW));
    rig.wait(90).await;
    assert_eq!((rig.new_nodes(), rig.launches()), (1, 1));

    for pod in unready_pods(&rig) {
        assert_eq!(rig.evict(&pod).0, 201);
    }
    rig.until(35, || rig.new_nodes() == 0).await;
    assert_eq!((rig.nodes().len(), rig.launches(), rig.unhealthy()), (5, 2, vec![]));
    assert_eq!((rig.fewest_ready("default/api"), rig.fewest_ready("default/web")), (2, 10));
    assert_eq!(rig.breaches(), [""; 0]);
}

/// Replaces all but one node, which has an `api` pod. Then the AMI fails, and the new nodes are cordoned.
async fn failed_late(failure: AmiFailure) -> Rig {
    let rig = fenced_and_drifted(&unconsolidated(usual())).await;
    let mut wave = rig.nodes();
    wave.remove(wave.iter().position(hosts_api).unwrap());
    rig.steer(true);
    rig.replace(&wave).await;
    rig.inject(Fault::NewImage { failure, after_nodes: 4 });
    rig.wait(15).await;
    halt_and_pin(&rig).await;
    rig.cordon(&rig.nodes_on(NEW));
    assert_eq!(rig.new_nodes(), 4);
    rig
}

#[tokio::test(start_paused = true)]
async fn a_pdb_below_its_minimum_refuses_even_unready_pods_until_they_are_deleted() {
    let rig = failed_late(AmiFailure::PodsCrash).await;
    for pod in unready_pods(&rig) {
        assert_eq!(rig.evict(&pod).0, if pod.starts_with("default/api") { 429 } else { 201 }, "{pod}");
    }
    rig.until(16, || rig.ready_pods("default/web") == 12).await;

    rig.release(&rig.nodes_on(NEW));
    rig.wait(120).await;
    let stuck = rig.nodes_on(NEW);
    assert!(stuck.len() == 2 && stuck.iter().all(hosts_api), "{stuck:?}");
    assert_eq!(rig.ready_pods("default/api"), 1);

    unready_pods(&rig).iter().for_each(|pod| rig.delete_pod(pod));
    rig.until(16, || rig.unhealthy().is_empty()).await;
    rig.until(40, || rig.new_nodes() == 0).await;
    assert_eq!((rig.fewest_ready("default/api"), rig.fewest_ready("default/web")), (1, 2));
    assert_eq!(rig.breaches(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn not_ready_nodes_use_up_the_budget_until_their_claims_are_deleted() {
    let rig = failed_late(AmiFailure::NotReady).await;
    let (new, before) = (rig.nodes_on(NEW), rig.changes());
    rig.release(&new);
    rig.wait(240).await;
    assert!(new.iter().all(|node| !node.ready));
    assert_eq!(rig.changes(), before);

    new.iter().for_each(|node| rig.delete_claim(&node.claim));
    // The real Karpenter took 31 s: the second `api` pod has to wait for the first.
    assert!((20..=40).contains(&rig.until(60, || rig.new_nodes() == 0).await));
    rig.until(10, || rig.unhealthy().is_empty()).await;
    assert_eq!((rig.nodes().len(), rig.launches(), rig.breaches()), (5, 8, vec![]));
    assert_eq!((rig.fewest_ready("default/api"), rig.fewest_ready("default/web")), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn a_replacement_that_never_joins_times_out_and_the_old_node_keeps_its_pods() {
    let rig = fenced_and_drifted(&failing(usual(), AmiFailure::NeverJoins)).await;
    let mut trace = Trace::start(&rig);
    let canary = release_canary(&rig);
    rig.until(11, || rig.launches() == 1).await;
    let (launched, (claim, _)) = (rig.clock.elapsed(), launched_claims(&rig).remove(0));
    let minutes = || ((rig.clock.elapsed() - launched).as_secs() + 5) / 60;
    rig.wait(40).await;
    rig.fence(&rig.nodes());
    rig.steer(false);
    rig.wait(180).await;
    rig.scale("default/web", 13);

    rig.until(900, || rig.nodes().iter().all(|node| node.taints.is_empty())).await;
    assert_eq!(minutes(), 10);
    rig.until(900, || rig.object(Kind::Claim, &claim).is_none()).await;
    assert_eq!(minutes(), 15);
    let steps =
        trace.steps_of(&[("old node", &canary.name), ("old claim", &canary.claim), ("new claim", &claim)]);
    assert_eq!(
        steps[4..],
        [
            "old node: -disrupted",
            "old claim: -DisruptionReason",
            "new claim: deleting",
            "new claim: InstanceTerminating=True",
            "new claim: gone"
        ]
    );
    // The scale-up launched the same AMI, and its pod is still Pending.
    assert!(launched_claims(&rig).iter().map(|(_, minor)| *minor).eq([NEW, NEW]));
    assert_eq!((rig.nodes().len(), rig.evictions(), rig.ready_pods("default/web")), (5, 0, 12));
}

#[tokio::test(start_paused = true)]
async fn deleting_a_replacement_that_is_never_ready_ends_the_command_and_launches_once_more() {
    let rig = fenced_and_drifted(&failing(usual(), AmiFailure::NotReady)).await;
    let canary = release_canary(&rig);
    rig.wait(50).await;
    halt_and_pin(&rig).await;
    rig.wait(60).await;

    let (mut trace, failed) = (Trace::start(&rig), rig.nodes_on(NEW).remove(0));
    rig.delete_claim(&failed.claim);
    rig.until(13, || rig.nodes().iter().all(|node| node.taints.is_empty())).await;
    let roles = [
        ("node", &*failed.name),
        ("claim", &failed.claim),
        ("old node", &canary.name),
        ("old claim", &canary.claim),
    ];
    assert_eq!(
        trace.steps_of(&roles),
        [
            "claim: deleting",
            "node: deleting",
            "node: disrupted",
            "claim: Drained=Unknown/Draining",
            "claim: Drained=True VolumesDetached=True InstanceTerminating=True",
            "node: gone",
            "claim: gone",
            "old node: -disrupted",
            "old claim: -DisruptionReason",
        ]
    );
    rig.wait(30).await;
    assert!(launched_claims(&rig).iter().map(|(_, minor)| *minor).eq([NEW, OLD]));
    assert_eq!((rig.nodes_on(OLD).len(), rig.evictions(), rig.breaches()), (6, 0, vec![]));
}

#[tokio::test(start_paused = true)]
async fn pods_are_thrown_off_a_node_that_stays_not_ready() {
    let rig = failed_late(AmiFailure::NotReady).await;
    rig.wait(330).await;
    assert!(rig.nodes_on(NEW).iter().all(|node| node.pods.is_empty()));
    assert_eq!(rig.unhealthy(), [""; 0]);
}
