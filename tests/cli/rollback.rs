//! A bad image halts the run, and `rollback` undoes it.

use serde_json::json;

use crate::cluster::Cluster;

#[test]
fn a_bad_ami_stops_at_the_canary_and_is_rolled_back() {
    let cluster = Cluster::small_with(&json!({"faults": [{"new-image": {"failure": "pods-crash"}}]}));
    let patient = std::fs::read_to_string(cluster.path("playbook.yaml")).unwrap();
    cluster.ekslift(&["run", "--yes", "--until", "addon-update"]).exits(0);
    cluster.set("stall", "3s");
    cluster
        .ekslift(&["resume", "--yes"])
        .exits(4)
        .says("rollback --scope images")
        .advises("`ekslift rollback`");
    assert_eq!(cluster.history("disrupted").len(), 1);

    cluster.ekslift(&["halt", "--reason", "to be sure"]).exits(0);
    cluster.ekslift(&["status"]).exits(0).says("to be sure").says("pods crash");

    cluster.edit_playbook(|_| patient);
    let writes = cluster.writes();
    cluster.ekslift(&["rollback"]).exits(5).advises("--yes");
    assert_eq!(cluster.writes(), writes);

    let events = cluster.ekslift(&["rollback", "--yes", "-o", "json"]).exits(0).json_lines();
    assert_eq!(events.last().unwrap()["event"], "rolled-back");
    assert_eq!(cluster.status()["state"], "rolled-back");
    assert_eq!(cluster.updates().last().unwrap(), "kube-proxy v1.34.0-eksbuild.2");
    cluster.assert_nodes_on("1.34");
    cluster.assert_nothing_left_behind();
}
