//! A state folder that an earlier build wrote in format 1 must always open.

use std::fs;
use std::path::{Path, PathBuf};

use crate::cluster::{files_under, items, text};
use crate::support::{EKSLIFT, Ran, isolated};

const WAIVED: &str = "workload-probes:default/*";

pub fn fixture() -> PathBuf {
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
    copy_files(&fixture(), copy.path());
    for (playbook, hop) in [("ekslift.yaml", &[][..]), ("hops.yaml", &["--hop", "1.34"])] {
        let withdraw = || {
            let args = ["--state-dir", ".", "-f", playbook, "waive", WAIVED, "--withdraw"];
            Ran::of(isolated(EKSLIFT, copy.path()).args(args).args(hop))
        };
        withdraw().exits(0).says("is no longer waived");
        withdraw().exits(2).says("has recorded no waiver");
    }
}

pub fn copy_files(from: &Path, to: &Path) {
    for file in files_under(from) {
        let copy = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(&file, copy).unwrap();
    }
}
