//! A state folder that an earlier build wrote in format 1 must always open.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::cluster::{Cluster, files_under, items, text};
use crate::support::{EKSLIFT, Ran, isolated};

const WAIVED: &str = "workload-probes:default/*";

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

#[test]
fn two_finished_hops_in_format_1_open_and_are_reported() {
    let history = ekslift(&["-f", "hops.yaml", "history"]);
    history.says("1.33 to 1.34, hop 1 of 2").says("1.34 to 1.35, hop 2 of 2");
    ekslift(&["-f", "hops.yaml", "report", "--out", "-"]).says("**Done.**").says("| held | `restarts`");
}

#[test]
fn the_waivers_of_format_1_are_found() {
    let copy = tempfile::tempdir().unwrap();
    copy_files(&fixture(), copy.path(), &[]);
    for (playbook, hop) in [("ekslift.yaml", &[][..]), ("hops.yaml", &["--hop", "1.34"])] {
        let withdraw = || {
            let args = ["--state-dir", ".", "-f", playbook, "waive", WAIVED, "--withdraw"];
            Ran::of(isolated(EKSLIFT, copy.path()).args(args).args(hop))
        };
        withdraw().exits(0).says("is no longer waived");
        withdraw().exits(2).says("has recorded no waiver");
    }
}

fn copy_files(from: &Path, to: &Path, left_out: &[&str]) {
    for file in files_under(from) {
        let inner = file.strip_prefix(from).unwrap();
        if !inner.iter().any(|part| left_out.iter().any(|name| part == *name)) {
            fs::create_dir_all(to.join(inner).parent().unwrap()).unwrap();
            fs::copy(&file, to.join(inner)).unwrap();
        }
    }
}

/// Once a format has been released, its fixture is never made again: a new format gets a new one.
#[test]
#[ignore = "rewrites the fixture"]
fn make_the_fixture() {
    let give = |cluster: &Cluster, words: &str, code| {
        let args: Vec<_> = words.split(' ').collect();
        Ran::of(cluster.command(&args).env("EKSLIFT_OPERATOR", "on-call")).exits(code);
    };
    let halted = Cluster::small_with(&json!({"faults": [{"new-image": {"failure": "pods-crash"}}]}));
    let freeze =
        "{time_zone: Europe/Berlin, freezes: [{from: 2020-11-24, to: 2020-11-30, reason: the sale}]}";
    halted.edit_playbook(|text| format!("{text}ticket: CHG-42\nschedule: {freeze}\n"));
    give(&halted, &format!("waive {WAIVED} --reason accepted --expires 2099-01-31"), 0);
    give(&halted, "plan --out saved.plan", 0);
    give(&halted, "run --yes --plan saved.plan", 4);

    let hops = Cluster::small_with(&json!({
        "cluster": {"name": "hops", "version": "1.33"},
        "addons": [{"name": "kube-proxy", "version": "v1.33.3-eksbuild.4"}],
    }));
    hops.edit_playbook(|text| text.replace("nodes:\n", "nodes:\n  hold_images: true\n") + "bake: 1s\n");
    give(&hops, &format!("waive {WAIVED} --reason accepted --hop 1.34"), 0);
    give(&hops, "run --yes --until control-plane", 0);
    give(&hops, "resume --yes", 0);

    let _ = fs::remove_dir_all(fixture());
    // sled is large, and is rebuilt from the plain files. One run's evidence is enough.
    copy_files(&halted.path("state"), &fixture(), &["sled"]);
    copy_files(&hops.path("state"), &fixture(), &["sled", "evidence"]);
    fs::copy(halted.path("playbook.yaml"), fixture().join("ekslift.yaml")).unwrap();
    fs::copy(hops.path("playbook.yaml"), fixture().join("hops.yaml")).unwrap();
}
