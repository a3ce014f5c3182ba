//! Nothing passes on a cache alone, however large the cluster.

use std::time::Duration;

use ekslift_model::{Observation, ReadResult};
use ekslift_runner::Observer;
use ekslift_sim::{Fault, Kind, WatchFailure};
use serde_json::json;

use super::runbook;
use super::world::simulate;

/// Three pages of pods.
const PODS: usize = 1_100;

fn stray_pod(node: &str, number: usize) -> serde_json::Value {
    json!({
        "metadata": {"name": format!("stray-{number}"), "namespace": "default"},
        "spec": {"nodeName": node, "containers": [{"name": "main", "image": "busybox"}]},
    })
}

#[test]
fn a_large_cache_whose_watch_went_silent_is_confirmed_without_a_full_list() {
    let count = |seen: &Observation| -> ReadResult<usize> { Ok(seen.pods()?.len()) };
    let confirmed = |seen: &Observation| seen.confirm().and_then(|()| count(seen));
    simulate(runbook(), async |world| {
        let node = world.sim.nodes().remove(0).name;
        (0..PODS).for_each(|number| world.sim.create(Kind::Pod, stray_pod(&node, number)));
        let mut observer = Observer::new(world.network(), &world.playbook).watching(Duration::from_secs(5));
        let before = observer.conclude(count).await.unwrap();
        assert!(before > PODS);
        assert_eq!(world.calls("list pods").len(), 3);

        world.pass(Duration::from_secs(5)).await;
        world.sim.inject(Fault::Watches { failure: WatchFailure::Silent, at_bump: false });
        world.sim.create(Kind::Pod, stray_pod(&node, PODS));
        // So that only a bookmark can bring the watch to the present version.
        world.sim.create(Kind::Namespace, json!({"metadata": {"name": "later"}}));
        world.pass(Duration::from_secs(5)).await;
        assert_eq!(observer.conclude(count).await.unwrap(), before);
        assert_eq!(observer.conclude(confirmed).await.unwrap(), before + 1);
        assert_eq!(world.calls("list pods").len(), 4);

        // With no watch to be had, it lists after all.
        world.sim.inject(Fault::Watches { failure: WatchFailure::Silent, at_bump: false });
        world.sim.inject(Fault::Unavailable { call: "watch pods".into() });
        world.sim.create(Kind::Pod, stray_pod(&node, PODS + 1));
        assert_eq!(observer.conclude(confirmed).await.unwrap(), before + 2);
        assert_eq!(world.calls("list pods").len(), 8);
    });
}
