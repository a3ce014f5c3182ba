//! A snapshot of what each command prints, so that a change of wording is a diff to review.
//!
//! `INSTA_UPDATE=always cargo test --test cli wording` rewrites the files in `snapshots/`.

use std::fs;
use std::path::Path;

use crate::cluster::Cluster;
use crate::stored_format::{copy_files, fixture};
use crate::support::{EKSLIFT, Ran, isolated, plan_fixture};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli");

/// What differs from one run of a test to the next.
const VARYING: [(&str, &str); 10] = [
    (r"\d+ files; the journal has \d+", "[count] files; the journal has [count]"),
    (r"(state folder knows:) .*", "$1 [cause]"),
    (r"\d{8}-\d{6}-[0-9a-f]{6}", "[run]"),
    (r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d)?(\.\d+)?( UTC|Z)?", "[time]"),
    (r"\b\d\d:\d\d(:\d\d)?\b", "[time]"),
    (r"\b\d+(ms|[dhms])( ?\d+[hms])*\b", "[duration]"),
    (r"\b\d+ (days?|hours?|minutes?|seconds?)\b", "[duration]"),
    (r"sha256:[0-9a-f]+", "[digest]"),
    (r"\b(by|for|^|:) ?[\w.-]+@[a-zA-Z0-9][\w.-]*\b(?<after> asked| with)", "$1 [user]$after"),
    (r"\b\d+(\.\d+)? [kKM]i?B\b", "[size]"),
];

fn assert_snapshot(name: &str, transcript: &str, home: &Path) {
    let transcript = transcript.replace(home.to_str().unwrap(), "[home]").replace(FIXTURES, "[fixtures]");
    insta::with_settings!({filters => VARYING, prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(name, transcript);
    });
}

fn entry(command: &str, ran: &Ran, stderr: &str) -> String {
    format!("$ ekslift {command}\n{}{stderr}[exit {}]\n\n", ran.stdout, ran.code.unwrap())
}

/// Gives these commands in turn, with no cluster, in a copy of the stored run that halted on a bad AMI.
fn offline(name: &str, commands: &[&str]) {
    let home = tempfile::tempdir().unwrap();
    copy_files(&fixture(), home.path());
    fs::copy(Path::new(FIXTURES).join("format-1.snapshot.gz"), home.path().join("snapshot.gz")).unwrap();
    fs::write(home.path().join("plan.json"), plan_fixture("control-plane")).unwrap();
    // The snapshot is anonymized, so its cluster has a made-up name.
    fs::write(home.path().join("plain.yaml"), "format: 1\ncluster: {name: zrmnbk}\nto: \"1.35\"\n").unwrap();
    fs::write(home.path().join("mistaken.yaml"), "format: 1\ncluster: {nme: demo}\nto: soon\n").unwrap();
    let give = |command: &&str| {
        let mut ekslift = isolated(EKSLIFT, home.path());
        let ran = Ran::of(ekslift.env("EKSLIFT_STATE_DIR", ".").args(command.split(' ')));
        entry(command, &ran, &ran.stderr)
    };
    assert_snapshot(name, &commands.iter().map(give).collect::<String>(), home.path());
}

#[test]
fn help() {
    let home = tempfile::tempdir().unwrap();
    let help =
        |command: &str| Ran::of(isolated(EKSLIFT, home.path()).args(command.split_whitespace()).arg("-h"));
    let mut transcript = help("").exits(0).stdout;
    let listed = transcript
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let commands: Vec<_> = names.filter(|name| !["", "help"].contains(name)).map(String::from).collect();
    assert!(commands.len() > 20, "{transcript}");
    for command in commands {
        let own = help(&command).exits(0).stdout;
        transcript += &format!("\n$ ekslift {command} -h\n{}", own.split("Global options:").next().unwrap());
    }
    assert_snapshot("help", &transcript, home.path());
}

#[test]
fn commands_that_need_only_files() {
    offline("validate", &["validate", "-f hops.yaml validate", "-f mistaken.yaml validate"]);
    offline("permissions", &["permissions"]);
    offline(
        "guard",
        &[
            "guard plan.json --phase control-plane --cluster prod",
            "guard plan.json --phase verify --cluster prod",
        ],
    );
    offline("waive", &["waive node-os:* --reason tested", "waive node-os:* --withdraw"]);
}

#[test]
fn commands_that_read_a_snapshot() {
    for command in ["check", "plan", "rehearse"] {
        offline(command, &[&format!("-f plain.yaml {command} --snapshot snapshot.gz")]);
    }
}

#[test]
fn commands_that_read_a_stored_run() {
    offline("status", &["status"]);
    offline("history", &["history", "-f hops.yaml history"]);
    offline("report", &["-f hops.yaml report --out -"]);
    offline(
        "evidence",
        &["evidence list", "evidence export --out bundle.tar.gz", "evidence verify bundle.tar.gz"],
    );
}

/// Progress lines depend on timing, so only the result, any error and the advice are kept.
#[test]
fn commands_that_need_a_cluster() {
    let cluster = Cluster::small();
    let commands = [
        "-f new.yaml init --cluster demo",
        "-f other.yaml init --cluster demo -o json",
        "snapshot --out snapshot.gz",
        "run --yes --until control-plane",
        "halt --reason lunch",
        "resume --yes --clear-halt",
        "verify",
        "evidence export --out bundle.tar.gz",
        "promote bundle.tar.gz",
        "rollback --yes --scope images",
        "abort --yes",
    ];
    let give = |command: &str| {
        let ran = cluster.ekslift(&command.split(' ').collect::<Vec<_>>());
        let advice =
            ran.stderr.lines().filter(|line| line.starts_with("next: ") || line.starts_with("error: "));
        entry(command, &ran, &advice.map(|line| format!("{line}\n")).collect::<String>())
    };
    assert_snapshot("cluster", &commands.map(give).concat(), cluster.path("playbook.yaml").parent().unwrap());
}
