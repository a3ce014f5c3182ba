//! What this tier's tests do with a served simulator.

use std::fs;
use std::time::Duration;

use serde_json::Value;

use crate::programs::installed;
use crate::support::{Ran, Running, Served, eventually_within};

/// A real Karpenter takes most of a minute over each node, and Terraform's providers sleep between polls.
pub const LONGEST_RUN: Duration = Duration::from_mins(30);

pub fn serve(scenario: &Value, arguments: &[&str]) -> Served {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, scenario.to_string()).unwrap();
    Served::start(&[&["--scenario", file.path().to_str().unwrap()], arguments].concat())
}

/// Runs a line such as `kubectl get nodes` against the simulator's endpoints.
pub fn run(served: &Served, line: &str) -> Ran {
    let (program, arguments) = line.split_once(' ').unwrap();
    Ran::of(served.program(installed(program)).args(arguments.split_whitespace()))
}

#[track_caller]
pub fn read(served: &Served, line: &str) -> Value {
    run(served, &format!("{line} --output json")).exits(0).json()
}

/// As `Running::finish`, with the patience that a whole run needs.
pub fn see_out(mut running: Running) -> Ran {
    eventually_within(LONGEST_RUN, "a process to end", || running.has_ended().then_some(()));
    running.finish()
}
