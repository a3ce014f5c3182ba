//! The runbook's upgrade, from end to end over real sockets.

use serde_json::{Value, json};

use crate::cluster::{Cluster, RUNBOOK_UPDATES, items, text, time};

#[test]
fn the_runbook_runs_from_end_to_end() {
    let cluster = Cluster::runbook_with(&json!({}));
    let old_nodes = cluster.karpenter_nodes();
    cluster.ekslift(&["verify"]).exits(3).says("control-plane-ready").advises("`ekslift verify`");

    let ran = cluster.ekslift(&["run", "--yes", "-o", "json"]).exits(0);

    cluster.assert_upgraded(&RUNBOOK_UPDATES);
    cluster.ekslift(&["verify"]).exits(0);
    assert_runbook_order(&cluster, &old_nodes);
    assert_events(&ran.json_lines());
    assert_record(&cluster);
    cluster.ekslift(&["resume"]).exits(2).says("is over").advises("`ekslift run`");
}

fn assert_runbook_order(cluster: &Cluster, old_nodes: &[Value]) {
    let writes = cluster.writes();
    assert!(writes.iter().all(|write| !text(&write["path"]).contains("nodepools")));
    let when = |call| writes.iter().filter(move |write| write["call"] == call).map(time);
    let (bump, last_addon) =
        (when("UpdateClusterVersion").next().unwrap(), when("UpdateAddon").max().unwrap());
    let disruptions = cluster.history("disrupted");

    for name in old_nodes.iter().map(|node| text(&node["metadata"]["name"])) {
        let first_setting = |value: Value| {
            let sets_it = |write: &&Value| {
                write["path"] == format!("/api/v1/nodes/{name}")
                    && write["body"]["metadata"]["annotations"].get("karpenter.sh/do-not-disrupt")
                        == Some(&value)
            };
            time(writes.iter().find(sets_it).unwrap())
        };
        let (fenced, released) = (first_setting("true".into()), first_setting(Value::Null));
        let disrupted = time(disruptions.iter().find(|it| it["node"] == name).unwrap());
        assert!([fenced, bump, last_addon, released, disrupted].is_sorted(), "{name}");
    }
}

fn assert_events(events: &[Value]) {
    for event in events {
        assert!(["time", "run", "event", "message"].iter().all(|field| event[field].is_string()), "{event}");
    }
    let started = events.iter().filter(|event| event["event"] == "phase-started");
    assert_eq!(
        started.map(|event| text(&event["phase"])).collect::<Vec<_>>(),
        [
            "preflight",
            "addon-compat",
            "control-plane",
            "addon-update",
            "karpenter-drift",
            "node-groups",
            "verify"
        ]
    );
    assert_eq!([&events[0]["event"], &events.last().unwrap()["event"]], ["run-started", "done"]);
}

fn assert_record(cluster: &Cluster) {
    let history = cluster.ekslift(&["history", "-o", "json"]).exits(0).json();
    let [run] = items(&history["runs"]) else { panic!("{history}") };
    assert_eq!([&run["state"], &run["from"], &run["to"]], ["done", "1.34", "1.35"]);
    assert_eq!(cluster.status()["run"], run["run"]);

    let listed = cluster.ekslift(&["evidence", "list", "-o", "json"]).exits(0).json();
    let names: Vec<_> = items(&listed["evidence"]).iter().map(|item| text(&item["name"])).collect();
    for kept in
        ["preflight/baseline.json", "control-plane/addons.json", "karpenter-drift/nodeclaims.json", ".log"]
    {
        assert!(names.iter().any(|name| name.ends_with(kept)), "no {kept} in {names:?}");
    }
    let show = |name| cluster.ekslift(&["evidence", "show", name]);
    assert_eq!(show("01-preflight/cluster.json").exits(0).json()["version"], "1.34");
    assert_eq!(show("cluster.json").exits(0).json()["version"], "1.35");
    show("absent.json").exits(2).advises("`ekslift evidence list`");
}
