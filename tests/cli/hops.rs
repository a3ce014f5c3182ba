//! 1.33 to 1.35 from one playbook, a hop at a time.

use serde_json::json;

use crate::cluster::{Cluster, items, text};

#[test]
fn two_minors_are_planned_together_and_taken_in_turn() {
    let cluster = Cluster::small_with(&json!({
        "cluster": {"version": "1.33"},
        "karpenter": "1.8.0",
        "addons": [{"name": "kube-proxy", "version": "v1.33.3-eksbuild.4"}],
    }));
    let karpenter = "karpenter-version:kube-system/karpenter";
    let waive = |hop| cluster.ekslift(&["waive", karpenter, "--hop", hop, "--reason", "a patched build"]);
    waive("1.33").exits(2).says("no hop of this playbook ends at 1.33");
    waive("1.34").exits(0);
    let checked = cluster.ekslift(&["check", "--only", "karpenter-version"]).exits(3);
    checked.says("on the hop to 1.35, Karpenter is 1.8.0").advises("--hop 1.35");
    waive("1.35").exits(0);

    let plan = cluster.ekslift(&["plan", "-o", "json"]).exits(0).json();
    let hops: Vec<_> =
        items(&plan["hops"]).iter().map(|hop| json!([hop["to"], hop["ends_way_back_to"]])).collect();
    assert_eq!(json!(hops), json!([["1.34", null], ["1.35", "1.33"]]));
    let bumps = items(&plan["steps"]).iter().filter(|step| step["action"] == "update-control-plane");
    assert_eq!(bumps.map(|step| text(&step["hop"])).collect::<Vec<_>>(), ["1.34", "1.35"]);

    let events = cluster.ekslift(&["run", "--yes", "--until", "verify", "-o", "json"]).exits(0).json_lines();
    let last: Vec<_> = events[events.len() - 3..].iter().map(|event| text(&event["event"])).collect();
    assert_eq!(last, ["hop-done", "run-started", "paused"]);
    let status = cluster.status();
    assert_eq!(json!([status["state"], status["to"], status["hop"]["number"]]), json!(["paused", "1.35", 2]));
    cluster.ekslift(&["verify"]).exits(3).says("1.35 is still ahead");

    cluster.ekslift(&["resume", "--yes"]).exits(0).says("ends the way back to 1.33");
    cluster.assert_nodes_on("1.35");
    cluster.assert_nothing_left_behind();
    cluster.ekslift(&["history"]).exits(0).says("1.33 to 1.34, hop 1 of 2").says("1.34 to 1.35, hop 2 of 2");
}

#[test]
fn a_hop_that_a_later_run_undid_says_so_and_proves_nothing() {
    let cluster = Cluster::small_with(&json!({"cluster": {"version": "1.33"}, "addons": []}));
    cluster.ekslift(&["run", "--yes", "--until", "verify"]).exits(0);
    let status = cluster.status();
    let first = text(&status["hop"]["follows"]);
    let report = || cluster.ekslift(&["report", "--run", first, "--out", "-"]).exits(0);
    assert!(!report().stdout.contains("rolled back"));

    cluster.ekslift(&["rollback", "--yes", "--scope", "nodes"]).exits(0);
    let later = format!("in run {}", text(&cluster.status()["run"]));
    report().says(&format!("rolled back since, {later}"));
    cluster.ekslift(&["evidence", "export", "--run", first, "--out", "first.tar.gz"]).exits(0);
    for source in [&["playbook.yaml", "--run", first][..], &["first.tar.gz"]] {
        cluster.ekslift(&[&["promote"], source].concat()).exits(3).says(&format!("was rolled back, {later}"));
    }
}
