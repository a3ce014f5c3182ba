//! Real Terraform, OpenTofu and Terragrunt, with the real providers, as the driver.

use std::fs;
use std::os::unix::process::CommandExt;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::Value;

use crate::control_plane::ControlPlane;
use crate::estate::{Estate, SECRET};
use crate::served::see_out;
use crate::support::{Running, Served};

/// Each provider sleeps between its polls, so the stories run side by side.
#[test]
#[ignore = "it would take CI past its time limit: run `tests/lab/run --ignored terraform::`"]
fn each_program_drives_the_simulated_cluster() {
    std::thread::scope(|stories| {
        stories.spawn(terraform_upgrades_through_a_crash_and_rolls_back);
        stories.spawn(opentofu_is_blocked_then_upgrades_and_rolls_back);
        stories.spawn(terragrunt_finishes_its_apply_after_ctrl_c);
    });
}

/// The process group of the apply that `runner` has started.
fn apply_of(runner: &Running) -> Pid {
    let tasks = fs::read_dir(format!("/proc/{}/task", runner.pid())).unwrap();
    let children: String = tasks
        .map(|task| fs::read_to_string(task.unwrap().path().join("children")).unwrap_or_default())
        .collect();
    Pid::from_raw(children.trim().parse().unwrap())
}

/// On a real API server, which `kubernetes_manifest` needs. The current context is another cluster's.
fn terraform_upgrades_through_a_crash_and_rolls_back() {
    let (plane, other) = (ControlPlane::start(), Served::start(&[]));
    let mut estate = Estate::new("terraform", &["--kubeconfig", &plane.kubeconfig()]);
    estate.take_the_class(&plane);
    estate.import();
    let (ours, theirs) = (estate.served.path("kubeconfig"), other.path("kubeconfig"));
    fs::write(&theirs, fs::read_to_string(&theirs).unwrap().replace("\"demo\"", "\"other\"")).unwrap();
    let both = std::env::join_paths([&theirs, &ours]).unwrap();
    estate.variables.extend([("KUBECONFIG", both.clone()), ("KUBE_CONFIG_PATHS", both)]);
    estate.served.edit_playbook(|text| text.replace("cluster: {name", "cluster: {kube_context: demo, name"));
    let (kubeconfigs, code) = ([&ours, &theirs].map(|path| fs::read(path).unwrap()), estate.code());

    let run = estate.await_update("UpdateClusterVersion", estate.spawn(&["run", "--yes"]));
    let apply = apply_of(&run);
    run.signal(Signal::SIGKILL);
    killpg(apply, Signal::SIGKILL).unwrap();
    run.finish();
    // A local state's lock goes with its process.
    estate.ekslift(&["resume", "--yes"]).exits(0).says("final plan is empty").says("Commit these");
    assert_eq!(estate.updates("UpdateClusterVersion"), 1);
    assert_eq!(estate.state("aws_eks_cluster")["version"], "1.35");
    assert_ne!(estate.code()["class.yaml"], code["class.yaml"]);
    estate.assert_closed_on("v1.35.");

    estate.ekslift(&["rollback", "--yes"]).exits(0).says("final plan is empty");
    estate.assert_rolled_back();
    assert_eq!(estate.code()["class.yaml"], code["class.yaml"]);
    assert_eq!(other.requests(), [Value::Null; 0]);
    assert_eq!([&ours, &theirs].map(|path| fs::read(path).unwrap()), kubeconfigs);
}

fn opentofu_is_blocked_then_upgrades_and_rolls_back() {
    let estate = Estate::new("tofu", &[]);
    estate.import();
    let (main, clean) = (estate.dir.join("main.tf"), estate.code()["main.tf"].clone());
    let refuses = |code: String, command: &[&str]| {
        fs::write(&main, code).unwrap();
        let before = estate.code();
        let ran = estate.ekslift(command).exits(3);
        assert_eq!(estate.code(), before);
        assert!(estate.served.writes().iter().all(|write| write["service"] != "eks"));
        fs::write(&main, &clean).unwrap();
        ran
    };
    refuses(format!("{clean}resource \"terraform_data\" \"unrelated\" {{}}\n"), &["run", "--yes"])
        .says("terraform_data.unrelated");
    estate.ekslift(&["run", "--until", "preflight"]).exits(0);
    // A creation-time setting that would replace the cluster, once only the guard is left to see it.
    let flag = "bootstrap_cluster_creator_admin_permissions";
    let flipped = clean.replace(&format!("{flag} = true"), &format!("{flag} = false"));
    refuses(flipped, &["resume", "--yes"]).says(flag).says("ignore_changes").says("the edit is taken back");

    estate.ekslift(&["resume", "--yes"]).exits(0).says("final plan is empty");
    assert_eq!(estate.state("aws_eks_addon")["addon_version"], "v1.14.3-eksbuild.9");
    assert_eq!(estate.state("aws_eks_node_group")["version"], "1.35");
    estate.assert_closed_on("v1.35.");
    estate.ekslift(&["rollback", "--yes"]).exits(0).says("final plan is empty");
    estate.assert_rolled_back();
}

fn terragrunt_finishes_its_apply_after_ctrl_c() {
    let estate = Estate::new("terragrunt", &[]);
    estate.import();
    // As a terminal does it: to the whole of the foreground process group.
    let run = Running::spawn(estate.command(&["run", "--yes"]).process_group(0));
    let run = estate.await_update("UpdateAddon", run);
    killpg(Pid::from_raw(run.pid().try_into().unwrap()), Signal::SIGINT).unwrap();
    let ran = see_out(run).exits(4).says("Terraform has finished").says("terragrunt.hcl");
    assert!(!ran.stderr.contains(SECRET));
    assert_eq!(estate.state("aws_eks_addon")["addon_version"], "v1.13.2-eksbuild.4");
}
