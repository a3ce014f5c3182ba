//! One runner at a time, and going on without the state folder.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP, SIGTERM};
use serde_json::Value;

use crate::cluster::{Cluster, SMALL_UPDATES};
use crate::support::{Ran, eventually};

#[test]
fn a_second_runner_is_turned_away_while_status_answers() {
    let (cluster, runner) = Cluster::mid_wave();
    let rivals = [cluster.spawn(&["run", "--yes"]), cluster.spawn(&["resume", "--yes"])];
    for args in [&["run", "--yes"][..], &["resume", "--yes"]] {
        cluster.elsewhere(args).exits(7).advises("--take-over");
    }
    for rival in rivals {
        rival.finish().exits(7).advises("`ekslift status`");
    }
    let status = cluster.status();
    assert_eq!([&status["state"], &status["phase"]], ["running", "karpenter-drift"]);
    assert_eq!(cluster.elsewhere(&["status", "-o", "json"]).exits(0).json()["run"], status["run"]);

    let watcher = cluster.spawn(&["status", "--watch"]);
    let mut script =
        cluster.command(&["status", "--watch", "-o", "json"]).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(script.stdout.take().unwrap()).lines();
    let mut states = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap()["state"].take());
    assert_eq!(states.next().unwrap(), "running");
    cluster.open_budget();
    runner.finish().exits(0);
    watcher.finish().exits(0).says("done: demo is on 1.35");
    assert_eq!(states.last().unwrap(), "done");
    assert!(script.wait().unwrap().success());
    cluster.assert_upgraded(&SMALL_UPDATES);
}

#[test]
fn a_run_whose_state_directory_is_gone_can_be_taken_over() {
    let cluster = Cluster::small();
    cluster.ekslift(&["run", "--yes", "--until", "control-plane"]).exits(0);
    let run = cluster.status()["run"].clone();
    fs::remove_dir_all(cluster.path("state")).unwrap();

    cluster.ekslift(&["resume", "--yes"]).exits(7).advises("`ekslift resume --take-over`");
    cluster.ekslift(&["resume", "--yes", "--take-over"]).exits(0);
    cluster.assert_upgraded(&SMALL_UPDATES);
    assert_eq!(cluster.status()["run"], run);
}

#[test]
fn a_run_whose_state_directory_is_gone_can_be_aborted() {
    let (cluster, runner) = Cluster::mid_wave();
    runner.signal(SIGTERM);
    runner.finish().exits(4);
    fs::remove_dir_all(cluster.path("state")).unwrap();

    cluster.ekslift(&["abort"]).exits(5).says("Karpenter").advises("--yes");
    assert_eq!(cluster.unfenced_nodes(), 0);
    cluster.ekslift(&["abort", "--yes"]).exits(0).says("Karpenter");
    assert_eq!(cluster.status()["state"], "aborted");
    cluster.assert_nothing_left_behind();
}

#[test]
fn a_runner_that_wakes_to_find_its_run_taken_writes_nothing() {
    let (cluster, sleeper) = Cluster::mid_wave();
    sleeper.signal(SIGSTOP);
    let mut successor = cluster.spawn_elsewhere(&["resume", "--yes", "--take-over"]);
    successor.reaches("resuming run");
    successor.signal(SIGTERM);
    successor.finish().exits(4);

    let before = cluster.writes().len();
    sleeper.signal(SIGCONT);
    sleeper.finish().exits(7).advises("`ekslift status`");
    for write in &cluster.writes()[before..] {
        // Renewing the Lease is how it finds out.
        assert!(write["path"].to_string().contains("leases") && write["status"] == 409, "{write}");
    }
    assert_eq!(cluster.unfenced_nodes(), 0);
}

#[test]
fn status_knows_what_a_colleague_has_done_with_our_run() {
    let cluster = Cluster::small();
    // The cluster has only a moment to answer, which a slow machine may miss.
    let status = || {
        let answered = |ran: &Ran| !ran.stderr.contains("could not be asked");
        eventually("an answer", || Some(cluster.ekslift(&["status", "-o", "json"]).exits(0)).filter(answered))
    };
    cluster.ekslift(&["run", "--yes", "--until", "control-plane"]).exits(0);
    assert!(!status().stderr.contains("note"));

    cluster.elsewhere(&["resume", "--take-over", "--yes", "--until", "addon-update"]).exits(0);
    assert_eq!(status().says("another state folder").json()["phase"], "karpenter-drift");
    cluster.elsewhere(&["abort", "--yes"]).exits(0);
    assert_eq!(status().says("this state folder is behind").json()["state"], "aborted");
    cluster.by_hand("DELETE", "/api/v1/namespaces/kube-system/configmaps/ekslift", "{}");
    status().says("no record of this run");
}

#[test]
fn a_stale_directory_cannot_undo_a_colleagues_rollback() {
    let cluster = Cluster::small();
    cluster.ekslift(&["run", "--yes", "--until", "control-plane"]).exits(0);
    cluster.elsewhere(&["rollback", "--take-over", "--yes"]).exits(0);
    let writes = cluster.writes();

    cluster.ekslift(&["resume", "--yes"]).exits(7).advises("`ekslift abort`");
    assert_ne!(cluster.ekslift(&["halt", "--reason", "late"]).code, Some(0));
    assert_eq!(cluster.writes(), writes);

    cluster.ekslift(&["abort", "--yes"]).exits(0);
    cluster.assert_nodes_on("1.34");
    cluster.assert_nothing_left_behind();
}

#[test]
fn resume_refuses_another_target_and_another_cluster() {
    let (cluster, namesake) = (Cluster::small(), Cluster::small());
    cluster.ekslift(&["run", "--yes", "--until", "control-plane"]).exits(0);
    let writes = cluster.writes();

    let mut resume = namesake.command(&["resume", "--yes"]);
    Ran::of(resume.env("EKSLIFT_STATE_DIR", cluster.path("state")))
        .exits(2)
        .advises("that the run began with");
    assert!(namesake.writes().is_empty());

    cluster.edit_playbook(|text| text.replace("\"1.35\"", "\"1.36\"").replace("\"1.34\"", "\"1.35\""));
    cluster.ekslift(&["resume", "--yes"]).exits(2).advises("to: \"1.35\"");
    assert_eq!(cluster.writes(), writes);
}
