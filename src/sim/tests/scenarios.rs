//! Loading scenarios, and how they start.

use super::rig::{NEW, Rig};
use crate::sim::Scenario;

#[tokio::test(start_paused = true)]
async fn every_built_in_scenario_starts_healthy_and_stays_still() {
    for name in Scenario::BUILT_IN {
        let rig = Rig::new(&Scenario::load(name).unwrap());
        assert_eq!((rig.nodes().len(), rig.unhealthy()), (6, vec![]), "{name}");
        rig.wait(24 * 3600).await;
        assert_eq!(rig.changes(), [], "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_runbook_can_be_followed_by_hand() {
    let rig = Rig::runbook();
    rig.fence(&rig.nodes());
    rig.update_addon("coredns", "v1.13.2-eksbuild.4");
    rig.wait(100).await;
    rig.update_control_plane(NEW);
    rig.wait(500).await;
    for (addon, version) in [("kube-proxy", "v1.35.0-eksbuild.2"), ("vpc-cni", "v1.21.1-eksbuild.1")] {
        rig.update_addon(addon, version);
        rig.wait(100).await;
    }
    rig.steer(true);
    rig.release(&rig.nodes());
    rig.wait(2800).await;

    assert_eq!((rig.nodes().len(), rig.nodes_on(NEW).len()), (6, 6));
    assert_eq!((rig.unhealthy(), rig.breaches(), rig.leftovers()), (vec![], vec![], vec![]));
    assert_eq!(rig.fewest_ready("default/api"), 2);
}
