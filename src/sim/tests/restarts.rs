//! Rolling restarts, and the lone replicas that they can move.

use serde_json::json;

use super::recorded::{cluster, fenced_and_drifted, unconsolidated};
use super::rig::{OLD, Rig};
use crate::scenario::{PdbSpec, Strategy, WorkloadKind, WorkloadSpec};
use crate::{Change, Kind};

#[tokio::test(start_paused = true)]
async fn a_lone_replica_is_down_or_blocks_its_node_unless_it_is_restarted_first() {
    let lone = |name, pdb| WorkloadSpec { millicpu: 3000, pdb, ..WorkloadSpec::new(name, 1) };
    let closed = || Some(PdbSpec::min_available(1));
    let workloads = vec![lone("plain", None), lone("blocked", closed()), lone("surged", closed())];
    let rig = fenced_and_drifted(&unconsolidated(cluster(3, workloads))).await;
    let [plain, blocked, surged] = ["plain", "blocked", "surged"]
        .map(|name| [rig.nodes().into_iter().find(|node| node.pods[0].contains(name)).unwrap()]);
    rig.steer(true);
    rig.replace(&plain).await;
    rig.release(&blocked);
    rig.wait(60).await;

    rig.cordon(&surged);
    rig.restart("deployments/surged");
    let moved = rig.until(30, || rig.object(Kind::Pod, &surged[0].pods[0]).is_none()).await;
    assert!((14..=19).contains(&moved), "the real one took 16 s, not {moved}");
    rig.replace(&surged).await;

    assert_eq!((rig.nodes_on(OLD).len(), rig.new_nodes(), rig.launches()), (1, 2, 2));
    assert_eq!(
        ["plain", "blocked", "surged"].map(|name| rig.fewest_ready(&format!("default/{name}"))),
        [0, 1, 1]
    );
    assert_eq!(rig.breaches(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_restart_keeps_as_many_pods_ready_as_its_strategy_says() {
    let web = || WorkloadSpec { millicpu: 100, ..WorkloadSpec::new("web", 4) };
    let cases = [
        ("deployments/web", web(), 3),
        ("deployments/web", WorkloadSpec { strategy: Strategy::rolling("1", "0"), ..web() }, 4),
        ("deployments/web", WorkloadSpec { strategy: Strategy::rolling("0", "50%"), ..web() }, 2),
        ("deployments/web", WorkloadSpec { strategy: Strategy::rolling("0", "10%"), ..web() }, 3),
        ("deployments/web", WorkloadSpec { strategy: Strategy::Recreate, ..web() }, 0),
        ("statefulsets/web", WorkloadSpec { kind: WorkloadKind::StatefulSet, ..web() }, 3),
    ];
    for (resource, workload, fewest) in cases {
        let rig = Rig::new(&cluster(1, vec![workload.clone()]));
        rig.restart(resource);
        rig.wait(60).await;
        let pods = rig.objects(Kind::Pod);
        let restarted = pods.iter().filter(|pod| pod["metadata"]["annotations"].is_object()).count();
        assert_eq!((restarted, rig.ready_pods("default/web")), (4, 4), "{workload:?}");
        assert_eq!(rig.fewest_ready("default/web"), fewest, "{workload:?}");
        assert_eq!(rig.changes(), [Change::Restarted { workload: "default/web".into() }]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_volume_stops_a_surge_and_a_host_port_needs_another_node() {
    let rig =
        Rig::new(&unconsolidated(cluster(2, vec![WorkloadSpec { volume: true, ..WorkloadSpec::default() }])));
    let before =
        rig.nodes().into_iter().find(|node| node.pods.iter().any(|pod| pod.contains("web"))).unwrap();
    rig.cordon(std::slice::from_ref(&before));
    rig.restart("deployments/web");
    rig.wait(600).await;
    let status = &rig.object(Kind::Deployment, "default/web").unwrap()["status"];
    assert_eq!((&status["replicas"], &status["readyReplicas"]), (&json!(2), &json!(1)));

    let rig = Rig::new(&cluster(1, vec![WorkloadSpec { host_port: Some(80), ..WorkloadSpec::default() }]));
    rig.restart("deployments/web");
    rig.until(30, || rig.launches() == 1).await;
}

#[tokio::test(start_paused = true)]
async fn the_watcher_allows_one_restart_and_no_other_edit() {
    let rig = Rig::runbook();
    rig.restart("deployments/web");
    rig.wait(1).await;
    assert_eq!(rig.breaches(), [""; 0]);
    rig.restart("deployments/web");
    rig.wait(600).await;
    rig.restart("deployments/web");
    assert_eq!(rig.kinds_of_breach(), ["made twice"]);

    for patch in [json!({"spec": {"replicas": 4}}), json!({"metadata": {"labels": {"a": "b"}}})] {
        assert_eq!(rig.kube("PATCH", "/apis/apps/v1/namespaces/default/deployments/api", patch).0, 200);
    }
    assert_eq!(rig.kinds_of_breach(), ["made twice", "not ours", "not ours"]);
}
