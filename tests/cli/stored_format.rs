//! A state folder that an earlier build wrote in format 1 must always open.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::cluster::{Cluster, files_under, items, text};
use crate::support::{EKSLIFT, Ran, isolated};

fn fixture() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/format-1")
}

/// Reading commands write nothing, so they can be given the fixture itself.
fn ekslift(args: &[&str]) -> Ran {
    Ran::of(isolated(EKSLIFT, &fixture()).args(["--state-dir", "."]).args(args)).exits(0)
}

#[test]
fn a_halted_run_in_format_1_opens_with_no_cluster() {
    let status = ekslift(&["status", "-o", "json"]).advises("rollback`").json();
    assert_eq!(
        [&status["state"], &status["phase"], &status["reason"]],
        ["halted", "karpenter-drift", "bad-image"]
    );

    // This replays every record, where `status` could fall back on its own file.
    let history = ekslift(&["history", "-o", "json"]).json();
    let [run] = items(&history["runs"]) else { panic!("{history}") };
    assert_eq!(
        [&run["run"], &run["state"], &run["blockers"]],
        [&status["run"], &status["state"], &status["blockers"]]
    );

    let listed = ekslift(&["evidence", "list", "-o", "json"]).json();
    let last = items(&listed["evidence"]).last().unwrap();
    assert_eq!(ekslift(&["evidence", "show", text(&last["name"])]).stdout.len(), last["bytes"]);
    assert_eq!(ekslift(&["evidence", "show", "preflight/cluster.json"]).json()["version"], "1.34");
    assert_eq!(ekslift(&["evidence", "show", "halt/cluster.json"]).json()["version"], "1.35");
}

/// Once a format has been released, its fixture is never made again: a new format gets a new one.
#[test]
#[ignore = "rewrites the fixture"]
fn make_the_fixture() {
    let cluster = Cluster::small_with(&json!({"faults": [{"new-image": {"failure": "pods-crash"}}]}));
    cluster.ekslift(&["run", "--yes"]).exits(4);

    let _ = fs::remove_dir_all(fixture());
    let state = cluster.path("state");
    // sled is large, and is rebuilt from the plain files.
    for file in files_under(&state).iter().filter(|file| !file.iter().any(|part| part == "sled")) {
        let copy = fixture().join(file.strip_prefix(&state).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
    fs::copy(cluster.path("playbook.yaml"), fixture().join("ekslift.yaml")).unwrap();
}
