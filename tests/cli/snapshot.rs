//! `snapshot`, and what takes `--snapshot`. A file in format 1 must always open.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::cluster::{Cluster, items};
use crate::support::{EKSLIFT, Ran, Served, isolated};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/format-1.snapshot.gz");

/// With no credentials, and no way to any cluster.
fn offline(folder: &Path, args: &[&str]) -> Ran {
    Ran::of(isolated(EKSLIFT, folder).args(args))
}

#[test]
fn a_snapshot_is_planned_from_with_no_cluster_and_leaves_nothing() {
    let (cluster, folder) = (Cluster::runbook_with(&json!({})), tempfile::tempdir().unwrap());
    let file = folder.path().join("demo.gz");
    let take = ["snapshot", "--out", file.to_str().unwrap()];
    cluster.ekslift(&take).exits(0).says("demo on 1.34").advises("plan --snapshot");
    assert_eq!(cluster.ekslift(&[&take[..], &["-o", "json"]].concat()).exits(0).json()["missing"], json!([]));
    let live = cluster.ekslift(&["plan", "-o", "json"]).exits(0).json();
    assert_eq!(cluster.writes(), [] as [Value; 0]);
    let playbook = fs::read_to_string(cluster.path("playbook.yaml")).unwrap();
    drop(cluster);

    let checked = offline(folder.path(), &["check", "--snapshot", "demo.gz"]).exits(0).says(" ago");
    checked.says("default one, to 1.35").says("not checked from a snapshot");
    fs::write(folder.path().join("ekslift.yaml"), playbook).unwrap();
    let plan = offline(folder.path(), &["plan", "--snapshot", "demo.gz", "-o", "json"]).exits(0);
    assert_eq!(plan.json()["steps"], live["steps"]);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);

    for (playbook, refusal) in [
        (
            "cluster: {name: prod}\nto: 1.35",
            "the playbook is for cluster prod, but demo.gz is of cluster demo",
        ),
        ("cluster: {name: demo, region: us-east-1}\nto: 1.35", "is of region eu-west-1"),
        ("cluster: {name: demo}\nto: 1.39", "only up to 1.37"),
    ] {
        fs::write(folder.path().join("ekslift.yaml"), format!("format: 1\n{playbook}\n")).unwrap();
        offline(folder.path(), &["check", "--snapshot", "demo.gz"]).exits(2).says(refusal);
    }
}

#[test]
fn a_bad_file_exits_2_wherever_it_is_given() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("cut.gz"), &fs::read(FIXTURE).unwrap()[..2000]).unwrap();
    for command in [&["check"][..], &["plan"], &["sim", "serve", "--dir", "practice"]] {
        let given = |file| offline(folder.path(), &[command, &["--snapshot", file]].concat()).exits(2);
        given("cut.gz").says("cut.gz is damaged: it is cut short").advises("snapshot --out FILE");
        given("absent.gz").says("absent.gz cannot be read");
    }
}

/// It is the `mixed` scenario, anonymized. Never make it again: a new format gets a new one.
#[test]
fn a_snapshot_in_format_1_is_planned_from_and_served() {
    let folder = tempfile::tempdir().unwrap();
    let actions = |plan: Ran| -> Vec<Value> {
        items(&plan.json()["steps"]).iter().map(|step| step["action"].clone()).collect()
    };
    let planned =
        actions(offline(folder.path(), &["plan", "--snapshot", FIXTURE, "-o", "json"]).says("made-up names"));
    for action in ["update-addon", "update-control-plane", "replace-nodes", "update-node-group"] {
        assert!(planned.contains(&json!(action)), "no {action} in {planned:?}");
    }
    let twin = Served::start(&["--snapshot", FIXTURE]);
    assert_eq!(actions(twin.ekslift(&["plan", "-o", "json"])), planned);
}
