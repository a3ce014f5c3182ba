//! `ekslift rehearse`: it only reads, and from a file it asks for nothing at all.

use std::fs;

use serde_json::{Value, json};

use crate::cluster::{Cluster, items};

#[test]
fn a_rehearsal_writes_nothing_and_needs_no_request_once_it_has_its_snapshot() {
    let ledger = json!({"name": "ledger", "replicas": 1, "millicpu": 10, "pdb": {"min_available": "1"}});
    let cluster = Cluster::small_with(&json!({"workloads": [ledger]}));
    cluster.edit_playbook(|_| {
        "format: 1\ncluster: {name: demo}\nto: \"1.35\"\nnodes: {soak: 10s}\ntiming: {poll: 15s}\n\
         gates: {commands: [{name: smoke, run: [./no-such-program]}]}\n"
            .into()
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
