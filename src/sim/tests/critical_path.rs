//! The critical path: the world's work is on it, and no way of dawdling is.

use super::rig::{NEW, Rig};
use crate::Fault;
use crate::critical_path::{CriticalPath, Work};
use crate::scenario::{BudgetSpec, PoolSpec, Scenario};

fn timed(scenario: &Scenario) -> Rig {
    let rig = Rig::new(scenario);
    rig.keep_time();
    rig.fence(&rig.nodes());
    rig
}

fn with_budget(nodes: &str) -> Scenario {
    let pools = vec![PoolSpec { budgets: vec![BudgetSpec::new(nodes)], ..PoolSpec::default() }];
    Scenario { pools, ..Scenario::default() }
}

/// Every second is either work or idle.
fn path(rig: &Rig) -> CriticalPath {
    let account = rig.account();
    let path = account.critical_path.unwrap();
    let counted = path.seconds + path.idle_seconds_after.values().sum::<f64>();
    assert!((counted - account.seconds).abs() < 0.001, "{path:?} in {} s", account.seconds);
    path
}

fn spent(path: &CriticalPath, work: Work) -> u64 {
    path.work_seconds.get(&work).map_or(0, |seconds| seconds.round() as u64)
}

async fn replace(rig: &Rig, at_once: usize, pause: u64) {
    for wave in rig.nodes().chunks(at_once) {
        rig.release(wave);
        rig.until(3600, || rig.nodes().iter().all(|node| !wave.iter().any(|old| old.name == node.name)))
            .await;
        rig.wait(pause).await;
    }
}

/// The control plane's update ends at 420 s, and Karpenter finds the AMIs at 600 s.
async fn bumped(scenario: &Scenario) -> Rig {
    let rig = timed(scenario);
    rig.update_control_plane(NEW);
    rig.wait(700).await;
    rig
}

#[tokio::test(start_paused = true)]
async fn a_client_that_dawdles_is_charged_for_it_and_has_no_longer_a_path() {
    let mut paths = Vec::new();
    for pause in [10, 610] {
        let rig = bumped(&with_budget("100%")).await;
        rig.steer(true);
        replace(&rig, 3, pause).await;
        paths.push(path(&rig));
    }
    let idle = |path: &CriticalPath| path.idle_seconds_after.values().sum::<f64>();
    assert!((paths[0].seconds - paths[1].seconds).abs() < 1.0, "{paths:#?}");
    assert!((idle(&paths[1]) - idle(&paths[0]) - 1200.0).abs() < 1.0, "{paths:#?}");
    assert_eq!((spent(&paths[0], Work::ControlPlane), spent(&paths[0], Work::Images)), (420, 180));
}

#[tokio::test(start_paused = true)]
async fn dawdling_cannot_hide_behind_karpenters_search_for_amis() {
    let rig = timed(&Scenario::default());
    rig.update_control_plane(NEW);
    rig.wait(520).await;
    rig.update_addon("kube-proxy", "v1.35.0-eksbuild.2");
    rig.wait(200).await;
    replace(&rig, 6, 0).await;

    let path = path(&rig);
    assert_eq!(path.idle_seconds_after[&Work::ControlPlane].round(), 100.0);
    assert_eq!(spent(&path, Work::Addons), 30);
    assert!(spent(&path, Work::Rollouts) > 0, "eight pods, one at a time, outlast the update");
    assert_eq!(spent(&path, Work::Rollouts) + spent(&path, Work::Images), 50, "{path:#?}");
}

#[tokio::test(start_paused = true)]
async fn feeding_karpenter_one_node_at_a_time_shows_as_tails() {
    for (at_once, has_tails) in [(6, false), (1, true)] {
        let rig = bumped(&with_budget("100%")).await;
        rig.steer(true);
        replace(&rig, at_once, 0).await;
        let path = path(&rig);
        assert!(spent(&path, Work::Nodes) > 30, "{path:#?}");
        assert_eq!(spent(&path, Work::WaveTails) > 5 * 30, has_tails, "{path:#?}");
    }
}

#[tokio::test(start_paused = true)]
async fn waits_that_lead_to_nothing_and_updates_that_fail_are_no_work() {
    let rig = bumped(&with_budget("0")).await;
    rig.release(&rig.nodes());
    rig.inject(Fault::AddonFails { addon: None, applied: false });
    rig.update_addon("kube-proxy", "v1.35.0-eksbuild.2");
    rig.wait(900).await;
    assert_eq!(path(&rig).seconds.round(), 420.0);
}
