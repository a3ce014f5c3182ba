//! Each way a rotation sticks: how it shows in objects, and that it ends with its fault.

use serde_json::json;

use super::recorded::fenced_and_drifted;
use super::rig::{OLD, Rig};
use crate::Kind;
use crate::objects::{items, keys, text};
use crate::scenario::Scenario;

/// Replaces a canary, releases the rest, and lets `look` see them stuck. `look` gets the obstacle's id.
async fn sticks(scenario: &str, look: impl Fn(&Rig, &str)) {
    let rig = fenced_and_drifted(&Scenario::load(scenario).unwrap()).await;
    assert_eq!(rig.obstacle(), None);
    rig.steer(true);
    rig.replace(&rig.nodes()[..1]).await;
    rig.release(&rig.nodes());
    rig.wait(1200).await;
    assert!(!rig.nodes_on(OLD).is_empty(), "{scenario} did not stick");
    look(&rig, &rig.obstacle().unwrap().1);
    finishes_once_cleared(&rig).await;
}

async fn finishes_once_cleared(rig: &Rig) {
    rig.clear(|_| true);
    rig.until(900, || rig.nodes().len() == 6 && rig.new_nodes() == 6 && rig.unhealthy().is_empty()).await;
    assert_eq!(rig.obstacle(), None);
}

fn only_old_claim(rig: &Rig) -> String {
    let old = rig.nodes_on(OLD);
    assert_eq!(old.len(), 1);
    old[0].claim.clone()
}

#[tokio::test(start_paused = true)]
async fn on_a_pdb() {
    sticks("stuck-pdb", |rig, id| {
        let status = &rig.object(Kind::Pdb, id).unwrap()["status"];
        assert_eq!(
            (id, &status["disruptionsAllowed"], &status["desiredHealthy"]),
            ("default/api-pdb", &json!(0), &json!(3))
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn on_an_annotation() {
    sticks("stuck-do-not-disrupt", |rig, id| {
        assert_eq!(
            rig.object(Kind::Pod, id).unwrap()["metadata"]["annotations"][keys::DO_NOT_DISRUPT],
            "true"
        );
        assert!(rig.nodes_on(OLD).iter().all(|node| node.pods.contains(&id.into())));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn on_a_budget() {
    sticks("stuck-budget", |rig, id| {
        let budget = &rig.object(Kind::Pool, id).unwrap()["spec"]["disruption"]["budgets"][1];
        assert_eq!(
            (text(&budget["nodes"]), text(&budget["schedule"]), rig.new_nodes()),
            ("0", "7 12 * * *", 1)
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn on_limits() {
    sticks("stuck-limits", |rig, id| {
        let pool = rig.object(Kind::Pool, id).unwrap();
        assert_eq!(
            (text(&pool["spec"]["limits"]["cpu"]), text(&pool["status"]["resources"]["cpu"])),
            ("20", "24")
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn on_capacity() {
    sticks("stuck-capacity", |rig, _| {
        let events = rig.objects(Kind::Event);
        assert!((10..30).contains(&events.len()), "each zone is tried every 3 minutes: {}", events.len());
        assert!(events.iter().all(|event| event["reason"] == "InsufficientCapacityError"));
        assert_eq!((rig.launches(), rig.unhealthy()), (1, vec![]));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn on_a_pod_that_fits_nowhere_else() {
    sticks("stuck-unschedulable", |rig, id| {
        assert!(rig.nodes_on(OLD).iter().all(|node| node.pods.iter().any(|pod| pod.starts_with(id))));
        assert_eq!((rig.minors_of("example.com/disk", "local"), rig.ready_pods(id)), (vec![OLD], 1));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn on_a_volume() {
    sticks("stuck-volume", |rig, id| {
        let name = &rig.object(Kind::VolumeAttachment, id).unwrap()["spec"]["nodeName"];
        let node = rig.nodes().into_iter().find(|node| *name == node.name).unwrap();
        assert_eq!(rig.state_of(Kind::Claim, &node.claim, "Drained"), "True/Drained");
        assert_eq!(
            rig.state_of(Kind::Claim, &node.claim, "VolumesDetached"),
            "Unknown/AwaitingVolumeDetachment"
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn on_a_finalizer() {
    sticks("stuck-finalizer", |rig, id| {
        assert_eq!(
            rig.object(Kind::Node, id).unwrap()["metadata"]["finalizers"],
            json!(["example.com/backup"])
        );
        assert_eq!(
            rig.state_of(Kind::Claim, &only_old_claim(rig), "InstanceTerminating"),
            "True/InstanceTerminating"
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn on_a_webhook() {
    sticks("stuck-webhook", |rig, _| {
        let node = rig.nodes().into_iter().find(|node| node.deleting).unwrap();
        assert_eq!(rig.state_of(Kind::Claim, &node.claim, "Drained"), "Unknown/Draining");
        assert_eq!(rig.evict(&node.pods[0]).0, 500);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn on_a_class() {
    sticks("stuck-class", |rig, id| {
        assert_eq!(rig.state_of(Kind::Class, id, "SubnetsReady"), "False/SubnetsNotFound");
        assert_eq!(rig.state_of(Kind::Pool, "general", "Ready"), "False/UnhealthyDependents");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn on_karpenter() {
    sticks("stuck-karpenter", |rig, id| assert_eq!((rig.unhealthy(), rig.new_nodes()), (vec![id.into()], 1)))
        .await;
}

#[tokio::test(start_paused = true)]
async fn on_amis() {
    let rig = Rig::named("stuck-images");
    rig.bump().await;
    rig.wait(600).await;
    let class = rig.object(Kind::Class, "al2023").unwrap();
    assert!(items(&class["status"]["amis"]).iter().all(|image| text(&image["name"]).contains("-1.34-")));
    assert!(rig.nodes().iter().all(|node| !node.drifted));
    finishes_once_cleared(&rig).await;
}

#[tokio::test(start_paused = true)]
async fn on_a_replacement_that_is_not_up() {
    for scenario in ["never-joins", "never-ready"] {
        let rig = Rig::named(scenario);
        rig.bump().await;
        rig.wait(300).await;
        assert_eq!((rig.nodes_on(OLD).len(), rig.launches()), (6, 1));
        finishes_once_cleared(&rig).await;
    }
}

#[tokio::test(start_paused = true)]
async fn even_where_the_history_is_moved_to_a_file() {
    let rig = Rig::named("stuck-pdb");
    rig.bump().await;
    rig.until(120, || {
        rig.with(|engine, _| engine.world.history.clear());
        rig.obstacle().is_some()
    })
    .await;
}
