//! The GitHub Actions example of `docs/operating.md`: its own script, in jobs that share only an artifact.

use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal::SIGINT;
use serde_json::{Value, json};

use crate::programs::installed;
use crate::served::serve;
use crate::support::{EKSLIFT, Ran, Running, Served};

const MANUAL: &str = include_str!("../../docs/operating.md");
const STATE: &str = "ekslift-state";

fn example(file: &str) -> Value {
    let from_there = MANUAL.split_once(&format!("# .github/{file}\n")).unwrap().1;
    serde_saphyr::from_str(from_there.split_once("```").unwrap().0).unwrap()
}

/// As an artifact does, it keeps files and their contents, and nothing else.
fn copy(from: &Path, to: &Path) {
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        assert!(!name.contains([':', '"', '<', '>', '|', '*', '?']), "an artifact cannot hold {name}");
        if entry.path().is_dir() {
            copy(&entry.path(), &to.join(name));
        } else if !name.starts_with('.') {
            fs::create_dir_all(to).unwrap();
            fs::write(to.join(name), fs::read(entry.path()).unwrap()).unwrap();
        }
    }
}

/// A job on a new machine, and its state folder.
fn start(served: &Served, job: &str, artifact: Option<&Path>) -> (Running, PathBuf) {
    let (action, workflow) = (example("actions/advance/action.yml"), example("workflows/upgrade.yml"));
    let call = workflow["jobs"][job]["steps"].as_array().unwrap().last().unwrap();
    let until = call["with"]["until"].as_str().or(action["inputs"]["until"]["default"].as_str()).unwrap();
    let step = &action["runs"]["steps"][1];

    let machine = tempfile::tempdir_in(served.path("")).unwrap().keep();
    fs::copy(served.path("playbook.yaml"), machine.join("ekslift.yaml")).unwrap();
    artifact.inspect(|artifact| copy(artifact, &machine.join(STATE)));
    let programs =
        [EKSLIFT.into(), installed("jq")].map(|program: PathBuf| program.parent().unwrap().to_owned());
    let mut bash = served.program("/bin/bash");
    for (name, value) in step["env"].as_object().unwrap() {
        let value = value.as_str().unwrap().replace("${{ inputs.until }}", until);
        bash.env(name, value.replace("${{ github.triggering_actor }}", "on-call"));
    }
    bash.current_dir(&machine).env("PATH", std::env::join_paths(programs).unwrap()).env("CI", "true");
    bash.args(["--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"].as_str().unwrap()]);
    (Running::spawn(&mut bash), machine.join(STATE))
}

fn job(served: &Served, job: &str, artifact: Option<&Path>) -> (Ran, PathBuf) {
    let (running, state) = start(served, job, artifact);
    (running.finish(), state)
}

fn with_budget(budget: &str) -> Served {
    let ages = "100h";
    let scenario = json!({
        "pools": [{"nodes": 2, "budgets": [{"nodes": budget}]}],
        "hosts": [{"kind": "self-managed"}],
        "workloads": [{"name": "api", "replicas": 2, "millicpu": 3000}],
        "timings": {"command_timeout": ages, "registration_timeout": ages, "not_ready_toleration": ages},
        "playbook": {"steer": ages, "stall": ages, "update": ages},
    });
    serve(&scenario, &["--speed", "2000"])
}

fn assert_upgraded_once(served: &Served) {
    assert_eq!(served.writes().iter().filter(|write| write["call"] == "UpdateClusterVersion").count(), 1);
    assert_eq!(served.breaches(), "");
}

#[test]
fn the_artifact_carries_a_run_across_jobs_and_across_a_freeze() {
    let served = with_budget("1");
    let (first, after_first) = job(&served, "control-plane", None);
    first.exits(0).says("approved by on-call").says("paused at karpenter-drift");

    #[expect(clippy::disallowed_methods, reason = "the served cluster runs on the real clock")]
    let [from, to] = [-24, 48].map(|hours| jiff::Timestamp::now() + jiff::SignedDuration::from_hours(hours));
    let freeze = format!(
        "schedule: {{time_zone: UTC, freezes: [{{from: {}, to: {}}}]}}\n",
        from.strftime("%F"),
        to.strftime("%F")
    );
    served.edit_playbook(|text| text + &freeze);
    let (frozen, after_freeze) = job(&served, "nodes", Some(&after_first));
    frozen.exits(5).says("a freeze is on; the next window opens");

    served.edit_playbook(|text| text.replace(&freeze, ""));
    // That job's machine is lost before it uploads, so the next starts from the older artifact.
    fs::remove_dir_all(after_freeze).unwrap();
    let (last, after_last) = job(&served, "nodes", Some(&after_first));
    last.exits(0).says("over from the cluster").says("done: demo is on 1.35");
    job(&served, "nodes", Some(&after_last)).0.exits(2).says("is over");
    assert_upgraded_once(&served);
}

#[test]
fn a_job_with_no_artifact_takes_the_run_over() {
    let served = with_budget("1");
    job(&served, "control-plane", None).0.exits(0);
    job(&served, "nodes", None).0.exits(0).says("over from the cluster").says("done: demo is on 1.35");
    job(&served, "nodes", None).0.exits(0).says("done: demo is on 1.35");
    assert_upgraded_once(&served);
}

#[test]
fn a_live_job_keeps_the_run_and_a_cancelled_one_halts_it() {
    let served = with_budget("0");
    served.edit_playbook(|text| text + "waivers: [{finding: 'drift-budget:general', reason: a test}]\n");
    let (mut running, state) = start(&served, "nodes", None);
    running.reaches("wave 1");
    job(&served, "nodes", None).0.exits(7).says("is still running it");
    running.signal(SIGINT);
    running.finish().exits(4).says("The fence is up");
    job(&served, "nodes", Some(&state)).0.exits(4).advises("--clear-halt");
}
