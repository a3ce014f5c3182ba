//! `demo` with no waits, and what it keeps.

use std::fs;

use serde_json::Value;

use crate::support::{EKSLIFT, Ran, isolated};

#[test]
fn a_kept_demo_has_its_run_and_the_simulators_account_and_is_never_overwritten() {
    let home = tempfile::tempdir().unwrap();
    let ekslift = |args: &str| Ran::of(isolated(EKSLIFT, home.path()).args(args.split(' ')));
    ekslift("demo --speed max --dir kept").exits(0).says("done: demo is on 1.35");
    let read = || fs::read_to_string(home.path().join("kept/account.json")).unwrap();
    let written = read();
    let account: Value = serde_json::from_str(&written).unwrap();
    assert_eq!((&account["nodes"], &account["old_nodes"]), (&8.into(), &0.into()), "{account}");
    assert_eq!(account["breaches"], Value::Array(Vec::new()));
    assert_eq!(account["critical_path"]["work_seconds"]["control_plane"].as_f64().unwrap().round(), 420.0);

    let history = ekslift("-f kept/playbook.yaml --state-dir kept/state history -o json").exits(0).json();
    assert_eq!(history["runs"][0]["state"], "done");
    ekslift("demo --speed max --dir kept").exits(2).says("it is not empty").advises("--dir");
    ekslift("demo --speed 0").exits(2).says("or `max`");
    ekslift("sim serve --dir served --speed max").exits(2).says("expected a number");
    assert_eq!(read(), written);
}
