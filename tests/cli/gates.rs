//! Commands as gates: what they are given, and when they are run.

use std::fs;
use std::io::Write;

use serde_json::{Value, json};

use crate::cluster::{Cluster, files_under, text};
use crate::support::{PATIENCE, Ran};

/// The first word after `--skip` is its part. Each call adds the kubeconfig that it got to a file of that name.
#[test]
#[ignore = "the command that the other test's gates run"]
#[allow(clippy::disallowed_methods)]
fn command() {
    let Some(part) = std::env::args().skip_while(|word| word != "--skip").nth(1) else { return };
    let is_first = fs::metadata(&part).is_err();
    let kubeconfig = fs::read_to_string(std::env::var("KUBECONFIG").unwrap()).unwrap();
    let mut calls = fs::File::options().append(true).create(true).open(&part).unwrap();
    calls.write_all(format!("{kubeconfig}\n").as_bytes()).unwrap();
    match &*part {
        "blips" if is_first => std::process::exit(1),
        "fails" => std::process::exit(9),
        "hangs" => std::thread::sleep(PATIENCE),
        _ => {}
    }
}

#[test]
fn a_command_gets_the_runs_cluster_and_is_run_only_by_a_run_and_by_verify() {
    let cluster = Cluster::small();
    let gate = |part: &str, more: Value| {
        let run = json!([
            std::env::current_exe().unwrap(),
            "gates::command",
            "--exact",
            "--ignored",
            "--skip",
            part
        ]);
        let mut gate = json!({"name": part, "run": run});
        json_patch::merge(&mut gate, &more);
        gate
    };
    let plain = fs::read_to_string(cluster.path("playbook.yaml")).unwrap();
    let set_gates = |gates: &[Value]| {
        cluster
            .edit_playbook(|_| format!("{plain}gates: {}\n", json!({"interval": "50ms", "commands": gates})));
    };
    let calls = |part: &str| -> Vec<Value> {
        let calls = fs::read_to_string(cluster.path(part)).unwrap_or_default();
        calls.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let hangs = |observe_only: bool| gate("hangs", json!({"timeout": "100ms", "observe_only": observe_only}));

    set_gates(&[gate("fails", json!({})), hangs(false)]);
    cluster.ekslift(&["check"]).exits(0);
    assert_eq!(calls("fails").len(), 0);
    cluster.ekslift(&["run", "--yes"]).exits(3).says("exited with 9").says("was killed after 100ms");
    assert_eq!(cluster.writes(), [Value::Null; 0]);

    set_gates(&[gate("blips", json!({})), gate("fails", json!({"observe_only": true})), hangs(true)]);
    cluster.ekslift(&["resume", "--yes", "--until", "addon-update"]).exits(0).says("blips had a bad sample");
    cluster.ekslift(&["status"]).exits(0).says("fails (fail, observe-only)").says("8 built-in gates (pass)");
    let given = &calls("blips")[0];
    let server = text(&given["clusters"][0]["cluster"]["server"]);
    assert!(fs::read_to_string(cluster.path("kubeconfig")).unwrap().contains(server));
    let token = text(&given["users"][0]["user"]["token"]);
    assert!(token.starts_with("k8s-aws-v1."));
    for file in files_under(&cluster.state_dir()) {
        let kept = String::from_utf8_lossy(&fs::read(&file).unwrap()).into_owned();
        assert!(!kept.contains("k8s-aws-v1.") && !kept.contains("--ignored"), "{}", file.display());
    }

    // The operator's current context is another cluster's.
    let other = json!({
        "current-context": "other",
        "contexts": [{"name": "other", "context": {"cluster": "other", "user": "other"}}],
        "clusters": [{"name": "other", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "other", "user": {"token": "other"}}],
    });
    fs::write(cluster.path("other"), other.to_string()).unwrap();
    let both = std::env::join_paths([cluster.path("other"), cluster.path("kubeconfig")]).unwrap();
    let ours =
        kube::config::Kubeconfig::read_from(cluster.path("kubeconfig")).unwrap().current_context.unwrap();
    set_gates(&[gate("looks", json!({}))]);
    cluster.connect_with(&format!("kube_context: {ours:?}"));
    Ran::of(cluster.command(&["verify"]).env("KUBECONFIG", both)).exits(3);
    let [given] = &calls("looks")[..] else { panic!() };
    assert_eq!(given["current-context"], ours);
    assert!(given.to_string().contains(server) && !given.to_string().contains("other"), "{given}");
}
