//! What needs no cluster: help, `validate` and `demo`.

use std::fs;

use crate::cluster::{items, small_scenario, text};
use crate::support::{EKSLIFT, Ran, isolated};

const SHORTEST: &str = "format: 1\ncluster: {name: prod-1, region: eu-west-1}\nto: 1.35\n";
const MISTAKEN: &str =
    "format: 1\ncluster: {name: prod-1}\nto: 1.35\nnodes:\n  saok: 5m\non_failure: rolback\n";

/// Runs in a folder that holds only `ekslift.yaml`, and must hold no more afterwards.
fn beside(file: &str, args: &[&str]) -> Ran {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("ekslift.yaml"), file).unwrap();
    let ran = Ran::of(isolated(EKSLIFT, home.path()).args(args));
    assert_eq!(fs::read_dir(&home).unwrap().count(), 1, "{args:?} left a file behind");
    ran
}

#[test]
fn help_names_each_command_and_the_exit_codes() {
    let help = beside("", &["--help"]).exits(0).says("Exit codes").stdout;
    for command in
        "demo validate check plan run resume status history halt rollback abort verify evidence sim"
            .split(' ')
    {
        assert!(help.contains(&format!("\n  {command} ")), "no {command} in\n{help}");
        let own = beside("", &[command, "--help"]).exits(0).says("--state-dir").stdout;
        assert!(own.lines().all(|line| line.chars().count() <= 100), "{own}");
    }
}

#[test]
fn bad_usage_exits_2_and_shows_the_way() {
    beside(SHORTEST, &["resum"]).exits(2).says("'resume'");
    beside(SHORTEST, &["run", "--until", "lunch"]).exits(2).says("karpenter-drift");
    beside(SHORTEST, &["run", "--max-duration", "90"]).exits(2).says("--max-duration");
    beside(SHORTEST, &["halt"]).exits(2).says("--reason");
    beside(SHORTEST, &["demo", "--scenario", "bad-image"]).exits(2).says("bad-ami");
    beside(SHORTEST, &["-f", "absent.yaml", "check"]).exits(2).says("absent.yaml");
}

#[test]
fn validate_accepts_a_sound_playbook() {
    beside(SHORTEST, &["validate"]).exits(0).says("takes prod-1 to 1.35");
    assert_eq!(beside(SHORTEST, &["validate", "-o", "json"]).exits(0).json()["valid"], true);
    beside(include_str!("../../playbooks/1.34-to-1.35.yaml"), &["validate"]).exits(0);
}

#[test]
fn validate_places_every_mistake() {
    let ran = beside(MISTAKEN, &["validate"]).exits(2).advises("`ekslift validate`");
    let ran = ran.says("ekslift.yaml:5:3").says("`soak`").says("ekslift.yaml:6:13").says("`rollback`");
    assert_eq!(ran.stdout, "");
}

#[test]
fn validate_places_every_mistake_in_json() {
    let document = beside(MISTAKEN, &["validate", "-o", "json"]).exits(2).json();
    let diagnostics = items(&document["diagnostics"]);
    let places =
        diagnostics.iter().map(|it| format!("{}:{}:{}", text(&it["file"]), it["line"], it["column"]));
    assert_eq!(places.collect::<Vec<_>>(), ["ekslift.yaml:5:3", "ekslift.yaml:6:13"]);
    assert!(text(&diagnostics[0]["message"]).contains("saok"));
    assert!(text(&diagnostics[0]["suggestion"]).contains("soak"));
}

#[test]
fn demo_shows_a_whole_upgrade() {
    let mut scenario = small_scenario();
    scenario["timings"] =
        serde_json::json!({"control_plane_update": "30s", "version_poll": "10s", "class_poll": "5s"});
    scenario["playbook"] = serde_json::json!({"soak": "10s", "settle": "10s"});
    let ran =
        beside(&scenario.to_string(), &["demo", "--scenario", "ekslift.yaml"]).exits(0).advises("sim serve");
    let mut rest = ran.stderr.as_str();
    for step in [
        "preflight",
        "raising the fence",
        "control plane from 1.34 to 1.35",
        "kube-proxy",
        "the canary",
        "wave 2",
        "verify",
    ] {
        rest =
            rest.split_once(step).unwrap_or_else(|| panic!("no {step:?} in its turn in\n{}", ran.stderr)).1;
    }
    assert!(ran.stdout.starts_with("done: demo is on 1.35"), "{}", ran.stdout);
}

#[test]
fn shells_get_completions_and_a_manual() {
    for shell in ["bash", "zsh", "fish"] {
        beside("", &["completions", shell]).exits(0).says("delete-unready-pods");
    }
    beside("", &["completions"]).exits(2).advises("completions bash");
    beside("", &["man"]).exits(0).says(".TH ekslift 1").says("rollback");
    let pages = tempfile::tempdir().unwrap();
    beside("", &["man", "--dir", pages.path().to_str().unwrap()]).exits(0);
    assert!(fs::read_to_string(pages.path().join("ekslift-run.1")).unwrap().contains("Examples"));
}
