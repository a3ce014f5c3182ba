//! The real process is killed, and the real store is damaged.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::cluster::{Cluster, RUNBOOK_UPDATES, SMALL_UPDATES, small_scenario, text};
use crate::support::{PATIENCE, Running};

fn journals(cluster: &Cluster) -> impl Iterator<Item = PathBuf> {
    let runs = fs::read_dir(cluster.state_dir().join("runs")).into_iter().flatten().flatten();
    runs.map(|run| run.path().join("journal.jsonl"))
}

fn records(cluster: &Cluster) -> usize {
    journals(cluster).map(|path| fs::read_to_string(path).unwrap_or_default().lines().count()).sum()
}

/// A runner that has asked for the bump, and cannot leave that phase, is killed.
fn killed_at_the_control_plane_upgrade() -> Cluster {
    let cluster = Cluster::small_with(&json!({"timings": {"control_plane_update": "30m"}}));
    cluster.set("settle", "1h");
    let mut runner = cluster.spawn(&["run", "--yes"]);
    runner.reaches("updating the control plane");
    runner.kill();
    cluster.set("settle", "0s");
    cluster
}

#[test]
fn a_kill_during_the_control_plane_update_leads_to_one_update() {
    let cluster = killed_at_the_control_plane_upgrade();
    let status = cluster.ekslift(&["status", "-o", "json"]).exits(0).advises("`ekslift resume`").json();
    assert_eq!([&status["state"], &status["phase"]], ["interrupted", "control-plane"]);
    cluster.ekslift(&["run", "--yes"]).exits(2).advises("`ekslift resume`");

    cluster.ekslift(&["resume", "--yes"]).exits(0);
    cluster.assert_upgraded(&SMALL_UPDATES);
    assert_eq!(cluster.writes().iter().filter(|write| write["call"] == "UpdateClusterVersion").count(), 1);
}

#[test]
fn a_torn_journal_and_then_damaged_sled_lose_nothing() {
    let cluster = killed_at_the_control_plane_upgrade();
    let journal = journals(&cluster).next().unwrap();
    let whole = fs::read(&journal).unwrap();
    fs::write(&journal, &whole[..whole.len() - 40]).unwrap();
    assert_eq!(cluster.status()["state"], "interrupted");
    cluster.ekslift(&["resume", "--yes", "--until", "addon-update"]).exits(0).says("repaired");
    assert!(fs::read(&journal).unwrap().starts_with(&whole));

    let sled = cluster.state_dir().join("sled/db");
    let mut bytes = fs::read(&sled).unwrap();
    bytes.iter_mut().step_by(97).for_each(|byte| *byte ^= 0xff);
    fs::write(&sled, bytes).unwrap();
    cluster.ekslift(&["resume", "--yes"]).exits(0).says("repaired");
    cluster.assert_upgraded(&SMALL_UPDATES);
}

#[test]
fn status_believes_the_journal_over_a_status_file_that_a_crash_left_behind_it() {
    let cluster = Cluster::small();
    let file = cluster.state_dir().join("status.json");
    cluster.ekslift(&["run"]).exits(5);
    let stale = fs::read(&file).unwrap();
    cluster.ekslift(&["abort", "--yes"]).exits(0);
    fs::write(&file, stale).unwrap();
    assert_eq!(cluster.status()["state"], "aborted");
}

/// Mostly counted in journal records, so that the kills spread over the run however slow the machine is.
fn await_random_moment(cluster: &Cluster, runner: &mut Running, random: &mut fastrand::Rng) {
    if random.u8(..5) == 0 {
        // While it starts, and opens or repairs the store.
        return sleep(Duration::from_millis(random.u64(..80)));
    }
    let (began, goal) = (Instant::now(), records(cluster) + random.usize(1..=6));
    while records(cluster) < goal && !runner.has_ended() {
        assert!(began.elapsed() < PATIENCE, "the run is stuck:\n{}", runner.stderr());
        sleep(Duration::from_millis(2));
    }
    sleep(Duration::from_micros(random.u64(..8000)));
}

#[test]
fn fifty_kills_at_random_moments_repeat_no_change() {
    let seed = std::env::var("EKSLIFT_KILL_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut random, mut kills, mut phases) = (fastrand::Rng::with_seed(seed), 0, BTreeSet::new());
    let mut scenario = small_scenario();
    scenario.as_object_mut().unwrap().remove("addons");

    while kills < 50 {
        let cluster = Cluster::runbook_with(&scenario);
        let mut status = cluster.status();
        while status["state"] != "done" {
            let command = if status["state"].is_null() { "run" } else { "resume" };
            let mut runner = cluster.spawn(&[command, "--yes"]);
            let ran = if kills < 50 {
                await_random_moment(&cluster, &mut runner, &mut random);
                runner.kill()
            } else {
                runner.finish()
            };
            status = cluster.status();
            match ran.code {
                None => kills += 1,
                // The last kill came after sled had the closing record, and before its mirror did.
                Some(2) => _ = ran.says("is over: done"),
                Some(_) => _ = ran.exits(0),
            }
            if !status["state"].is_null() {
                assert!(["interrupted", "done"].contains(&text(&status["state"])), "{status}");
                phases.insert(text(&status["phase"]).to_owned());
            }
        }
        cluster.assert_upgraded(&RUNBOOK_UPDATES);
        assert_eq!(cluster.history("disrupted").iter().filter(|it| it["reason"] == "Drifted").count(), 2);
    }
    assert!(phases.len() >= 4, "the kills fell only in {phases:?}");
}
