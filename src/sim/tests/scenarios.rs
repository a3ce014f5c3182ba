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
        rig.update_addon("kube-proxy", "v1.35.0-eksbuild.2");
        rig.wait(100).await;
        rig.update_addon("vpc-cni", "v1.21.1-eksbuild.1");
        rig.wait(100).await;
        rig.steer(true);
        rig.release(&rig.nodes());
        rig.wait(2800).await;
            "all {:?} {:?}",
            t.elapsed(),
            rig.with(|e, _| e.cluster.objects.changes(crate::sim::Kind::ALL))
        );
        assert_eq!(rig.nodes_on(NEW).len(), 6, "{:#?}", rig.history());
        assert_eq!(rig.unhealthy(), [""; 0]);
        assert_eq!(rig.fewest_ready("default/api"), 2);
}
