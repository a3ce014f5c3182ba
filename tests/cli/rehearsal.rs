//! `ekslift rehearse`: it only reads, and from a file it asks for nothing at all.

use std::fs;

use serde_json::{Value, json};

use crate::cluster::{Cluster, items, small_scenario, text};
use crate::support::{EKSLIFT, Ran, isolated};

/// At life's pace, and looking seldom.
const PLAYBOOK: &str =
    "format: 1\ncluster: {name: demo}\nto: \"1.35\"\nnodes: {soak: 10s}\ntiming: {poll: 15s}\n";

fn without_surge() -> String {
    PLAYBOOK.replace("nodes: {", "nodes: {surge: false, ")
}

#[test]
fn a_rehearsal_writes_nothing_and_needs_no_request_once_it_has_its_snapshot() {
    let ledger = json!({"name": "ledger", "replicas": 1, "millicpu": 10, "pdb": {"min_available": "1"}});
    let cluster = Cluster::small_with(&json!({"workloads": [ledger]}));
    cluster.edit_playbook(|_| {
        without_surge() + "gates: {commands: [{name: smoke, run: [./no-such-program]}]}\n"
    });
    let (snapshot, report) = (cluster.path("snapshot.gz"), cluster.path("rehearsal.html"));
    let (snapshot, report) = (snapshot.to_str().unwrap(), report.to_str().unwrap());
    cluster.ekslift(&["snapshot", "--out", snapshot]).exits(0);
    let for_a_snapshot = cluster.requests().len();

    cluster.ekslift(&["rehearse"]).exits(3).says("default/ledger-pdb").advises("`ekslift rehearse`");
    assert_eq!(cluster.requests().len(), for_a_snapshot * 2);

    let args =
        ["rehearse", "--snapshot", snapshot, "--assume", "pod-start=47s", "--out", report, "-o", "json"];
    let foreseen = cluster.ekslift(&args).exits(3).json();
    assert_eq!([&foreseen["outcome"], &foreseen["stalls"][0]["check"]], ["blocked", "pdb-blocks-eviction"]);
    assert_eq!(foreseen["outages"][0]["workload"], "default/ledger");
    assert!(foreseen["outages"][0]["seconds"].as_u64() >= Some(47), "{foreseen}");
    let smoke = items(&foreseen["gates"]).iter().find(|gate| gate["name"] == "smoke").unwrap();
    assert_eq!(smoke["status"], "not-rehearsed");
    assert!(fs::read_to_string(report).unwrap().contains("EKS upgrade rehearsal"));

    assert_eq!(cluster.requests().len(), for_a_snapshot * 2);
    assert_eq!(cluster.writes(), [] as [Value; 0]);
    assert!(!cluster.path("state").exists());
    for bad in
        [["--assume", "boot=1m"], ["--assume", "drain=9d"], ["--timings", snapshot], ["--out", "a.pdf"]]
    {
        cluster.ekslift(&[&["rehearse"][..], &bad].concat()).exits(2);
    }
}

#[test]
fn a_bundle_gives_the_timings_that_are_not_assumed() {
    let cluster = Cluster::small();
    cluster.edit_playbook(|_| PLAYBOOK.into());
    let mut staging = small_scenario();
    staging["timings"] = json!({"control_plane_update": "21m", "boot": "3m"});
    staging["playbook"] = json!({"poll": "15s", "soak": "10s"});
    fs::write(cluster.path("staging.yaml"), staging.to_string()).unwrap();
    for args in [
        "demo --scenario staging.yaml --speed max --dir kept",
        "-f kept/playbook.yaml --state-dir kept/state evidence export --out staging.tar.gz",
    ] {
        Ran::of(isolated(EKSLIFT, &cluster.path("")).args(args.split(' '))).exits(0);
    }

    let args =
        "rehearse --timings staging.tar.gz --assume addon-update=2m --fail-on outage,limit,window -o json";
    let foreseen = cluster.ekslift(&Vec::from_iter(args.split(' '))).exits(0).json();
    let minutes = |of: &Value| of["seconds"].as_u64().unwrap() / 60;
    let timing = |name| {
        let timing = items(&foreseen["timings"]).iter().find(|timing| timing["name"] == name).unwrap();
        (minutes(timing), text(&timing["source"]).split(' ').next().unwrap())
    };
    assert_eq!(
        ["control-plane-update", "node-boot", "addon-update", "pod-start"].map(timing),
        [(21, "run"), (3, "run"), (2, "--assume"), (0, "default")]
    );
    let bump = items(&foreseen["phases"]).iter().find(|phase| phase["phase"] == "control-plane").unwrap();
    assert!((21..27).contains(&minutes(bump)), "{bump}");
}

#[test]
fn what_would_not_stop_a_run_fails_a_rehearsal_only_on_request() {
    let mut scenario = small_scenario();
    scenario["workloads"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "solo", "replicas": 1, "millicpu": 10}));
    // Room for one more node, where the group's roll launches several.
    scenario["hosts"] = json!([{"kind": "managed-group", "nodes": 2}]);
    scenario["quotas"] = json!({"L-1216C47A": 20});
    let cluster = Cluster::runbook_with(&scenario);
    let schedule = "schedule: {time_zone: UTC, windows: [{from: \"22:00\", to: \"22:15\"}]}\n";
    cluster.edit_playbook(|_| without_surge() + schedule);

    cluster.ekslift(&["rehearse"]).exits(0).says("default/solo").advises("`ekslift run`");
    cluster
        .ekslift(&["rehearse", "--fail-on", "outage,limit,window"])
        .exits(3)
        .advises("`--fail-on outage`")
        .advises("`--fail-on limit`, make the room")
        .advises("`--fail-on window`");
}
