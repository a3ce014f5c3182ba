//! Every command that a message suggests is run as it stands, and no output is lost in silence.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use regex::Regex;
use serde_json::json;

use crate::cluster::{Cluster, files_under};
use crate::support::{EKSLIFT, Ran, isolated};

/// The arguments of each `ekslift` command in backticks.
fn commands_in(text: &str) -> Vec<Vec<String>> {
    let command = Regex::new("`ekslift ([^`]+)`").unwrap();
    command.captures_iter(text).map(|found| shlex::split(&found[1]).unwrap()).collect()
}

#[test]
fn every_command_that_the_source_suggests_is_understood() {
    let suggested =
        Regex::new(r#"Fix::ekslift\("([^"]+)"\)|`(?:ekslift|\{ekslift\}) ([a-z][^`{}"\\]*)`"#).unwrap();
    let is_product = |file: &&std::path::PathBuf| {
        file.extension().is_some_and(|it| it == "rs")
            && !file.components().any(|it| it.as_os_str() == "tests")
    };
    let mut commands = BTreeSet::new();
    for file in files_under(Path::new("src")).iter().filter(is_product) {
        let source = fs::read_to_string(file).unwrap();
        let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
        let found = lines.flat_map(|line| suggested.captures_iter(line));
        commands.extend(found.map(|it| it.get(1).or(it.get(2)).unwrap().as_str().to_owned()));
    }
    assert!(commands.len() > 25, "{commands:?}");
    let home = tempfile::tempdir().unwrap();
    // With no playbook, a command that is understood ends in one of our own errors. clap's point to `--help`.
    let is_refused = |command: &&String| {
        Ran::of(isolated(EKSLIFT, home.path()).args(command.split(' '))).stderr.contains("try '--help'")
    };
    assert_eq!(commands.iter().filter(is_refused).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn following_the_advice_leads_from_a_block_to_a_finished_upgrade() {
    let cluster = Cluster::small_with(&json!({"pools": [{"nodes": 2, "budgets": [{"nodes": "0"}]}]}));
    let give = |args: &[String]| Ran::of(cluster.program(EKSLIFT).args(args));
    let begin = |command: &str| {
        give(&shlex::split(&format!("-f playbook.yaml --state-dir 'my state' {command}")).unwrap())
    };
    let advice = |ran: Ran| commands_in(ran.stderr.lines().last().unwrap());

    let [waive, plan] = &advice(begin("plan").exits(3))[..] else { panic!() };
    give(waive).exits(0);
    give(plan).exits(0);
    cluster.open_budget();
    let [_, approve, resume] = &advice(begin("run").exits(5))[..] else { panic!() };
    give(approve).exits(0);
    let [clear_halt, ..] = &advice(begin("halt --reason why").exits(0))[..] else { panic!() };
    give(clear_halt).exits(5);
    let way_back = commands_in(&begin("resume").exits(5).stderr);
    assert!(
        way_back.len() > 3 && way_back.iter().all(|args| args.contains(&"my state".into())),
        "{way_back:?}"
    );
    give(resume).exits(0);
}

#[test]
fn no_waiver_is_suggested_for_a_finding_that_takes_none() {
    let cluster = Cluster::small();
    cluster.edit_playbook(|text| {
        text + "schedule: {time_zone: UTC, freezes: [{from: 2020-01-01, to: 2999-01-01}]}\n"
    });
    assert!(!cluster.ekslift(&["plan"]).exits(3).advises("plan").stderr.contains("waive"));
}

#[cfg(target_os = "linux")]
#[test]
fn output_that_a_full_disk_loses_is_an_error() {
    let home = tempfile::tempdir().unwrap();
    for args in [
        &["schema"][..],
        &["check", "--list"],
        &["check", "--list", "-o", "json"],
        &["man"],
        &["completions", "bash"],
    ] {
        let full = fs::File::create("/dev/full").unwrap();
        let ran = isolated(EKSLIFT, home.path()).args(args).stdout(full).output().unwrap();
        assert_eq!(ran.status.code(), Some(1), "{args:?}");
        assert!(String::from_utf8_lossy(&ran.stderr).contains("stdout could not be written"), "{args:?}");
    }
}
