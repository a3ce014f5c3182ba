//! How long a NodePool's rotation takes and how many pods it moves, and what steering and pausing cost.

use std::time::Duration;

use serde_json::json;

use super::recorded::{cluster, fenced_and_drifted, unconsolidated, usual};
use super::rig::{OLD, Rig};
use crate::scenario::{Scenario, Spread, WorkloadSpec};
use crate::{Change, Kind, Reason};

/// Within a tenth of the seconds and the evictions that the real controller took over 40 nodes.
fn ends_as_recorded(rig: &Rig, seconds: u64, (real_seconds, real_evictions): (u64, usize)) {
    let figures = format!("{seconds} s, {} evictions", rig.evictions());
    assert_eq!((rig.nodes().len(), rig.new_nodes(), rig.launches()), (27, 27, 27), "{figures}");
    assert!(seconds.abs_diff(real_seconds) <= real_seconds / 10, "{figures}");
    assert!(rig.evictions().abs_diff(real_evictions) <= real_evictions / 10, "{figures}");
}

#[tokio::test(start_paused = true)]
async fn alone_karpenter_moves_many_pods_twice() {
    let rig = Rig::new(&Scenario::pace(40, false));
    rig.bump().await;
    let seconds = rig
        .until(2000, || rig.minors_of("karpenter.sh/nodepool", "general").iter().all(|minor| *minor > OLD))
        .await;
    ends_as_recorded(&rig, seconds, (943, 113));
}

#[tokio::test(start_paused = true)]
async fn steered_waves_take_as_long_and_move_each_pod_once() {
    let rig = fenced_and_drifted(&Scenario::pace(40, false)).await;
    rig.steer(true);
    let mut seconds = 0;
    for size in [1, 4, 10, 25] {
        seconds += rig.replace(&rig.nodes_on(OLD)[..size]).await;
    }
    ends_as_recorded(&rig, seconds, (965, 82));
}

#[tokio::test(start_paused = true)]
async fn a_full_pool_has_no_room_to_spare() {
    let rig = Rig::new(&Scenario::pace(4, true));
    assert_eq!(rig.nodes().iter().map(|node| node.pods.len()).collect::<Vec<_>>(), [3; 4]);
}

#[tokio::test(start_paused = true)]
async fn under_the_taint_spread_pods_move_and_a_pool_at_its_limit_swaps() {
    let spread = |name| WorkloadSpec { spread: Spread::Zones, ..WorkloadSpec::new(name, 3) };
    let apart = WorkloadSpec { spread: Spread::Nodes, ..WorkloadSpec::new("apart", 3) };
    let rig =
        fenced_and_drifted(&unconsolidated(cluster(3, vec![apart, spread("honor"), spread("spread")]))).await;
    let limit = |cpu: &str| rig.patch(Kind::Pool, "general", json!({"spec": {"limits": {"cpu": cpu}}}));
    rig.steer(true);
    rig.replace(&rig.nodes_on(OLD)[..1]).await;
    limit("12");
    rig.replace(&rig.nodes_on(OLD)[..1]).await;
    limit("8");
    rig.release(&rig.nodes_on(OLD));
    rig.wait(100).await;

    assert_eq!((rig.nodes_on(OLD).len(), rig.new_nodes(), rig.launches(), rig.evictions()), (1, 2, 2, 6));
    assert_eq!(["apart", "honor", "spread"].map(|name| rig.fewest_ready(&format!("default/{name}"))), [2; 3]);
}

#[tokio::test(start_paused = true)]
async fn with_the_taint_off_consolidation_takes_an_unfenced_canary() {
    let mut scenario = usual();
    scenario.pools[0].consolidate_after = Some(Duration::from_secs(30));
    scenario.workloads[1].replicas = 6;
    let rig = fenced_and_drifted(&scenario).await;
    rig.steer(true);
    rig.replace(&rig.nodes()[..1]).await;
    rig.wait(100).await;
    assert_eq!(rig.new_nodes(), 1);

    rig.steer(false);
    rig.until(300, || rig.new_nodes() == 0).await;
    assert!(
        rig.changes()
            .iter()
            .any(|change| matches!(change, Change::Disrupted { reason: Reason::Underutilized, .. }))
    );
    assert_eq!((rig.nodes_on(OLD).len(), rig.launches(), rig.fewest_ready("default/api")), (4, 1, 2));
}
